//! Constant 8-bit weights, packed once.

use std::fmt;

use axlane_simd::{Isa, Simd, SimdOp};
use axlane_tensor::Storage;
use axlane_threads::Pool;

use super::{
    ByteType,
    kernel::{ExtraSteps, Scheme},
};
use crate::{
    Error, Strides,
    error::ensure,
    layout::{allocate, span},
    micro::{MAX_NR, Microkernels},
    tasks::useful_threads,
};

/// Rows of weights in a step of bytes.
pub(super) const STEP_DEPTH: usize = 8;
/// Weights of one sign may add up to this in one 16-bit sum: 255 times as much still fits.
const BUDGET: i16 = 128;
/// With more than one step in this many over the budget, [`Scheme::Crossed`] is faster.
const TOLERATED_SHARE: usize = 3;
/// The rows of a step whose products meet in the same 16-bit sum.
const SUMMED_TOGETHER: [[usize; 4]; 2] = [[0, 1, 4, 5], [2, 3, 6, 7]];

/// A matrix of 8-bit weights to pack, K rows by `cols` columns.
#[derive(Clone, Copy, Debug)]
pub struct IntWeightSource<'a> {
    bytes: &'a [u8],
    element: ByteType,
    cols: usize,
    strides: Strides,
    zero_points: &'a [u8],
}

impl<'a> IntWeightSource<'a> {
    /// Strides are `row` along K, and `col` along N. Zero points have the same type: none, one, or one per column.
    pub fn new(bytes: &'a [u8], element: ByteType, cols: usize, strides: Strides, zero_points: &'a [u8]) -> Self {
        Self { bytes, element, cols, strides, zero_points }
    }

    /// What makes a byte signed: subtracting 128 from a weight and its zero point alike changes no product.
    fn flip(&self) -> u8 {
        self.element.flip() ^ 0x80
    }
}

/// What a group of columns adds to the raw sums.
#[derive(Clone)]
pub(super) struct ColumnTerms {
    /// The sum of each column less its zero point.
    pub sums: [i32; MAX_NR],
    /// What a kernel's weights exceed the true ones by.
    pub zero_points: [i32; MAX_NR],
    /// The products of weights with each other, which [`Scheme::Crossed`] leaves in its sums.
    pub products: [i32; MAX_NR],
}

/// A K by N matrix of 8-bit weights with its zero points, laid out for one level. It takes about a byte per weight.
///
/// Weights are signed. A panel of `nr` columns is stored whole, as rows of words that hold four rows of a column each.
/// K is padded with zeros to a multiple of 8.
pub struct PackedIntWeights {
    storage: Storage,
    pub(super) isa: Isa,
    pub(super) scheme: Scheme,
    pub(super) depth: usize,
    pub(super) cols: usize,
    pub(super) terms: Vec<ColumnTerms>,
    /// The columns' zero point, if they all have the same.
    pub(super) shared_point: Option<i32>,
    extra_starts: Vec<usize>,
    extra_steps: Vec<usize>,
    extra_words: Vec<u32>,
}

