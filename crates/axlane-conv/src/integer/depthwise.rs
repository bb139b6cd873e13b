//! Convolutions of bytes in narrow groups. Without VNNI, floats multiply as fast as 16-bit pairs, and short sums are exact.
//!
//! A task takes a block of channels down a patch of the image. It keeps the rows under the window as floats, in a ring.

#![expect(clippy::needless_range_loop, reason = "indexing by constants keeps the sums in registers")]

use std::ops::Range;

use axlane_contract::micro::Microkernels;
use axlane_simd::{Isa, Simd, SimdOp, Vector};
use axlane_tensor::Storage;
use axlane_threads::{Pool, is_interrupted};

use super::{IntFilter, Job};
use crate::Error;
use crate::geometry::Shape;
use crate::packed::zeroed_words;
use crate::tiling::piece;

/// Sums of this many products of differences of bytes are exact in `f32`.
const MOST_TERMS: usize = (1 << 24) / (255 * 255);
/// The channels of a block.
const BLOCK: usize = 32;
/// The pixels whose sums are in registers at once.
const PIXELS: usize = 4;
/// The most output columns in a task.
const WIDEST: usize = 64;
/// The most pixels in a ring.
const LARGEST_RING: usize = 1 << 15;
/// The results that make a task worth handing to another thread.
const TASK_RESULTS: usize = 8 << 10;

/// Whether there are several groups, and the window is small enough.
pub(super) fn fits(shape: &Shape) -> bool {
    let [rows, columns] = Tasks::ring(shape);
    shape.groups > 1
        && shape.taps() * shape.group_inputs() <= MOST_TERMS
        && rows.saturating_mul(columns) <= LARGEST_RING
}

/// `[block][tap][input][channel]`, less their zero points.
#[derive(Debug)]
pub(super) struct Weights {
    floats: Storage,
    /// The inputs that a channel reads: 1 for its own, or else all those of its vector's groups, the others' by zeros.
    span: usize,
}

impl Weights {
    pub(super) fn new(shape: &Shape, isa: Isa, filter: IntFilter<'_>) -> Result<Self, Error> {
        let (taps, inputs) = (shape.taps(), shape.group_inputs());
        let span = if inputs == 1 { 1 } else { inputs.max(Microkernels::of(isa).lanes()) };
        let mut floats = zeroed_words(shape.out_channels.next_multiple_of(BLOCK) * taps * span)?;
        let packed = floats.as_mut_slice::<f32>();
        for channel in 0..shape.out_channels {
            let (weight, first) = (filter.centred(channel, inputs * taps), channel / inputs * inputs % span);
            for (input, tap) in (0..inputs).flat_map(|input| (0..taps).map(move |tap| (input, tap))) {
                let row = (channel / BLOCK * taps + tap) * span + first + input;
                packed[row * BLOCK + channel % BLOCK] = weight(input * taps + tap) as f32;
            }
        }
        Ok(Self { floats, span })
    }

    pub(super) fn size_in_bytes(&self) -> usize {
        self.floats.len()
    }
}

#[derive(Clone, Debug)]
pub(super) struct Tasks {
    /// The rows and columns of a task's output, and those of its ring.
    patch: [usize; 2],
    ring: [usize; 2],
}

impl Tasks {
    fn width(shape: &Shape) -> usize {
        let width = shape.output[1].max(1);
        width.div_ceil(width.div_ceil(WIDEST)).next_multiple_of(PIXELS)
    }

    fn ring(shape: &Shape) -> [usize; 2] {
        let [rows, columns] = shape.window;
        [rows.extent(), (Self::width(shape) - 1).saturating_mul(columns.stride).saturating_add(columns.extent())]
    }

