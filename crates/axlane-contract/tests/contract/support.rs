//! Data, pools and comparisons that the tests share.

use std::sync::LazyLock;

use axlane_contract::Epilogue;
use axlane_simd::{Activation, Isa};
use axlane_threads::Pool;
use proptest::prelude::*;

/// The pools that every result must be the same on.
pub(crate) fn pools() -> [&'static Pool; 2] {
    static THREE: LazyLock<Pool> = LazyLock::new(|| Pool::new(3).unwrap());
    [Pool::serial(), &THREE]
}

/// One level per case, so that a property's time does not grow with the host's levels.
pub(crate) fn isa() -> impl Strategy<Value = Isa> {
    prop_oneof![1 => Just(Isa::best()), 2 => prop::sample::select(Isa::all())]
}

/// Sizes around the edges of vectors, tiles and panels.
pub(crate) fn size() -> impl Strategy<Value = usize> {
    prop_oneof![3 => 0..20usize, 2 => (1..9usize, 0..3usize).prop_map(|(vectors, off)| vectors * 16 + off - 1)]
}

/// Repeatable random bits.
pub(crate) fn bits(len: usize, seed: u64) -> impl Iterator<Item = u32> {
    let mut state = seed;
    (0..len).map(move |_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        ((state ^ state >> 29) >> 32) as u32
    })
}

/// Repeatable values in `-1..1`.
pub(crate) fn values(len: usize, seed: u64) -> Vec<f32> {
    bits(len, seed).map(|bits| bits as i32 as f32 / 2f32.powi(31)).collect()
}

/// What a buffer holds before a kernel writes it.
pub(crate) fn stale(len: usize) -> Vec<f32> {
    vec![f32::NAN; len]
}

/// The length of a strided operand.
pub(crate) fn extent(axes: impl IntoIterator<Item = (usize, usize)>) -> usize {
    let last = axes.into_iter().try_fold(0, |last, (size, stride)| Some(last + size.checked_sub(1)? * stride));
    last.map_or(0, |last| last + 1)
}

/// Runs a kernel on each pool, and checks that the bits agree.
pub(crate) fn on_every_pool(run: impl Fn(&Pool) -> Vec<f32>) -> Vec<f32> {
    let [serial, parallel] = pools().map(run);
    assert!(serial.iter().map(|x| x.to_bits()).eq(parallel.iter().map(|x| x.to_bits())), "threads changed the result");
    serial
}

/// NaN is expected where a kernel must not write.
#[track_caller]
pub(crate) fn assert_close(found: &[f32], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    for (index, (&found, &expected)) in found.iter().zip(expected).enumerate() {
        let error = (f64::from(found) - expected).abs();
        let close = f64::from(found) == expected || expected.is_finite() && error <= tolerance * (1.0 + expected.abs());
        assert!(close || found.is_nan() && expected.is_nan(), "element {index} is {found}, not {expected}");
    }
}

/// Which parts an epilogue has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Parts {
    alpha: f32,
    bias: bool,
    residual: bool,
    activation: Activation,
    multiplier: bool,
}

impl Parts {
    pub(crate) const ALL: Self =
        Self { alpha: 0.5, bias: true, residual: true, activation: Activation::Silu, multiplier: true };
}

pub(crate) fn parts() -> impl Strategy<Value = Parts> {
    let activations = vec![Activation::Identity, Activation::Clamp { low: -0.5, high: 0.75 }, Activation::Silu];
    (prop::sample::select(vec![1.0, -0.5]), any::<[bool; 3]>(), prop::sample::select(activations)).prop_map(
        |(alpha, [bias, residual, multiplier], activation)| Parts { alpha, bias, residual, activation, multiplier },
    )
}

/// An epilogue's operands, and its reference.
pub(crate) struct Finishing {
    parts: Parts,
    row_stride: usize,
    bias: Vec<f32>,
    residual: Vec<f32>,
    multiplier: Vec<f32>,
}

impl Finishing {
    pub(crate) fn new(parts: Parts, rows: usize, cols: usize, row_stride: usize) -> Self {
        let len = extent([(rows, row_stride), (cols, 1)]);
        Self { parts, row_stride, bias: values(cols, 11), residual: values(len, 12), multiplier: values(len, 13) }
    }

    pub(crate) fn epilogue(&self) -> Epilogue<'_> {
        let mut epilogue = Epilogue::new().alpha(self.parts.alpha).activation(self.parts.activation);
        if self.parts.bias {
            epilogue = epilogue.bias(&self.bias);
        }
        if self.parts.residual {
            epilogue = epilogue.residual(&self.residual, self.row_stride);
        }
        if self.parts.multiplier {
            epilogue = epilogue.multiplier(&self.multiplier, self.row_stride);
        }
        epilogue
    }

    pub(crate) fn apply(&self, sum: f64, row: usize, col: usize) -> f64 {
        let (parts, at) = (self.parts, row * self.row_stride + col);
        let or = |present: bool, value: f32, absent: f64| if present { f64::from(value) } else { absent };
        let x = f64::from(parts.alpha) * sum
            + or(parts.bias, self.bias[col], 0.0)
            + or(parts.residual, self.residual[at], 0.0);
        let activated = match parts.activation {
            Activation::Clamp { low, high } => x.clamp(low.into(), high.into()),
            Activation::Silu => x / (1.0 + (-x).exp()),
            _ => x,
        };
        activated * or(parts.multiplier, self.multiplier[at], 1.0)
    }
}
