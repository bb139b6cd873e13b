//! Convolution and pooling, over all their settings.

use axlane_ir::{Op, PoolKind, Window};
use proptest::prelude::*;

use crate::{differences::check_with, random::fewer_cases, sketch::Sketch};

/// A window, and the length of data that it fits.
fn slides() -> impl Strategy<Value = Vec<(Window, usize)>> {
    let slide = (1..4usize, 1..4usize, 1..3usize, [0..3usize, 0..3], any::<bool>(), 0..4usize);
    let slide = slide.prop_map(|(size, stride, dilation, padding, round_up, spare)| {
        let length = ((size - 1) * dilation + 1 + spare).saturating_sub(padding[0] + padding[1]).max(1);
        (Window { size: size.into(), stride, dilation, padding: padding.map(Into::into), round_up }, length)
    });
    prop::collection::vec(slide, 1..3)
}

/// Whether every window has a tap on the data.
fn meets_data((window, length): &(Window, usize)) -> bool {
    let [count, taps, before] =
        [&window.positions(&(*length).into()), &window.size, &window.padding[0]].map(|dim| dim.as_size().unwrap());
    let is_data = |place: usize| (before..before + length).contains(&place);
    (0..count).all(|at| (0..taps).any(|tap| is_data(at * window.stride + tap * window.dilation)))
}

fn image(s: &mut Sketch, channels: usize, slides: &[(Window, usize)]) -> axlane_ir::Value {
    s.any(&[2, channels].into_iter().chain(slides.iter().map(|slide| slide.1)).collect::<Vec<_>>())
}

proptest! {
    #![proptest_config(fewer_cases(8))]

    #[test]
    fn convolution(slides in slides(), [groups, inputs, outputs] in [1..3usize, 1..3, 1..3], symbolic: bool, unknown_taps: bool) {
        check_with(symbolic, &|s| {
            let x = image(s, groups * inputs, &slides);
            let taps: Vec<_> = slides.iter().map(|(window, _)| window.size.as_size().unwrap()).collect();
            s.symbolic &= unknown_taps;
            let filters = s.any(&[&[groups * outputs, inputs], &taps[..]].concat());
            let windows = slides.iter().zip(taps).map(|((window, _), taps)| Window { size: s.dim(taps), ..window.clone() });
            let op = Op::Conv { windows: windows.collect(), groups };
            s.op(op, &[x, filters])
        });
    }

    #[test]
    fn pooling(slides in slides().prop_filter("a window of padding alone", |all| all.iter().all(meets_data)), symbolic: bool, unknown_taps: bool) {
        for kind in [PoolKind::Max, PoolKind::Average, PoolKind::AverageWithPadding] {
            check_with(symbolic, &|s| {
                let (x, mut windows) = (image(s, 2, &slides), slides.iter().map(|slide| slide.0.clone()).collect::<Vec<_>>());
                if unknown_taps {
                    let taps = windows[0].size.as_size().unwrap();
                    s.exactly(axlane_ir::DType::Bool, &[taps], &vec![0.0; taps]);
                    windows[0].size = s.dim(taps);
                }
                s.op(Op::Pool { kind, windows }, &[x])
            });
        }
    }
}

#[test]
fn three_spatial_axes_and_many_taps() {
    for (size, spatial) in [(2, 3), (130, 1)] {
        let slides = vec![(Window { stride: 2, ..Window::new(size) }, size + 2); spatial];
        check_with(false, &|s| {
            let (x, filters) = (image(s, 2, &slides), s.any(&[vec![2, 1], vec![size; spatial]].concat()));
            s.op(Op::Conv { windows: slides.iter().map(|slide| slide.0.clone()).collect(), groups: 2 }, &[x, filters])
        });
    }
}

#[test]
fn padding_without_data() {
    for stride in [1, 2] {
        check_with(false, &|s| {
            let window = Window { stride, padding: [2.into(), 2.into()], ..Window::new(3) };
            let operands = [s.any(&[2, 2, 0]), s.any(&[2, 2, 3])];
            s.op(Op::Conv { windows: vec![window], groups: 1 }, &operands)
        });
    }
}
