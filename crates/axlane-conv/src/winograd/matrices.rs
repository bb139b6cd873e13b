//! The one-dimensional transforms of F(2,3) and F(4,3), on vectors of channels.
//!
//! `N` is the side of an input tile: 4 or 6. A tile gives `N - 2` outputs a side. F(2,3) interpolates at 0, ±1 and
//! infinity. F(4,3) interpolates at 0, ±`A`, ±`B` and infinity: with fused multiply-adds any two symmetric pairs cost the
//! same, and these lose fewer digits than the usual ±1 and ±2.

use axlane_simd::{Simd, Vector};

// Dyadic, so that the input and output transforms' coefficients are exact.
const A: f32 = 0.625;
const B: f32 = 1.5;

/// `x * factor + addend`.
#[inline(always)]
fn scaled<V: Vector>(x: V, factor: f32, addend: V) -> V {
    x.mul_add(x.simd().splat(factor), addend)
}

/// Transforms `N` inputs.
#[inline(always)]
pub(super) fn input<V: Vector, const N: usize>(d: [V; N]) -> [V; N] {
    let mut out = d;
    if N == 4 {
        out.copy_from_slice(&[d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]]);
    } else {
        let (even_a, odd_a) = (scaled(d[2], -B * B, d[4]), scaled(d[1], -B * B, d[3]));
        let (even_b, odd_b) = (scaled(d[2], -A * A, d[4]), scaled(d[1], -A * A, d[3]));
        out.copy_from_slice(&[
            scaled(scaled(d[0], -A * A, d[2]), -B * B, even_b),
            scaled(odd_a, A, even_a),
            scaled(odd_a, -A, even_a),
            scaled(odd_b, B, even_b),
            scaled(odd_b, -B, even_b),
            scaled(odd_b, -B * B, scaled(d[3], -A * A, d[5])),
        ]);
    }
    out
}

/// Transforms three taps.
#[inline(always)]
pub(super) fn filter<V: Vector, const N: usize>(g: [V; 3]) -> [V; N] {
    /// The filter's polynomial at `point` and at `-point`, over the product of their distances to the other points.
    #[inline(always)]
    fn pair<V: Vector>(g: [V; 3], point: f32, distances: f32) -> [V; 2] {
        let (even, scale) = (scaled(g[2], point * point, g[0]), g[0].simd().splat(1.0 / distances));
        [scaled(g[1], point, even) * scale, scaled(g[1], -point, even) * scale]
    }

    let mut out = [g[0]; N];
    if N == 4 {
        out[1..3].copy_from_slice(&pair(g, 1.0, 2.0));
    } else {
        out[0] = g[0] * g[0].simd().splat(1.0 / (A * A * B * B));
        out[1..3].copy_from_slice(&pair(g, A, 2.0 * A * A * (A * A - B * B)));
        out[3..5].copy_from_slice(&pair(g, B, 2.0 * B * B * (B * B - A * A)));
    }
    out[N - 1] = g[2];
    out
}

/// Turns `N` products into outputs, of which the first `N - 2` count.
#[inline(always)]
pub(super) fn output<V: Vector, const N: usize>(m: [V; N]) -> [V; 4] {
    let (even_a, odd_a) = (m[1] + m[2], m[1] - m[2]);
    if N == 4 {
        return [m[0] + even_a, odd_a + m[3], m[0], m[0]];
    }
    let (even_b, odd_b) = (m[3] + m[4], m[3] - m[4]);
    let simd = m[0].simd();
    [
        m[0] + even_a + even_b,
        scaled(odd_a, A, odd_b * simd.splat(B)),
        scaled(even_a, A * A, even_b * simd.splat(B * B)),
        scaled(odd_a, A * A * A, scaled(odd_b, B * B * B, m[5])),
    ]
}
