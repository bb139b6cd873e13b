//! A checked convolution, ready to run.

use axlane_simd::Isa;
use axlane_threads::{Pool, SharedMut, is_interrupted};

use crate::depthwise;
use crate::direct::{self, Direct};
use crate::error::{Error, check_len};
use crate::geometry::{Shape, whole_rows};
use crate::tiling::{Axis, LINE, Parallel, Tiling, aligned};
use crate::winograd::{self, Transformed};
use crate::{Algorithm, Epilogue, FilterKey, Geometry, PackedFilter, cost};

/// The cycles of work that repay handing a task to another thread.
const TASK_CYCLES: f64 = 6000.0;
/// Enough tasks for each thread to even out one that stalls.
const TASKS_PER_THREAD: usize = 8;

/// The arrays of one run, checked against the plan's shape.
#[derive(Clone, Copy)]
pub(crate) struct Operands<'a> {
    pub(crate) input: &'a [f32],
    pub(crate) weights: &'a [f32],
    pub(crate) epilogue: Epilogue<'a>,
    pub(crate) output: SharedMut<'a, f32>,
}

/// The scratch that a kernel needs, in whole cache lines.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scratch {
    pub(crate) shared: usize,
    pub(crate) per_thread: usize,
}

impl Scratch {
    /// With room to start on a cache line.
    pub(crate) fn len(self, threads: usize) -> usize {
        let len = self.per_thread.saturating_mul(threads).saturating_add(self.shared);
        if len == 0 { 0 } else { len.saturating_add(LINE) }
    }

    /// Checks the caller's scratch, and gives its aligned part.
    pub(crate) fn take(self, threads: usize, scratch: &mut [f32]) -> Result<&mut [f32], Error> {
        check_len("scratch", self.len(threads), scratch.len().min(self.len(threads)))?;
        Ok(aligned(scratch))
    }
}

#[derive(Clone, Debug)]
enum Kernel {
    /// The output is empty.
    Nothing,
    Direct(Box<Direct>),
    Depthwise,
    Winograd(Box<Transformed>),
}

/// A planned convolution.
///
/// ```
/// use axlane_conv::{Algorithm, ConvPlan, Epilogue, Filter, Geometry, PackedFilter, Window, Winograd};
/// use axlane_conv::simd::{Activation, Isa};
/// use axlane_conv::threads::Pool;
///
/// let (isa, pool) = (Isa::best(), Pool::new(2)?);
/// let window = [Window::UNIT, Window::new(3, 1, 1)]; // 1-D: three taps, stride 1, padding 1
/// let geometry = Geometry { batch: 1, input: [1, 4], in_channels: 1, out_channels: 1, groups: 1, window };
///
/// let algorithm = Algorithm::choose(&geometry, isa, Winograd::On)?;
/// let plan = ConvPlan::new(&geometry, algorithm, isa, pool.threads())?;
/// let filter = PackedFilter::new(plan.filter_key(), Filter::new(&[-1.0, 0.0, 1.0]), &pool)?;
///
/// let (mut output, mut scratch) = ([0.0; 4], vec![0.0; plan.scratch_len()]);
/// let epilogue = Epilogue::new(Some(&[0.5]), None, Activation::RELU);
/// plan.run(&pool, &[1.0, 2.0, 4.0, 8.0], &filter, epilogue, &mut output, &mut scratch)?;
/// assert_eq!(output, [2.5, 3.5, 6.5, 0.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct ConvPlan {
    pub(crate) shape: Shape,
    key: FilterKey,
    tiling: Tiling,
    pub(crate) threads: usize,
    kernel: Kernel,
    name: String,
}

