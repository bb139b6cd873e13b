//! Random programs, in `f64`.

use axlane_eval::testing::{Case, cases};
use axlane_ir::{Assembler, DType, Op, Program};
use axlane_tensor::{Tensor, TensorView};
use proptest::prelude::*;

use crate::{
    differences::check_program,
    sketch::{Inputs, Noise},
};

fn widened(tensor: TensorView<'_>) -> Tensor {
    let dtype = if tensor.dtype().is_float() { DType::F64 } else { tensor.dtype() };
    Tensor::from_f64(dtype, tensor.shape(), &tensor.to_f64_vec()).unwrap()
}

/// The case in `f64` throughout, with its banks as inputs.
fn in_f64(Case { program, inputs, .. }: &Case) -> Result<(Program, Inputs), axlane_ir::Error> {
    let (mut asm, mut all, mut copies) = (Assembler::new(), Inputs::new(), std::collections::HashMap::new());
    let mut noise = Noise::default();
    for binding in program.bindings() {
        let mut tensor = match binding.stored() {
            Some(stored) => widened(stored.view()?),
            None => widened(inputs.iter().find(|(name, _)| *name == binding.name).unwrap().1.view()),
        };
        // Some inputs lie on a grid, where a maximum has ties.
        if tensor.dtype().is_float() {
            tensor.as_mut_slice::<f64>()?.iter_mut().for_each(|x| *x += 1e-4 * noise.next());
        }
        // An infinite mask has no neighbourhood to take differences in.
        if tensor.view().to_f64_vec().iter().any(|x| x.is_infinite())
            && program.type_of(binding.value).shape().is_some()
        {
            copies.insert(binding.value, asm.literal(tensor)?);
            continue;
        }
        copies.insert(
            binding.value,
            asm.input(&binding.name, program.type_of(binding.value).with_dtype(tensor.dtype()))?,
        );
        all.push((binding.name.clone(), tensor));
    }
    for instruction in program.instructions() {
        let op = match &instruction.op {
            Op::Constant(constant) => Op::Constant(widened(constant.view()?).into()),
            Op::Cast(dtype) if dtype.is_float() => Op::Cast(DType::F64),
            op => op.clone(),
        };
        let results = asm.push(op, &instruction.operands.iter().map(|operand| copies[operand]).collect::<Vec<_>>())?;
        copies.extend(instruction.results.iter().copied().zip(results));
    }
    program.outputs().iter().try_for_each(|output| asm.output(&output.name, copies[&output.value]))?;
    Ok((asm.finish(), all))
}

/// A share of the usual number, for properties that run a program many times.
pub(crate) fn fewer_cases(divisor: u32) -> ProptestConfig {
    let config = ProptestConfig::default();
    ProptestConfig { cases: config.cases.div_ceil(divisor), failure_persistence: None, ..config }
}

proptest! {
    #![proptest_config(fewer_cases(12))]

    #[test]
    fn first_and_second_derivatives_match_differences(case in cases()) {
        let (program, inputs) = in_f64(&case).unwrap();
        check_program(&program, &inputs);
    }
}
