//! Choosing a scale and a zero point for floats, and rounding them to bytes.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use axlane_simd::{Isa, Simd, SimdOp, Vector, math::ROUNDER};
use axlane_threads::Pool;

use crate::{layout::span, tasks::useful_threads};

const TASK_LEN: usize = 16 << 10;

/// A byte `q` stands for `(q - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantization {
    /// The step from one byte to the next.
    pub scale: f32,
    /// The byte that stands for zero.
    pub zero_point: u8,
}

/// Spreads the range of `values`, widened to hold zero, over `0..=255`, as ONNX's DynamicQuantizeLinear does.
///
/// All zeros get a scale of 1. NaN does not count towards the range, and becomes 0.
///
/// # Panics
/// If the lengths differ.
#[track_caller]
pub fn quantize_dynamic(isa: Isa, pool: &Pool, values: &[f32], out: &mut [u8]) -> Quantization {
    assert_eq!(values.len(), out.len(), "there must be one byte for each value");
    let pool = if useful_threads(values.len(), pool.threads()) > 1 { pool } else { Pool::serial() };
    let part = |task: usize| &values[span(task * TASK_LEN, TASK_LEN, values.len())];
    // Magnitudes are ordered as their bits are.
    let reach = [AtomicU32::new(0), AtomicU32::new(0)];
    pool.for_each(values.len().div_ceil(TASK_LEN), |task| {
        for (reach, end) in reach.iter().zip(isa.dispatch(Extremes(part(task)))) {
            reach.fetch_max(end.abs().to_bits(), Relaxed);
        }
    });
    let [below, above] = reach.map(|bits| f32::from_bits(bits.into_inner()));
    let scale = if above + below == 0.0 { 1.0 } else { (above + below) / 255.0 };
    let quantization = Quantization { scale, zero_point: (below / scale).round_ties_even() as u8 };
    pool.for_each_chunk(out, TASK_LEN, |task, out| isa.dispatch(Round(part(task), out, quantization)));
    quantization
}

/// The least and the greatest of the values and zero.
struct Extremes<'a>(&'a [f32]);

impl SimdOp for Extremes<'_> {
    type Output = [f32; 2];

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> [f32; 2] {
        let (mut low, mut high) = (simd.zero(), simd.zero());
        let (mut next_low, mut next_high) = (low, high);
        let pairs = self.0.chunks_exact(2 * S::LANES);
        for rest in pairs.remainder().chunks(S::LANES) {
            let x = simd.load_partial(rest);
            (low, high) = (low.at_most(x), high.at_least(x));
        }
        for pair in pairs {
            let (x, next) = (simd.load(pair), simd.load(&pair[S::LANES..]));
            (low, high) = (low.at_most(x), high.at_least(x));
            (next_low, next_high) = (next_low.at_most(next), next_high.at_least(next));
        }
        [low.at_most(next_low).min_lane(), high.at_least(next_high).max_lane()]
    }
}

struct Round<'a>(&'a [f32], &'a mut [u8], Quantization);

impl SimdOp for Round<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let Quantization { scale, zero_point } = self.2;
        let (low, high) = (-f32::from(zero_point), f32::from(255 - zero_point));
        // The compiler turns this into vector code. Multiplying by the reciprocal would round differently.
        for (byte, value) in self.1.iter_mut().zip(self.0) {
            let steps = value / scale;
            let steps = if steps > low { steps } else { low };
            let steps = if steps < high { steps } else { high };
            *byte = ((steps + ROUNDER).to_bits() as u8).wrapping_add(zero_point);
        }
    }
}
