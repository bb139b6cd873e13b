//! The two-dimensional transforms of inputs and products.
//!
//! A transformed block is `N * N` planes, one for each position in a tile. A plane has a row of channels for each tile.

use std::ops::Range;

use axlane_simd::{Activation, Isa, Simd, SimdOp, Vector};
use axlane_threads::SharedMut;

use super::matrices;
use crate::epilogue::activate;
use crate::geometry::{Segment, Shape, segments};
use crate::plan::Operands;
use crate::tiling::LINE;

/// The distances, in values, within a transformed block.
#[derive(Clone, Copy, Debug)]
pub(super) struct Planes {
    pub(super) row: usize,
    pub(super) plane: usize,
}

impl Planes {
    pub(super) fn new(tiles: usize, channels: usize) -> Self {
        // Odd numbers of cache lines spread a tile's positions, and a position's tiles, over the sets of the cache.
        let lines = channels.div_ceil(LINE);
        let row = if lines.is_multiple_of(16) { lines + 1 } else { lines };
        Self { row: row * LINE, plane: ((tiles * row) | 1) * LINE }
    }
}

/// The tiles along each axis of an image. A dilated convolution is `dilation` interleaved plain ones.
pub(super) fn grid(shape: &Shape, side: usize) -> [usize; 2] {
    [0, 1].map(|axis| {
        let (outputs, dilation) = (shape.output[axis], shape.window[axis].dilation);
        let span = (side - 2) * dilation;
        outputs / span * dilation + dilation.min(outputs % span)
    })
}

/// The first output of tile number `tile` along `axis`.
#[inline(always)]
fn origin<const N: usize>(shape: &Shape, axis: usize, tile: usize) -> usize {
    match shape.window[axis].dilation {
        1 => tile * (N - 2),
        dilation => tile / dilation * dilation * (N - 2) + tile % dilation,
    }
}

/// Transforms the input under some tiles.
pub(super) struct Inputs<'a, const N: usize> {
    pub(super) shape: &'a Shape,
    pub(super) input: &'a [f32],
    /// A pixel of padding.
    pub(super) zeros: &'a [f32],
    pub(super) tiles: Range<usize>,
    /// Where the first tile's row starts in `block`. No other task may use these tiles' rows.
    pub(super) first: usize,
    pub(super) block: SharedMut<'a, f32>,
    pub(super) planes: Planes,
}

impl<const N: usize> SimdOp for Inputs<'_, N> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { shape, input, zeros, tiles, first, block, planes } = self;
        let ([height, width], [rows, columns], channels) = (shape.input, shape.window, shape.in_channels);
        assert!(input.len() == shape.input_len() && (S::LANES..=zeros.len().min(planes.row)).contains(&channels));
        assert!(first + tiles.len() * planes.row + (N * N - 1) * planes.plane <= block.len());
        let mut target = block.as_ptr().wrapping_add(first);
        for Segment { image, y, xs } in segments(tiles, grid(shape, N)) {
            let top = origin::<N>(shape, 0, y);
            for x in xs {
                let left = origin::<N>(shape, 1, x);
                let mut pixels = [[zeros.as_ptr(); N]; N];
                for (j, column) in pixels.iter_mut().enumerate() {
                    for (i, pixel) in column.iter_mut().enumerate() {
                        let (y, x) = (rows.position(top, i), columns.position(left, j));
                        if y < height && x < width {
                            *pixel = input.as_ptr().wrapping_add(((image * height + y) * width + x) * channels);
                        }
                    }
                }
                for channel in (0..channels).step_by(S::LANES) {
                    // The last vector may overlap the one before it.
                    let channel = channel.min(channels - S::LANES);
                    let mut halfway = [[simd.zero(); N]; N];
                    for (j, column) in pixels.iter().enumerate() {
                        let mut values = [simd.zero(); N];
                        for (value, pixel) in values.iter_mut().zip(column) {
                            // SAFETY: each pixel is in the input or is `zeros`, and has `channels` values.
                            *value = unsafe { simd.load_ptr(pixel.add(channel)) };
                        }
                        for (row, value) in halfway.iter_mut().zip(matrices::input(values)) {
                            row[j] = value;
                        }
                    }
                    let mut place = target.wrapping_add(channel);
                    for row in halfway {
                        for value in matrices::input(row) {
                            // SAFETY: the assertions cover the last plane of the last tile, and the row is this task's.
                            unsafe { value.store_ptr(place) };
                            place = place.wrapping_add(planes.plane);
                        }
                    }
                }
                target = target.wrapping_add(planes.row);
            }
        }
    }
}

