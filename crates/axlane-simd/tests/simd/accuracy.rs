//! Holds each function to the bound in its documentation.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use axlane_simd::{Activation, Isa, Simd, SimdOp, Vector, math};
use proptest::prelude::*;

#[derive(Clone, Copy, Debug)]
enum Function {
    ExpNonPositive,
    Log,
    Of(Activation),
}

use Activation::*;
use Function::*;

const FUNCTIONS: [Function; 11] = [
    Of(Exp),
    ExpNonPositive,
    Log,
    Of(Erf),
    Of(Tanh),
    Of(Sigmoid),
    Of(Silu),
    Of(Gelu),
    Of(GeluTanh),
    Of(HardSwish),
    Of(Activation::RELU),
];

/// The exact value, and the error allowed in ULPs and in absolute terms.
fn specification(function: Function, x: f64) -> (f64, f64, f64) {
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    let gated = |gate: f64| x * gate;
    match function {
        Of(Exp) => (x.exp(), 2.0, 0.0),
        ExpNonPositive => (if x.abs() > 69.0 { 0.0 } else { (-x.abs()).exp() }, 2.0, 0.0),
        Log => (x.ln(), 2.0, 0.0),
        Of(Erf) => (libm::erf(x), 8.0, 0.0),
        Of(Tanh) => (x.tanh(), 7.0, 0.0),
        Of(Sigmoid) => (sigmoid(x), 4.0, 5e-39),
        Of(Silu) => (gated(sigmoid(x)), 4.0, 1e-28),
        Of(Gelu) => (gated(libm::erfc(-x * FRAC_1_SQRT_2) / 2.0), 1.0, 2e-6 * x.abs().min(0.5)),
        Of(GeluTanh) => {
            (gated(sigmoid(2.0 * FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3)))), 4.0, 1e-7 * x.abs().min(0.5))
        }
        Of(HardSwish) => (gated((x / 6.0 + 0.5).clamp(0.0, 1.0)), 2.0, 1e-7 * x.abs().min(3.0)),
        Of(_) => (x.clamp(0.0, f64::INFINITY), 0.0, 0.0),
    }
}

struct Apply<'a>(Function, &'a mut [f32]);

impl SimdOp for Apply<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        if let Of(activation) = self.0 {
            return activation.apply(simd, self.1);
        }
        for chunk in self.1.chunks_mut(S::LANES) {
            let x = simd.load_partial(chunk);
            let y = match self.0 {
                ExpNonPositive => math::exp_non_positive(-x.abs()),
                _ => math::log(x),
            };
            y.store_partial(chunk);
        }
    }
}

fn check(inputs: &[f32]) {
    for function in FUNCTIONS {
        let specifications: Vec<_> = inputs.iter().map(|&x| specification(function, x.into())).collect();
        for isa in Isa::all() {
            let mut outputs = inputs.to_vec();
            isa.dispatch(Apply(function, &mut outputs));
            for ((x, found), &(exact, ulps, absolute)) in inputs.iter().zip(outputs).zip(&specifications) {
                let nearest = exact as f32;
                let ulp = f64::from(nearest.abs().next_up() - nearest.abs());
                let close = nearest.is_finite() && (f64::from(found) - exact).abs() <= ulps * ulp + absolute;
                let accepted = close || found == nearest || (found.is_nan() && exact.is_nan());
                assert!(accepted, "{function:?}({x:e}) at {isa} is {found:e}, expected {exact:e}");
            }
        }
    }
}

#[test]
fn special_values_and_range_edges() {
    let positive = [0.0, 1e-45, f32::MIN_POSITIVE, 0.625, 1.0, 4.0, 69.0, 88.72, 88.73, 103.9, 104.1, f32::MAX];
    check(&[&positive[..], &positive.map(|x| -x), &[f32::INFINITY, f32::NEG_INFINITY, f32::NAN]].concat());
}

#[test]
fn saturating_functions_reach_their_limits_and_stay_within_them() {
    for isa in Isa::all() {
        for (function, start) in [(Tanh, 7.0), (Erf, 1.5)] {
            let mut values: Vec<f32> =
                (0..20_000).map(|step| start + step as f32 / 5e3).chain([f32::INFINITY]).collect();
            isa.dispatch(Apply(Of(function), &mut values));
            assert!(values.iter().all(|&y| y <= 1.0) && values[15_000..].iter().all(|&y| y == 1.0), "{isa}");
        }
        let mut values = [f32::NEG_INFINITY, -104.0, 0.0, 18.0, f32::INFINITY];
        isa.dispatch(Apply(Of(Sigmoid), &mut values));
        assert_eq!(values, [0.0, 0.0, 0.5, 1.0, 1.0], "{isa}");
    }
}

#[test]
fn a_sample_of_every_binade() {
    check(&(0..=u32::MAX).step_by(100_003).map(f32::from_bits).collect::<Vec<_>>());
}

#[test]
#[ignore = "takes minutes"]
fn a_dense_sweep_of_every_binade() {
    for high in 0..4096u32 {
        check(&(high % 61..1 << 20).step_by(61).map(|low| f32::from_bits(high << 20 | low)).collect::<Vec<_>>());
    }
}

proptest! {
    #[test]
    fn ordinary_values(inputs in prop::collection::vec(prop_oneof![-2f32..2.0, -12f32..12.0], 0..100)) {
        check(&inputs);
    }
}
