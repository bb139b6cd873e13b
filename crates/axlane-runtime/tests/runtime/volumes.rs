//! Convolutions and pools over three axes against the evaluator.

use axlane_ir::{PoolKind, Window};
use proptest::{prelude::*, sample::select};

use super::*;

/// Windows that fit an axis of 5.
pub(crate) fn window() -> impl Strategy<Value = Window> {
    (1usize..4, 1usize..3, 1usize..3, [0usize..3, 0..3]).prop_map(|(size, stride, dilation, padding)| Window {
        stride,
        dilation,
        padding: padding.map(|amount| amount.min(size - 1).into()),
        ..Window::new(size)
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(ProptestConfig::default().cases.div_ceil(4)))]

    #[test]
    fn three_spatial_axes_run_on_the_kernels_for_two(
        windows in prop::collection::vec(window(), 3),
        (batch, groups, channels) in (0usize..3, 1usize..3, 1usize..4),
        kind in select(&[PoolKind::Max, PoolKind::Average, PoolKind::AverageWithPadding]),
        round_up: bool,
    ) {
        let shape = [batch, groups * channels, 5, 6, 5];
        let x = noise(&shape, 0);
        let convolution = program(&shape[1..], |asm, x| {
            let taps = windows.iter().map(|window| window.size.as_size().unwrap());
            let filters = weights(asm, &[2 * groups, channels].into_iter().chain(taps).collect::<Vec<_>>())?;
            asm.apply(Op::Conv { windows: windows.clone(), groups }, &[x, filters])
        });
        assert_tuned_and_right(&convolution, &[("x", x.view())]);
        let windows = windows.into_iter().map(|window| Window { round_up, ..window }).collect();
        let pool = program(&shape[1..], |asm, x| asm.apply(Op::Pool { kind, windows }, &[x]));
        assert_tuned_and_right(&pool, &[("x", x.view())]);
    }
}
