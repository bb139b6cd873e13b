//! Declarations, schedules and nests, through the public interface.

#[cfg(feature = "conv")]
mod convolutions;
mod mistakes;
mod printing;
mod properties;

use axlane_schedule::{Compute, Nest};
use axlane_threads::Pool;

/// Repeatable values in [0, 1).
fn values(len: usize, seed: usize) -> Vec<f32> {
    (0..len).map(|i| ((i + 1) * (i + 7 * seed + 3) * 2_654_435 % 9973) as f32 / 9973.0).collect()
}

fn inputs(compute: &Compute) -> Vec<Vec<f32>> {
    compute.inputs().enumerate().map(|(seed, (_, shape))| values(shape.iter().product(), seed)).collect()
}

fn slices(inputs: &[Vec<f32>]) -> Vec<&[f32]> {
    inputs.iter().map(Vec::as_slice).collect()
}

fn run(nest: &Nest, pool: &Pool, inputs: &[&[f32]]) -> Vec<f32> {
    let mut output = vec![f32::NAN; nest.compute().output_len()];
    nest.run(pool, inputs, &mut output).unwrap();
    output
}

fn agrees(got: &[f32], expected: &[f32]) -> bool {
    got.len() == expected.len() && got.iter().zip(expected).all(|(got, want)| (got - want).abs() <= 1e-5 * want.abs())
}

fn matmul(m: usize, n: usize, k: usize) -> Compute {
    Compute::new("c[i, j] = sum over k of a[i, k] * b[k, j]", &[("a", &[m, k]), ("b", &[k, n])], &[]).unwrap()
}
