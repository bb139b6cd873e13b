//! Convolutions and pools, along any number of axes.

use axlane_ir::{PoolKind, Window};
use axlane_runtime::device::Operand;

use super::{
    axes, count,
    fold::{Lines, define_done, fold},
    product::{Product, multiply},
};
use crate::{
    finish::Finish,
    shader::{MOST_ELEMENTS, Passes, Shader},
    team::Fold,
};

/// One spatial axis.
struct Slide {
    taps: usize,
    stride: usize,
    dilation: usize,
    before: usize,
    /// With the padding on both sides.
    padded: usize,
}

fn slides(windows: &[Window], x: &Operand) -> Option<Vec<Slide>> {
    let slide = |(window, &len): (&Window, &usize)| {
        let (taps, [before, after]) = (window.size.as_size()?, window.padding.each_ref().map(|side| side.as_size()));
        let (before, padded) = (before?, before?.checked_add(len)?.checked_add(after?)?);
        let reach = taps.checked_mul(window.dilation)?.checked_add(padded)?;
        (reach <= MOST_ELEMENTS).then_some(Slide {
            taps,
            stride: window.stride,
            dilation: window.dilation,
            before,
            padded,
        })
    };
    windows.iter().zip(&x.shape[2..]).map(slide).collect()
}

/// Defines `sample(plane, window, tap)`, where `plane` is an offset and the others are row-major numbers.
fn define_sample(s: &mut Shader, x: &Operand, slides: &[Slide], windows: &[usize], outside: &str) {
    let (taps, mut body) = (Vec::from_iter(slides.iter().map(|slide| slide.taps)), String::new());
    for (axis, slide) in slides.iter().enumerate() {
        let [stride, size, step] =
            [slide.stride, x.shape[axis + 2], x.strides[axis + 2]].map(|number| s.number(number));
        let mut position = format!("{} * {stride}", s.position("window", windows, axis));
        if slide.taps > 1 {
            position += &format!(" + {} * {}", s.position("tap", &taps, axis), s.number(slide.dilation));
        }
        // A position before the data wraps around to one far past it.
        body += &format!(
            "{{ let own = {position} - {}; is_inside &= own < {size}; at += own * {step}; }}\n",
            s.number(slide.before)
        );
    }
    let value = s.load(x, "select(0u, at, is_inside)");
    s.declare(&format!(
        "fn sample(plane: u32, window: u32, tap: u32) -> f32 {{
            var at = plane; var is_inside = true; {body}
            return select({outside}, {value}, is_inside);
        }}"
    ));
}

/// A product for each group, of its filters by the windows of all images.
pub(super) fn convolution(
    passes: &mut Passes,
    operands: &[Operand],
    windows: &[Window],
    groups: usize,
    finish: Finish<'_>,
) -> Option<()> {
    let (x, filters, shape) = (&operands[0], &operands[1], &finish.result.shape);
    let (slides, rank, area) = (slides(windows, x)?, shape.len(), shape[2..].iter().product::<usize>());
    let (rows, depth, channels) = (shape[1] / groups, count(filters) / shape[1], filters.shape[1]);
    let define = |s: &mut Shader| {
        let at = format!(
            "(b * {} + m) * {} + {}",
            s.number(rows),
            s.number(filters.strides[0]),
            s.along("k", filters, &filters.shape, &axes(1..rank))
        );
        let weight = s.load(filters, &at);
        s.declare(&format!("fn lhs(b: u32, m: u32, k: u32) -> f32 {{ return {weight}; }}"));
        let is_pointwise =
            slides.iter().all(|slide| (slide.taps, slide.stride) == (1, 1)) && x.shape[2..] == shape[2..];
        let [image, window] = if shape[0] == 1 {
            ["0u".into(), "n".into()]
        } else {
            [0, 1].map(|axis| s.position("n", &[shape[0], area], axis))
        };
        let [channel, tap] = match (channels, depth / channels) {
            (1, _) => ["0u".into(), "k".into()],
            (_, 1) => ["k".into(), "0u".into()],
            (_, taps) => [0, 1].map(|axis| s.position("k", &[channels, taps], axis)),
        };
        let plane = format!(
            "{image} * {} + (b * {} + {channel}) * {}",
            s.number(x.strides[0]),
            s.number(channels),
            s.number(x.strides[1])
        );
        let value = if is_pointwise {
            let at = format!("{plane} + {}", s.along(&window, x, shape, &axes(2..rank)));
            s.load(x, &at)
        } else {
            define_sample(s, x, &slides, &shape[2..], "0.0");
            format!("sample({plane}, {window}, {tap})")
        };
        s.declare(&format!("fn rhs(b: u32, n: u32, k: u32) -> f32 {{ return {value}; }}"));
    };
    let done = |s: &mut Shader| {
        finish.define(s, &[&[1], &[&[0], &axes(2..rank)[..]].concat()]);
        let rows = s.number(rows);
        s.declare(&format!("fn sum_is(b: u32, m: u32, n: u32, value: f32) {{ finish(b * {rows} + m, n, value); }}"));
    };
    multiply(
        passes,
        Product { batch: groups, sides: [rows, shape[0] * area], depth, along_depth: [true, false] },
        &define,
        &done,
    );
    Some(())
}

pub(super) fn pool(
    passes: &mut Passes,
    x: &Operand,
    kind: PoolKind,
    windows: &[Window],
    finish: Finish<'_>,
) -> Option<()> {
    let (slides, shape) = (slides(windows, x)?, &finish.result.shape);
    let taps = slides.iter().try_fold(1usize, |taps, slide| taps.checked_mul(slide.taps))?;
    // The CPU visits only the taps that meet data.
    if taps > 16 * x.shape[2..].iter().product::<usize>() + 256 {
        return None;
    }
    let (combine, counts_padding) = match kind {
        PoolKind::Max => (Fold::Max, false),
        PoolKind::Average | PoolKind::AverageWithPadding => (Fold::Sum, kind == PoolKind::AverageWithPadding),
        _ => return None,
    };
    let sizes = [shape[0] * shape[1], shape[2..].iter().product()];
    let term = |s: &mut Shader| {
        define_sample(s, x, &slides, &shape[2..], combine.identity());
        let [plane, window] = [0, 1].map(|axis| s.position("line", &sizes, axis));
        let plane = s.along(&plane, x, shape, &[0, 1]);
        s.declare(&format!("fn term(line: u32, k: u32) -> f32 {{ return sample({plane}, {window}, k); }}"));
    };
    let done = |s: &mut Shader| {
        if combine == Fold::Max {
            return define_done(s, finish, "total");
        }
        let mut divisor = "1u".to_owned();
        for (axis, slide) in slides.iter().enumerate() {
            let first = format!("{} * {}", s.position("line", shape, axis + 2), s.number(slide.stride));
            let (dilation, taps) = (s.number(slide.dilation), s.number(slide.taps));
            let span =
                if counts_padding { [0, slide.padded] } else { [slide.before, slide.before + x.shape[axis + 2]] };
            let [before_start, before_end] = span.map(|place| {
                format!("min((max({}, {first}) - {first} + {dilation} - 1u) / {dilation}, {taps})", s.number(place))
            });
            divisor += &format!(" * ({before_end} - {before_start})");
        }
        define_done(s, finish, &format!("divide(total, f32({divisor}))"));
    };
    fold(passes, Lines { fold: combine, count: count(finish.result), len: taps, is_contiguous: false }, &term, &done);
    Some(())
}
