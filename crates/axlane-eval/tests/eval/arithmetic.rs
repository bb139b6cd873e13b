use axlane_ir::{BinaryFn, DType, EmptyRows, NormKind, Op, Real, Reduction, UnaryFn};
use axlane_tensor::Tensor;

use crate::{INF, NAN, check, counting, failure, floats, integers, run, tensor};

#[test]
fn every_function_runs_in_every_type_that_it_accepts() {
    let reduce = |&reduction| (Op::Reduce { reduction, axes: vec![0], keep: false }, 1);
    let ops = (UnaryFn::ALL.iter().map(|&function| (Op::Unary(function), 1)))
        .chain(BinaryFn::ALL.iter().map(|&function| (Op::Binary(function), 2)))
        .chain(Reduction::ALL.iter().map(reduce));
    for (op, count) in ops {
        for &dtype in DType::ALL {
            if let Ok(types) = op.infer(&vec![&axlane_ir::Type::fixed(dtype, &[2]); count]) {
                assert_eq!(run(op.clone(), &vec![&tensor(dtype, &[2], &[1, 3]); count]).dtype(), types[0].dtype);
            }
        }
    }
}

#[test]
fn float_functions() {
    use UnaryFn::*;
    for (function, x, expected) in [
        (Round, [0.5, 1.5, -2.5], [0.0, 2.0, -2.0]),
        (Sign, [-3.0, 0.0, NAN], [-1.0, 0.0, NAN]),
        (Relu, [-1.0, 2.0, NAN], [0.0, 2.0, NAN]),
        (Rsqrt, [4.0, 0.0, -1.0], [0.5, INF, NAN]),
        (Sigmoid, [-1000.0, 1.0, 1000.0], [0.0, 0.7310586, 1.0]),
        (Softplus, [-1000.0, 1.0, NAN], [0.0, 1.3132617, NAN]),
        (Erf, [-1.0, 0.5, INF], [-0.8427008, 0.5204999, 1.0]),
        (Gelu, [-1.0, 0.0, 1.0], [-0.1586553, 0.0, 0.8413447]),
        (GeluTanh, [-1.0, 0.0, 1.0], [-0.158808, 0.0, 0.841192]),
        (Silu, [-1.0, 0.0, 1.0], [-0.2689414, 0.0, 0.7310586]),
        (HardSwish, [-4.0, 1.5, 4.0], [0.0, 1.125, 4.0]),
        (Acosh, [-5.0, 1.0, 2.0], [NAN, 0.0, 1.3169579]),
    ] {
        check(Op::Unary(function), &[&floats(&[3], &x)], floats(&[3], &expected));
    }
    let (a, b) = (floats(&[3], &[-7.0, 7.0, 1.0]), floats(&[3], &[2.0, -2.0, NAN]));
    check(Op::Binary(BinaryFn::Rem), &[&a, &b], floats(&[3], &[-1.0, 1.0, NAN]));
    check(Op::Binary(BinaryFn::Mod), &[&a, &b], floats(&[3], &[1.0, -1.0, NAN]));
    check(Op::Binary(BinaryFn::Min), &[&a, &b], floats(&[3], &[-7.0, -2.0, NAN]));
    check(Op::Binary(BinaryFn::Max), &[&b, &a], floats(&[3], &[2.0, 7.0, NAN]));
    check(Op::Binary(BinaryFn::LessEqual), &[&a, &b], tensor(DType::Bool, &[3], &[1, 0, 0]));
}

#[test]
fn integer_functions_wrap() {
    use BinaryFn::*;
    for (function, a, b, expected) in [
        (Add, [127, -128, 1], [1, -1, 2], [-128, 127, 3]),
        (Div, [-7, 7, -128], [2, -2, -1], [-3, -3, -128]),
        (Rem, [-7, 7, -128], [2, -2, -1], [-1, 1, 0]),
        (Mod, [-7, 7, 6], [2, -2, -3], [1, -1, 0]),
        (Pow, [3, -1, 2], [5, -3, -1], [-13, -1, 0]),
        (ShiftLeft, [1, 1, 1], [7, 8, -1], [-128, 0, 0]),
        (ShiftRight, [-8, -8, 8], [1, 100, 100], [-4, -1, 0]),
    ] {
        let [a, b, expected] = [a, b, expected].map(|values| tensor(DType::I8, &[3], &values));
        check(Op::Binary(function), &[&a, &b], expected);
    }
    let most = Tensor::from_slice(&[], &[u64::MAX]).unwrap();
    check(Op::Binary(Mul), &[&most, &most], tensor(DType::U64, &[], &[1]));
    check(Op::Unary(UnaryFn::Not), &[&tensor(DType::U8, &[], &[1])], tensor(DType::U8, &[], &[254]));
    check(Op::Unary(UnaryFn::Not), &[&tensor(DType::Bool, &[2], &[1, 0])], tensor(DType::Bool, &[2], &[0, 1]));
    for (function, a, b) in [(Div, 1, 0), (Rem, 1, 0), (Mod, 1, 0), (Pow, 0, -1)] {
        assert!(failure(Op::Binary(function), &[&integers(&[], &[a]), &integers(&[], &[b])]).contains("by zero"));
    }
}

#[test]
fn operands_broadcast_across_blocks() {
    let expected: Vec<_> = (0..3).flat_map(|row| (0..200).map(move |column| row - column)).collect();
    check(Op::Binary(BinaryFn::Sub), &[&counting(&[3, 1]), &counting(&[1, 200])], floats(&[3, 200], &expected));
    let condition = tensor(DType::Bool, &[2, 1], &[1, 0]);
    check(Op::Select, &[&condition, &counting(&[1, 2]), &floats(&[], &[9])], floats(&[2, 2], &[0, 1, 9, 9]));
}

