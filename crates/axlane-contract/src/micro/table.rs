//! One table of microkernels per level, so that their callers are compiled once.

use std::{fmt, marker::PhantomData, ops::Range};

use axlane_simd::{Isa, Simd, SimdOp};

use super::{MAX_MR, MAX_NR, Tile, kernel, tiles};
use crate::WeightType;

/// No panel has more vectors than this.
const MAX_VECTORS: usize = 4;

/// Computes the tile's columns from the first index, which starts a panel, up to the second.
type Kernel = unsafe fn(&Tile, usize, usize);

/// The kernels for one type of weight and one number of rows.
#[derive(Clone, Copy)]
struct Widths {
    /// By the number of vectors, less one.
    within_panel: [Option<Kernel>; MAX_VECTORS],
    /// A kernel that walks several panels at once, with its columns: a power of two.
    wide: Option<(Kernel, usize)>,
}

/// The microkernels of one SIMD level.
pub struct Microkernels {
    mr: usize,
    nr: usize,
    lanes: usize,
    widths: [[Widths; MAX_MR]; 3],
}

/// Defines `table`, from a list of tiles per level.
macro_rules! tiles {
    ($($level:ident {
        mr: $mr:literal,
        nr: $nr:literal,
        f32: [$($rows:literal x $vectors:literal),* $(,)?],
        half: [$($half_rows:literal x $half_vectors:literal),* $(,)?],
    })*) => {
        use axlane_simd::{Level, Simd};

        use super::{Microkernels, kernel};

        pub(crate) const fn panel_width(level: Level) -> usize {
            match level {
                $(Level::$level => $nr,)*
                _ => panic!("a level has no tiles: add it to the generator"),
            }
        }

        /// Only the kernels in the result are compiled.
        pub(super) const fn table<S: Simd>() -> Microkernels {
            match S::LEVEL {
                $(Level::$level => Microkernels::empty($mr, $nr, S::LANES)
                    $(.with::<S, f32, $rows, $vectors>())*
                    $(.with::<S, kernel::F16, $half_rows, $half_vectors>())*
                    $(.with::<S, kernel::Bf16, $half_rows, $half_vectors>())*,)*
                _ => panic!("a level has no tiles: add it to the generator"),
            }
        }
    };
}

/// A level's token.
///
/// # Safety
/// The CPU must have the level.
#[inline(always)]
unsafe fn token<S: Simd>() -> S {
    const { assert!(size_of::<S>() == 0) };
    // SAFETY: a token has no bytes, and the caller vouches for what it stands for.
    unsafe { std::mem::zeroed() }
}

struct Lookup;

impl SimdOp for Lookup {
    type Output = &'static Microkernels;

    #[inline(always)]
    fn run<S: Simd>(self, _: S) -> &'static Microkernels {
        const { &tiles::table::<S>() }
    }
}

impl Microkernels {
    /// The kernels of a level.
    pub fn of(isa: Isa) -> &'static Self {
        isa.dispatch(Lookup)
    }

    /// The most rows in a tile.
    #[inline]
    pub fn mr(&self) -> usize {
        self.mr
    }

    /// The columns in a panel: a power of two.
    #[inline]
    pub fn nr(&self) -> usize {
        self.nr
    }

    /// The values in a vector.
    #[inline]
    pub fn lanes(&self) -> usize {
        self.lanes
    }

    /// Whether [`run`](Self::run) takes panels of this type. Every level takes `f32`.
    #[inline]
    pub fn reads(&self, element: WeightType) -> bool {
        self.widths[element as usize][0].within_panel[self.nr / self.lanes - 1].is_some()
    }

    /// Cuts rows into the fewest tiles, avoiding a very short one: 8 rows become 4 and 4.
    #[inline]
    pub fn row_tiles(&self, rows: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let (mr, mut start) = (self.mr, rows.start);
        std::iter::from_fn(move || {
            let left = rows.end.saturating_sub(start);
            let count = if left <= mr { left } else { mr.min(left.div_ceil(2)) };
            start += count;
            (count > 0).then_some(start - count..start)
        })
    }

    /// Computes a tile.
    ///
    /// # Safety
    /// Every address that [`Tile`] and [`Panels`](super::Panels) describe must be readable, and the results writable.
    /// Nothing else may use the results meanwhile, and they may overlap neither each other, nor A, nor B.
    ///
    /// # Panics
    /// If `tile.rows` is not from 1 to `mr`, or the level does not [read](Self::reads) the panels' type.
    #[inline]
    pub unsafe fn run(&self, tile: &Tile) {
        let widths = &self.widths[tile.b.element as usize][tile.rows.wrapping_sub(1)];
        let lane_bits = self.lanes.trailing_zeros();
        let full = widths.within_panel[(self.nr >> lane_bits) - 1].expect("this level has no kernel for the tile");
        let mut done = 0;
        let mut advance = |kernel: Kernel, end: usize| {
            if end > done {
                // SAFETY: the table was reached through its level's `Isa`, and the caller vouches for the tile.
                unsafe { kernel(tile, done, end) };
                done = end;
            }
        };
        if let Some((wide, cols)) = widths.wide {
            advance(wide, tile.cols & !(cols - 1));
        }
        let whole = tile.cols & !(self.nr - 1);
        advance(full, whole);
        if tile.cols > whole {
            advance(widths.within_panel[(tile.cols - whole - 1) >> lane_bits].unwrap_or(full), tile.cols);
        }
    }

    pub(super) const fn empty(mr: usize, nr: usize, lanes: usize) -> Self {
        assert!(mr <= MAX_MR && MAX_NR.is_multiple_of(nr));
        Self { mr, nr, lanes, widths: [[Widths { within_panel: [None; MAX_VECTORS], wide: None }; MAX_MR]; 3] }
    }

    pub(super) const fn with<S: Simd, W: kernel::Weight, const ROWS: usize, const VECTORS: usize>(mut self) -> Self {
        let widths = &mut self.widths[W::TYPE as usize][ROWS - 1];
        let kernel: Kernel = enter::<S, W, ROWS, VECTORS>;
        if VECTORS * S::LANES > self.nr {
            widths.wide = Some((kernel, VECTORS * S::LANES));
        } else {
            widths.within_panel[VECTORS - 1] = Some(kernel);
        }
        self
    }
}

impl fmt::Debug for Microkernels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Microkernels({}x{})", self.mr, self.nr)
    }
}

struct Call<'a, W, const ROWS: usize, const VECTORS: usize>(&'a Tile, usize, usize, PhantomData<W>);

impl<W: kernel::Weight, const ROWS: usize, const VECTORS: usize> SimdOp for Call<'_, W, ROWS, VECTORS> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        // SAFETY: only `enter` makes a `Call`, and its caller vouches for the tile.
        unsafe { kernel::multiply::<S, W, ROWS, VECTORS>(simd, self.0, self.1, self.2) }
    }
}

/// # Safety
/// The CPU must have the level, and the tile be as [`Microkernels::run`] demands.
unsafe fn enter<S: Simd, W: kernel::Weight, const ROWS: usize, const VECTORS: usize>(
    tile: &Tile,
    first: usize,
    end: usize,
) {
    // SAFETY: the caller vouches for the level.
    unsafe { token::<S>() }.outline(Call::<W, ROWS, VECTORS>(tile, first, end, PhantomData));
}
