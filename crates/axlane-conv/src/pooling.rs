//! Max and average pooling.

use axlane_contract::ByteType;
use axlane_simd::{Isa, Mask, Simd, SimdOp, Vector};
use axlane_threads::Pool;

use crate::error::{Error, check_len, volume};
use crate::geometry::{Segment, Window, segments, whole_rows};

/// The loads that make a task worth handing to another thread.
const TASK_LOADS: usize = 1 << 15;
/// The vectors of channels that are reduced at once, to hide the latency of each step.
const VECTORS: usize = 4;
/// The channels of a task, where there are too few pixels to share out.
const CHANNEL_BLOCK: usize = 256;
/// The longest run that is summed in order. Adding up such partial sums keeps a large window accurate.
const SUM_RUN: usize = 256;

/// What a pooling makes of the values in a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// The largest value, or NaN if there is one. A window with no input in it gives negative infinity.
    Max,
    /// The mean of the taps inside the input. A window with none gives NaN.
    Average,
    /// The mean of the taps inside the padded input, with zeros for padding. Taps beyond the padding do not count.
    AverageWithPadding,
}

/// The sizes of a 2-D pooling. Pairs are `[height, width]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PoolingGeometry {
    /// The number of images.
    pub batch: usize,
    /// The size of an input image, without padding.
    pub input: [usize; 2],
    /// The size of an output image. The last windows may hang over the padded input, as with ONNX's `ceil_mode`.
    pub output: [usize; 2],
    /// The number of channels.
    pub channels: usize,
    /// The window on each axis.
    pub window: [Window; 2],
}

impl PoolingGeometry {
    /// One window over each whole image of `pixels` pixels, whatever its rank.
    pub fn global(batch: usize, pixels: usize, channels: usize) -> Self {
        let window = [Window::UNIT, Window::new(pixels.max(1), 1, 0)];
        Self { batch, input: [1, pixels], output: [1, 1], channels, window }
    }

    /// The lengths of the input and the output.
    pub(crate) fn check(&self) -> Result<[usize; 2], Error> {
        (0..2).try_for_each(|axis| self.window[axis].check(self.input[axis], self.output[axis]))?;
        volume("window", &self.window.map(|window| window.size))?;
        let len = |what, [height, width]: [usize; 2]| volume(what, &[self.batch, height, width, self.channels]);
        Ok([len("input", self.input)?, len("output", self.output)?])
    }
}

/// A checked pooling of channels-last images.
///
/// ```
/// use axlane_conv::{PoolingGeometry, PoolingPlan, Reduction};
/// use axlane_simd::Isa;
/// use axlane_threads::Pool;
///
/// let plan = PoolingPlan::new(&PoolingGeometry::global(1, 3, 2), Reduction::Average, Isa::best())?;
/// let mut means = [0.0; 2];
/// plan.run(Pool::serial(), &[1.0, 10.0, 2.0, 20.0, 3.0, 30.0], &mut means)?;
/// assert_eq!(means, [2.0, 20.0]);
/// # Ok::<(), axlane_conv::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct PoolingPlan {
    geometry: PoolingGeometry,
    reduction: Reduction,
    isa: Isa,
    lens: [usize; 2],
    name: String,
}

impl PoolingPlan {
    /// Plans a pooling.
    ///
    /// # Errors
    /// If a window has a zero size, stride or dilation, or a size is too large to address.
    pub fn new(geometry: &PoolingGeometry, reduction: Reduction, isa: Isa) -> Result<Self, Error> {
        let kind = if reduction == Reduction::Max { "max" } else { "average" };
        let name = format!("{kind}_pool_f32_{isa}");
        Ok(Self { geometry: *geometry, reduction, isa, lens: geometry.check()?, name })
    }

    /// The operation, element type and level, such as `max_pool_f32_avx2`.
    pub fn kernel_name(&self) -> &str {
        &self.name
    }

    /// Pools `input` into `output`. Allocates nothing.
    ///
    /// # Errors
    /// If a slice does not have the length that the geometry gives it.
    pub fn run(&self, pool: &Pool, input: &[f32], output: &mut [f32]) -> Result<(), Error> {
        self.run_chunks(pool, input, output, |first, output| {
            self.isa.dispatch(Chunk { plan: self, input, first, output })
        })
    }