impl ConvPlan {
    /// Plans a convolution with the default tiling for a pool of `threads`.
    ///
    /// # Errors
    /// If the geometry is invalid, the algorithm cannot compute it, or `threads` is 0.
    pub fn new(geometry: &Geometry, algorithm: Algorithm, isa: Isa, threads: usize) -> Result<Self, Error> {
        let shape = Shape::new(geometry)?;
        algorithm.check(&shape)?;
        if threads == 0 {
            return Err(Error::Zero("thread count"));
        }
        let isa = algorithm.level(&shape, isa);
        let key = FilterKey::new(&shape, algorithm, isa);
        let name = format!("conv_{algorithm}_f32_{isa}");
        let tiling = default_tiling(&shape, &key, threads);
        Self { shape, key, tiling, threads, kernel: Kernel::Nothing, name }.with_tiling(tiling)
    }

    /// The same plan with another tiling. It takes the same packed filter, and gives the same result.
    ///
    /// # Errors
    /// If a block size is 0.
    pub fn with_tiling(self, tiling: Tiling) -> Result<Self, Error> {
        if tiling.pixels == 0 || tiling.channels == 0 {
            return Err(Error::Zero("size of a block"));
        }
        let (shape, key, tiling) = (&self.shape, &self.key, self.fit(tiling));
        let kernel = match key.algorithm {
            _ if shape.output_len() == 0 => Kernel::Nothing,
            Algorithm::Direct | Algorithm::Pointwise | Algorithm::Stem => {
                Kernel::Direct(Box::new(Direct::new(shape, key, tiling)))
            }
            Algorithm::Depthwise | Algorithm::Grouped => Kernel::Depthwise,
            Algorithm::Winograd23 | Algorithm::Winograd43 => {
                let plain_tiling = default_tiling(shape, &key.plain(), self.threads);
                Kernel::Winograd(Box::new(Transformed::new(shape, key, [tiling, plain_tiling])?))
            }
        };
        Ok(Self { tiling, kernel, ..self })
    }

    /// The kernel, if it is a matrix product.
    pub(crate) fn direct(&self) -> Option<&Direct> {
        if let Kernel::Direct(direct) = &self.kernel { Some(direct) } else { None }
    }

    /// Cuts a tiling's blocks down to the output.
    fn fit(&self, tiling: Tiling) -> Tiling {
        let (shape, algorithm) = (&self.shape, self.key.algorithm);
        let pixels = if algorithm.is_winograd() { winograd::tiles(shape, algorithm) } else { shape.pixels() };
        let channels = if algorithm.is_depthwise() { usize::MAX } else { tiling.channels };
        Tiling { pixels: tiling.pixels.min(pixels).max(1), channels: channels.min(shape.out_channels).max(1), ..tiling }
    }

    /// The tiling in use.
    pub fn tiling(&self) -> Tiling {
        self.tiling
    }

    /// The tilings that are worth timing, starting with the default.
    pub fn tiling_candidates(&self) -> Vec<Tiling> {
        let default = self.fit(default_tiling(&self.shape, &self.key, self.threads));
        let Tiling { pixels, channels, .. } = default;
        let unit = if self.key.algorithm.is_depthwise() { depthwise::STRIP } else { 6 };
        let mut loops = vec![(default.outer, default.parallel)];
        if !self.key.algorithm.is_depthwise() {
            let (outer, both) =
                if self.threads > 1 { (Parallel::Outer, Parallel::Both) } else { (Parallel::None, Parallel::None) };
            loops.extend([(Axis::Pixels, outer), (Axis::Pixels, both), (Axis::Channels, both)]);
        }
        let mut candidates = Vec::new();
        for (outer, parallel) in loops {
            for pixels in [pixels, (pixels / 2 + 1).next_multiple_of(unit), 2 * pixels] {
                for channels in [channels, channels.div_ceil(2).next_multiple_of(LINE), 2 * channels] {
                    let tiling = self.fit(Tiling::new(pixels, channels, outer, parallel));
                    if !candidates.contains(&tiling) {
                        candidates.push(tiling);
                    }
                }
            }
        }
        candidates
    }

    /// The geometry that was planned.
    pub fn geometry(&self) -> &Geometry {
        &self.shape
    }

    /// The algorithm that was planned.
    pub fn algorithm(&self) -> Algorithm {
        self.key.algorithm
    }

    /// What to pack the filter for.
    pub fn filter_key(&self) -> FilterKey {
        self.key
    }

