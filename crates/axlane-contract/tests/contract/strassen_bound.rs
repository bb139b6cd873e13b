//! The bound that docs/internals/kernels.md states, on operands that dense random values do not stand for.

use axlane_contract::{Epilogue, Gemm, GemmShape};
use proptest::{prelude::*, sample::select};

use crate::{
    strassen::{levels, pack, run},
    support::*,
};

/// The largest error of a result, over the sum of its terms' magnitudes.
const BOUND: f64 = 1e-4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Dense,
    Positive,
    Whole,
    /// Positive, with one value in this many left.
    Sparse(u32),
    /// Positive in two blocks on the diagonal, and scaled by this off it.
    Blocks(f32),
    /// One value in 300 is scaled by this.
    Outliers(f32),
    /// One value in every row is scaled by this.
    Feature(f32),
    /// Two equal rows at a time, each zero in its second half.
    Twins,
}

fn draw(kind: Kind, [rows, cols]: [usize; 2], seed: u64) -> Vec<f32> {
    let mut drawn = values(rows * cols, seed);
    for (at, chance) in bits(rows * cols, !seed).enumerate() {
        let (row, col, value) = (at / cols, at % cols, drawn[at]);
        drawn[at] = match kind {
            Kind::Positive => value.abs(),
            Kind::Whole => (value * 9.0).round(),
            Kind::Sparse(odds) => value.abs() * f32::from(chance % odds == 0),
            Kind::Blocks(off) => value.abs() * if (2 * row < rows) == (2 * col < cols) { 1.0 } else { off },
            Kind::Outliers(scale) if chance % 300 == 0 => value * scale,
            Kind::Feature(scale) if col == seed as usize % cols => value * scale,
            Kind::Twins if row % 2 == 1 => drawn[at - cols],
            Kind::Twins => value.abs() * f32::from(2 * col < cols),
            _ => value,
        };
    }
    drawn
}

const LEFT: [Kind; 14] = [
    Kind::Dense,
    Kind::Positive,
    Kind::Whole,
    Kind::Sparse(3),
    Kind::Sparse(20),
    Kind::Sparse(100),
    Kind::Blocks(0.0),
    Kind::Outliers(1e3),
    Kind::Outliers(1e30),
    Kind::Outliers(f32::INFINITY),
    Kind::Outliers(f32::NAN),
    Kind::Feature(1e2),
    Kind::Feature(1e9),
    Kind::Twins,
];
const RIGHT: [Kind; 9] = [
    Kind::Dense,
    Kind::Dense,
    Kind::Positive,
    Kind::Whole,
    Kind::Sparse(2),
    Kind::Blocks(0.0),
    Kind::Blocks(1e-12),
    Kind::Outliers(0.0),
    Kind::Outliers(30.0),
];

proptest! {
    #![proptest_config(ProptestConfig { cases: ProptestConfig::default().cases / 2, ..ProptestConfig::default() })]

    #[test]
    fn every_result_is_as_good_as_its_own_terms(
        (m, n, k) in (32..38usize, select(&[192usize, 200]), select(&[192usize, 208, 608])),
        (left, right, seed) in (select(&LEFT), select(&RIGHT), any::<u64>()),
    ) {
        let (a, b) = (draw(left, [m, k], seed), draw(right, [k, n], seed / 2));
        for isa in levels() {
            let weights = pack(isa, &b, [n, k]);
            let plan = |threads| Gemm::packed_with_strassen(GemmShape::dense(m, n, k), &weights, threads).unwrap();
            let is_fast = plan(1).kernel_name().contains("strassen");
            match right {
                Kind::Dense | Kind::Positive => prop_assert!(is_fast),
                Kind::Whole | Kind::Sparse(_) | Kind::Blocks(0.0) => prop_assert!(!is_fast),
                _ => {}
            }
            let found = on_every_pool(|pool| run(&plan(pool.threads()), pool, &a, &weights, &Epilogue::new(), m * n));
            // A stride that no tile shares.
            for at in (0..m * n).step_by(7) {
                let (mut exact, mut size, mut i) = (0.0, 0.0, 0);
                while i < k {
                    let term = f64::from(a[at / n * k + i]) * f64::from(b[i * n + at % n]);
                    (exact, size, i) = (exact + term, size + term.abs(), i + 1);
                }
                let found = f64::from(found[at]);
                let allowed = if (left, right) == (Kind::Whole, Kind::Whole) { 0.0 } else { BOUND * size };
                let is_close = exact.is_finite() && (found - exact).abs() <= allowed;
                prop_assert!(is_close || found == exact || found.is_nan() && exact.is_nan(), "result {at} is {found}, not {exact} of {size}");
            }
        }
    }
}
