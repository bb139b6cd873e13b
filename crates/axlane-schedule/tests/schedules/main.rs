//! Declarations, schedules and nests, through the public interface.

mod convolutions;
mod mistakes;
mod printing;
mod properties;
mod random;

use axlane_schedule::Compute;

fn matmul(m: usize, n: usize, k: usize) -> Compute {
    Compute::new("c[i, j] = sum over k of a[i, k] * b[k, j]", &[("a", &[m, k]), ("b", &[k, n])], &[]).unwrap()
}