impl PackedIntWeights {
    /// Packs matrices of `depth` rows each, side by side.
    ///
    /// # Errors
    /// If a source is shorter than its strides imply or has the wrong number of zero points, or memory runs out.
    pub fn pack(isa: Isa, depth: usize, sources: &[IntWeightSource<'_>], pool: &Pool) -> Result<Self, Error> {
        let mut cols = 0usize;
        for (index, source) in sources.iter().enumerate() {
            let (len, width, points) = (source.bytes.len(), source.cols, source.zero_points.len());
            let needed = source.strides.extent("a matrix of weights", depth, width)?;
            ensure!(len >= needed, "weights {index} have {len} bytes, but {depth} x {width} need {needed}");
            ensure!(points <= 1 || points == width, "weights {index} have {width} columns, but {points} zero points");
            cols = cols.saturating_add(width);
        }
        let (nr, groups, steps) = (Microkernels::of(isa).nr(), cols.div_ceil(MAX_NR), depth.div_ceil(STEP_DEPTH));
        crate::layout::extent(
            "a matrix of weights",
            [(groups.max(1), 0), (steps.max(1), 0), (STEP_DEPTH * MAX_NR, 0)],
        )?;
        let mut storage = allocate(groups * steps * STEP_DEPTH * MAX_NR)?;
        let empty = ColumnTerms { sums: [0; MAX_NR], zero_points: [0; MAX_NR], products: [0; MAX_NR] };
        let mut terms = Vec::new();
        terms.try_reserve_exact(groups).map_err(|_| Error::OutOfMemory(groups * size_of::<ColumnTerms>()))?;
        terms.resize(groups, empty);

        let mut rest = storage.as_mut_slice::<u32>();
        let mut tasks: Vec<_> = (terms.iter_mut().enumerate())
            .map(|(group, terms)| {
                let words = rest.split_off_mut(..2 * steps * MAX_NR).expect("the storage holds every group");
                Group { sources, first_col: group * MAX_NR, depth, nr, words, terms, overflowing: Vec::new() }
            })
            .collect();
        let pool = if useful_threads(depth * cols, pool.threads()) > 1 { pool } else { Pool::serial() };
        pool.for_each_chunk(&mut tasks, 1, |_, group| isa.dispatch(&mut group[0]));
        let mut overflowing: Vec<_> = tasks.into_iter().flat_map(|group| group.overflowing).collect();

        let scheme = match Scheme::preferred(isa) {
            Scheme::Bytes if overflowing.len() * TOLERATED_SHARE > steps * cols.div_ceil(nr) => Scheme::Crossed,
            preferred => preferred,
        };
        let (shared_point, extra_starts, extra_steps, extra_words) = Default::default();
        let mut packed =
            Self { storage, isa, scheme, depth, cols, terms, shared_point, extra_starts, extra_steps, extra_words };
        if scheme == Scheme::Bytes {
            overflowing.sort_unstable();
            packed.split_off(&overflowing, nr);
        }
        for terms in &mut packed.terms {
            match scheme {
                Scheme::Crossed => terms.zero_points.iter_mut().for_each(|point| *point += 128),
                Scheme::Vnni | Scheme::Bytes => terms.products.fill(0),
            }
        }
        let mut points = packed.terms.iter().flat_map(|terms| terms.zero_points).take(cols);
        packed.shared_point = points.next().filter(|&first| points.all(|point| point == first));
        Ok(packed)
    }

    /// Moves what is over the budget in each of these panels' steps into extra steps.
    fn split_off(&mut self, overflowing: &[(usize, usize)], nr: usize) {
        let steps = self.depth.div_ceil(STEP_DEPTH);
        self.extra_starts = vec![0; self.cols.div_ceil(nr) + 1];
        for &(panel, step) in overflowing {
            let words = &mut self.storage.as_mut_slice::<u32>()[(panel * steps + step) * 2 * nr..][..2 * nr];
            let mut excess = take_excess(words);
            while excess.iter().any(|&word| word != 0) {
                let start = self.extra_words.len();
                self.extra_words.extend_from_slice(&excess[..2 * nr]);
                self.extra_steps.push(step);
                self.extra_starts[panel + 1] += 1;
                excess = take_excess(&mut self.extra_words[start..]);
            }
        }
        for panel in 1..self.extra_starts.len() {
            self.extra_starts[panel] += self.extra_starts[panel - 1];
        }
    }

    /// K, the number of rows.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// N, the number of columns.
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// The memory that the weights take.
    pub fn size_in_bytes(&self) -> usize {
        size_of_val(self.words()) + size_of_val(&self.terms[..]) + size_of_val(&self.extra_words[..])
    }

    pub(super) fn words(&self) -> &[u32] {
        self.storage.as_slice()
    }

    pub(super) fn extra_steps(&self, first_panel: usize) -> ExtraSteps<'_> {
        let starts = self.extra_starts.get(first_panel..).unwrap_or_default();
        ExtraSteps { starts, steps: &self.extra_steps, words: &self.extra_words }
    }
}

impl fmt::Debug for PackedIntWeights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PackedIntWeights({} x {}, {}, {:?})", self.depth, self.cols, self.isa, self.scheme)
    }
}

/// Cuts one step of a panel down to the budget, and gives what was cut in the same layout.
fn take_excess(step: &mut [u32]) -> [u32; 2 * MAX_NR] {
    let (nr, mut excess) = (step.len() / 2, [0; 2 * MAX_NR]);
    let (kept, cut): (&mut [i8], &mut [i8]) = (bytemuck::cast_slice_mut(step), bytemuck::cast_slice_mut(&mut excess));
    for col in 0..nr {
        for rows in SUMMED_TOGETHER {
            let (mut lowest, mut highest) = (-BUDGET, BUDGET);
            for row in rows {
                let at = (row / 4 * nr + col) * 4 + row % 4;
                let part = i16::from(kept[at]).max(lowest).min(highest);
                (lowest, highest) = (lowest - part.min(0), highest - part.max(0));
                (kept[at], cut[at]) = (part as i8, kept[at] - part as i8);
            }
        }
    }
    excess
}

