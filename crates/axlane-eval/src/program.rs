//! Whole programs, and the bodies of operations.

use std::sync::Arc;

use axlane_ir::{Constant, DType, Op, Program, Sizes, Value};
use axlane_tensor::{Tensor, TensorView};

use crate::{
    Bodies, Result,
    operation::{evaluate_op, learn},
};

/// Runs a program and gives its outputs, in order.
///
/// `inputs` must have each of [`Program::inputs`], and may replace the stored tensor of a bank. Only what the outputs
/// need is computed, and each value is freed after its last use. Nothing stops a loop that never ends.
pub fn evaluate(program: &Program, inputs: &[(&str, TensorView)]) -> Result<Vec<Tensor>> {
    if program.is_contradicted_by(inputs) {
        return evaluate(&program.revised_for(inputs)?, inputs);
    }
    let float_types = program.float_types(inputs);
    if !float_types.is_empty() {
        return evaluate(&program.with_float_types(&float_types)?, inputs);
    }
    let required = || program.inputs().map(|input| input.name.as_str());
    let (mut given, mut typed) = (Vec::new(), Vec::new());
    for &(name, ref tensor) in inputs {
        let Some(binding) = program.bindings().iter().find(|binding| binding.name == name) else {
            bail!("the program has no input {name:?}; its inputs are {:?}", required().collect::<Vec<_>>());
        };
        if given.iter().any(|&(value, _)| value == binding.value) {
            bail!("input {name:?} is given twice");
        }
        given.push((binding.value, *tensor));
        typed.push((name, program.type_of(binding.value), tensor.dtype(), tensor.shape()));
    }
    let missing: Vec<_> = required().filter(|name| inputs.iter().all(|(given, _)| given != name)).collect();
    match missing[..] {
        [] => {}
        [name] => bail!("input {name:?} is missing"),
        _ => bail!("the inputs {missing:?} are missing"),
    }
    let mut sizes = Sizes::default();
    sizes.bind(&typed)?;
    run(program, &given, &mut sizes)
}

/// Runs a body whose arguments [`Op::infer`] has accepted.
pub(crate) fn call(body: &Program, arguments: &[TensorView], sizes: &mut Sizes) -> Result<Vec<Tensor>> {
    let given: Vec<_> = body.inputs().map(|input| input.value).zip(arguments.iter().copied()).collect();
    for (input, argument) in &given {
        learn(body.type_of(*input), argument.shape(), sizes, &|symbol, sizes| sizes.get(symbol).is_none());
    }
    run(body, &given, sizes)
}

/// The bodies of a branch or a loop.
pub(crate) struct Evaluated<'a>(pub(crate) &'a [Arc<Program>]);

impl Bodies for Evaluated<'_> {
    fn run(&mut self, body: usize, arguments: &[TensorView], sizes: &mut Sizes) -> Result<Vec<Tensor>> {
        // A composite within learns its symbols only once, so no iteration may see those of the one before.
        call(&self.0[body], arguments, &mut sizes.clone())
    }

    fn allocate(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        Ok(Tensor::zeros(dtype, shape)?)
    }
}

enum Slot<'a> {
    Empty,
    Borrowed(TensorView<'a>),
    Owned(Tensor),
}

impl<'a> Slot<'a> {
    fn of(constant: &'a Constant) -> Result<Self> {
        Ok(match constant.view() {
            Ok(aligned) => Self::Borrowed(aligned),
            Err(_) => Self::Owned(constant.to_tensor()?),
        })
    }

    fn view(&self) -> TensorView<'_> {
        match self {
            Self::Borrowed(view) => *view,
            Self::Owned(tensor) => tensor.view(),
            Self::Empty => unreachable!("a value is held from before its first use until its last"),
        }
    }
}

struct Values<'a> {
    program: &'a Program,
    slots: Vec<Slot<'a>>,
    uses_left: Vec<usize>,
}

impl Values<'_> {
    /// Constants are fetched at their first use, because one that is not aligned must be copied.
    fn fetch(&mut self, value: Value) -> Result<()> {
        if let (Slot::Empty, Some(constant)) = (&self.slots[value.index()], self.program.constant(value)) {
            self.slots[value.index()] = Slot::of(constant)?;
        }
        Ok(())
    }

    /// Counts one use, and gives up the slot if that was the last.
    fn used(&mut self, value: Value) -> Slot<'_> {
        let slot = &mut self.slots[value.index()];
        self.uses_left[value.index()] -= 1;
        if self.uses_left[value.index()] == 0 {
            std::mem::replace(slot, Slot::Empty)
        } else {
            Slot::Borrowed(slot.view())
        }
    }
}

fn run<'a>(program: &'a Program, given: &[(Value, TensorView<'a>)], sizes: &mut Sizes) -> Result<Vec<Tensor>> {
    let outputs: Vec<_> = program.outputs().iter().map(|output| output.value).collect();
    let needed = program.instructions().iter().zip(program.needed_for(&outputs));
    let steps = needed.filter_map(|(step, needed)| (needed && !matches!(step.op, Op::Constant(_))).then_some(step));

    let slots = (0..program.value_count()).map(|_| Slot::Empty).collect();
    let mut values = Values { program, slots, uses_left: vec![0; program.value_count()] };
    given.iter().for_each(|&(value, tensor)| values.slots[value.index()] = Slot::Borrowed(tensor));
    for value in steps.clone().flat_map(|step| &step.operands).chain(&outputs) {
        values.uses_left[value.index()] += 1;
    }
    for step in steps {
        step.operands.iter().try_for_each(|&operand| values.fetch(operand))?;
        let operands: Vec<_> = step.operands.iter().map(|operand| values.slots[operand.index()].view()).collect();
        let results = evaluate_op(&step.op, &operands, sizes).map_err(|error| error.at(step.describe()))?;
        for (value, tensor) in step.results.iter().zip(results) {
            if values.uses_left[value.index()] > 0 {
                values.slots[value.index()] = Slot::Owned(tensor);
            }
        }
        step.operands.iter().for_each(|&operand| drop(values.used(operand)));
    }
    let take = |&output: &Value| {
        values.fetch(output)?;
        match values.used(output) {
            Slot::Owned(tensor) => Ok(tensor),
            shared => Ok(shared.view().to_tensor()?),
        }
    };
    outputs.iter().map(take).collect()
}
