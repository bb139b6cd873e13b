//! Random numbers: the steps that hash each position, in one loop.

use axlane_elementwise::PositionHash;
use axlane_ir::{BinaryFn, DType, Op, Value};

use crate::{
    compile::{Graph, Node},
    plan::{Call, elements, elements_mut},
};

/// Instructions of which each has only the next for a reader, and the last one's result.
#[derive(Clone)]
struct Steps<'a> {
    graph: &'a Graph<'a>,
    instructions: Vec<usize>,
    value: Value,
}

impl Steps<'_> {
    /// Takes the instruction, and gives its last operand if the value so far is its first.
    fn take(&mut self, index: usize, op: &Op) -> Option<Value> {
        let instruction = self.graph.instruction(index);
        let follows = instruction.op == *op && instruction.operands[0] == self.value && self.graph.is_free(index);
        self.instructions.push(index);
        self.value = instruction.results[0];
        instruction.operands.last().copied().filter(|_| follows)
    }

    fn then(&mut self, op: Op) -> Option<Value> {
        self.take(self.graph.uses.only_reader(self.value)?, &op)
    }

    fn word(&self, value: Value) -> Option<u64> {
        bytemuck::try_pod_read_unaligned(&self.graph.program.constant(value)?.bytes()[..]).ok()
    }

    fn with_word(&mut self, function: BinaryFn) -> Option<u64> {
        self.then(Op::Binary(function)).and_then(|operand| self.word(operand))
    }

    /// `x ^ x >> shift`.
    fn round(&mut self) -> Option<u32> {
        let (x, uses) = (self.value, &self.graph.uses);
        let &[shifting, mixing] = uses.readers(x) else { return None };
        let shift = self.take(shifting, &Op::Binary(BinaryFn::ShiftRight)).and_then(|shift| self.word(shift))?;
        let shifted = std::mem::replace(&mut self.value, x);
        let is_private = !uses.is_returned(x) && uses.only_reader(shifted).is_some();
        (self.take(mixing, &Op::Binary(BinaryFn::Xor))? == shifted && is_private && shift < 64).then_some(shift as u32)
    }

    /// The shift and the mask that cut a field out, if that goes on to `f32`.
    fn field(&mut self) -> Option<(u32, u64)> {
        let (shift, mask) = (self.with_word(BinaryFn::ShiftRight)?, self.with_word(BinaryFn::And)?);
        self.then(Op::Cast(DType::I32))?;
        self.then(Op::Cast(DType::F32))?;
        (shift < 64).then_some((shift as u32, mask))
    }
}

pub(super) fn positions(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let Op::Iota(_) = graph.instruction(index).op else { return None };
    let mut steps = Steps { graph, instructions: vec![index], value: graph.instruction(index).results[0] };
    steps.then(Op::Cast(DType::U64))?;
    let increment = steps.with_word(BinaryFn::Mul)?;
    let start = steps.then(Op::Binary(BinaryFn::Add)).filter(|&start| graph.type_of(start).rank() == 0)?;
    let [first, second] = [(); 2].map(|()| steps.round().zip(steps.with_word(BinaryFn::Mul)));
    let (shifts, factors) = ([first?.0, second?.0, steps.round()?], [first?.1, second?.1]);
    let (hash, mut longer) = (PositionHash { increment, shifts, factors }, steps.clone());
    let field = longer.field();
    let instructions = if field.is_some() { longer } else { steps }.instructions;
    Some(graph.fused(instructions, vec![start], move |planning| {
        let isa = planning.isa();
        Ok(Call::infallible(&format!("hash_{}_{isa}", planning.output().dtype), move |io| {
            let start = elements(io.inputs[0])[0];
            match field {
                Some((shift, mask)) => hash.fields(start, shift, mask, elements_mut(io.outputs[0]), isa, io.pool),
                None => hash.words(start, elements_mut(io.outputs[0]), isa, io.pool),
            }
        }))
    }))
}