/// The packing of `MAX_NR` columns. Its loops have that fixed length, which the compiler turns into vector code.
struct Group<'a> {
    sources: &'a [IntWeightSource<'a>],
    first_col: usize,
    depth: usize,
    nr: usize,
    words: &'a mut [u32],
    terms: &'a mut ColumnTerms,
    /// The panels and steps that are over the budget.
    overflowing: Vec<(usize, usize)>,
}

impl Group<'_> {
    /// Calls `visit` with each source that has columns here, its first such column, and their place in the group.
    #[inline(always)]
    fn each_source(&self, mut visit: impl FnMut(&IntWeightSource<'_>, usize, std::ops::Range<usize>)) {
        let mut left = 0;
        for source in self.sources {
            let (first, end) = (self.first_col.max(left), (self.first_col + MAX_NR).min(left + source.cols));
            if first < end {
                visit(source, first - left, first - self.first_col..end - self.first_col);
            }
            left += source.cols;
        }
    }

    #[inline(never)]
    fn read_step(&self, step: usize) -> [[i8; MAX_NR]; STEP_DEPTH] {
        let mut weights = [[0; MAX_NR]; STEP_DEPTH];
        self.each_source(|source, first, places| {
            for (k, row) in span(step * STEP_DEPTH, STEP_DEPTH, self.depth).zip(&mut weights) {
                let (bytes, row) = (&source.bytes[source.strides.offset(k, first)..], &mut row[places.clone()]);
                let (flip, stride) = (source.flip(), source.strides.col);
                if stride == 1 {
                    row.iter_mut().zip(bytes).for_each(|(weight, byte)| *weight = (byte ^ flip) as i8);
                } else {
                    row.iter_mut().enumerate().for_each(|(col, weight)| *weight = (bytes[col * stride] ^ flip) as i8);
                }
            }
        });
        weights
    }
}

impl SimdOp for &mut Group<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let (nr, steps) = (self.nr, self.depth.div_ceil(STEP_DEPTH));
        let (mut sums, mut products, mut zero_points) = ([0i32; MAX_NR], [0i32; MAX_NR], [0; MAX_NR]);
        for step in 0..steps {
            let weights = self.read_step(step);
            let (mut words, mut heaviest) = ([[0u32; MAX_NR]; 2], [0i16; MAX_NR]);
            for rows in SUMMED_TOGETHER {
                for col in 0..MAX_NR {
                    let four = rows.map(|row| i16::from(weights[row][col]));
                    let sum = four[0] + four[1] + four[2] + four[3];
                    let magnitude = four[0].abs() + four[1].abs() + four[2].abs() + four[3].abs();
                    // Twice the total of whichever sign has more.
                    heaviest[col] = heaviest[col].max(magnitude + sum.abs());
                    sums[col] = sums[col].wrapping_add(sum.into());
                }
            }
            for (words, quad) in words.iter_mut().zip(weights.as_chunks::<4>().0) {
                for col in 0..MAX_NR {
                    let bytes = [0, 1, 2, 3].map(|row| u32::from(quad[row][col] as u8));
                    words[col] = bytes[0] | bytes[1] << 8 | bytes[2] << 16 | bytes[3] << 24;
                    let unsigned = bytes.map(|byte| (byte ^ 0x80) as i32);
                    products[col] = products[col].wrapping_add(unsigned[0] * unsigned[1] + unsigned[2] * unsigned[3]);
                }
            }
            let width = const { crate::micro::panel_width(S::LEVEL) };
            for panel in 0..MAX_NR / width {
                for (half, words) in words.iter().enumerate() {
                    let at = ((panel * steps + step) * 2 + half) * width;
                    self.words[at..][..width].copy_from_slice(&words[panel * width..][..width]);
                }
                if heaviest[panel * width..][..width].iter().fold(false, |any, &total| any | (total > 2 * BUDGET)) {
                    self.overflowing.push((self.first_col / nr + panel, step));
                }
            }
        }
        self.each_source(|source, first, places| {
            for (col, point) in (first..).zip(&mut zero_points[places]) {
                let byte = source.zero_points.get(col).or(source.zero_points.first()).copied().unwrap_or(0);
                *point = i32::from((byte ^ source.flip()) as i8);
            }
        });
        for (sum, point) in sums.iter_mut().zip(zero_points) {
            *sum = sum.wrapping_sub(point.wrapping_mul(self.depth as i32));
        }
        *self.terms = ColumnTerms { sums, zero_points, products };
    }
}
