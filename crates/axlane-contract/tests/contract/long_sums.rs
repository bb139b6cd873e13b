//! Sums of millions of terms. Equal terms are the hardest, since their roundings all lean one way.

use axlane_contract::{Axis, Contraction, Epilogue, Gemm, GemmShape, PackedWeights, Rhs, Strides, WeightSource};
use axlane_simd::Isa;
use axlane_threads::Pool;
use proptest::{prelude::*, sample::select};

use crate::support::*;

#[track_caller]
fn assert_sums(found: &[f32], terms: usize, term: f32, what: &str) {
    let exact = terms as f64 * f64::from(term) + 0.5;
    let worst = found.iter().map(|&sum| (f64::from(sum) / exact - 1.0).abs()).max_by(f64::total_cmp).unwrap();
    assert!(worst <= 3e-5, "{what} errs by {worst:e} over {terms} terms of {term}");
}

/// Sums `term * 1` along dense axes, given by size and by which operands have them, and adds a half.
fn contract(isa: Isa, axes: &[(usize, &str)], kept: &[usize], term: f32) -> String {
    let stride = |index: usize, operand| {
        let inner = axes[index + 1..].iter().filter(|axis| axis.1.contains(operand));
        // The gaps after a `g` keep axes from folding.
        usize::from(axes[index].1.contains(operand))
            * inner.map(|axis| axis.0 + usize::from(axis.1.contains('g'))).product::<usize>()
    };
    let axis = |index: usize| Axis::new(axes[index].0, stride(index, 'a'), stride(index, 'b'));
    let output: Vec<_> = kept.iter().map(|&index| axis(index)).collect();
    let summed: Vec<_> = (0..axes.len()).filter(|index| !kept.contains(index)).map(axis).collect();
    let a = vec![term; extent(output.iter().chain(&summed).map(|axis| (axis.size, axis.lhs)))];
    let b = vec![1.0; extent(output.iter().chain(&summed).map(|axis| (axis.size, axis.rhs)))];
    let plan = |threads| Contraction::new(isa, &output, &summed, threads).unwrap();
    let bias = vec![0.5; output.last().map_or(1, |axis| axis.size)];
    let found = on_every_pool(|pool| {
        let (plan, mut out) = (plan(pool.threads()), stale(output.iter().map(|axis| axis.size).product()));
        plan.run(pool, &a, &b, &Epilogue::new().bias(&bias), &mut out, &mut stale(plan.scratch_len()));
        out
    });
    assert_sums(&found, summed.iter().map(|axis| axis.size).product(), term, &plan(1).kernel_name());
    plan(1).kernel_name()
}

fn multiply(isa: Isa, [m, n, k]: [usize; 3], term: f32) {
    let (a, b) = (vec![term; k], vec![1.0; k + n]);
    // Rows of A, and columns of B, that overlap keep the operands small.
    let (shape, strides) = (GemmShape::dense(m, n, k).a_strides(Strides::row_major(0)), Strides::row_major(1));
    let weights = PackedWeights::pack(isa, k, &[WeightSource::f32(&b, n, strides)], Pool::serial()).unwrap();
    for rhs in [Rhs::Packed(&weights), Rhs::Strided(&b)] {
        let found = on_every_pool(|pool| {
            let gemm = match rhs {
                Rhs::Packed(_) => Gemm::packed(shape, &weights, pool.threads()),
                _ => Gemm::strided(isa, shape, strides, pool.threads()),
            };
            let (gemm, mut out) = (gemm.unwrap(), stale(m * n));
            gemm.run(pool, &a, rhs, &Epilogue::new().bias(&vec![0.5; n]), &mut out, &mut stale(gemm.scratch_len()));
            out
        });
        assert_sums(&found, k, term, "a product");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: ProptestConfig::default().cases / 8, ..ProptestConfig::default() })]

    /// Depths at which chains end, and at which totals are first carried.
    #[test]
    fn every_kernel_keeps_its_digits(
        isa in isa(),
        k in (select(&[1024usize, 2048, 4096, 8192, 288 * 256, 576 * 256, 576 * 257]), 0..3usize).prop_map(|(k, off)| k + off - 1),
        term in 0.1f32..0.2,
    ) {
        multiply(isa, [2, if k > 10_000 { 3 } else { 70 }, k], term);
        contract(isa, &[(k, "ab")], &[], term);
        contract(isa, &[(k, "ab"), (3, "ab")], &[1], term);
        contract(isa, &[(k / 60, "ab"), (60, "abg"), (9, "ab")], &[2], term);
        contract(isa, &[(300, "a"), (k.min(9000), "ab")], &[0], term);
    }
}

#[test]
fn millions_of_terms_keep_their_digits() {
    let isa = Isa::best();
    assert!(contract(isa, &[(20_000_000, "ab")], &[], 1.0).contains("dot"));
    assert!(contract(isa, &[(1_000_000, "ab"), (8, "a"), (8, "b")], &[1, 2], 0.1).contains("gemm"));
    assert!(contract(isa, &[(2_000_000, "ab"), (2, "ab")], &[1], 0.1).starts_with("contract_"));
    assert!(contract(isa, &[(8, "ab"), (300, "abg"), (300, "abg"), (8, "ab")], &[3], 0.1).contains("columns"));
    multiply(isa, [1, 1, 1_000_000], 0.1);
}
