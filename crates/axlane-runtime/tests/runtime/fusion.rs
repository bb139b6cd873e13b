//! A missed fusion is silent, so these assert the steps of whole plans.

use axlane_ir::{
    Assembler, BinaryFn::*, Contraction, DType, Dim, EmptyRows, NormKind, Op, Real, Type, UnaryFn, Value, Window,
};
use axlane_tensor::Tensor;

use crate::{Built, assert_matches_reference, matmul, noise, program, session, weights};

#[track_caller]
fn steps(shape: &[usize], build: impl FnOnce(&mut Assembler, Value) -> Built) -> String {
    let (session, x) = (session(program(&shape[1..], build)), noise(shape, 1));
    assert_matches_reference(&session, &x);
    let steps = session.steps(&[("x", x.view())]).unwrap();
    assert!(steps.iter().all(|step| !step.fallback), "{steps:?}");
    steps.iter().map(|step| step.operator.as_str()).collect::<Vec<_>>().join(" ")
}

fn linear(asm: &mut Assembler, x: Value, shape: [usize; 2]) -> Built {
    let (matrix, bias) = (weights(asm, &shape)?, weights(asm, &shape[1..])?);
    matmul(asm, x, matrix).and_then(|y| asm.with_scalar(Mul, y, 0.1)).and_then(|y| asm.binary(Add, y, bias))
}

#[test]
fn a_transformer_layer_takes_seven_steps_and_no_copy() {
    let found = steps(&[5, 128], |asm, x| {
        let heads = [(); 3].map(|()| {
            let matrix = weights(asm, &[128, 128])?;
            let split = matmul(asm, x, matrix).and_then(|y| asm.reshape(y, [Dim::symbol("N"), 4.into(), 32.into()]))?;
            asm.permute(split, &[1, 0, 2])
        });
        let [q, k, v] = heads.map(Result::unwrap);
        let scores = asm.apply(Op::Contract(Contraction::new("hqd", "hkd", "hqk")), &[q, k])?;
        let scores = asm.with_scalar(Div, scores, 100.0)?;
        let shares = asm.apply(Op::Softmax { axis: 2, empty_rows: EmptyRows::Nan }, &[scores])?;
        let mixed = asm.apply(Op::Contract(Contraction::new("hqk", "hkd", "qhd")), &[shares, v])?;
        let merged = asm.reshape(mixed, [Dim::symbol("N"), 128.into()])?;
        let attended = linear(asm, merged, [128, 128]).and_then(|y| asm.binary(Add, x, y))?;
        let normal =
            asm.decompose(&Op::Norm { kind: NormKind::Rms, axis: 1, epsilon: Real(1e-6) }, &[attended])?.unwrap()[0];
        let gate = linear(asm, normal, [128, 40]).and_then(|y| asm.unary(UnaryFn::Silu, y))?;
        let hidden = linear(asm, normal, [128, 40]).and_then(|up| asm.binary(Mul, gate, up))?;
        linear(asm, hidden, [40, 128]).and_then(|y| asm.binary(Add, y, attended))
    });
    assert_eq!(found, "contract attention contract rms_norm contract contract contract");
}

fn conv(asm: &mut Assembler, x: Value, filters: [usize; 4], groups: usize) -> Built {
    let window = Window { padding: [(); 2].map(|()| (filters[2] / 2).into()), ..Window::new(filters[2]) };
    let (stored, scale, bias) =
        (weights(asm, &filters)?, weights(asm, &[filters[0], 1, 1])?, weights(asm, &[filters[0], 1, 1])?);
    let y = asm.apply(Op::Conv { windows: vec![window; 2], groups }, &[x, stored])?;
    asm.binary(Mul, y, scale).and_then(|y| asm.binary(Add, y, bias))
}

#[test]
fn a_network_changes_layout_only_at_its_ends() {
    let found = steps(&[2, 4, 9, 7], |asm, x| {
        let first = conv(asm, x, [16, 4, 3, 3], 1).and_then(|y| asm.unary(UnaryFn::Relu, y))?;
        let sum = conv(asm, first, [16, 16, 1, 1], 1).and_then(|y| asm.binary(Add, y, first))?;
        let joined = asm.unary(UnaryFn::Cos, sum).and_then(|y| asm.apply(Op::Concat(1), &[y, first]))?;
        conv(asm, joined, [8, 32, 1, 1], 1)
    });
    assert_eq!(found, "copy conv conv cos concat conv copy");
}

#[test]
fn an_inverted_residual_is_right_as_a_chain_and_as_layers() {
    let block = |asm: &mut Assembler, x| {
        let clip = |asm: &mut Assembler, y| asm.with_scalar(Max, y, 0.0).and_then(|y| asm.with_scalar(Min, y, 6.0));
        let wide = conv(asm, x, [96, 4, 1, 1], 1).and_then(|y| clip(asm, y))?;
        let mixed = conv(asm, wide, [96, 1, 3, 3], 96).and_then(|y| clip(asm, y))?;
        conv(asm, mixed, [4, 96, 1, 1], 1).and_then(|y| asm.binary(Add, y, x))
    };
    assert_eq!(steps(&[1, 4, 3, 3], block), "copy conv conv conv copy");
    assert_eq!(steps(&[1, 4, 56, 56], block), "copy conv copy");
}

#[test]
fn an_integer_product_takes_its_rescaling_along() {
    let found = steps(&[7, 40], |asm, x| {
        let quantized = asm.push(Op::DynamicQuantize, &[x])?;
        let matrix = asm.literal(Tensor::from_i64(DType::I8, &[40, 9], &[127, -128, 127, 3].repeat(90))?)?;
        let zero_point = asm.scalar(DType::I8, -2.0)?;
        let operands = [quantized[0], matrix, quantized[2], zero_point];
        let sums = asm.apply(Op::IntegerContract(Contraction::new("mk", "kn", "mn")), &operands)?;
        let scale = weights(asm, &[9]).and_then(|columns| asm.binary(Mul, quantized[1], columns))?;
        let (sums, bias) = (asm.cast(sums, DType::F32)?, weights(asm, &[9])?);
        asm.binary(Mul, sums, scale).and_then(|y| asm.binary(Add, y, bias))
    });
    assert_eq!(found, "dynamic_quantize mul integer_contract");
}

#[test]
fn every_function_of_f32_has_a_tuned_kernel() {
    let x = noise(&[9], 0);
    for &function in UnaryFn::ALL {
        if Op::Unary(function).infer(&[&Type::fixed(DType::F32, &[9])]).is_ok() {
            let session = session(program(&[], |asm, x| asm.unary(function, x)));
            session.record_kernels(true);
            session.run(&[("x", x.view())]).unwrap();
            let names = session.used_kernel_names();
            assert!(matches!(&names[..], [name] if !name.ends_with("_portable")), "{function:?} ran on {names:?}");
        }
    }
}
