//! The two-dimensional transforms of inputs and products.
//!
//! A transformed block is `N * N` planes, one for each position in a tile. A plane has a row of channels for each tile.

use std::mem::MaybeUninit;
use std::ops::Range;

use axlane_simd::{Activation, Isa, Simd, SimdOp, Vector};
use axlane_threads::SharedMut;

use super::matrices;
use crate::epilogue::activate;
use crate::geometry::{Segment, Shape, segments};
use crate::plan::Operands;
use crate::tiling::LINE;

/// The channels of a tile that are transformed together.
const CHUNK: usize = 64;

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
pub(crate) fn grid(shape: &Shape, side: usize) -> [usize; 2] {
    [0, 1].map(|axis| {
        let (outputs, dilation) = (shape.output[axis], shape.window[axis].dilation);
        let span = (side - 2) * dilation;
        outputs / span * dilation + dilation.min(outputs % span)
    })
}

/// The first output of tile number `tile` along `axis`.
#[inline(always)]
pub(super) fn origin(shape: &Shape, side: usize, axis: usize, tile: usize) -> usize {
    match shape.window[axis].dilation {
        1 => tile * (side - 2),
        dilation => tile / dilation * dilation * (side - 2) + tile % dilation,
    }
}

/// The values between a transform's pass down the columns and its pass along the rows. Each pass is a tight loop over
/// channels, which reads and writes whole cache lines and spills no register.
#[repr(align(64))]
struct Halfway<const N: usize>(MaybeUninit<[[[f32; CHUNK]; N]; N]>);

impl<const N: usize> Halfway<N> {
    /// The rows of column `j`.
    #[inline(always)]
    fn column(start: *mut f32, j: usize) -> [*mut f32; N] {
        spaced(start.wrapping_add(j * CHUNK), N * CHUNK)
    }

    /// The columns of row `i`.
    #[inline(always)]
    fn row(start: *mut f32, i: usize) -> [*const f32; N] {
        spaced(start.wrapping_add(i * N * CHUNK), CHUNK).map(<*mut f32>::cast_const)
    }
}

#[inline(always)]
fn spaced<const N: usize>(first: *mut f32, step: usize) -> [*mut f32; N] {
    std::array::from_fn(|index| first.wrapping_add(index * step))
}

/// Cuts `len` channels into whole vectors, at most a chunk at a time. The last vector may overlap the one before it.
#[inline(always)]
fn chunks<S: Simd>(len: usize) -> impl Iterator<Item = Range<usize>> {
    let (whole, mut next) = (len - len % S::LANES, 0);
    std::iter::from_fn(move || {
        let chunk = if next < whole { next..whole.min(next + CHUNK) } else { len - S::LANES..len };
        (std::mem::replace(&mut next, chunk.end) < len).then_some(chunk)
    })
}

/// # Safety
/// Each source must hold a vector at `offset`.
#[inline(always)]
unsafe fn load<S: Simd, const N: usize>(simd: S, sources: &[*const f32; N], offset: usize) -> [S::F32; N] {
    let mut values = [simd.zero(); N];
    for (value, source) in values.iter_mut().zip(sources) {
        // SAFETY: the caller vouches for the extent.
        *value = unsafe { simd.load_ptr(source.add(offset)) };
    }
    values
}

