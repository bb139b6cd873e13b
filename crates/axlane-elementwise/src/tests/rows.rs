use axlane_simd::Isa;
use proptest::prelude::*;

use super::{Noise, close, extent_of, offsets, run_on_pools, size};
use crate::{Error, MaskedRow, Norm, Rotary, Softmax};

pub(super) const EPSILON: f32 = 1e-5;

pub(super) fn row_len() -> impl Strategy<Value = usize> {
    prop_oneof![30 => size(), 1 => 4090..4120usize]
}

/// Applies `reference` to each row, in `f64`.
pub(super) fn by_rows(input: &[f32], len: usize, reference: impl Fn(Vec<f64>) -> Vec<f64>) -> Vec<f64> {
    input.chunks(len.max(1)).flat_map(|row| reference(row.iter().map(|&x| x.into()).collect())).collect()
}

#[track_caller]
pub(super) fn assert_close(name: &str, found: &[f32], expected: &[f64], absolute: f64) {
    for (at, (&found, &expected)) in found.iter().zip(expected).enumerate() {
        assert!(close(found, expected, absolute + 1e-5 * expected.abs()), "{name} at {at}: {found}, not {expected}");
    }
}

proptest! {
    #[test]
    fn norms_hold_at_any_mean(
        (rows, len) in (0..7usize, row_len()),
        (centred, scaled, biased, seed) in any::<(bool, bool, bool, u64)>(),
        mean in prop::sample::select(&[0.0f32, 3.0, 1e4, -1e5][..]),
    ) {
        let noise = &mut Noise(seed);
        let input: Vec<_> = noise.floats(rows * len, 2.0).iter().map(|x| x + mean).collect();
        let (scale, bias) = (scaled.then(|| noise.floats(len, 2.0)), biased.then(|| noise.floats(len, 2.0)));
        let expected = by_rows(&input, len, |row| {
            let mean = if centred { row.iter().sum::<f64>() / len as f64 } else { 0.0 };
            let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / len as f64;
            let or = |row: &Option<Vec<f32>>, at: usize, absent| row.as_ref().map_or(absent, |row| f64::from(row[at]));
            let factor = (variance + f64::from(EPSILON)).sqrt().recip();
            (0..len).map(|at| (row[at] - mean) * factor * or(&scale, at, 1.0) + or(&bias, at, 0.0)).collect()
        });
        for isa in Isa::all() {
            let plan = if centred { Norm::layer(rows, len, EPSILON, isa)? } else { Norm::rms(rows, len, EPSILON, isa)? };
            let output = run_on_pools(input.len(), |out, pool| plan.run(&input, scale.as_deref(), bias.as_deref(), out, pool));
            assert_close(&plan.kernel_name(), &output, &expected, 1e-5);
        }
    }

    #[test]
    fn softmax_holds_with_masks(rows in 0..7usize, len in row_len(), scale in 1.0..40f32, seed: u64) {
        let noise = &mut Noise(seed);
        let input: Vec<_> = noise.floats(rows * len, scale).iter().map(|x| x + 500.0).collect();
        let input: Vec<_> = input.iter().map(|&x| if noise.below(5) == 0 { f32::NEG_INFINITY } else { x }).collect();
        let logs = by_rows(&input, len, |row| {
            let log_sum = row.iter().map(|x| (x - 500.0).exp()).sum::<f64>().ln();
            row.iter().map(|x| x - 500.0 - log_sum).collect()
        });
        let probabilities: Vec<_> = logs.iter().map(|x| x.exp()).collect();
        for isa in Isa::all() {
            let (plain, log) = (Softmax::new(rows, len, MaskedRow::Nan, isa)?, Softmax::log(rows, len, isa)?);
            for (plan, expected, absolute) in [(plain, &probabilities, 1e-29), (log, &logs, 1e-5)] {
                let output = run_on_pools(input.len(), |output, pool| plan.run(&input, output, pool));
                assert_close(&plan.kernel_name(), &output, expected, absolute);
            }
        }
    }

    #[test]
    fn rotary_holds_at_any_strides(outer in prop::collection::vec(0..6usize, 0..3), half in 0..41usize, seed: u64) {
        let (noise, shape) = (&mut Noise(seed), [&outer[..], &[2 * half]].concat());
        let strides = [false, true, true].map(|may_broadcast| noise.strides(&shape, may_broadcast));
        let offsets = strides.each_ref().map(|strides| offsets(&shape, strides));
        let data = offsets.each_ref().map(|offsets| noise.floats(extent_of(offsets), 1.0));
        let value = |input: usize, at: usize| f64::from(data[input][offsets[input][at]]);
        let expected: Vec<_> = (0..offsets[0].len()).map(|at| {
            let partner = if at % (2 * half) < half { -value(0, at + half) } else { value(0, at - half) };
            value(0, at) * value(1, at) + partner * value(2, at)
        }).collect();
        for isa in Isa::all() {
            let plan = Rotary::new(&shape, &strides[0], &strides[1], &strides[2], isa)?;
            let output = run_on_pools(expected.len(), |out, pool| plan.run(&data[0], &data[1], &data[2], out, pool));
            assert_close(&plan.kernel_name(), &output, &expected, 3e-7);
        }
    }
}

#[test]
fn a_constant_row_normalises_to_zeros() {
    for (isa, len) in Isa::all().into_iter().flat_map(|isa| [3, 41, 768].map(|len| (isa, len))) {
        let plan = Norm::layer(1, len, 1e-12, isa).unwrap();
        let output = run_on_pools(len, |output, pool| plan.run(&vec![12_345.678; len], None, None, output, pool));
        assert_eq!(output, vec![0.0; len], "{isa}");
    }
}

#[test]
fn masked_rows_give_zeros_on_request_and_nan_still_spreads() {
    let mut input = [f32::NEG_INFINITY; 4 * 19];
    input[19 + 7] = f32::NAN;
    input[2 * 19] = f32::INFINITY;
    input[3 * 19..].fill(f32::MIN);
    let expected = [0.0, f64::NAN, f64::NAN, 1.0 / 19.0].map(|value| [value; 19]);
    for isa in Isa::all() {
        let plan = Softmax::new(4, 19, MaskedRow::Zeros, isa).unwrap();
        let output = run_on_pools(input.len(), |output, pool| plan.run(&input, output, pool));
        assert_close(&plan.kernel_name(), &output, expected.as_flattened(), 0.0);
    }
}

#[test]
fn rotary_refuses_an_odd_row() {
    assert_eq!(Rotary::new(&[3], &[1], &[1], &[1], Isa::SCALAR).unwrap_err(), Error::OddRow(vec![3]));
}
