//! Winograd's F(2,3) on 16-bit integers. With the filter's transform doubled along each axis, nothing is rounded.
//!
//! The transforms are linear, so they work on whole words that hold two channels each. The products are
//! [crossed](IntStrip::cross), which halves their multiplications again.

#![expect(clippy::needless_range_loop, reason = "indexing by constants keeps the values in registers")]

use std::ops::{Add, Range, Sub};

use axlane_contract::IntStrip;
use axlane_contract::micro::{MAX_NR, Microkernels};
use axlane_simd::{Bits, Isa, Simd, SimdOp, Vector};
use axlane_tensor::Storage;
use axlane_threads::{Pool, is_interrupted};

use super::{IntFilter, Job};
use crate::geometry::{Segment, Shape, segments};
use crate::packed::zeroed_words;
use crate::tiling::piece;
use crate::{Algorithm, Error, winograd};

const POSITIONS: usize = 16;
/// Four times a sum over this many channels fits 32 bits.
const MOST_CHANNELS: usize = i32::MAX as usize / (4 * 9 * 255 * 255);
/// Added to each transformed input, which is within 1,020, so that adding a weight, within 2,295, leaves it positive.
const LIFT: u32 = 4096;
const BOTH_HALVES: u32 = 0x0001_0001;
/// The words in the widest vector, and in a cache line.
const LINE: usize = 16;
/// The bounds on the tiles of a task, and the channels of all of them that stay in L2.
const TILES: [usize; 2] = [16, 28];
const TILE_CHANNELS: usize = 8 << 10;

pub(super) fn computes(shape: &Shape) -> bool {
    let is_plain = shape.window.iter().all(|window| (window.size, window.stride, window.dilation) == (3, 1, 1));
    is_plain && shape.groups == 1 && (1..=MOST_CHANNELS).contains(&shape.in_channels)
}

/// Whether the products saved outweigh the transforms, and the reading of weights that are 3.6 times as large.
pub(super) fn saves_work(shape: &Shape) -> bool {
    let (tiles, inputs, outputs) = (tile_count(shape) as f64, shape.in_channels as f64, shape.out_channels as f64);
    let products = tiles.max(8.0) * inputs * outputs;
    POSITIONS as f64 * (products + tiles * 6.0 * (inputs.max(32.0) + outputs))
        < 9.0 * shape.pixels() as f64 * inputs * outputs
}

fn tile_grid(shape: &Shape) -> [usize; 2] {
    winograd::grid(shape, winograd::side(Algorithm::Winograd23))
}

fn tile_count(shape: &Shape) -> usize {
    winograd::tiles(shape, Algorithm::Winograd23)
}

/// For each block of `MAX_NR` output channels and each position: its panels, and then what its sums start from.
#[derive(Debug)]
pub(super) struct Weights {
    words: Storage,
    steps: usize,
}

impl Weights {
    fn position_len(steps: usize) -> usize {
        (2 * steps + 1) * MAX_NR
    }

    pub(super) fn new(shape: &Shape, isa: Isa, filter: IntFilter<'_>, pool: &Pool) -> Result<Self, Error> {
        let steps = shape.in_channels.div_ceil(4);
        let block_len = POSITIONS * Self::position_len(steps);
        let mut words = zeroed_words(shape.out_channels.div_ceil(MAX_NR) * block_len)?;
        let nr = Microkernels::of(isa).nr();
        pool.for_each_chunk(words.as_mut_slice(), block_len, |block, out| {
            isa.dispatch(PackBlock { shape, filter, nr, first: block * MAX_NR, out });
        });
        Ok(Self { words, steps })
    }

    pub(super) fn size_in_bytes(&self) -> usize {
        self.words.len()
    }
}

struct PackBlock<'a> {
    shape: &'a Shape,
    filter: IntFilter<'a>,
    nr: usize,
    first: usize,
    out: &'a mut [f32],
}