/// # Safety
/// Each target must have room for a vector at `offset`.
#[inline(always)]
unsafe fn store<V: Vector>(values: &[V], targets: &[*mut f32], offset: usize) {
    for (value, target) in values.iter().zip(targets) {
        // SAFETY: the caller vouches for the extent.
        unsafe { value.store_ptr(target.add(offset)) };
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
        let mut halfway = Halfway::<N>(MaybeUninit::uninit());
        let (halfway, mut target) = (halfway.0.as_mut_ptr().cast::<f32>(), block.as_ptr().wrapping_add(first));
        for Segment { image, y, xs } in segments(tiles, grid(shape, N)) {
            let top = origin(shape, N, 0, y);
            let image_rows: [_; N] = std::array::from_fn(|i| {
                let y = rows.position(top, i);
                (y < height).then(|| (image * height + y) * width * channels)
            });
            for left in xs.map(|x| origin(shape, N, 1, x)) {
                for chunk in chunks::<S>(channels) {
                    for j in 0..N {
                        let x = columns.position(left, j);
                        let sources = image_rows.map(|row| match row {
                            Some(row) if x < width => input.as_ptr().wrapping_add(row + x * channels + chunk.start),
                            _ => zeros.as_ptr(),
                        });
                        let targets = Halfway::<N>::column(halfway, j);
                        for at in (0..chunk.len()).step_by(S::LANES) {
                            // SAFETY: each source is a pixel of the input or of zeros, and the chunk fits `halfway`.
                            unsafe { store(&matrices::input(load(simd, &sources, at)), &targets, at) };
                        }
                    }
                    for i in 0..N {
                        let sources = Halfway::<N>::row(halfway, i);
                        let targets =
                            spaced::<N>(target.wrapping_add(i * N * planes.plane + chunk.start), planes.plane);
                        for at in (0..chunk.len()).step_by(S::LANES) {
                            // SAFETY: the first pass wrote these values, the assertions cover the last plane of the
                            // last tile, and the tile's rows are this task's.
                            unsafe { store(&matrices::input(load(simd, &sources, at)), &targets, at) };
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
    /// A bias for when there is none.
    pub(super) zeros: &'a [f32],
    /// No other task may use these channels of these tiles of the output.
    pub(super) operands: &'a Operands<'a>,
    pub(super) isa: Isa,
}

impl<const N: usize> SimdOp for Outputs<'_, N> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { shape, products, planes, tiles, channels, zeros, operands, isa } = self;
        let Operands { epilogue, output, .. } = *operands;
        let ([height, width], [rows, columns], stride) = (shape.output, shape.window, shape.out_channels);
        assert!(channels.end <= stride && (S::LANES..=planes.row).contains(&channels.len()));
        assert!(tiles.len() * planes.row + (N * N - 1) * planes.plane <= products.len());
        assert!(output.len() == shape.output_len() && epilogue.residual.is_none_or(|r| r.len() == output.len()));
        let bias = &epilogue.bias.unwrap_or(zeros)[channels.clone()];
        let ([low, high], rest) = epilogue.split_activation();
        let (low, high) = (simd.splat(low), simd.splat(high));
        let steps = [rows.dilation.min(height) * width * stride, columns.dilation.min(width) * stride];
        let mut halfway = Halfway::<N>(MaybeUninit::uninit());
        let (halfway, mut source) = (halfway.0.as_mut_ptr().cast::<f32>(), products.as_ptr());
        for Segment { image, y, xs } in segments(tiles, grid(shape, N)) {
            let top = origin(shape, N, 0, y);
            let tile_height = (0..N - 2).filter(|i| top + i * rows.dilation < height).count();
            for left in xs.map(|x| origin(shape, N, 1, x)) {
                let tile_width = (0..N - 2).filter(|j| left + j * columns.dilation < width).count();
                let corner = ((image * height + top) * width + left) * stride + channels.start;
                for chunk in chunks::<S>(channels.len()) {
                    for j in 0..N {
                        let sources =
                            std::array::from_fn(|i| source.wrapping_add((i * N + j) * planes.plane + chunk.start));
                        let targets = Halfway::<N>::column(halfway, j);
                        for at in (0..chunk.len()).step_by(S::LANES) {
                            // SAFETY: the assertions cover the last plane of the last tile; the chunk fits `halfway`.
                            unsafe {
                                store(&matrices::output(load::<S, N>(simd, &sources, at))[..N - 2], &targets, at)
                            };
                        }
                    }
                    for i in 0..tile_height {
                        let (sources, first) = (Halfway::<N>::row(halfway, i), corner + i * steps[0] + chunk.start);
                        for at in (0..chunk.len()).step_by(S::LANES) {
                            // SAFETY: the first pass wrote these values, each pixel is inside the image, and the
                            // vector lies within this task's channels.
                            unsafe {
                                let values = load(simd, &sources, at);
                                let bias = simd.load_ptr(bias.as_ptr().add(chunk.start + at));
                                for (j, value) in matrices::output(values).into_iter().enumerate().take(N - 2) {
                                    if j == 0 || j < tile_width {
                                        let (place, mut value) = (first + j * steps[1] + at, value + bias);
                                        if let Some(residual) = epilogue.residual {
                                            value += simd.load_ptr(residual.as_ptr().add(place));
                                        }
                                        value.at_least(low).at_most(high).store_ptr(output.as_ptr().add(place));
                                    }
                                }
                            }
                        }
                    }
                }
                if rest != Activation::Identity {
                    for (i, j) in (0..tile_height).flat_map(|i| (0..tile_width).map(move |j| (i, j))) {
                        let pixel = corner + i * steps[0] + j * steps[1];
                        // SAFETY: these outputs were just stored.
                        activate(isa, rest, unsafe { output.slice(pixel..pixel + channels.len()) });
                    }
                }
                source = source.wrapping_add(planes.row);
            }
        }
    }
}
