//! A depthwise convolution and its neighbours, run a few rows at a time so that what passes between them stays in cache.

use std::ops::Range;

use axlane_threads::{Pool, SharedMut, is_interrupted};

use crate::direct::Direct;
use crate::error::{Error, check_len};
use crate::geometry::Shape;
use crate::plan::{Operands, Scratch};
use crate::tiling::{CACHED_VALUES, LINE, piece};
use crate::{ConvPlan, Epilogue, PackedFilter, depthwise};

/// The fewest pixels in a step, so that few of its tiles are short.
const STEP_PIXELS: usize = 48;
/// Each step reads all the weights, so they too must stay in L2.
const MAX_WEIGHTS: usize = 40 << 10;
/// The fewest steps for each thread. Its first step computes again the rows that it shares with another thread's last.
const STEPS_PER_THREAD: usize = 4;

/// The filter and the epilogue of one convolution of a chain.
pub type Stage<'a> = (&'a PackedFilter, Epilogue<'a>);

/// Two or three convolutions in a row, as in MobileNet's blocks, whose intermediate results are never stored whole.
///
/// The chain is a depthwise or grouped convolution with a direct, pointwise or stem convolution before it, a pointwise one of
/// stride 1 after it, or both. It takes the same packed filters as its plans do, and gives the same bits.
///
/// ```
/// use axlane_conv::{Algorithm, ChainPlan, ConvPlan, Epilogue, Filter, Geometry, PackedFilter, Window};
/// use axlane_simd::Isa;
/// use axlane_threads::Pool;
///
/// let (isa, pool) = (Isa::best(), Pool::serial());
/// let window = [Window::UNIT; 2];
/// let expand = Geometry { batch: 1, input: [2, 1], in_channels: 1, out_channels: 2, groups: 1, window };
/// let mix = Geometry { in_channels: 2, groups: 2, window: [Window::new(2, 1, 0), Window::UNIT], ..expand };
/// let expand = ConvPlan::new(&expand, Algorithm::Pointwise, isa, 1)?;
/// let mix = ConvPlan::new(&mix, Algorithm::Depthwise, isa, 1)?;
/// let expand_filter = PackedFilter::new(expand.filter_key(), Filter::new(&[1.0, 10.0]), pool)?;
/// let mix_filter = PackedFilter::new(mix.filter_key(), Filter::new(&[1.0, 1.0, 1.0, -1.0]), pool)?;
///
/// let chain = ChainPlan::new(&[&expand, &mix])?;
/// let stages = [(&expand_filter, Epilogue::default()), (&mix_filter, Epilogue::default())];
/// let (mut output, mut scratch) = ([0.0; 2], vec![0.0; chain.scratch_len()]);
/// chain.run(pool, &[5.0, 3.0], &stages, &mut output, &mut scratch)?;
/// assert_eq!(output, [8.0, 20.0]);
/// # Ok::<(), axlane_conv::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ChainPlan {
    plans: Vec<ConvPlan>,
    /// The index of the depthwise convolution.
    middle: usize,
    /// The output rows of a step.
    step: usize,
    /// The rows of the depthwise convolution's input that a thread holds.
    ring: usize,
    name: String,
}