/// Turns the products of some tiles and channels into outputs.
pub(super) struct Outputs<'a, const N: usize> {
    pub(super) shape: &'a Shape,
    pub(super) products: &'a [f32],
    pub(super) planes: Planes,
    pub(super) tiles: Range<usize>,
    pub(super) channels: Range<usize>,
    /// No other task may use these channels of these tiles of the output.
    pub(super) operands: &'a Operands<'a>,
    pub(super) isa: Isa,
}

impl<const N: usize> SimdOp for Outputs<'_, N> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { shape, products, planes, tiles, channels, operands, isa } = self;
        let Operands { epilogue, output, .. } = *operands;
        let ([height, width], [rows, columns], stride) = (shape.output, shape.window, shape.out_channels);
        assert!(channels.end <= stride && (S::LANES..=planes.row).contains(&channels.len()));
        assert!(tiles.len() * planes.row + (N * N - 1) * planes.plane <= products.len());
        assert!(output.len() == shape.output_len() && epilogue.residual.is_none_or(|r| r.len() == output.len()));
        let ([low, high], rest) = epilogue.split_activation();
        let steps = [rows.dilation.min(height) * width * stride, columns.dilation.min(width) * stride];
        let mut source = products.as_ptr();
        for Segment { image, y, xs } in segments(tiles, grid(shape, N)) {
            let top = origin::<N>(shape, 0, y);
            let tile_height = (0..N - 2).filter(|i| top + i * rows.dilation < height).count();
            for x in xs {
                let left = origin::<N>(shape, 1, x);
                let tile_width = (0..N - 2).filter(|j| left + j * columns.dilation < width).count();
                let corner = ((image * height + top) * width + left) * stride;
                for channel in channels.clone().step_by(S::LANES) {
                    let channel = channel.min(channels.end - S::LANES);
                    let mut halfway = [[simd.zero(); N]; 4];
                    for j in 0..N {
                        let mut values = [simd.zero(); N];
                        for (i, value) in values.iter_mut().enumerate() {
                            let at = (i * N + j) * planes.plane + channel - channels.start;
                            // SAFETY: the assertions cover the last plane of the last tile.
                            *value = unsafe { simd.load_ptr(source.add(at)) };
                        }
                        for (row, value) in halfway.iter_mut().zip(matrices::output(values)) {
                            row[j] = value;
                        }
                    }
                    let bias = if let Some(bias) = epilogue.bias { simd.load(&bias[channel..]) } else { simd.zero() };
                    for (i, row) in halfway.into_iter().enumerate() {
                        for (j, value) in matrices::output(row).into_iter().enumerate() {
                            if i < tile_height.min(N - 2) && j < tile_width.min(N - 2) {
                                let (at, mut value) = (corner + i * steps[0] + j * steps[1] + channel, value + bias);
                                // SAFETY: the pixel is inside the image, and the vector within this task's channels.
                                unsafe {
                                    if let Some(residual) = epilogue.residual {
                                        value = value + simd.load_ptr(residual.as_ptr().add(at));
                                    }
                                    let value = value.at_least(simd.splat(low)).at_most(simd.splat(high));
                                    value.store_ptr(output.as_ptr().add(at));
                                }
                            }
                        }
                    }
                }
                if rest != Activation::Identity {
                    for (i, j) in (0..tile_height).flat_map(|i| (0..tile_width).map(move |j| (i, j))) {
                        let pixel = corner + i * steps[0] + j * steps[1];
                        // SAFETY: these outputs were just stored.
                        activate(isa, rest, unsafe { output.slice(pixel + channels.start..pixel + channels.end) });
                    }
                }
                source = source.wrapping_add(planes.row);
            }
        }
    }
}
