//! Constant right operands, packed once for the microkernels.

use std::{
    fmt,
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
};

use axlane_simd::Isa;
use axlane_tensor::Storage;
use axlane_threads::Pool;

use crate::{
    Error, Strides,
    error::ensure,
    gemm::strassen::{
        self,
        evenness::{AreEven, importances},
    },
    layout::{Shared, allocate, even_size, pieces, span},
    micro::{Microkernels, Panels},
    pack::{self, Element, Source, Target},
};

/// The deepest block. A tile's rows of A then fit L1, and several panels fit L2.
pub(crate) const MAX_DEPTH_BLOCK: usize = 576;
/// Columns that one task packs: rows of the source are read in runs long enough for the hardware to prefetch.
const TASK_COLS: usize = 256;
/// Below this many bytes, packing is over before a second thread could help.
pub(crate) const PARALLEL_BYTES: usize = 128 << 10;
/// About this much is packed between two chances to release the source.
pub(crate) const WAVE_BYTES: usize = 16 << 20;

/// The element type of weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WeightType {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// bfloat16.
    Bf16,
}

impl WeightType {
    /// The bytes in one element.
    pub const fn size(self) -> usize {
        if matches!(self, Self::F32) { 4 } else { 2 }
    }

    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
        }
    }
}

/// A matrix of weights to pack, K rows by `cols` columns.
#[derive(Clone, Copy, Debug)]
pub struct WeightSource<'a> {
    bytes: &'a [u8],
    element: WeightType,
    cols: usize,
    strides: Strides,
}

impl<'a> WeightSource<'a> {
    /// Little-endian elements at any alignment. Strides count elements: `row` along K, and `col` along N.
    pub fn new(bytes: &'a [u8], element: WeightType, cols: usize, strides: Strides) -> Self {
        const { assert!(cfg!(target_endian = "little"), "weights are copied without swapping bytes") };
        Self { bytes, element, cols, strides }
    }

    /// The same, from `f32` values.
    pub fn f32(values: &'a [f32], cols: usize, strides: Strides) -> Self {
        Self::new(bytemuck::cast_slice(values), WeightType::F32, cols, strides)
    }
}

/// A K by N matrix laid out for one level's microkernels. It serves any number of rows and threads.
///
/// Rows are cut into blocks of [`depth_block`](Self::depth_block), stored one after another. A block is a sequence of
/// panels of `nr` columns, each stored row after row; the last is padded with zeros. What a product keeps in cache at
/// one time is therefore contiguous. Elements keep their type.
pub struct PackedWeights {
    storage: Storage,
    isa: Isa,
    element: WeightType,
    depth: usize,
    cols: usize,
    depth_block: usize,
    nr: usize,
    /// Only for weights that suit Strassen's product.
    importances: Option<Vec<f32>>,
}