impl ChainPlan {
    /// Joins plans, given in the order in which they run. The thread count is the depthwise plan's.
    ///
    /// # Errors
    /// If the plans do not form a chain of that kind, or one has an empty output.
    pub fn new(plans: &[&ConvPlan]) -> Result<Self, Error> {
        let is_depthwise = |plan: &ConvPlan| plan.algorithm().is_depthwise();
        let feeds = |pair: &[&ConvPlan]| {
            let (first, second) = (&pair[0].shape, &pair[1].shape);
            (first.batch, first.output, first.out_channels) == (second.batch, second.input, second.in_channels)
        };
        if !plans.windows(2).all(feeds) || plans.iter().any(|plan| plan.shape.output_len() == 0) {
            return Err(Error::Chain("each output to be the next input, and none to be empty"));
        }
        let expands = |plan: &ConvPlan| plan.direct().is_some();
        let projects = |plan: &ConvPlan| plan.direct().is_some_and(Direct::is_dense);
        let middle = match *plans {
            [mix, project] if is_depthwise(mix) && projects(project) => 0,
            [expand, mix] if expands(expand) && is_depthwise(mix) => 1,
            [expand, mix, project] if expands(expand) && is_depthwise(mix) && projects(project) => 1,
            _ => return Err(Error::Chain("a depthwise one with a matrix product before it, a 1x1 after it, or both")),
        };
        let shape = &plans[middle].shape;
        let (rows, step) = (shape.window[0], STEP_PIXELS.div_ceil(shape.output[1]).min(shape.output[0]));
        let ring = if middle == 0 { 0 } else { ((step - 1) * rows.stride + rows.extent()).min(shape.input[0]) };
        let algorithms: Vec<_> = plans.iter().map(|plan| plan.algorithm().name()).collect();
        let name = format!("conv_{}_f32_{}", algorithms.join("_"), plans[middle].filter_key().isa);
        Ok(Self { plans: plans.iter().map(|&plan| plan.clone()).collect(), middle, step, ring, name })
    }

    /// Whether the chain is expected to be faster than its plans run one after another.
    pub fn is_worthwhile(&self) -> bool {
        let (shape, threads) = (self.shape(), self.plans[self.middle].threads);
        let passed = self.plans[1..].iter().map(|plan| plan.shape.input_len()).max().unwrap_or(0);
        let weights = self.plans.iter().map(|plan| plan.shape.filter_len()).sum::<usize>();
        let steps = shape.batch * shape.output[0].div_ceil(self.step);
        passed / threads > CACHED_VALUES && weights <= MAX_WEIGHTS && steps / threads >= STEPS_PER_THREAD
    }

    /// The algorithms, element type and level, such as `conv_pointwise_depthwise_pointwise_f32_avx2`.
    pub fn kernel_name(&self) -> &str {
        &self.name
    }

    /// The values of scratch that [`run`](Self::run) needs on a pool of the planned size. Any alignment will do.
    pub fn scratch_len(&self) -> usize {
        self.scratch().len(self.plans[self.middle].threads)
    }

    /// The depthwise convolution's.
    fn shape(&self) -> &Shape {
        &self.plans[self.middle].shape
    }

    /// The product at `index`, if the chain has one there.
    fn product(&self, index: usize) -> Option<&Direct> {
        self.plans.get(index)?.direct()
    }

    /// The lengths of the ring and of the band that is to be projected.
    fn buffers(&self) -> [usize; 2] {
        let shape = self.shape();
        let band = if self.product(self.middle + 1).is_some() { self.step } else { 0 };
        [self.ring * shape.input[1] * shape.in_channels, band * shape.output[1] * shape.out_channels]
    }

    /// A thread has a line that says which rows its ring holds, the two buffers, and the products' own scratch.
    fn scratch(&self) -> Scratch {
        let patches = self.plans.iter().filter_map(|plan| Some(plan.direct()?.scratch().per_thread)).max();
        let buffers = self.buffers().map(|len| len.next_multiple_of(LINE));
        Scratch { shared: 0, per_thread: LINE + buffers[0] + buffers[1] + patches.unwrap_or(0) }
    }

