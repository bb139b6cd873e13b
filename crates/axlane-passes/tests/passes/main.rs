//! Each rewrite keeps the reference evaluator's results, and each fusion fires.

mod attention;
mod formulas;
mod products;

use axlane_eval::{
    evaluate,
    testing::{cases, compare, hostile_cases},
};
use axlane_ir::{Assembler, DType, Error, Op, Program, Type, Value};
use axlane_passes::optimize;
use axlane_tensor::Tensor;
use proptest::prelude::*;

type Built = Result<Value, Error>;

/// Values in `-1..1` that do not repeat soon.
fn noise(dtype: DType, shape: &[usize], seed: usize) -> Tensor {
    let values = (0..shape.iter().product()).map(|i: usize| ((i * 37 + seed * 11) % 101) as f64 / 50.5 - 1.0);
    Tensor::from_f64(dtype, shape, &values.collect::<Vec<_>>()).unwrap()
}

fn input(asm: &mut Assembler, shape: &[usize]) -> Built {
    asm.input(&format!("x{}", asm.value_count()), Type::fixed(DType::F32, shape))
}

fn weights(asm: &mut Assembler, shape: &[usize]) -> Built {
    asm.bank(&format!("w{}", asm.value_count()), noise(DType::F32, shape, asm.value_count()).into())
}

fn program(build: impl FnOnce(&mut Assembler) -> Built) -> Program {
    let mut asm = Assembler::new();
    let result = build(&mut asm).unwrap();
    asm.output("y", result).unwrap();
    asm.finish()
}

/// Optimises, checks the results on noise, and gives the operations that compute something.
#[track_caller]
fn optimized(build: impl FnOnce(&mut Assembler) -> Built) -> String {
    let before = program(build);
    let after = optimize(&before, &Default::default()).unwrap();
    let tensor =
        |value: Value| noise(before.type_of(value).dtype, &before.type_of(value).shape().unwrap(), value.index());
    let tensors: Vec<_> = before.inputs().map(|input| (input.name.as_str(), tensor(input.value))).collect();
    let inputs: Vec<_> = tensors.iter().map(|(name, tensor)| (*name, tensor.view())).collect();
    compare(&evaluate(&before, &inputs).unwrap(), &evaluate(&after, &inputs).unwrap(), 1e-5).unwrap();
    computing(&after)
}

fn computing(program: &Program) -> String {
    let ops = program.instructions().iter().map(|instruction| &instruction.op);
    ops.filter(|op| !op.is_view() && !matches!(op, Op::Constant(_))).map(Op::name).collect::<Vec<_>>().join(" ")
}

proptest! {
    #[test]
    fn random_programs_keep_their_results(case in prop_oneof![cases(), hostile_cases()]) {
        let after = optimize(&case.program, &Default::default()).unwrap();
        compare(&case.expected, &evaluate(&after, &case.input_views()).unwrap(), 1e-4).unwrap();
    }
}
