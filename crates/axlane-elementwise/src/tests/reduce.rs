use axlane_simd::Isa;
use proptest::prelude::*;

use super::{Noise, close, extent_of, offsets, run_on_pools, shape};
use crate::{Error, Reduce, Reduction};

const REDUCTIONS: [Reduction; 5] =
    [Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Min, Reduction::Product];

/// The result, and the error allowed in it.
fn reference(reduction: Reduction, values: &[f64]) -> (f64, f64) {
    let (sum, count) = (values.iter().sum::<f64>(), values.len() as f64);
    let product = values.iter().product::<f64>();
    match reduction {
        _ if sum.is_nan() => (f64::NAN, 0.0),
        Reduction::Sum => (sum, 2e-6 * sum),
        Reduction::Mean => (sum / count, 2e-6),
        Reduction::Max => (values.iter().copied().fold(f64::NEG_INFINITY, f64::max), 0.0),
        Reduction::Min => (values.iter().copied().fold(f64::INFINITY, f64::min), 0.0),
        Reduction::Product => (product, 1.2e-7 * count * product),
    }
}

fn check(reduction: Reduction, shape: &[usize], strides: &[usize], axes: &[usize], noise: &mut Noise) {
    let mut input = noise.floats(extent_of(&offsets(shape, strides)), 0.005);
    input.iter_mut().for_each(|x| *x += 1.0);
    if let (0, Some(at)) = (noise.below(4), (noise.bits() as usize).checked_rem(input.len())) {
        input[at] = f32::NAN;
    }
    let [kept, reduced] = [false, true].map(|reduced| {
        let size = |(axis, &size)| if axes.contains(&axis) == reduced { size } else { 1 };
        offsets(&shape.iter().enumerate().map(size).collect::<Vec<_>>(), strides)
    });
    let values = |start: &usize| reduced.iter().map(|at| input[start + at].into()).collect::<Vec<_>>();
    let expected: Vec<_> = kept.iter().map(|start| reference(reduction, &values(start))).collect();
    for isa in Isa::all() {
        let plan = Reduce::new(reduction, shape, strides, axes, isa).unwrap();
        let output = run_on_pools(kept.len(), |output, pool| plan.run(&input, output, pool));
        for (found, &(expected, tolerance)) in output.into_iter().zip(&expected) {
            let name = plan.kernel_name();
            assert!(
                close(found, expected, tolerance),
                "{name} {shape:?} {strides:?} {axes:?}: {found}, not {expected}"
            );
        }
    }
}

proptest! {
    #[test]
    fn any_axes_of_any_strides(reduction in prop::sample::select(&REDUCTIONS[..]), shape in shape(), seed: u64) {
        prop_assume!(shape.iter().filter(|&&size| size > 0).product::<usize>() <= 8000);
        let noise = &mut Noise(seed);
        let axes: Vec<_> = (0..shape.len()).rev().filter(|_| noise.below(2) == 0).collect();
        check(reduction, &shape, &noise.strides(&shape, true), &axes, noise);
    }
}

#[test]
fn long_narrow_wide_and_empty_axes() {
    for (seed, reduction) in (0..).zip(REDUCTIONS) {
        for [rows, columns] in [[2500, 3], [2, 4100], [70, 530], [0, 5]] {
            for axes in [&[0][..], &[1], &[0, 1]] {
                check(reduction, &[rows, columns], &[columns, 1], axes, &mut Noise(seed));
            }
        }
    }
}

#[test]
fn long_sums_do_not_drift() {
    let input = vec![0.1f32; 1 << 21];
    for (isa, width) in Isa::all().into_iter().flat_map(|isa| [(isa, 1), (isa, 64)]) {
        let plan = Reduce::new(Reduction::Mean, &[input.len() / width, width], &[width, 1], &[0], isa).unwrap();
        let output = run_on_pools(width, |output, pool| plan.run(&input, output, pool));
        assert!(output.iter().all(|&mean| close(mean, 0.1, 1e-6)), "{isa}: {output:?}");
    }
}

#[test]
fn bad_axes_are_refused() {
    let error = |axes| Reduce::new(Reduction::Sum, &[2, 3], &[3, 1], axes, Isa::SCALAR).unwrap_err();
    assert_eq!(error(&[2]), Error::Axis { axis: 2, rank: 2 });
    assert_eq!(error(&[1, 0, 1]), Error::Axis { axis: 1, rank: 2 });
}