impl SimdOp for PackBlock<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { shape, filter, nr, first, out } = self;
        let (channels, steps, lift) =
            (shape.in_channels, shape.in_channels.div_ceil(4), simd.splat_bits(LIFT * BOTH_HALVES));
        let (position_len, cols) = (Weights::position_len(steps), MAX_NR.min(shape.out_channels - first));
        for col in (0..cols).step_by(S::LANES) {
            // A lifted product has the weights' own, their share of the inputs' lift, and that lift squared.
            let mut starts = [simd.splat_bits((2 * steps as u32).wrapping_mul(LIFT * LIFT)); POSITIONS];
            for step in 0..steps {
                let mut pairs = [[[0u32; LINE]; 9]; 2];
                for lane in 0..S::LANES.min(cols - col) {
                    let weight = filter.centred(first + col + lane, 9 * channels);
                    for channel in 0..4.min(channels - 4 * step) {
                        for tap in 0..9 {
                            let (word, weight) =
                                (&mut pairs[channel % 2][tap][lane], weight((4 * step + channel) * 9 + tap));
                            *word = word.wrapping_add((weight as u32) << (channel / 2 * 16));
                        }
                    }
                }
                let mut halves = [[lift; POSITIONS]; 2];
                for (half, taps) in halves.iter_mut().zip(&pairs) {
                    let mut words = [lift; 9];
                    for tap in 0..9 {
                        words[tap] = simd.load(bytemuck::cast_slice(&taps[tap])).to_bits();
                    }
                    *half = transform_filter(words);
                }
                for position in 0..POSITIONS {
                    let at = position * position_len + (col / nr * steps + step) * 2 * nr + col % nr;
                    let [even, odd] = [halves[0][position], halves[1][position]];
                    even.to_float_bits().store(&mut out[at..]);
                    odd.to_float_bits().store(&mut out[at + nr..]);
                    starts[position] = starts[position] - (even + lift).dot_i16_pairs(odd + lift);
                }
            }
            for position in 0..POSITIONS {
                starts[position].to_float_bits().store(&mut out[(position + 1) * position_len - MAX_NR + col..]);
            }
        }
    }
}

trait Linear: Copy + Add<Output = Self> + Sub<Output = Self> {}

impl<T: Copy + Add<Output = T> + Sub<Output = T>> Linear for T {}

#[inline(always)]
fn transform_filter<T: Linear>(taps: [T; 9]) -> [T; POSITIONS] {
    #[inline(always)]
    fn line<T: Linear>(a: T, b: T, c: T) -> [T; 4] {
        [a + a, a + b + c, a - b + c, c + c]
    }
    let rows = [line(taps[0], taps[1], taps[2]), line(taps[3], taps[4], taps[5]), line(taps[6], taps[7], taps[8])];
    let mut out = [taps[0]; POSITIONS];
    for x in 0..4 {
        [out[x], out[4 + x], out[8 + x], out[12 + x]] = line(rows[0][x], rows[1][x], rows[2][x]);
    }
    out
}

#[inline(always)]
fn input_line<T: Linear>([a, b, c, d]: [T; 4]) -> [T; 4] {
    [a - c, b + c, c - b, b - d]
}

#[inline(always)]
fn output_line<T: Linear>([a, b, c, d]: [T; 4]) -> [T; 2] {
    [a + b + c, b - c - d]
}

#[derive(Clone, Debug)]
pub(super) struct Tasks {
    tiles: usize,
    /// The blocks of `MAX_NR` output channels in a task.
    blocks: usize,
    /// The words of a tile's even channels, which its odd ones follow.
    plane: usize,
}

impl Tasks {
    pub(super) fn new(shape: &Shape, threads: usize) -> Self {
        let count = tile_count(shape).max(1);
        let bands = count.div_ceil((TILE_CHANNELS / shape.in_channels).clamp(TILES[0], TILES[1]));
        // Every task across transforms the same tiles again.
        let across = if threads > 1 && bands < 8 * threads { (2 * threads).div_ceil(bands).max(threads) } else { 1 };
        Self {
            tiles: count.div_ceil(bands).next_multiple_of(4),
            blocks: shape.out_channels.div_ceil(MAX_NR).div_ceil(across).max(1),
            plane: shape.in_channels.div_ceil(4).next_multiple_of(LINE),
        }
    }

    /// From one position's inputs to the next's, and likewise for sums. The extra line keeps them apart in the cache.
    fn strides(&self) -> [usize; 2] {
        [2 * self.plane, MAX_NR].map(|row| self.tiles * row + LINE)
    }

    /// Transformed inputs, sums, two rows of results, the rows' starts, and a pixel of padding.
    fn parts(&self) -> [usize; 5] {
        let [inputs, sums] = self.strides();
        [POSITIONS * inputs, POSITIONS * sums, 4 * self.tiles * MAX_NR, POSITIONS * self.tiles, self.plane]
    }

    pub(super) fn scratch_len(&self) -> usize {
        self.parts().iter().sum()
    }