    /// Takes the largest byte of each window, whatever the plan's reduction. An empty window gives the least there is.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn run_bytes(&self, pool: &Pool, element: ByteType, input: &[u8], output: &mut [u8]) -> Result<(), Error> {
        self.run_chunks(pool, input, output, |first, output| {
            self.isa.dispatch(LargestBytes(Chunk { plan: self, input, first, output }, element.flip()));
        })
    }

    fn run_chunks<T: Send>(
        &self,
        pool: &Pool,
        input: &[T],
        output: &mut [T],
        run: impl Fn(usize, &mut [T]) + Sync,
    ) -> Result<(), Error> {
        check_len("input", self.lens[0], input.len())?;
        check_len("output", self.lens[1], output.len())?;
        if output.is_empty() {
            return Ok(());
        }
        let PoolingGeometry { channels, window: [rows, columns], .. } = self.geometry;
        let taps = rows.size * columns.size;
        let chunk = if output.len() == channels && channels.saturating_mul(taps) > TASK_LOADS {
            CHANNEL_BLOCK
        } else {
            whole_rows(TASK_LOADS / taps / channels, self.geometry.output[1]) * channels
        };
        pool.for_each_chunk(output, chunk, |index, output| run(index * chunk, output));
        Ok(())
    }

    /// The number of taps that the sum of a window is divided by, along one axis.
    #[inline(always)]
    fn divisor(&self, axis: usize, output: usize) -> usize {
        let (window, len) = (self.geometry.window[axis], self.geometry.input[axis]);
        if self.reduction == Reduction::AverageWithPadding {
            Window { pads: [0; 2], ..window }.taps(output, len + window.pads[0] + window.pads[1]).len()
        } else {
            window.taps(output, len).len()
        }
    }
}

/// Whole pixels of the output, or some channels of one pixel, starting at value number `first`.
struct Chunk<'a, T> {
    plan: &'a PoolingPlan,
    input: &'a [T],
    first: usize,
    output: &'a mut [T],
}

/// The taps of one window that lie inside the input: `counts` rows and columns, `steps` values apart.
#[derive(Clone, Copy)]
struct Taps {
    counts: [usize; 2],
    steps: [usize; 2],
    /// What a sum is divided by; `None` for the maximum.
    divisor: Option<f32>,
}

impl<T> Chunk<'_, T> {
    /// Calls `reduce` for each pixel, with the input from its first tap on. That is empty if it has none.
    #[inline(always)]
    fn each_window(self, mut reduce: impl FnMut(&[T], Taps, &mut [T])) {
        let Self { plan, input, first, output } = self;
        let PoolingGeometry { input: [height, width], channels, window: [rows, columns], .. } = plan.geometry;
        let (first_pixel, first_channel) = (first / channels, first % channels);
        let pixels = first_pixel..first_pixel + output.len().div_ceil(channels);
        let steps = [rows.dilation.wrapping_mul(width * channels), columns.dilation.wrapping_mul(channels)];
        let mut targets = output.chunks_mut(channels);
        for Segment { image, y, xs } in segments(pixels, plan.geometry.output) {
            let row_taps = rows.taps(y, height);
            for (x, target) in xs.zip(&mut targets) {
                let column_taps = columns.taps(x, width);
                let averages = plan.reduction != Reduction::Max;
                let divisor = if averages { Some((plan.divisor(0, y) * plan.divisor(1, x)) as f32) } else { None };
                let mut corner = input.len();
                if !row_taps.is_empty() && !column_taps.is_empty() {
                    let row = image * height + rows.position(y, row_taps.start);
                    corner = (row * width + columns.position(x, column_taps.start)) * channels + first_channel;
                }
                reduce(&input[corner..], Taps { counts: [row_taps.len(), column_taps.len()], steps, divisor }, target);
            }
        }
    }
}

impl SimdOp for Chunk<'_, f32> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        self.each_window(
            #[inline(always)]
            |window, taps, target| match window {
                [] => target.fill(taps.divisor.map_or(f32::NEG_INFINITY, |divisor| 0.0 / divisor)),
                _ => reduce_pixel(simd, window, taps, target),
            },
        );
    }
}

/// With the bits that make a byte unsigned. The compiler turns its loops into vector code.
struct LargestBytes<'a>(Chunk<'a, u8>, u8);

