//! Depthwise and narrowly grouped convolution: a vector of output channels for a strip of adjacent pixels at a time.
//!
//! A packed filter is `[vector][input of the group][row][column][lane]`. Where the lanes do not divide the channels,
//! the last vector overlaps the one before it, so no load or store is ever partial.

mod strip;

use axlane_contract::micro::Microkernels;
use axlane_simd::{Isa, Simd, SimdOp};
use axlane_threads::Pool;

pub(crate) use self::strip::STRIP;
use self::strip::{Row, Strips};
use crate::epilogue::{self, Epilogue, UNLIMITED};
use crate::filter::Matrix;
use crate::geometry::{Segment, Shape, segments};
use crate::{Algorithm, FilterKey};

/// The most groups that one vector of a grouped convolution spans.
const MAX_GROUPS: usize = 4;

/// The fastest level up to `isa` whose vectors are narrow enough for `shape`.
pub(crate) fn fitting_level(shape: &Shape, algorithm: Algorithm, isa: Isa) -> Isa {
    let groups = if algorithm == Algorithm::Grouped { shape.groups.min(MAX_GROUPS) } else { shape.groups };
    let fits = |&isa: &Isa| Microkernels::of(isa).lanes() <= groups * shape.group_outputs();
    Isa::all().into_iter().take_while(|&slower| slower != isa).chain([isa]).filter(fits).last().unwrap_or(Isa::SCALAR)
}

pub(crate) fn packed_sizes(key: &FilterKey) -> [usize; 3] {
    let lanes = Microkernels::of(key.isa).lanes();
    [key.out_channels().div_ceil(lanes), key.group_inputs * key.taps(), lanes]
}

pub(crate) fn pack(key: &FilterKey, filter: &Matrix<'_>, packed: &mut [f32], pool: &Pool) {
    let [_, depth, lanes] = packed_sizes(key);
    pool.for_each_chunk(packed, depth * lanes, |vector, packed| {
        let first = (vector * lanes).min(key.out_channels() - lanes);
        filter.transpose(first..first + lanes, 0, 1, lanes, packed);
    });
}

/// Computes the output pixels from `first_pixel` on that fill `output`.
///
/// `input` is a ring of whole rows, among them those needed: row `r` of the batch is at `r` modulo their number.
pub(crate) fn run(
    key: &FilterKey,
    shape: &Shape,
    weights: &[f32],
    input: &[f32],
    epilogue: &Epilogue<'_>,
    first_pixel: usize,
    output: &mut [f32],
) {
    let (limits, rest) = match epilogue.residual {
        None => epilogue.split_activation(),
        Some(_) => (UNLIMITED, epilogue.activation),
    };
    let ([height, width], [rows, columns], channels) = (shape.input, shape.window, shape.out_channels);
    let row_len = width * shape.in_channels;
    let ring = input.len().checked_div(row_len).unwrap_or(1).max(1);
    let [vectors, depth, lanes] = packed_sizes(key);
    assert!(input.len() == ring * row_len || height == 0);
    assert!(channels >= lanes && weights.len() == vectors * depth * lanes);
    assert!(epilogue.bias.is_none_or(|bias| bias.len() == channels));

    let mut targets = &mut *output;
    for Segment { image, y, xs } in segments(first_pixel..first_pixel + targets.len() / channels, shape.output) {
        let taps = rows.taps(y, height);
        let top = if taps.is_empty() { 0 } else { (image * height + rows.position(y, taps.start)) % ring };
        let row = Row {
            shape,
            input,
            top: top * row_len,
            row_step: rows.dilation % ring * row_len,
            rows: taps.len(),
            group: [key.group_inputs, key.group_outputs],
            weights: &weights[taps.start * columns.size * lanes..],
            bias: epilogue.bias,
            limits,
            first_x: xs.start,
            output: targets.split_off_mut(..xs.len() * channels).expect("the segments cover the output"),
        };
        key.isa.dispatch(Choose(key.algorithm, row));
    }
    if let Some(residual) = epilogue.residual {
        output.iter_mut().zip(&residual[first_pixel * channels..]).for_each(|(value, residual)| *value += residual);
    }
    epilogue::activate(key.isa, rest, output);
}

/// Runs a row on the kernel that was compiled for its filter.
struct Choose<'a>(Algorithm, Row<'a>);

impl SimdOp for Choose<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self(algorithm, row) = self;
        let columns = row.shape.window[1];
        if algorithm == Algorithm::Grouped {
            // The `const` conditions keep kernels that a level never uses from being compiled for it.
            if const { S::LANES > 1 } {
                match (columns.stride, S::LANES / row.group[1]) {
                    (1, 2) => return simd.outline(Strips::<3, 1, 2>(row)),
                    (2, 2) => return simd.outline(Strips::<3, 2, 2>(row)),
                    (1, 4) => return simd.outline(Strips::<3, 1, 4>(row)),
                    (2, 4) => return simd.outline(Strips::<3, 2, 4>(row)),
                    _ => {}
                }
            }
            return if columns.stride == 1 {
                simd.outline(Strips::<3, 1, 1>(row))
            } else {
                simd.outline(Strips::<3, 2, 1>(row))
            };
        }
        if const { S::LANES > 1 } {
            match (columns.size, columns.stride, columns.dilation) {
                (3, 1, 1) => return simd.outline(Strips::<3, 1, 0>(row)),
                (3, 2, 1) => return simd.outline(Strips::<3, 2, 0>(row)),
                _ => {}
            }
        }
        if const { S::HAS_FMA } {
            match (columns.size, columns.stride, columns.dilation) {
                (5, 1, 1) => return simd.outline(Strips::<5, 1, 0>(row)),
                (5, 2, 1) => return simd.outline(Strips::<5, 2, 0>(row)),
                (7, 1, 1) => return simd.outline(Strips::<7, 1, 0>(row)),
                _ => {}
            }
        }
        simd.outline(Strips::<0, 0, 0>(row));
    }
}