    pub(super) fn new(shape: &Shape, threads: usize) -> Self {
        let (height, width) = (shape.output[0].max(1), Self::width(shape));
        // Each band converts the rows that it shares with the next again, so there are few.
        let wanted = if threads > 1 && shape.output_len() > 2 * TASK_RESULTS { 2 * threads } else { 1 };
        let strips = (shape.batch * shape.output[1].div_ceil(width)).max(1);
        let bands = if height < 4 * threads { wanted.min(threads) } else { wanted }.div_ceil(strips);
        Self { patch: [height.div_ceil(bands), width], ring: Self::ring(shape) }
    }

    pub(super) fn scratch_len(&self) -> usize {
        (self.ring[0] * self.ring[1] + self.patch[1]) * BLOCK
    }

    pub(super) fn run(&self, job: Job<'_, Weights>, pool: &Pool, scratch: &mut [f32]) {
        let output = job.shape.output;
        let [down, across] = [0, 1].map(|axis| output[axis].div_ceil(self.patch[axis]));
        pool.for_each_with(job.shape.batch * down * across, scratch, self.scratch_len(), |task, scratch| {
            let part = |axis: usize, index: usize| piece(index, self.patch[axis], output[axis]);
            let (image, ys, xs) = (task / across / down, part(0, task / across % down), part(1, task % across));
            for first in (0..job.shape.out_channels).step_by(BLOCK) {
                let channels = first..job.shape.out_channels.min(first + BLOCK);
                let (ys, xs) = (ys.clone(), xs.clone());
                job.isa.dispatch(Patch { job: &job, ring: self.ring, image, ys, xs, channels, scratch });
            }
        });
    }
}

struct Patch<'a> {
    job: &'a Job<'a, Weights>,
    ring: [usize; 2],
    image: usize,
    ys: Range<usize>,
    xs: Range<usize>,
    channels: Range<usize>,
    scratch: &'a mut [f32],
}

impl SimdOp for Patch<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { job, ring: [slots, ring_width], image, ys, xs, channels, scratch } = self;
        let (shape, [rows, columns], row_len) = (job.shape, job.shape.window, ring_width * BLOCK);
        let (ring, sums) = scratch.split_at_mut(slots * row_len);
        let span = job.weights.span;
        let weights = &job.weights.floats.as_slice::<f32>()[channels.start * shape.taps() * span..]
            [..shape.taps() * span * BLOCK];
        // Rows are counted from the start of the padding.
        let (mut converted, mut offsets) = (0, [0; MOST_TERMS]);
        for y in ys {
            if is_interrupted(xs.len() * weights.len()) {
                return;
            }
            let top = y * rows.stride;
            for row in converted.max(top)..top + slots {
                let (y, x) = (row.wrapping_sub(rows.pads[0]), columns.start(xs.start));
                convert(job, image, y, x, channels.clone(), &mut ring[row % slots * row_len..][..row_len]);
            }
            converted = top + slots;
            for (row, offsets) in offsets[..shape.taps()].chunks_exact_mut(columns.size).enumerate() {
                let start = (top + row * rows.dilation) % slots * row_len;
                offsets.iter_mut().zip(0..).for_each(|(offset, tap)| *offset = start + tap * columns.dilation * BLOCK);
            }
            let (offsets, step) = (&offsets[..shape.taps()], columns.stride * BLOCK);
            for (tile, sums) in sums.chunks_exact_mut(PIXELS * BLOCK).take(xs.len().div_ceil(PIXELS)).enumerate() {
                for pair in 0..channels.len().div_ceil(2 * S::LANES) {
                    let (lane, corner) = (pair * 2 * S::LANES, ring.as_ptr().wrapping_add(tile * PIXELS * step));
                    // SAFETY: the ring is as wide as the windows of all the pixels that `sums` has room for.
                    let totals = unsafe {
                        match span {
                            1 => tile_sums::<S, false>(simd, corner, offsets, [step, lane, 1], weights),
                            _ => tile_sums::<S, true>(simd, corner, offsets, [step, lane, span], weights),
                        }
                    };
                    for pixel in 0..PIXELS {
                        for vector in 0..2 {
                            let place = &mut sums[pixel * BLOCK + lane + vector * S::LANES..];
                            totals[pixel][vector].store(place);
                        }
                    }
                }
            }
            let first = (image * shape.output[0] + y) * shape.output[1];
            let (sums, pixels) = (&mut sums[..xs.len() * BLOCK], first + xs.start..first + xs.end);
            // SAFETY: these pixels are the task's.
            unsafe { job.results.finish_floats(job.isa, sums, BLOCK, pixels, channels.clone()) };
        }
    }
}

