//! Gathers and scatters against the evaluator.

use axlane_ir::Combine;
use proptest::{prelude::*, sample::select};

use super::*;

proptest! {
    #![proptest_config(ProptestConfig::with_cases(ProptestConfig::default().cases.div_ceil(4)))]

    #[test]
    fn picks_cross_the_edges_of_runs_and_blocks(
        [runs, run] in select(&[[0usize, 3], [1, 1], [3, 5], [1, 2048], [2, 1025], [300, 7]]),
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
        let x = noise(&[outer, 4, 5, row], seed);
        assert_tuned_and_right(&program, &[("x", x.view())]);
        assert_matches_reference(&session(program), &x);
    }
}

#[test]
fn a_row_that_gets_a_million_updates_keeps_its_digits() {
    const UPDATES: usize = 1_000_000;
    let program = program(&[2], |asm, x| {
        let (row, term) = (asm.scalar(DType::I64, 1.0)?, asm.scalar(DType::F32, 0.1)?);
        let (rows, updates) = (asm.broadcast(row, [UPDATES])?, asm.broadcast(term, [UPDATES, 2])?);
        asm.apply(Op::Scatter { axis: 0, combine: Combine::Add }, &[x, updates, rows])
    });
    let x = Tensor::from_slice(&[2, 2], &[1f32, 2.0, 300.0, 0.0]).unwrap();
    let expected = Tensor::from_slice(&[2, 2], &[1f32, 2.0, 100_300.0, 100_000.0]).unwrap();
    compare(&[expected], &session(program).run(&[("x", x.view())]).unwrap(), 3e-5).unwrap();
}

#[test]
fn rows_are_added_straight_into_a_sum() {
    let program = program(&[3], |asm, x| {
        let (zero, rows) = (asm.scalar(DType::F32, 0.0)?, asm.literal(Tensor::from_slice(&[3], &[1i64, 0, 1])?)?);
        let (zeros, updates) = (asm.broadcast(zero, [Dim::symbol("N"), 3.into()])?, weights(asm, &[3, 3])?);
        let table = asm.apply(Op::Scatter { axis: 0, combine: Combine::Add }, &[zeros, updates, rows])?;
        asm.binary(axlane_ir::BinaryFn::Add, x, table)
    });
    let session = session(program);
    session.record_kernels(true);
    assert_matches_reference(&session, &noise(&[4, 3], 0));
    assert!(matches!(&session.used_kernel_names()[..], [only] if only.contains("scatter_add")));
}
