//! The error bounds that docs/internals/kernels.md states.

use axlane_conv::{Algorithm, ConvPlan, Epilogue, Geometry, Window, reference};
use axlane_simd::{Isa, Level};
use axlane_threads::Pool;

use crate::support::{lens, pack, run, square, values};

/// Checks each algorithm's worst error, over `scale(expected value, largest expected magnitude)`, against its bound.
fn check(geometry: &Geometry, low: f32, scale: fn(f32, f32) -> f32, bounds: [(Algorithm, f32); 3]) {
    let [input_len, filter_len, _] = lens(geometry);
    let (input, filter) = (values(input_len, 1, low), values(filter_len, 2, low));
    let expected = reference::conv(geometry, &input, &filter, Epilogue::default()).unwrap();
    let largest = expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
    // Levels round in one of two ways: with fused multiply-adds, or without.
    for isa in [Isa::new(Level::Sse2).unwrap_or(Isa::SCALAR), Isa::best()] {
        for (algorithm, bound) in bounds {
            let plan = ConvPlan::new(geometry, algorithm, isa, 1).unwrap();
            let found = run(&plan, Pool::serial(), &input, &pack(&plan, &filter), Epilogue::default());
            let errors =
                found.iter().zip(&expected).map(|(found, &exact)| (found - exact).abs() / scale(exact, largest));
            let worst = errors.max_by(f32::total_cmp).unwrap();
            assert!(worst <= bound, "{} errs by {worst:e}", plan.kernel_name());
        }
    }
}

#[test]
fn a_resnet_layer_of_positive_values_keeps_five_digits_of_every_output() {
    let bounds = [(Algorithm::Direct, 3e-6), (Algorithm::Winograd23, 2e-6), (Algorithm::Winograd43, 2e-6)];
    check(&square(58, [64, 64], Window::new(3, 1, 0)), 0.0, |exact, _| exact, bounds);
}

#[test]
fn a_deep_layer_of_signed_values_keeps_five_digits_of_the_largest_output() {
    let bounds = [(Algorithm::Direct, 4e-6), (Algorithm::Winograd23, 2e-6), (Algorithm::Winograd43, 6e-6)];
    check(&square(14, [512, 32], Window::new(3, 1, 1)), -1.0, |_, largest| largest, bounds);
}