impl SimdOp for LargestBytes<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        #[inline(always)]
        fn runs<const N: usize>(window: &[u8], Taps { counts, steps, .. }: Taps, flip: u8, target: &mut [u8]) {
            for run in 0..target.len().div_ceil(N) {
                let (first, mut largest) = ((run * N).min(target.len() - N), [0; N]);
                for row in 0..counts[0] {
                    for column in 0..counts[1] {
                        let bytes = &window[row * steps[0] + column * steps[1] + first..][..N];
                        largest
                            .iter_mut()
                            .zip(bytes)
                            .for_each(|(largest, byte)| *largest = (byte ^ flip).max(*largest));
                    }
                }
                target[first..][..N].iter_mut().zip(largest).for_each(|(out, largest)| *out = largest ^ flip);
            }
        }
        let Self(chunk, flip) = self;
        chunk.each_window(
            #[inline(always)]
            |window, taps, target| match target.len() {
                32.. => runs::<32>(window, taps, flip, target),
                16.. => runs::<16>(window, taps, flip, target),
                _ => runs::<1>(window, taps, flip, target),
            },
        );
    }
}

#[inline(always)]
fn reduce_pixel<S: Simd>(simd: S, window: &[f32], taps: Taps, target: &mut [f32]) {
    let len = target.len();
    if len < S::LANES {
        let [result] = reduce(
            simd,
            taps,
            #[inline(always)]
            |at| [simd.load_partial(&window[at..at + len])],
        );
        return result.store_partial(target);
    }
    assert!((taps.counts[0] - 1) * taps.steps[0] + (taps.counts[1] - 1) * taps.steps[1] + len <= window.len());
    for first in (0..len).step_by(VECTORS * S::LANES) {
        // Vectors past the end repeat the last whole one.
        let starts: [usize; VECTORS] = std::array::from_fn(|index| (first + index * S::LANES).min(len - S::LANES));
        let results = reduce(
            simd,
            taps,
            #[inline(always)]
            |at| {
                let mut values = [simd.zero(); VECTORS];
                for (value, start) in values.iter_mut().zip(starts) {
                    // SAFETY: the assertion above covers the last channel of the last tap.
                    *value = unsafe { simd.load_ptr(window.as_ptr().add(at + start)) };
                }
                values
            },
        );
        for (result, start) in results.into_iter().zip(starts) {
            result.store(&mut target[start..]);
        }
    }
}

/// Reduces the vectors that `load` gives for the offset of each tap.
#[inline(always)]
fn reduce<S: Simd, const N: usize>(simd: S, taps: Taps, load: impl Fn(usize) -> [S::F32; N]) -> [S::F32; N] {
    let Taps { counts: [rows, columns], steps: [row_step, column_step], divisor } = taps;
    let Some(divisor) = divisor else {
        // Keeping NaN costs more than the maximum does, so a sum first shows whether there may be one.
        let (mut largest, mut sums) = ([simd.splat(f32::NEG_INFINITY); N], [simd.zero(); N]);
        for row in 0..rows {
            for column in 0..columns {
                let values = load(row * row_step + column * column_step);
                for index in 0..N {
                    (largest[index], sums[index]) =
                        (largest[index].at_least(values[index]), sums[index] + values[index]);
                }
            }
        }
        let mut sum = sums[0];
        for &other in &sums[1..] {
            sum += other;
        }
        for row in 0..if sum.eq(sum).all() { 0 } else { rows } {
            for column in 0..columns {
                let values = load(row * row_step + column * column_step);
                for index in 0..N {
                    largest[index] = largest[index].max(values[index]);
                }
            }
        }
        return largest;
    };
    // Taps are added in runs, and the runs in runs again, so that no chain is long.
    let (mut totals, mut recent, mut runs) = ([simd.zero(); N], [simd.zero(); N], 0);
    for row in 0..rows {
        for first in (0..columns).step_by(SUM_RUN) {
            let mut sums = [simd.zero(); N];
            for column in first..columns.min(first + SUM_RUN) {
                let values = load(row * row_step + column * column_step);
                for index in 0..N {
                    sums[index] += values[index];
                }
            }
            runs += 1;
            for index in 0..N {
                recent[index] += sums[index];
                if runs % SUM_RUN == 0 {
                    (totals[index], recent[index]) = (totals[index] + recent[index], simd.zero());
                }
            }
        }
    }
    for (total, recent) in totals.iter_mut().zip(recent) {
        *total = (*total + recent) / simd.splat(divisor);
    }
    totals
}
