use axlane_ir::{Combine, DType, Op};

use crate::{check, counting, failure, floats, integers, tensor};

#[test]
fn views_in_every_element_size() {
    for dtype in [DType::U8, DType::BF16, DType::F32, DType::I64] {
        let of = |shape: &[usize], values: &[i32]| tensor(dtype, shape, values);
        let x = of(&[2, 3], &[0, 1, 2, 3, 4, 5]);
        check(Op::Permute(vec![1, 0]), &[&x], of(&[3, 2], &[0, 3, 1, 4, 2, 5]));
        check(Op::Slice { axis: 1, start: 2.into(), length: 2.into(), step: -2 }, &[&x], of(&[2, 2], &[2, 0, 5, 3]));
        check(Op::Slice { axis: 0, start: 1.into(), length: 1.into(), step: i64::MIN }, &[&x], of(&[1, 3], &[3, 4, 5]));
        check(Op::Broadcast(vec![2.into(), 2.into()]), &[&of(&[2, 1], &[7, 8])], of(&[2, 2], &[7, 7, 8, 8]));
        let parts = [&of(&[2, 1], &[7, 8]), &of(&[2, 0], &[]), &x];
        check(Op::Concat(1), &parts, of(&[2, 4], &[7, 0, 1, 2, 8, 3, 4, 5]));
        let pad = Op::Pad(vec![[1.into(), 0.into()], [0.into(), 1.into()]]);
        check(pad.clone(), &[&x, &of(&[], &[9])], of(&[3, 4], &[9, 9, 9, 9, 0, 1, 2, 9, 3, 4, 5, 9]));
        check(pad, &[&of(&[0, 1], &[]), &of(&[], &[9])], of(&[1, 2], &[9, 9]));
    }
}

#[test]
fn gather_picks_rows_columns_and_points() {
    let x = counting(&[3, 2]);
    check(Op::Gather(0), &[&x, &integers(&[2], &[-1, 0])], floats(&[2, 2], &[4, 5, 0, 1]));
    check(Op::Gather(1), &[&x, &integers(&[], &[1])], floats(&[3], &[1, 3, 5]));
    let (rows, columns) = (integers(&[2, 1], &[2, 0]), tensor(DType::U8, &[1, 2], &[1, 0]));
    check(Op::Gather(0), &[&x, &rows, &columns], floats(&[2, 2], &[5, 4, 1, 0]));
    let backwards: Vec<_> = (0..300).rev().collect();
    let expected: Vec<_> = (0..300).rev().chain((300..600).rev()).collect();
    check(Op::Gather(1), &[&counting(&[2, 300]), &integers(&[300], &backwards)], floats(&[2, 300], &expected));

    assert_eq!(failure(Op::Gather(1), &[&x, &integers(&[], &[-3])]), "index -3 is out of range for axis 1 of size 2");
    assert!(failure(Op::Gather(0), &[&counting(&[0]), &integers(&[], &[0])]).contains("of size 0"));
}

#[test]
fn scatter_combines_repeats_in_order() {
    let (x, updates, places) = (floats(&[3], &[2, 2, 2]), floats(&[3], &[5, 1, 3]), integers(&[3], &[0, -1, 0]));
    for (combine, expected) in [
        (Combine::Replace, [3, 2, 1]),
        (Combine::Add, [10, 2, 3]),
        (Combine::Mul, [30, 2, 2]),
        (Combine::Max, [5, 2, 2]),
        (Combine::Min, [2, 2, 1]),
    ] {
        check(Op::Scatter { axis: 0, combine }, &[&x, &updates, &places], floats(&[3], &expected));
    }
    let op = Op::Scatter { axis: 0, combine: Combine::Add };
    assert!(failure(op, &[&counting(&[0]), &updates, &places]).contains("index 0 is out of range"));
}
