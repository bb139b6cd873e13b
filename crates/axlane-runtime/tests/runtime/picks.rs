//! Gathers and scatters against the evaluator.

use axlane_ir::Combine;
use proptest::{prelude::*, sample::select};

use super::*;

proptest! {
    #![proptest_config(ProptestConfig::with_cases(ProptestConfig::default().cases.div_ceil(4)))]

    #[test]
    fn picks_cross_the_edges_of_runs_and_blocks(
        [runs, run] in select(&[[0usize, 3], [1, 1], [3, 5], [1, 512], [2, 513], [75, 7]]),
        (outer, row) in (0usize..3, 1usize..5),
        combine in prop::option::of(select(&[Combine::Replace, Combine::Add])),
        seed in 0usize..100,
    ) {
        let program = program(&[4, 5, row], |asm, x| {
            // The first index repeats along each run. Both may be negative, and many picks meet the same row.
            let mut indices = Vec::new();
            for (size, shape) in [(4, [runs, 1]), (5, [runs, run])] {
                let values = (0..shape[0] * shape[1]).map(|at| ((at * at + seed) % (2 * size)) as i64 - size as i64);
                indices.push(asm.literal(Tensor::from_slice(&shape, &values.collect::<Vec<_>>())?)?);
            }
            let Some(combine) = combine else { return asm.apply(Op::Gather(1), &[x, indices[0], indices[1]]) };
            let updates = weights(asm, &[outer, runs, run, row])?;
            asm.apply(Op::Scatter { axis: 1, combine }, &[x, updates, indices[0], indices[1]])
        });
        assert_tuned_and_right(&program, &[("x", noise(&[outer, 4, 5, row], seed).view())]);
    }
}
