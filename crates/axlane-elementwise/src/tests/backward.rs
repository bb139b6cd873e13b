use axlane_simd::Isa;
use proptest::prelude::*;

use super::{
    Noise,
    rows::{EPSILON, assert_close, by_rows, row_len},
    run_on_pools,
};
use crate::{NormBackward, SoftmaxBackward};

/// Applies `reference` to each row of `input` with the same row of `cotangent`, in `f64`.
fn by_pairs(input: &[f32], cotangent: &[f32], len: usize, reference: impl Fn(&[f64], &[f64]) -> Vec<f64>) -> Vec<f64> {
    let pairs = input.chunks(len.max(1)).zip(cotangent.chunks(len.max(1)));
    let joined: Vec<_> = pairs.flat_map(|(x, g)| [x, g].concat()).collect();
    by_rows(&joined, 2 * len, |both| reference(&both[..len], &both[len..]))
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

proptest! {
    #[test]
    fn norms_hold_at_any_mean(
        (rows, len) in (0..7usize, row_len()),
        (centred, scaled, seed) in any::<(bool, bool, u64)>(),
        mean in prop::sample::select(&[0.0f32, 3.0, 1e4][..]),
    ) {
        let (noise, count) = (&mut Noise(seed), len as f64);
        // Neighbours lie apart, or a short row would have no variance and magnify rounding without limit.
        let spread = |(x, at): (&f32, usize)| x + mean + (at % 2) as f32 * 3.0 + 1.5;
        let input: Vec<_> = noise.floats(rows * len, 1.0).iter().zip(0..).map(spread).collect();
        let (cotangent, scale) = (noise.floats(rows * len, 1.0), scaled.then(|| noise.floats(len, 2.0)));
        let expected = by_pairs(&input, &cotangent, len, |x, g| {
            let centre = |row: Vec<f64>| {
                let mean = if centred { row.iter().sum::<f64>() / count } else { 0.0 };
                row.iter().map(|x| x - mean).collect::<Vec<_>>()
            };
            let x = centre(x.to_vec());
            let g = centre((0..len).map(|at| g[at] * scale.as_ref().map_or(1.0, |scale| scale[at].into())).collect());
            let variance = dot(&x, &x) / count + f64::from(EPSILON);
            let slope = dot(&x, &g) / count / variance;
            x.iter().zip(&g).map(|(x, g)| (g - x * slope) / variance.sqrt()).collect()
        });
        for isa in Isa::all() {
            let plan = if centred { NormBackward::layer } else { NormBackward::rms }(rows, len, EPSILON, isa)?;
            let output = run_on_pools(input.len(), |out, pool| plan.run(&input, &cotangent, scale.as_deref(), out, pool));
            assert_close(&plan.kernel_name(), &output, &expected, 1e-5);
        }
    }

    #[test]
    fn softmax_holds_with_masks(rows in 0..7usize, len in row_len(), seed: u64) {
        let noise = &mut Noise(seed);
        let (logs, cotangent) = (noise.floats(rows * len, 1.0), noise.floats(rows * len, 1.0));
        let shifted = |x: &f32| if noise.below(5) == 0 { f32::NEG_INFINITY } else { x - 1.0 - (len as f32).ln() };
        let logs: Vec<_> = logs.iter().map(shifted).collect();
        let weights: Vec<_> = logs.iter().map(|x| x.exp()).collect();
        let of_weights = by_pairs(&weights, &cotangent, len, |y, g| {
            let expected = dot(y, g);
            y.iter().zip(g).map(|(y, g)| y * (g - expected)).collect()
        });
        let of_logs = by_pairs(&logs, &cotangent, len, |y, g| {
            let total: f64 = g.iter().sum();
            y.iter().zip(g).map(|(y, g)| g - y.exp() * total).collect()
        });
        for isa in Isa::all() {
            let (plain, log) = (SoftmaxBackward::new(rows, len, isa)?, SoftmaxBackward::log(rows, len, isa)?);
            for (plan, y, expected) in [(plain, &weights, &of_weights), (log, &logs, &of_logs)] {
                let output = run_on_pools(y.len(), |output, pool| plan.run(y, &cotangent, output, pool));
                assert_close(&plan.kernel_name(), &output, expected, if y == &logs { 1e-6 } else { 1e-6 / len as f64 });
            }
        }
    }
}
