//! Sorts and their first places against the evaluator.

use axlane_ir::Reduction;
use proptest::{prelude::*, sample::select};

use super::*;

proptest! {
    #[test]
    fn ties_zeros_and_nans_keep_the_reference_order(
        (outer, inner) in (0usize..3, 1usize..4),
        line in prop::collection::vec(
            prop_oneof![6 => -9f32..9.0, 3 => select(&[0.0, -0.0, 1.0, f32::INFINITY, f32::NEG_INFINITY]), 1 => select(&[f32::NAN, -f32::NAN])],
            0..300,
        ),
        wanted in select(&[0usize, 1, 2, 5, 70, usize::MAX]),
        (descending, is_sorted) in any::<(bool, bool)>(),
    ) {
        let (len, mut line) = (line.len(), line);
        if is_sorted {
            // Every element is then a candidate, in one of the directions.
            line.sort_by(f32::total_cmp);
        }
        let values: Vec<_> = (0..outer * len * inner).map(|at| line[(at / inner + 7 * (at % inner)) % len]).collect();
        let x = Tensor::from_slice(&[outer, len, inner], &values).unwrap();
        let first = program(&[len, inner], |asm, x| {
            let order = asm.apply(Op::ArgSort { axis: 1, descending }, &[x])?;
            asm.slice(order, 1, 0, wanted.min(len))
        });
        assert_tuned_and_right(&first, &[("x", x.view())]);
        if len > 0 {
            let op = Op::Reduce { reduction: Reduction::ArgMax, axes: vec![1], keep: descending };
            assert_tuned_and_right(&program(&[len, inner], |asm, x| asm.apply(op, &[x])), &[("x", x.view())]);
        }
    }
}
