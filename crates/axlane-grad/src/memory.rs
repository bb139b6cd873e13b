//! How much memory a program's intermediate values take, as a runtime that frees by lifetime holds them.

use std::collections::BTreeMap;

use axlane_ir::{Dim, Instruction, Op, Program, Symbol, Value};
use axlane_tensor::{Lifetime, lay_out};

use crate::Result;

/// For each value, whether it depends on what a run supplies.
pub(crate) fn varying_values(program: &Program) -> Vec<bool> {
    let mut varying = vec![false; program.value_count()];
    program.inputs().for_each(|input| varying[input.value.index()] = true);
    for Instruction { op, operands, results, .. } in program.instructions() {
        let varies = matches!(op, Op::Custom(_)) || operands.iter().any(|operand| varying[operand.index()]);
        results.iter().for_each(|result| varying[result.index()] = varies);
    }
    varying
}

/// The storage behind the values of a program, with the instructions' positions as its clock.
pub(crate) struct Buffers {
    /// By [`Value::index`]. A value without storage of its own has no bytes.
    pub(crate) lifetimes: Vec<Lifetime>,
}

impl Buffers {
    /// Only the instructions before `end` count as readers.
    pub(crate) fn new(program: &Program, sizes: &BTreeMap<String, usize>, end: usize) -> Result<Self> {
        let outputs = program.output_values();
        let steps = program.instructions().iter().enumerate().zip(program.needed_for(&outputs));
        let steps: Vec<_> = steps.filter_map(|(step, needed)| needed.then_some(step)).collect();
        let (varying, fused) = (varying_values(program), fused_values(program, &steps));
        let mut lifetimes = vec![Lifetime { bytes: 0, first: 0, last: 0 }; program.value_count()];
        // The buffers that reading each value reads.
        let mut sources: Vec<Vec<Value>> = vec![Vec::new(); program.value_count()];
        for &(index, Instruction { op, operands, results, .. }) in &steps {
            let read = if let Op::CastLike { .. } = op { &operands[..1] } else { operands };
            let read: Vec<_> = read.iter().flat_map(|operand| sources[operand.index()].clone()).collect();
            if let [result] = results[..]
                && (is_free(program, op, operands) || fused[result.index()])
            {
                sources[result.index()] = read;
                continue;
            }
            read.iter().filter(|_| index < end).for_each(|source| lifetimes[source.index()].last = index);
            for &result in results {
                // What depends on weights alone is computed ahead, or packed.
                let is_weight = !varying[result.index()] && program.type_of(result).shape().is_some();
                let bytes = if is_weight { 0 } else { bytes(program, result, sizes)? };
                lifetimes[result.index()] = Lifetime { bytes, first: index, last: index };
                sources[result.index()] = vec![result];
            }
        }
        for &output in &outputs {
            // An output is written straight into the caller's tensor, unless it is a part of something.
            if let [source] = sources[output.index()][..]
                && program.type_of(source).element_count() == program.type_of(output).element_count()
            {
                lifetimes[source.index()].bytes = 0;
                continue;
            }
            let made = match program.source(output) {
                axlane_ir::Source::Instruction(index) if fused[output.index()] => index,
                _ => end - 1,
            };
            sources[output.index()].iter().for_each(|source| {
                let last = &mut lifetimes[source.index()].last;
                *last = made.max(*last);
            });
        }
        Ok(Self { lifetimes })
    }

    /// The size of the block that holds them all.
    pub(crate) fn peak(&self) -> Result<usize> {
        Ok(lay_out(&self.lifetimes)?.1)
    }
}

fn is_free(program: &Program, op: &Op, operands: &[Value]) -> bool {
    match op {
        Op::CastLike { widen: false } => program.type_of(operands[0]).dtype == program.type_of(operands[1]).dtype,
        Op::Slice { step, .. } => *step > 0,
        _ => op.is_view() || *op == Op::Barrier,
    }
}

/// For each value, whether it is an elementwise step that is computed inside its one reader.
fn fused_values(program: &Program, steps: &[(usize, &Instruction)]) -> Vec<bool> {
    let mut readers = vec![0; program.value_count()];
    let read = steps.iter().flat_map(|(_, step)| step.operands.iter().copied()).chain(program.output_values());
    read.for_each(|value| readers[value.index()] += 1);
    let mut fused = vec![false; program.value_count()];
    let maps = |step: &Instruction| {
        let fits = |&x: &Value| matches!(program.type_of(x).dtype, axlane_ir::DType::F32 | axlane_ir::DType::Bool);
        step.op.is_elementwise() && step.operands.iter().chain(&step.results).all(fits)
    };
    for (_, step) in steps.iter().filter(|(_, step)| maps(step)) {
        for &operand in &step.operands {
            fused[operand.index()] = readers[operand.index()] == 1
                && program.producer(operand).is_some_and(maps)
                && program.type_of(operand).same_sizes(program.type_of(step.results[0]));
        }
    }
    fused
}

fn bytes(program: &Program, value: Value, sizes: &BTreeMap<String, usize>) -> Result<usize> {
    let ty = program.type_of(value);
    let size_of = |symbol: &Symbol| sizes.get(symbol.name()).map(|&size| Dim::from(size));
    let total = ty.sizes().map(|size| size.substitute(&size_of)).product::<Dim>() * ty.dtype.size();
    let mut unknown = None;
    total.for_each_symbol(&mut |symbol| unknown = Some(symbol.clone()));
    match (total.as_size(), unknown) {
        (Some(bytes), _) => Ok(bytes),
        (None, Some(symbol)) => bail!("the memory budget needs a value for the size {symbol}"),
        (None, None) => bail!("a value of type {ty} cannot exist at the sizes {sizes:?}"),
    }
}
