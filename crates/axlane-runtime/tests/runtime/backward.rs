//! The operations of a backward pass: right, and on tuned kernels.

use axlane_eval::testing::compare;
use axlane_ir::{Assembler, Builder, Combine, DType, EmptyRows, NormKind, Op, Program, Real, Type};
use axlane_tensor::Tensor;

use crate::{noise, session};

/// Checks a program against the evaluator, and gives its kernels' names without the library and the level.
#[track_caller]
fn kernels(program: Program, inputs: &[Tensor]) -> String {
    let names: Vec<_> = program.inputs().map(|input| input.name.clone()).collect();
    let inputs: Vec<_> = names.iter().zip(inputs).map(|(name, input)| (name.as_str(), input.view())).collect();
    let session = session(program);
    session.record_kernels(true);
    compare(&axlane_eval::evaluate(session.program(), &inputs).unwrap(), &session.run(&inputs).unwrap(), 1e-4).unwrap();
    let names = session.used_kernel_names();
    assert!(names.iter().all(|name| !name.ends_with("_portable")), "{names:?}");
    names.iter().map(|name| &name["axlane::".len()..name.rfind('_').unwrap()]).collect::<Vec<_>>().join(" ")
}

/// `op` on inputs of these shapes. Its operands and results pass through a permute that is its own inverse.
#[track_caller]
fn kernels_of(op: Op, shapes: &[&[usize]], order: &[usize]) -> String {
    let mut asm = Assembler::new();
    let mut operands = Vec::new();
    for (index, shape) in shapes.iter().enumerate() {
        let input = asm.input(&format!("x{index}"), Type::fixed(DType::F32, shape)).unwrap();
        operands.push(if shape.len() == order.len() { asm.permute(input, order).unwrap() } else { input });
    }
    for (index, result) in asm.push(op, &operands).unwrap().into_iter().enumerate() {
        let result = asm.permute(result, order).unwrap();
        asm.output(&format!("y{index}"), result).unwrap();
    }
    kernels(asm.finish(), &shapes.iter().zip(0..).map(|(shape, seed)| noise(shape, seed)).collect::<Vec<_>>())
}

#[test]
fn rows_and_attention_run_backward_in_their_operands_layout() {
    let rows: [&[usize]; 3] = [&[5, 19], &[5, 19], &[19]];
    assert_eq!(kernels_of(Op::SoftmaxBackward(0), &rows[..2], &[1, 0]), "softmax_backward_f32");
    assert_eq!(kernels_of(Op::LogSoftmaxBackward(1), &rows[..2], &[0, 1]), "log_softmax_backward_f32");
    let norm = |kind| Op::NormBackward { kind, axis: 1, epsilon: Real(1e-5) };
    assert_eq!(kernels_of(norm(NormKind::Layer), &rows, &[0, 1]), "layer_norm_backward_f32");
    assert_eq!(kernels_of(norm(NormKind::Rms), &rows[..2], &[0, 1]), "rms_norm_backward_f32");

    let attention = Op::AttentionBackward { scale: Real(0.4), causal: true, empty_rows: EmptyRows::Zero };
    let shapes: [&[usize]; 5] = [&[2, 7, 4, 8], &[2, 9, 2, 8], &[2, 9, 2, 5], &[2, 7, 4, 5], &[2, 1, 1, 9]];
    for operands in [4, 5] {
        assert_eq!(kernels_of(attention.clone(), &shapes[..operands], &[0, 2, 1, 3]), "attention_backward_f32");
    }
}

#[test]
fn the_cross_entropy_keeps_16_bit_weights_and_leaves_out_an_unread_gradient() {
    let targets = || Tensor::from_slice(&[2, 3], &[0i64, -100, 599, 7, 7, -1]).unwrap();
    let stored = || Tensor::from_f64(DType::BF16, &[600, 32], &noise(&[600, 32], 2).view().to_f64_vec()).unwrap();
    let b = Builder::new();
    let (hidden, target) = (b.input("hidden", "f32[B, T, D=32]").unwrap(), b.input("targets", "i64[B, T]").unwrap());
    let weights = b.bank("weights", &["V", "D"], stored()).unwrap();
    b.output("loss", b.projected_cross_entropy(hidden, weights, target, "D").unwrap()).unwrap();
    assert_eq!(kernels(b.finish(), &[noise(&[2, 3, 32], 1), targets()]), "cross_entropy_bf16");
    let large = Tensor::from_slice(&[1, 1], &[600i64]).unwrap();
    let error = session(b.finish()).run(&[("hidden", noise(&[1, 1, 32], 1).view()), ("targets", large.view())]);
    assert!(error.unwrap_err().to_string().contains("the target of row 0 is 600"));

    for (is_stored, expected) in [(true, "cross_entropy_gradient_bf16"), (false, "cross_entropy_gradient_f32")] {
        let mut asm = Assembler::new();
        let hidden = asm.input("hidden", Type::fixed(DType::F32, &[6, 32])).unwrap();
        let target = asm.input("targets", Type::fixed(DType::I64, &[6])).unwrap();
        let weights = match is_stored {
            true => asm.bank("weights", stored().into()).and_then(|bank| asm.cast(bank, DType::F32)),
            false => asm.input("weights", Type::fixed(DType::F32, &[600, 32])),
        };
        let results = asm.push(Op::ProjectedCrossEntropy, &[hidden, weights.unwrap(), target]).unwrap();
        ["loss", "gradient"].iter().zip(results).for_each(|(name, result)| asm.output(name, result).unwrap());
        let inputs = [noise(&[6, 32], 1), targets().reshaped(&[6]).unwrap(), noise(&[600, 32], 2)];
        assert_eq!(kernels(asm.finish(), &inputs), expected);
    }
}

#[test]
fn gathers_and_their_derivatives_take_broadcast_and_repeated_indices() {
    let indices = |shape: &[usize], values: &[i64]| Tensor::from_slice(shape, values).unwrap();
    for row in [1, 19] {
        let inputs =
            || [noise(&[2, 3, 4, row], 1), indices(&[2, 1], &[-1, 1]), indices(&[1, 69], &[3, 0, -4].repeat(23))];
        let mut asm = Assembler::new();
        let declare = |(x, name): (&Tensor, _)| asm.input(name, Type::fixed(x.dtype(), x.shape())).unwrap();
        let operands: Vec<_> = inputs().iter().zip(["x", "i", "j"]).map(declare).collect();
        let (picked, one) = (asm.apply(Op::Gather(1), &operands).unwrap(), asm.scalar(DType::F32, 1.0).unwrap());
        let ones = asm.broadcast(one, [2, 3, 4, row]).unwrap();
        let sums = asm.apply(Op::Scatter { axis: 1, combine: Combine::Add }, &[ones, picked, operands[1], operands[2]]);
        asm.output("sums", sums.unwrap()).unwrap();
        assert_eq!(kernels(asm.finish(), &inputs()), "gather_f32 scatter_add_f32");
    }
}
