//! Gradient programs on the optimiser and the tuned kernels.

use axlane_eval::testing::cases;
use axlane_grad::Gradient;
use axlane_ir::{BinaryFn, Contraction, DType, EmptyRows, NormKind, Op, Program, Real, UnaryFn};
use axlane_runtime::{Options, Session};
use axlane_tensor::Tensor;
use proptest::prelude::*;

use crate::{
    random::fewer_cases,
    sketch::{Inputs, Noise, Sketch, numbers, run},
};

/// The outputs, and the bytes that the intermediates took.
fn run_planned(program: Program, inputs: &Inputs) -> (Vec<Tensor>, usize) {
    let session = Session::new(program, Options::default().threads(1)).unwrap();
    let views: Vec<_> = inputs.iter().map(|(name, tensor)| (name.as_str(), tensor.view())).collect();
    (session.run(&views).unwrap(), session.execution_arena().stats().peak_leased_size)
}

#[track_caller]
fn assert_close(expected: &[Tensor], found: &[Tensor]) {
    assert_eq!(expected.len(), found.len());
    let largest = expected.iter().flat_map(numbers).fold(1.0, |largest, x| x.abs().max(largest));
    for (expected, found) in expected.iter().zip(found) {
        assert_eq!(expected.shape(), found.shape());
        numbers(expected)
            .iter()
            .zip(numbers(found))
            .for_each(|(a, b)| assert!((a - b).abs() <= 1e-3 * largest, "{b} for {a}"));
    }
}

fn single(tensor: Tensor, scale: f64) -> Tensor {
    Tensor::from_f64(DType::F32, tensor.shape(), &numbers(&tensor).iter().map(|x| x * scale).collect::<Vec<_>>())
        .unwrap()
}

proptest! {
    #![proptest_config(fewer_cases(6))]

    #[test]
    fn sessions_agree_with_the_evaluator(case in cases()) {
        let (program, mut inputs, mut noise) = (case.program, case.inputs, Noise::default());
        let floats = program.bindings().iter().filter(|binding| program.type_of(binding.value).dtype.is_float());
        let wrt: Vec<_> = floats.map(|binding| binding.name.as_str()).collect();
        let of: Vec<_> = program.outputs().iter().map(|output| output.name.as_str()).collect();
        for (name, y) in of.iter().zip(&case.expected) {
            let cotangent = Tensor::from_f64(y.dtype(), y.shape(), &numbers(&noise.tensor(y.shape()))).unwrap();
            inputs.push((format!("{name}.cotangent"), cotangent));
        }
        let gradient = Gradient::new(&program, &wrt).of(&of).cotangents().build().unwrap();
        assert_close(&run(&gradient, &inputs), &run_planned(gradient, &inputs).0);
    }
}

/// Residual blocks of attention and a gated layer, on `x0[1, 1, 256, 16]`.
fn transformer(blocks: usize) -> (Program, Inputs) {
    let (mut s, mut noise) = (Sketch::default(), Noise::default());
    let mut x = s.given([1, 1, 256, 16].map(Into::into).into(), single(noise.tensor(&[1, 1, 256, 16]), 1.0));
    let mut project = |s: &mut Sketch, x, width: usize| {
        let (name, depth) = (format!("w{}", s.bindings().len()), s.type_of(x).size(3).as_size().unwrap());
        let weights = s.bank(&name, single(noise.tensor(&[width, depth]), 0.2).into()).unwrap();
        s.op(Op::Contract(Contraction::new("bhti", "oi", "bhto")), &[x, weights])
    };
    for _ in 0..blocks {
        let normal = s.op(Op::Norm { kind: NormKind::Rms, axis: 3, epsilon: Real(1e-5) }, &[x]);
        let [queries, up, gate] = [16, 48, 48].map(|width| project(&mut s, normal, width));
        let memory = s.slice(normal, 2, 0, 4).unwrap();
        let attention = Op::Attention { scale: Real(0.25), causal: false, empty_rows: EmptyRows::Nan };
        let (mixed, gate) = (s.op(attention, &[queries, memory, memory]), s.op(Op::Unary(UnaryFn::Silu), &[gate]));
        let gated = s.op(Op::Binary(BinaryFn::Mul), &[gate, up]);
        for term in [project(&mut s, gated, 16), mixed] {
            x = s.op(Op::Binary(BinaryFn::Add), &[x, term]);
        }
    }
    let loss = s.total(x);
    s.giving(&[loss])
}

#[test]
fn a_session_keeps_to_the_memory_budget() {
    let (program, inputs) = transformer(16);
    let request = Gradient::new(&program, &["x0", "w1"]);
    let (expected, plain) = run_planned(request.build().unwrap(), &inputs);
    for budget in [plain * 2 / 3, plain / 3] {
        let (found, peak) = run_planned(request.clone().memory_budget(budget, &[]).build().unwrap(), &inputs);
        assert!((budget * 2 / 3..=budget).contains(&peak), "{peak} bytes for a budget of {budget}");
        assert_close(&expected, &found);
    }
}