    pub(super) fn run(&self, job: Job<'_, Weights>, pool: &Pool, scratch: &mut [f32]) {
        let (count, channels) = (tile_count(job.shape), job.shape.out_channels);
        let across = channels.div_ceil(self.blocks * MAX_NR);
        pool.for_each_with(count.div_ceil(self.tiles) * across, scratch, self.scratch_len(), |task, mut scratch| {
            let (tiles, cols) =
                (piece(task / across, self.tiles, count), piece(task % across, self.blocks * MAX_NR, channels));
            let parts = self.parts().map(|len| scratch.split_off_mut(..len).expect("the scratch holds every part"));
            self.run_task(&job, tiles, cols, parts);
        });
    }

    fn run_task(&self, job: &Job<'_, Weights>, tiles: Range<usize>, cols: Range<usize>, scratch: [&mut [f32]; 5]) {
        let [inputs, sums, rows, starts, padding] = scratch;
        let (starts, padding) = (bytemuck::cast_slice_mut(starts), bytemuck::cast_slice_mut(padding));
        if is_interrupted(tiles.len() * self.plane) {
            return;
        }
        padding.fill(job.images.zero_point);
        job.isa.dispatch(Inputs { job, tasks: self, tiles: tiles.clone(), padding, out: inputs, starts });
        let (steps, [input_stride, sum_stride], nr) =
            (job.weights.steps, self.strides(), Microkernels::of(job.isa).nr());
        let position_len = Weights::position_len(steps);
        for first in cols.clone().step_by(MAX_NR) {
            if is_interrupted(tiles.len() * POSITIONS * 2 * position_len) {
                return;
            }
            let cols = first..cols.end.min(first + MAX_NR);
            let width = cols.len().next_multiple_of(nr);
            let weights = &job.weights.words.as_slice::<u32>()[first / MAX_NR * POSITIONS * position_len..];
            for position in 0..POSITIONS {
                let (b, col_starts) = weights[position * position_len..].split_at(position_len - MAX_NR);
                let strip = IntStrip {
                    a: bytemuck::cast_slice(&inputs[position * input_stride..]),
                    row_stride: 2 * self.plane,
                    second: self.plane,
                    b,
                    steps,
                    row_starts: &starts[position * self.tiles..][..tiles.len()],
                    col_starts: bytemuck::cast_slice(&col_starts[..width]),
                    sums: bytemuck::cast_slice_mut(&mut sums[position * sum_stride..]),
                };
                strip.cross(job.isa);
            }
            job.isa.dispatch(Outputs { job, tiles: tiles.clone(), cols, sums, sum_stride, width, rows });
        }
    }
}

struct Inputs<'a> {
    job: &'a Job<'a, Weights>,
    tasks: &'a Tasks,
    tiles: Range<usize>,
    padding: &'a [u8],
    out: &'a mut [f32],
    starts: &'a mut [i32],
}