impl PackedWeights {
    /// Packs matrices of `depth` rows each, side by side.
    ///
    /// # Errors
    /// If the sources differ in type, one is shorter than its strides imply, or memory runs out.
    pub fn pack(isa: Isa, depth: usize, sources: &[WeightSource<'_>], pool: &Pool) -> Result<Self, Error> {
        Self::pack_releasing(isa, depth, sources, pool, &|| {})
    }

    /// As [`pack`](Self::pack), calling `release` between parts of a large matrix. If that unmaps the sources' pages,
    /// the matrix is never in memory twice.
    ///
    /// # Errors
    /// As for `pack`.
    pub fn pack_releasing(
        isa: Isa,
        depth: usize,
        sources: &[WeightSource<'_>],
        pool: &Pool,
        release: &dyn Fn(),
    ) -> Result<Self, Error> {
        let depth_block = even_size(depth.min(isize::MAX as usize), MAX_DEPTH_BLOCK, 16);
        let element = sources.first().map_or(WeightType::F32, |source| source.element);
        let mut cols = 0usize;
        for (index, source) in sources.iter().enumerate() {
            let (found, expected) = (source.element.name(), element.name());
            ensure!(source.element == element, "weights {index} are {found}, but the first are {expected}");
            let needed = source.strides.extent("a matrix of weights", depth, source.cols)? * element.size();
            let (len, width) = (source.bytes.len(), source.cols);
            ensure!(len >= needed, "weights {index} have {len} bytes, but {depth} x {width} of {found} need {needed}");
            cols = cols.saturating_add(source.cols);
        }
        let nr = Microkernels::of(isa).nr();
        let padded = cols.checked_next_multiple_of(nr).ok_or(Error::TooLarge("a matrix of weights"))?;
        let bytes = Strides::row_major(padded).extent("a matrix of weights", depth, padded)? * element.size();
        let depth_block = depth_block.min(depth).max(1);
        let mut packed =
            Self { storage: allocate(bytes)?, isa, element, depth, cols, depth_block, nr, importances: None };
        let pool = if bytes < PARALLEL_BYTES { Pool::serial() } else { pool };
        match element {
            WeightType::F32 => packed.fill::<f32>(sources, pool, release),
            WeightType::F16 | WeightType::Bf16 => packed.fill::<u16>(sources, pool, release),
        }
        Ok(packed)
    }

    fn fill<T: Element>(&mut self, sources: &[WeightSource<'_>], pool: &Pool, release: &dyn Fn()) {
        // SAFETY: each task writes the panels of its own columns in its own block.
        let start = unsafe { Shared::new(self.storage.as_mut_slice::<u8>().as_mut_ptr().cast::<T>()) };
        let (down, across) = (self.depth.div_ceil(self.depth_block), self.cols.div_ceil(TASK_COLS));
        let by_columns = sources.first().is_some_and(|source| source.strides.col > source.strides.row);
        let suits_strassen = AtomicBool::new(strassen::suits(self.isa, self.depth, self.depth_block, self.cols));
        let peaks: Vec<_> =
            (0..if suits_strassen.load(Relaxed) { self.depth } else { 0 }).map(|_| AtomicU32::new(0)).collect();
        let run_task = |task: usize| {
            // Tasks follow the order of the source, so that each wave reads its own pages.
            let (block, part) = if by_columns { (task % down, task / down) } else { (task / across, task % across) };
            let rows = span(block * self.depth_block, self.depth_block, self.depth);
            let cols = span(part * TASK_COLS, TASK_COLS, self.cols);
            let block = start.get().wrapping_add(rows.start * self.cols.next_multiple_of(self.nr));
            let (mut left, panel_stride) = (0, rows.len() * self.nr);
            for source in sources {
                let (first, end) = (cols.start.max(left), cols.end.min(left + source.cols));
                if first < end {
                    let strides = source.strides;
                    let corner =
                        source.bytes.as_ptr().cast::<T>().wrapping_add(strides.offset(rows.start, first - left));
                    let from = Source { start: corner, strides, rows: rows.len(), cols: end - first };
                    let to = Target { start: block, width: self.nr, panel_stride, first_col: first };
                    // SAFETY: the source's extent was checked, and the storage holds every block.
                    unsafe { pack::pack(self.isa, from, to) };
                }
                left += source.cols;
            }
            if suits_strassen.load(Relaxed) {
                let start = block.wrapping_add(cols.start * rows.len()).cast_const().cast();
                let panels = Panels { start, element: self.element, panel_stride, depth_stride: self.nr };
                if !self.isa.dispatch(AreEven { panels, pairs: cols.len() / (2 * self.nr), peaks: &peaks[rows] }) {
                    suits_strassen.store(false, Relaxed);
                }
            }
        };
        let wave = (WAVE_BYTES / (self.depth_block * TASK_COLS * size_of::<T>())).max(4 * pool.threads());
        for tasks in pieces(0..down * across, wave) {
            if tasks.start > 0 {
                release();
            }
            pool.for_each(tasks.len(), |task| run_task(tasks.start + task));
        }
        self.importances = suits_strassen.into_inner().then(|| importances(peaks, self.depth_block));
    }

    /// Whether the level, the sizes and the values allow Strassen's product.
    #[doc(hidden)]
    pub fn suits_strassen(&self) -> bool {
        self.importances.is_some()
    }

    /// See [`importances`]. Empty unless the weights suit Strassen's product.
    pub(crate) fn importances(&self) -> &[f32] {
        self.importances.as_deref().unwrap_or_default()
    }

    /// The level that the weights were packed for.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// The type of the elements.
    pub fn element(&self) -> WeightType {
        self.element
    }

    /// K, the number of rows.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// N, the number of columns.
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// The rows in each block but the last.
    pub fn depth_block(&self) -> usize {
        self.depth_block
    }

    /// The memory that the weights take.
    pub fn size_in_bytes(&self) -> usize {
        self.storage.as_slice::<u8>().len()
    }

    /// The weights from row `k` to the end of its block, and from column `col` on.
    ///
    /// # Panics
    /// If `k` or `col` is past the end, or `col` does not start a panel.
    #[inline]
    pub fn panels(&self, k: usize, col: usize) -> Panels {
        assert!(k <= self.depth && col <= self.cols && col & (self.nr - 1) == 0, "no panel at row {k}, column {col}");
        let top = if k < self.depth_block { 0 } else { k - k % self.depth_block };
        let rows = self.depth_block.min(self.depth - top);
        let padded = (self.cols + self.nr - 1) & !(self.nr - 1);
        let offset = top * padded + col * rows + (k - top) * self.nr;
        let start = self.storage.as_slice::<u8>().as_ptr().wrapping_add(offset * self.element.size());
        Panels { start, element: self.element, panel_stride: rows * self.nr, depth_stride: self.nr }
    }
}

impl fmt::Debug for PackedWeights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PackedWeights({} x {} of {}, {})", self.depth, self.cols, self.element.name(), self.isa)
    }
}