#[test]
fn casts_saturate_wrap_and_round_once() {
    let x = floats(&[4], &[-1.9, 300.0, NAN, -0.0]);
    check(Op::Cast(DType::I8), &[&x], tensor(DType::I8, &[4], &[-1, 127, 0, 0]));
    check(Op::Cast(DType::Bool), &[&x], tensor(DType::Bool, &[4], &[1, 1, 1, 0]));
    check(Op::Cast(DType::U8), &[&integers(&[2], &[257, -1])], tensor(DType::U8, &[2], &[1, 255]));
    // Just above a tie, by less than `f64` can hold.
    let rounded = run(Op::Cast(DType::F32), &[&integers(&[], &[(1 << 60) + (1 << 36) + 1])]);
    assert_eq!(rounded.view().to_i64_vec(), [(1 << 60) + (1 << 37)]);
}

#[test]
fn reductions() {
    let along = |reduction, axes: &[usize]| Op::Reduce { reduction, axes: axes.to_vec(), keep: false };
    check(along(Reduction::Sum, &[0, 2]), &[&counting(&[2, 2, 2])], floats(&[2], &[10, 18]));
    check(along(Reduction::Mean, &[1]), &[&counting(&[2, 601])], floats(&[2], &[300, 901]));
    check(along(Reduction::Max, &[0]), &[&counting(&[2, 300])], floats(&[300], &(300..600).collect::<Vec<_>>()));
    check(along(Reduction::Sum, &[0]), &[&floats(&[3], &[1e8, 1.0, -1e8])], floats(&[], &[1]));
    check(along(Reduction::Mean, &[0]), &[&integers(&[2], &[-3, -4])], integers(&[], &[-3]));
    check(along(Reduction::Product, &[0]), &[&integers(&[3], &[-3, 4, 5])], integers(&[], &[-60]));

    let x = floats(&[2, 4], &[1.0, 5.0, 5.0, 1.0, 2.0, NAN, 9.0, NAN]);
    check(along(Reduction::Min, &[1]), &[&x], floats(&[2], &[1.0, NAN]));
    check(along(Reduction::ArgMax, &[1]), &[&x], integers(&[2], &[1, 1]));
    check(along(Reduction::ArgMin, &[0]), &[&x], integers(&[4], &[0, 1, 0, 1]));
    check(Op::ArgSort { axis: 1, descending: false }, &[&x], integers(&[2, 4], &[0, 3, 1, 2, 0, 2, 1, 3]));
    check(Op::ArgSort { axis: 1, descending: true }, &[&x], integers(&[2, 4], &[1, 2, 0, 3, 1, 3, 2, 0]));
    check(Op::CumulativeSum(0), &[&counting(&[3, 2])], floats(&[3, 2], &[0, 1, 2, 4, 6, 9]));
    assert_eq!(run(Op::CumulativeSum(0), &[&counting(&[301])]).view().to_f64_vec()[300], 45150.0);

    for (reduction, dtype, identity) in [
        (Reduction::Sum, DType::F32, 0.0),
        (Reduction::Product, DType::F16, 1.0),
        (Reduction::Mean, DType::F32, NAN),
        (Reduction::Mean, DType::I32, 0.0),
        (Reduction::Max, DType::F32, -INF),
        (Reduction::Max, DType::I8, -128.0),
        (Reduction::Min, DType::Bool, 1.0),
    ] {
        check(along(reduction, &[1]), &[&Tensor::zeros(dtype, &[2, 0]).unwrap()], tensor(dtype, &[2], &[identity; 2]));
    }
}

#[test]
fn composites() {
    let x = floats(&[2, 2], &[0.0, 3f64.ln(), -INF, -INF]);
    check(Op::Softmax { axis: 1, empty_rows: EmptyRows::Zero }, &[&x], floats(&[2, 2], &[0.25, 0.75, 0.0, 0.0]));
    check(Op::Softmax { axis: 1, empty_rows: EmptyRows::Nan }, &[&x], floats(&[2, 2], &[0.25, 0.75, NAN, NAN]));

    let (x, scale, bias) = (floats(&[2], &[1, 7]), floats(&[2], &[5, 10]), floats(&[2], &[1, 1]));
    let norm = |kind, epsilon| Op::Norm { kind, axis: 0, epsilon: Real(epsilon) };
    check(norm(NormKind::Layer, 16.0), &[&x, &scale, &bias], floats(&[2], &[-2, 7]));
    check(norm(NormKind::Rms, 0.0), &[&x, &scale], floats(&[2], &[1, 14]));

    // Equal scores: each query averages the values that it sees.
    let (q, k) = (floats(&[1, 2, 2, 1], &[0; 4]), floats(&[1, 1, 3, 1], &[3, 5, 10]));
    let causal = Op::Attention { scale: Real(1.0), causal: true, empty_rows: EmptyRows::Nan };
    check(causal, &[&q, &k, &k], floats(&[1, 2, 2, 1], &[4, 6, 4, 6]));

    let (x, scale, zero) = (floats(&[3], &[1, 3, 999]), floats(&[], &[2]), tensor(DType::U8, &[], &[10]));
    check(Op::Quantize, &[&x, &scale, &zero], tensor(DType::U8, &[3], &[10, 12, 255]));
}

#[test]
fn bit_casts_keep_the_bits() {
    check(
        Op::BitCast(DType::I32),
        &[&floats(&[2], &[1.0, -2.0])],
        tensor(DType::I32, &[2], &[0x3f80_0000, -0x4000_0000]),
    );
    check(Op::BitCast(DType::Bool), &[&tensor(DType::U8, &[2], &[0, 2])], tensor(DType::Bool, &[2], &[0, 1]));
}