impl SimdOp for Inputs<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { job: Job { shape, images, weights, .. }, tasks, tiles, padding, out, starts } = self;
        let ([height, width], channels, stride) = (shape.input, shape.in_channels, tasks.strides()[0]);
        let (flip, vectors) = (images.element.flip(), weights.steps.div_ceil(S::LANES));
        let (flips, mask) = (simd.splat_bits(u32::from(flip) * 0x0101_0101), simd.splat_bits(0xff * BOTH_HALVES));
        // The zero point cancels out of every position but the one that only adds.
        let (lift, zero) = (simd.splat_bits(LIFT * BOTH_HALVES), u32::from(images.zero_point ^ flip));
        let lift_of_total = simd.splat_bits((LIFT - 4 * zero) * BOTH_HALVES);
        let unused_lanes = (2 * (vectors * S::LANES - weights.steps) as u32).wrapping_mul(LIFT * LIFT);
        assert!(out.len() >= POSITIONS * stride && tiles.len() <= tasks.tiles && vectors * S::LANES <= tasks.plane);
        let mut tile = 0;
        for Segment { image, y, xs } in segments(tiles, tile_grid(shape)) {
            for x in xs {
                let mut pixels = [padding; POSITIONS];
                for (index, pixel) in pixels.iter_mut().enumerate() {
                    let (y, x) =
                        (shape.window[0].position(2 * y, index / 4), shape.window[1].position(2 * x, index % 4));
                    if y < height && x < width {
                        *pixel = &images.bytes[((image * height + y) * width + x) * channels..][..channels];
                    }
                }
                let mut products = [simd.splat_bits(0); POSITIONS];
                for vector in 0..vectors {
                    let (first, mut words) = (4 * vector * S::LANES, [lift; POSITIONS]);
                    if first + 4 * S::LANES <= channels {
                        for (word, pixel) in words.iter_mut().zip(pixels) {
                            // SAFETY: every pixel has all the channels.
                            *word = unsafe { simd.load_ptr(pixel.as_ptr().add(first).cast()) }.to_bits() ^ flips;
                        }
                    } else {
                        for (word, pixel) in words.iter_mut().zip(pixels) {
                            let mut last = [images.zero_point; 4 * LINE];
                            last[..channels - first].copy_from_slice(&pixel[first..channels]);
                            *word = simd.load(&bytemuck::cast::<_, [f32; LINE]>(last)).to_bits() ^ flips;
                        }
                    }
                    let place = out.as_mut_ptr().wrapping_add(2 * tile * tasks.plane + vector * S::LANES);
                    for half in 0..2 {
                        let mut rows = [[lift; 4]; 4];
                        for row in 0..4 {
                            for column in 0..4 {
                                rows[row][column] = words[4 * row + column].shift_right(8 * half) & mask;
                            }
                            rows[row] = input_line(rows[row]);
                        }
                        for column in 0..4 {
                            let line = input_line([rows[0][column], rows[1][column], rows[2][column], rows[3][column]]);
                            for row in 0..4 {
                                let position = 4 * row + column;
                                let value = line[row] + if position == 5 { lift_of_total } else { lift };
                                // SAFETY: the assertion above covers both planes of every position of the tile.
                                unsafe {
                                    let even = place.add(position * stride);
                                    value.to_float_bits().store_ptr(even.add(half as usize * tasks.plane));
                                    if half == 1 {
                                        products[position] =
                                            products[position] + value.dot_i16_pairs(simd.load_ptr(even).to_bits());
                                    }
                                }
                            }
                        }
                    }
                }
                for position in 0..POSITIONS {
                    let mut lanes = [0.0; LINE];
                    products[position].to_float_bits().store(&mut lanes);
                    let start =
                        lanes[..S::LANES].iter().fold(unused_lanes, |start, lane| start.wrapping_sub(lane.to_bits()));
                    starts[position * tasks.tiles + tile] = start as i32;
                }
                tile += 1;
            }
        }
    }
}

struct Outputs<'a> {
    job: &'a Job<'a, Weights>,
    tiles: Range<usize>,
    cols: Range<usize>,
    sums: &'a [f32],
    sum_stride: usize,
    width: usize,
    rows: &'a mut [f32],
}

impl SimdOp for Outputs<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { job, tiles, cols, sums, sum_stride, width, rows } = self;
        let ([height, image_width], half) = (job.shape.output, rows.len() / 2);
        assert!(sums.len() >= (POSITIONS - 1) * sum_stride + tiles.len() * width && half >= 2 * tiles.len() * width);
        let mut tile = 0;
        for Segment { image, y, xs } in segments(tiles, tile_grid(job.shape)) {
            for index in 0..xs.len() {
                for vector in 0..width / S::LANES {
                    let mut lines = [[simd.splat_bits(0); 2]; 4];
                    // SAFETY: the assertion above covers every tile's sums and results.
                    unsafe {
                        let sums = sums.as_ptr().add((tile + index) * width + vector * S::LANES);
                        for row in 0..4 {
                            let mut line = [simd.splat_bits(0); 4];
                            for column in 0..4 {
                                line[column] = simd.load_ptr(sums.add((4 * row + column) * sum_stride)).to_bits();
                            }
                            lines[row] = output_line(line);
                        }
                        let out = rows.as_mut_ptr().add(2 * index * width + vector * S::LANES);
                        for column in 0..2 {
                            let line =
                                output_line([lines[0][column], lines[1][column], lines[2][column], lines[3][column]]);
                            for row in 0..2 {
                                line[row]
                                    .shift_right(2)
                                    .to_float_bits()
                                    .store_ptr(out.add(row * half + column * width));
                            }
                        }
                    }
                }
            }
            tile += xs.len();
            for (y, sums) in (2 * y..height).zip(rows.chunks_exact(half)) {
                let first = (image * height + y) * image_width;
                let pixels = first + 2 * xs.start..first + image_width.min(2 * xs.end);
                // SAFETY: these channels of these pixels are the task's.
                unsafe { job.results.finish(job.isa, bytemuck::cast_slice(sums), width, pixels, cols.clone()) };
            }
        }
    }
}
