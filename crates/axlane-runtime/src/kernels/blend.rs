//! Weighted sums of gathered rows, without the rows in between. Every interpolation is one.

use axlane_elementwise::Blend;
use axlane_ir::{BinaryFn, Op, Reduction, Source, Value};

use super::{
    movement,
    picks::{self, has_i64_indices},
};
use crate::{
    compile::{Graph, Node},
    error::{Explain, Result},
    plan::{Call, Layout, Planning, elements, elements_mut, row_major},
};

/// A gather that only a product reads, by weights that are the same for every element of a pick.
struct Term {
    instructions: [usize; 2],
    weights: Value,
    product: Value,
}

impl Term {
    /// `like` is the first term's gather.
    fn find(graph: &Graph<'_>, gather: usize, like: usize) -> Option<Self> {
        let (instruction, like) = (graph.instruction(gather), graph.instruction(like));
        let (&Op::Gather(axis), picked) = (&instruction.op, instruction.results[0]) else { return None };
        let is_alike = (&instruction.op, instruction.operands[0], instruction.operands.len())
            == (&like.op, like.operands[0], like.operands.len());
        let mul = graph.next(picked, &Op::Binary(BinaryFn::Mul)).filter(|_| is_alike && graph.is_free(gather))?;
        let weights = *graph.instruction(mul).operands.iter().find(|&&operand| operand != picked)?;
        let (ty, product) = (graph.type_of(picked), graph.instruction(mul).results[0]);
        let trailing = graph.type_of(instruction.operands[0]).rank() - axis - (instruction.operands.len() - 1);
        let mut sizes = graph.type_of(weights).sizes().enumerate();
        let fits = sizes.all(|(at, size)| size.is(1) || (axis..ty.rank() - trailing).contains(&at))
            && [product, like.results[0]].iter().all(|&x| graph.type_of(x).same_sizes(ty))
            && axis + trailing < ty.rank()
            && graph.takes_f32(gather)
            && has_i64_indices(graph, gather, 1);
        fits.then_some(Self { instructions: [gather, mul], weights, product })
    }

    /// The term that is added to `sum` next, and that addition.
    fn after(graph: &Graph<'_>, sum: Value, like: usize) -> Option<(Self, usize)> {
        let add = graph.next(sum, &Op::Binary(BinaryFn::Add))?;
        let product = *graph.instruction(add).operands.iter().find(|&&operand| operand != sum)?;
        let gathers = graph.program.producer(product).filter(|_| graph.uses.only_reader(product).is_some())?;
        let term = gathers.operands.iter().find_map(|&operand| match graph.program.source(operand) {
            Source::Instruction(gather) => Self::find(graph, gather, like).filter(|term| term.product == product),
            _ => None,
        })?;
        Some((term, add))
    }
}

/// Terms that are added one by one, or one term that is summed along the first axis of its picks.
pub(super) fn weighted_picks(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let Op::Gather(axis) = graph.instruction(index).op else { return None };
    let mut terms = vec![Term::find(graph, index, index)?];
    let summing = Op::Reduce { reduction: Reduction::Sum, axes: vec![axis], keep: false };
    let (mut sum, mut instructions) = (terms[0].product, Vec::from_iter(graph.next(terms[0].product, &summing)));
    let is_reduced = !instructions.is_empty();
    while let Some((term, add)) = Term::after(graph, sum, index) {
        terms.push(term);
        instructions.push(add);
        sum = graph.instruction(add).results[0];
    }
    instructions.first()?;
    let mut inputs = vec![graph.instruction(index).operands[0]];
    for term in &terms {
        instructions.extend(term.instructions);
        inputs.extend(graph.instruction(term.instructions[0]).operands[1..].iter().chain([&term.weights]));
    }
    instructions.sort_unstable();
    let indices = graph.instruction(index).operands.len() - 1;
    Some(graph.fused(instructions, inputs, move |planning| plan(planning, axis, indices, is_reduced)))
}

/// After the data, the inputs are each term's `indices` indices and its weights.
fn plan(planning: &mut Planning<'_, '_>, axis: usize, indices: usize, is_reduced: bool) -> Result<Call> {
    planning.require_row_major(0)?;
    let (mut picked, isa) = (planning.output().clone(), planning.isa());
    let lengths = planning.inputs().skip(1).take(indices).filter_map(|index| index.shape.first().copied());
    let taps = if is_reduced { lengths.fold(1, |taps, length| if length == 1 { taps } else { length }) } else { 1 };
    picked.shape.insert_many(axis, is_reduced.then_some(taps));
    let mut terms = Vec::new();
    for first in (1..planning.inputs().len()).step_by(indices + 1) {
        let (picks, shape) = picks::plan(planning, axis, first..first + indices, &picked)?;
        let dense = Layout::dense(picked.dtype, &shape, &row_major(shape.len()));
        let strides = planning.input(first + indices).broadcast_strides(picked.rank())[axis..][..dense.rank()].into();
        terms.push((
            first..first + indices,
            picks,
            movement::place(&Layout { strides, ..dense.clone() }, &dense, 0, isa)?,
        ));
    }
    let [planes, choices, row_len] = terms[0].1.data_shape();
    let count = planning.output().count() / planes / row_len;
    let (term_len, products) = (taps * count, taps * terms.len());
    let call = Call::new(&format!("blend_f32_{isa}"), move |io| {
        let (weights, places) = io.scratch.split_at_mut(products * count);
        let places = bytemuck::pod_align_to_mut::<_, usize>(places).1;
        for (number, (inputs, picks, copy)) in terms.iter().enumerate().filter(|_| taps > 0) {
            picks.locate(&io.inputs[inputs.clone()], 0, &mut places[number * term_len..][..term_len]).explain()?;
            copy.run(
                io.inputs[inputs.end],
                bytemuck::cast_slice_mut(&mut weights[number * term_len..][..term_len]),
                io.pool,
            );
        }
        Blend { data: elements(io.inputs[0]), places, weights, count, choices, row_len }.run(
            isa,
            elements_mut(io.outputs[0]),
            io.pool,
        );
        Ok(())
    });
    Ok(call.scratch(3 * products * count + 1).flops(2 * (products * planning.output().count()) as u64))
}