/// Two vectors of channels from `lane` on, for pixels `step` apart.
///
/// # Safety
/// Each pixel's block must be readable at every offset from `corner`, and `span` must divide a block.
#[inline(always)]
unsafe fn tile_sums<S: Simd, const GROUPED: bool>(
    simd: S,
    corner: *const f32,
    offsets: &[usize],
    [step, lane, span]: [usize; 3],
    weights: &[f32],
) -> [[S::F32; 2]; PIXELS] {
    let (mut totals, mut rows) = ([[simd.zero(); 2]; PIXELS], weights.as_chunks::<BLOCK>().0.iter());
    let firsts = [lane & !(span - 1), (lane + S::LANES) & !(span - 1)];
    for &offset in offsets {
        for (input, weights) in (0..span).zip(&mut rows) {
            for vector in 0..2 {
                // SAFETY: both vectors lie in the block, and the caller vouches for the pixels.
                unsafe {
                    let weight = simd.load_ptr(weights.as_ptr().add(lane + vector * S::LANES));
                    for pixel in 0..PIXELS {
                        let at = corner.add(offset + pixel * step + firsts[vector] + input);
                        let value = if GROUPED { simd.splat(*at) } else { simd.load_ptr(at) };
                        totals[pixel][vector] = value.mul_add(weight, totals[pixel][vector]);
                    }
                }
            }
        }
    }
    totals
}

/// Fills a row of the ring from row `y` of the image, from column `x` on. What lies outside the image is zero.
#[inline(always)]
fn convert(job: &Job<'_, Weights>, image: usize, y: usize, x: isize, channels: Range<usize>, out: &mut [f32]) {
    let ([height, width], stride, out) = (job.shape.input, job.shape.in_channels, out.as_chunks_mut::<BLOCK>().0);
    let [start, end] = [-x, width as isize - x].map(|edge| (edge.max(0) as usize).min(out.len()));
    if y >= height || start == end {
        return out.fill([0.0; BLOCK]);
    }
    out[..start].iter_mut().for_each(|pixel| *pixel = [0.0; BLOCK]);
    out[end..].iter_mut().for_each(|pixel| *pixel = [0.0; BLOCK]);
    let (flip, repeats) = (job.images.element.flip(), job.shape.out_channels / stride);
    // As the low bits of 2^23, a byte is a float without a conversion.
    let bits = 2f32.powi(23).to_bits() | u32::from(flip);
    let zero = f32::from_bits(bits ^ u32::from(job.images.zero_point));
    let centred = |byte: u8| f32::from_bits(bits ^ u32::from(byte)) - zero;
    let row = &job.images.bytes[((image * height + y) * width + x.max(0) as usize) * stride..];
    for (index, out) in out[start..end].iter_mut().enumerate() {
        let pixel = &row[index * stride..];
        // A short block reads on into the next pixel, and gives those lanes no weight.
        match pixel.get(channels.start..).and_then(<[u8]>::first_chunk::<BLOCK>).filter(|_| repeats == 1) {
            Some(&bytes) => (0..BLOCK).for_each(|lane| out[lane] = centred(bytes[lane])),
            None => {
                *out = [0.0; BLOCK];
                out.iter_mut()
                    .zip(channels.clone())
                    .for_each(|(out, channel)| *out = centred(pixel[channel / repeats]));
            }
        }
    }
}
