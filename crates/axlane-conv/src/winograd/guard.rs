//! Finding the tiles for which Winograd's algorithms do not behave as rounding does, and computing those plainly.
//!
//! Every input under a tile leaves its rounding error in all of the tile's outputs. That is harmless while the pixels
//! are of like sizes. It is not when one is huge, not finite, or much smaller than the others: zero, for one.

use std::ops::Range;

use axlane_simd::{Simd, SimdOp, Vector};
use axlane_threads::Pool;

use super::screen::Screened;
use super::transform::{grid, origin};
use crate::direct::Direct;
use crate::geometry::Shape;
use crate::plan::{Operands, Scratch};
use crate::tiling::LINE;
use crate::{Error, FilterKey, PackedFilter, Tiling};

/// The most by which one pixel under a tile may be larger than another. ResNets on photographs stay below 10.
const PIXEL_RATIO: f32 = 16.0;
/// The inputs that one task measures.
const TASK_VALUES: usize = 16 << 10;

#[derive(Clone, Debug)]
pub(crate) struct Guard {
    shape: Shape,
    key: FilterKey,
    side: usize,
    /// Whether some output sees nothing but padding.
    has_empty_windows: bool,
    pub(super) plain: Direct,
}

impl Guard {
    pub(super) fn new(shape: &Shape, key: &FilterKey, side: usize, plain_tiling: Tiling) -> Self {
        let has_empty_windows = [0, 1].into_iter().any(|axis| {
            let (window, input) = (shape.window[axis], shape.input[axis]);
            window.pads.iter().any(|&pad| pad > 2 * window.dilation) || input < window.dilation
        });
        let plain = Direct::new(shape, &key.plain(), plain_tiling);
        Self { shape: *shape, key: *key, side, has_empty_windows, plain }
    }

    /// The size of each group of each input pixel, and a mark for each tile.
    fn lens(&self) -> [usize; 2] {
        let (shape, [rows, columns]) = (&self.shape, grid(&self.shape, self.side));
        [shape.input[0] * shape.input[1] * shape.groups, rows * columns].map(|len| len * shape.batch)
    }

    pub(super) fn scratch(&self) -> Scratch {
        Scratch { shared: self.lens().iter().sum::<usize>().next_multiple_of(LINE), ..self.plain.scratch() }
    }

    /// Replaces the outputs of every uneven tile by those of the direct algorithm.
    pub(super) fn mend(
        &self,
        pool: &Pool,
        operands: &Operands<'_>,
        (filter, screened): (&PackedFilter, &Screened),
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let (shape, [sizes_len, tiles]) = (&self.shape, self.lens());
        let (shared, scratch) = scratch.split_at_mut(self.scratch().shared);
        let (sizes, marks) = shared[..sizes_len + tiles].split_at_mut(sizes_len);
        let task_pixels = TASK_VALUES.div_ceil(shape.in_channels);
        pool.for_each_chunk(sizes, task_pixels * shape.groups, |task, sizes| {
            let input = &operands.input[task * task_pixels * shape.in_channels..];
            self.key.isa.dispatch(Measure { input, importances: &screened.importances, groups: shape.groups, sizes });
        });
        if !self.has_empty_windows && are_alike(sizes.iter().copied(), screened.limit) {
            return Ok(());
        }
        let [rows, columns] = grid(shape, self.side);
        for (tile, mark) in marks.iter_mut().enumerate() {
            let place = [tile / columns / rows, tile / columns % rows, tile % columns];
            *mark = f32::from(!self.is_even(place, sizes, screened.limit));
        }
        if !marks.contains(&1.0) {
            return Ok(());
        }

        let (operands, [height, width]) = (Operands { weights: filter.plain_values(pool)?, ..*operands }, shape.output);
        pool.for_each_with(shape.batch * height, scratch, self.plain.scratch().per_thread, |row, scratch| {
            let marks = &marks[(row / height * rows + self.tile_of(0, row % height)) * columns..];
            let is_marked = |x: &usize| marks[self.tile_of(1, *x)] != 0.0;
            let mut end = 0;
            while let Some(start) = (end..width).find(is_marked) {
                end = (start..width).find(|x| !is_marked(x)).unwrap_or(width);
                // SAFETY: the plan checked the operands, and this row of the output is this task's.
                unsafe { self.plain.run_span(&operands, [0; 2], row * width + start..row * width + end, scratch) };
            }
        });
        Ok(())
    }

    /// The number of the tile that an output belongs to, along `axis`.
    fn tile_of(&self, axis: usize, output: usize) -> usize {
        let dilation = self.shape.window[axis].dilation;
        output / ((self.side - 2) * dilation) * dilation + output % dilation
    }

    /// The taps of a tile's first output that reach all of the tile's inputs, or `None` if an output has no input.
    fn reach(&self, axis: usize, first: usize) -> Option<Range<usize>> {
        let (window, input) = (self.shape.window[axis], self.shape.input[axis]);
        let mut outputs = (first..self.shape.output[axis]).step_by(window.dilation).take(self.side - 2);
        let is_empty = self.has_empty_windows && outputs.any(|output| window.taps(output, input).is_empty());
        (!is_empty).then(|| crate::Window { size: self.side, ..window }.taps(first, input))
    }

    fn is_even(&self, [image, row, column]: [usize; 3], sizes: &[f32], limit: f32) -> bool {
        let (shape, [height, width]) = (&self.shape, self.shape.input);
        let (top, left) = (origin(shape, self.side, 0, row), origin(shape, self.side, 1, column));
        let Some((rows, columns)) = self.reach(0, top).zip(self.reach(1, left)) else { return false };
        let pixels = rows.flat_map(|i| {
            let start = (image * height + shape.window[0].position(top, i)) * width;
            columns.clone().map(move |j| start + shape.window[1].position(left, j))
        });
        (0..shape.groups).all(|group| are_alike(pixels.clone().map(|pixel| sizes[pixel * shape.groups + group]), limit))
    }
}

fn are_alike(sizes: impl Iterator<Item = f32>, limit: f32) -> bool {
    // The bits of sizes are ordered as they are, with NaN last.
    let (least, most) =
        sizes.fold((u32::MAX, 0), |(least, most), size| (least.min(size.to_bits()), most.max(size.to_bits())));
    f32::from_bits(most) <= limit.min(PIXEL_RATIO * f32::from_bits(least))
}

/// Fills `sizes` with the weighted sum of the magnitudes in each group of each pixel.
struct Measure<'a> {
    input: &'a [f32],
    importances: &'a [f32],
    groups: usize,
    sizes: &'a mut [f32],
}

impl SimdOp for Measure<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let depth = self.importances.len() / self.groups;
        let groups = self.input.chunks_exact(depth).zip(self.importances.chunks_exact(depth).cycle());
        for (size, (values, importances)) in self.sizes.iter_mut().zip(groups) {
            let (values, importances) = (values.chunks_exact(2 * S::LANES), importances.chunks_exact(2 * S::LANES));
            let mut sums = [simd.zero(); 2];
            for (values, importances) in
                values.remainder().chunks(S::LANES).zip(importances.remainder().chunks(S::LANES))
            {
                sums[0] = simd.load_partial(values).abs().mul_add(simd.load_partial(importances), sums[0]);
            }
            for (values, importances) in values.zip(importances) {
                for (half, sum) in sums.iter_mut().enumerate() {
                    let at = half * S::LANES;
                    *sum = simd.load(&values[at..]).abs().mul_add(simd.load(&importances[at..]), *sum);
                }
            }
            *size = (sums[0] + sums[1]).sum();
        }
    }
}
