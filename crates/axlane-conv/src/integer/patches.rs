//! Any convolution of bytes, as a product for each group. Its rows are patches, which are gathered a band at a time.

use std::ops::Range;

use axlane_contract::{
    GemmShape, IntActivations, IntGemm, IntResults, IntWeightSource, PackedIntWeights, Strides, copy_run,
};
use axlane_simd::Isa;
use axlane_threads::Pool;

use super::{IntFilter, IntImages};
use crate::geometry::{Segment, Shape, segments};
use crate::{Error, Window};

pub(super) fn pack(
    shape: &Shape,
    isa: Isa,
    filter: IntFilter<'_>,
    pool: &Pool,
) -> Result<Vec<PackedIntWeights>, Error> {
    let (inputs, outputs, taps) = (shape.group_inputs(), shape.group_outputs(), shape.taps());
    let (depth, mut taps_first) = (inputs * taps, Vec::new());
    let pack_group = |group: usize| {
        let mut bytes = &filter.bytes[group * outputs * depth..][..outputs * depth];
        if taps > 1 && inputs > 1 {
            taps_first.clear();
            for weights in bytes.chunks_exact(depth) {
                (0..taps).for_each(|tap| taps_first.extend(weights.chunks_exact(taps).map(|channel| channel[tap])));
            }
            bytes = &taps_first;
        }
        let points = if filter.zero_points.len() == 1 { 0..1 } else { group * outputs..(group + 1) * outputs };
        let source = IntWeightSource::new(
            bytes,
            filter.element,
            outputs,
            Strides::col_major(depth),
            &filter.zero_points[points],
        );
        PackedIntWeights::pack(isa, depth, &[source], pool).map_err(|_| Error::OutOfMemory(outputs * depth))
    };
    (0..shape.groups).map(pack_group).collect()
}

pub(super) fn plan(shape: &Shape, groups: &[PackedIntWeights], threads: usize) -> Result<Vec<IntGemm>, Error> {
    let product = GemmShape::dense(shape.pixels(), shape.group_outputs(), shape.group_inputs() * shape.taps());
    groups.iter().map(|weights| IntGemm::new(product, weights, threads).map_err(|_| Error::TooLarge("input"))).collect()
}

pub(super) fn run<'a>(
    shape: &Shape,
    pool: &Pool,
    images: IntImages<'_>,
    groups: impl Iterator<Item = (&'a IntGemm, &'a PackedIntWeights)>,
    results: &mut IntResults<'_>,
    scratch: &mut [f32],
) {
    for (group, (product, weights)) in groups.enumerate() {
        let gather = |pixels, out: &mut [u8], stride| gather(shape, images, group, pixels, out, stride);
        let patches = match (shape.groups, shape.window) {
            (1, [Window::UNIT, Window::UNIT]) => {
                IntActivations::stored(images.bytes, images.element, images.zero_point)
            }
            _ => IntActivations::gathered(&gather, images.element, images.zero_point),
        };
        product.run_into(pool, patches, weights, results, group * shape.group_outputs(), scratch);
    }
}

fn gather(shape: &Shape, images: IntImages<'_>, group: usize, pixels: Range<usize>, out: &mut [u8], stride: usize) {
    let ([rows, columns], [height, width]) = (shape.window, shape.input);
    let (channels, inputs) = (shape.in_channels, shape.group_inputs());
    let (row_len, is_one_run) = (columns.size * inputs, shape.groups == 1 && columns.dilation == 1);
    let mut patch = 0;
    for Segment { image, y, xs } in segments(pixels, shape.output) {
        let row_taps = rows.taps(y, height);
        for x in xs {
            let taps = columns.taps(x, width);
            let is_inside = row_taps.len() == rows.size && taps.len() == columns.size;
            if is_inside && is_one_run {
                let corner = (image * height + rows.position(y, 0)) * width + columns.position(x, 0);
                for row in 0..rows.size {
                    let source = &images.bytes[(corner + row * rows.dilation * width) * channels..];
                    copy_run(source, &mut out[patch + row * row_len..], row_len);
                }
                patch += stride;
                continue;
            }
            if !is_inside {
                out[patch..][..rows.size * row_len].fill(images.zero_point);
            }
            for row in row_taps.clone().filter(|_| !taps.is_empty()) {
                let pixel = (image * height + rows.position(y, row)) * width + columns.position(x, taps.start);
                let source = &images.bytes[pixel * channels + group * inputs..];
                let out = &mut out[patch + row * row_len + taps.start * inputs..];
                let (runs, len) = if is_one_run { (1, taps.len() * inputs) } else { (taps.len(), inputs) };
                for run in 0..runs {
                    let (source, out) = (&source[run * columns.dilation * channels..], &mut out[run * inputs..]);
                    // What a run leaves after itself must not land on padding.
                    let room = if is_inside { out.len() } else { len };
                    copy_run(source, &mut out[..room], len);
                }
            }
            patch += stride;
        }
    }
}
