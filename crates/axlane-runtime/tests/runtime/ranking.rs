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

proptest! {
    #[test]
    fn searches_and_running_sums_cross_many_columns(
        (outer, len) in (0usize..3, 1usize..11),
        inner in select(&[3usize, 4, 15, 16, 31, 32, 33, 64, 65, 257, 1025]),
        values in prop::collection::vec(
            prop_oneof![60 => -9f32..9.0, 30 => select(&[0.0, -0.0, 1.0, f32::NEG_INFINITY]), 1 => Just(f32::NAN)],
            1..60,
        ),
    ) {
        let values: Vec<_> = values.into_iter().cycle().take(outer * len * inner).collect();
        let x = Tensor::from_slice(&[outer, len, inner], &values).unwrap();
        let search = |reduction| Op::Reduce { reduction, axes: vec![1], keep: false };
        for op in [search(Reduction::ArgMax), search(Reduction::ArgMin), Op::CumulativeSum(1)] {
            assert_tuned_and_right(&program(&[len, inner], |asm, x| asm.apply(op, &[x])), &[("x", x.view())]);
        }
    }

    #[test]
    fn the_same_boxes_are_suppressed(
        lists in 0usize..3,
        boxes in prop::collection::vec(
            ([0f32..30.0, 0f32..30.0], prop_oneof![9 => 1f32..9.0, 1 => select(&[0.0, -1.0, f32::NAN, f32::INFINITY])], 0..8),
            0..70,
        ),
        threshold in select(&[-1.0, 0.0, 0.1, 0.5, 1.0]),
        limit in select(&[-1.0, 0.0, 1.0, 17.0, 1e9]),
    ) {
        let (len, boxes) = (boxes.len(), boxes.iter().cycle().take(lists * boxes.len()));
        let corners: Vec<f32> = boxes.clone().flat_map(|&([x, y], side, _)| [x.round(), y, x.round() + side, y + side]).collect();
        let eligible: Vec<bool> = boxes.map(|&(.., draw)| draw > 0).collect();
        let program = program(&[len, 4], |asm, x| {
            let eligible = asm.literal(Tensor::from_slice(&[lists, len], &eligible)?)?;
            let (threshold, limit) = (asm.scalar(DType::F32, threshold)?, asm.scalar(DType::I64, limit)?);
            asm.apply(Op::SuppressOverlaps, &[x, eligible, threshold, limit])
        });
        assert_tuned_and_right(&program, &[("x", Tensor::from_slice(&[lists, len, 4], &corners).unwrap().view())]);
    }
}