    /// Runs the chain, with a stage for each of its plans. Allocates nothing.
    ///
    /// # Errors
    /// As [`ConvPlan::run`], or if the number of stages is wrong.
    pub fn run(
        &self,
        pool: &Pool,
        input: &[f32],
        stages: &[Stage<'_>],
        output: &mut [f32],
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        check_len("list of stages", self.plans.len(), stages.len())?;
        for (plan, (filter, epilogue)) in self.plans.iter().zip(stages) {
            plan.weights(filter)?;
            epilogue.check(&plan.shape)?;
        }
        let last = &self.plans[self.plans.len() - 1].shape;
        check_len("input", self.plans[0].shape.input_len(), input.len())?;
        check_len("output", last.output_len(), output.len())?;
        let (scratch, per_thread) = (self.scratch().take(pool.threads(), scratch)?, self.scratch().per_thread);
        for thread in 0..pool.threads() {
            set_held(&mut scratch[thread * per_thread..], 0..0);
        }
        let ([height, width], output) = (last.output, SharedMut::new(output));
        let (steps, row_len) = (height.div_ceil(self.step), width * last.out_channels);
        pool.for_each_with(last.batch * steps, scratch, per_thread, |task, scratch| {
            let (image, ys) = (task / steps, piece(task % steps, self.step, height));
            // SAFETY: steps are disjoint rows of the output.
            let output =
                unsafe { output.slice((image * height + ys.start) * row_len..(image * height + ys.end) * row_len) };
            if !is_interrupted(output.len() * last.in_channels) {
                self.run_step(input, stages, image, ys, output, scratch);
            }
        });
        Ok(())
    }

    fn run_step(
        &self,
        input: &[f32],
        stages: &[Stage<'_>],
        image: usize,
        ys: Range<usize>,
        output: &mut [f32],
        scratch: &mut [f32],
    ) {
        let (shape, [ring_len, band_len]) = (self.shape(), self.buffers());
        let (header, scratch) = scratch.split_at_mut(LINE);
        let (ring, scratch) = scratch.split_at_mut(ring_len.next_multiple_of(LINE));
        let (band, patches) = scratch.split_at_mut(band_len.next_multiple_of(LINE));
        let mut multiply = |index: usize, product: &Direct, input: &[f32], first: usize, output: &mut [f32]| {
            let (weights, epilogue) = (stages[index].0.values(), stages[index].1);
            product.run_pixels(&Operands { input, weights, epilogue, output: SharedMut::new(output) }, first, patches);
        };

        let mut source = input;
        if let Some(expand) = self.product(0) {
            let ([height, width], window) = (shape.input, shape.window[0]);
            let row = |y: isize| image * height + y.clamp(0, height as isize) as usize;
            let needed = row(window.start(ys.start))..row(window.start(ys.end - 1) + window.extent() as isize);
            // A thread's steps mostly follow one another, and then share rows.
            let held = held(header);
            let mut next = if held.contains(&needed.start) { held.end } else { needed.start };
            while next < needed.end {
                let (slot, row_len) = (next % self.ring, width * shape.in_channels);
                let count = (needed.end - next).min(self.ring - slot);
                multiply(0, expand, input, next * width, &mut ring[slot * row_len..][..count * row_len]);
                next += count;
            }
            set_held(header, needed);
            source = &ring[..ring_len];
        }

        let (first, pixels) = ((image * shape.output[0] + ys.start) * shape.output[1], ys.len() * shape.output[1]);
        let (filter, epilogue) = &stages[self.middle];
        let mix =
            |target: &mut [f32]| depthwise::run(&filter.key(), shape, filter.values(), source, epilogue, first, target);
        if let Some(project) = self.product(self.middle + 1) {
            let band = &mut band[..pixels * shape.out_channels];
            mix(band);
            multiply(self.middle + 1, project, band, first, output);
        } else {
            mix(output);
        }
    }
}

/// The rows, counted through the batch, that a thread's ring holds.
fn held(header: &[f32]) -> Range<usize> {
    let [start, end] = bytemuck::pod_read_unaligned(&bytemuck::cast_slice(header)[..size_of::<[usize; 2]>()]);
    start..end
}

fn set_held(header: &mut [f32], rows: Range<usize>) {
    bytemuck::cast_slice_mut(header)[..size_of::<[usize; 2]>()]
        .copy_from_slice(bytemuck::bytes_of(&[rows.start, rows.end]));
}