    /// The algorithm, element type and level, such as `conv_winograd43_f32_avx2`.
    ///
    /// A depthwise or grouped convolution with too few channels for the level's vectors runs at, and names, a narrower level.
    pub fn kernel_name(&self) -> &str {
        &self.name
    }

    /// The values of scratch that [`run`](Self::run) needs on a pool of the planned size. Any alignment will do.
    pub fn scratch_len(&self) -> usize {
        self.scratch().len(if self.tiling.parallel == Parallel::None { 1 } else { self.threads })
    }

    fn scratch(&self) -> Scratch {
        match &self.kernel {
            Kernel::Nothing | Kernel::Depthwise => Scratch::default(),
            Kernel::Direct(direct) => direct.scratch(),
            Kernel::Winograd(winograd) => winograd.scratch(),
        }
    }

    /// Convolves `input` into `output`. Allocates nothing, unless the filter is [lean](PackedFilter::lean).
    ///
    /// # Errors
    /// If a slice does not have the length that the geometry gives it, the scratch is too short for the pool, or the
    /// filter was packed for another key.
    pub fn run(
        &self,
        pool: &Pool,
        input: &[f32],
        filter: &PackedFilter,
        epilogue: Epilogue<'_>,
        output: &mut [f32],
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let (shape, pool, weights) = (&self.shape, self.tiling.pool(pool), self.weights(filter)?);
        check_len("input", shape.input_len(), input.len())?;
        check_len("output", shape.output_len(), output.len())?;
        epilogue.check(shape)?;
        let scratch = self.scratch().take(pool.threads(), scratch)?;
        let operands = |output| Operands { input, weights, epilogue, output: SharedMut::new(output) };
        match &self.kernel {
            Kernel::Nothing => {}
            Kernel::Direct(direct) => direct.run(pool, &operands(output), scratch),
            Kernel::Winograd(winograd) => winograd.run(pool, &operands(output), filter, scratch)?,
            Kernel::Depthwise => {
                pool.for_each_chunk(output, self.tiling.pixels * shape.out_channels, |block, output| {
                    let first = block * self.tiling.pixels;
                    if !is_interrupted(output.len() * shape.taps() * shape.group_inputs()) {
                        depthwise::run(&self.key, shape, weights, input, &epilogue, first, output);
                    }
                })
            }
        }
        Ok(())
    }

    pub(crate) fn weights<'a>(&self, filter: &'a PackedFilter) -> Result<&'a [f32], Error> {
        if filter.key() == self.key { Ok(filter.values()) } else { Err(Error::FilterMismatch) }
    }
}

fn default_tiling(shape: &Shape, key: &FilterKey, threads: usize) -> Tiling {
    let worthwhile = (cost::cycles(key.algorithm, shape, key.isa) / TASK_CYCLES) as usize;
    let threads = threads.min(worthwhile).clamp(1, u16::MAX.into());
    let tasks = if threads == 1 { 1 } else { worthwhile.min(threads * TASKS_PER_THREAD) };
    let tiling = match key.algorithm {
        _ if shape.output_len() == 0 => Tiling::new(1, 1, Axis::Pixels, Parallel::None),
        Algorithm::Direct | Algorithm::Pointwise | Algorithm::Stem => {
            direct::default_tiling(shape, key, threads, tasks)
        }
        Algorithm::Winograd23 | Algorithm::Winograd43 => winograd::default_tiling(shape, key, threads),
        Algorithm::Depthwise | Algorithm::Grouped => {
            // A block is small enough to be in cache still if it needs a second pass.
            let pixels = (shape.pixels() / tasks).min((16 << 10) / shape.out_channels).max(1);
            let pixels = whole_rows(pixels.next_multiple_of(depthwise::STRIP), shape.output[1]);
            Tiling::new(pixels, shape.out_channels, Axis::Pixels, Parallel::Outer)
        }
    };
    if threads == 1 { Tiling { parallel: Parallel::None, ..tiling } } else { tiling }
}
