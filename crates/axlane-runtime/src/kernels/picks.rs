//! Gathers and scatters, along any number of axes at once.

use std::ops::Range;

use axlane_elementwise::Picks;
use axlane_ir::{Combine, DType, Op};
use axlane_simd::Isa;
use smallvec::SmallVec;

use super::movement;
use crate::{
    compile::{Graph, Node},
    error::{Explain, Result},
    plan::{Call, Dims, Io, Layout, Planning, elements_mut},
};

/// The picks, and what their indices broadcast to. The data is the first input, and the indices are those that there
/// are among `inputs`.
pub(super) fn plan(
    planning: &Planning<'_, '_>,
    axis: usize,
    inputs: Range<usize>,
    picked: &Layout,
) -> Result<(Picks, Dims)> {
    let indices: SmallVec<[_; 2]> = planning.inputs().take(inputs.end).skip(inputs.start).collect();
    of(&planning.input(0).shape, axis, &indices, &picked.shape, planning.isa())
}

pub(super) fn of(
    data: &[usize],
    axis: usize,
    indices: &[&Layout],
    picked: &[usize],
    isa: Isa,
) -> Result<(Picks, Dims)> {
    let shape = Dims::from(&picked[axis..picked.len() + axis + indices.len() - data.len()]);
    let strides: SmallVec<[_; 2]> = indices.iter().map(|index| index.broadcast_strides(shape.len())).collect();
    let strides: SmallVec<[_; 2]> = strides.iter().map(Dims::as_slice).collect();
    Ok((Picks::new(data, axis, &shape, &strides, isa).explain()?, shape))
}

pub(super) fn has_i64_indices(graph: &Graph<'_>, index: usize, first_index: usize) -> bool {
    graph.instruction(index).operands[first_index..].iter().all(|&indices| graph.type_of(indices).dtype == DType::I64)
}

pub(super) fn gather(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let Op::Gather(axis) = graph.instruction(index).op else { return None };
    has_i64_indices(graph, index, 1).then(|| {
        graph.single(index, move |planning| {
            planning.require_row_major(0)?;
            let (out, picks) = (planning.output(), plan(planning, axis, 1..usize::MAX, planning.output())?.0);
            let size = out.dtype.size();
            let mut call = Call::new(&format!("gather_{}_{}", out.dtype, planning.isa()), move |io| {
                let (data, indices) = (io.inputs[0], &io.inputs[1..]);
                picks.gather(indices, size, data, io.outputs[0], io.pool).explain()
            });
            call.moved_bytes = Some(2 * out.span_bytes());
            Ok(call)
        })
    })
}

/// A scatter whose output starts as its data, and is then given to `update`.
fn scatter(
    planning: &mut Planning<'_, '_>,
    axis: usize,
    name: &str,
    update: impl Fn(&Picks, Io<'_, '_>) -> Result<()> + Send + Sync + 'static,
) -> Result<Call> {
    planning.require_row_major(1)?;
    let (isa, picks) = (planning.isa(), plan(planning, axis, 2..usize::MAX, planning.input(1))?.0);
    // The data is often a repeated zero, which is not worth laying out twice.
    let in_place = planning.overwrite(0);
    let start = (!in_place).then(|| movement::place(planning.input(0), planning.output(), 0, isa)).transpose()?;
    let mut call = Call::new(&format!("{name}_{}_{isa}", planning.output().dtype), move |io| {
        match &start {
            Some(copy) => copy.run(io.inputs[0], io.outputs[0], io.pool),
            // A bad index must leave a donated tensor as it was.
            None => picks.check(&io.inputs[2..]).explain()?,
        }
        update(&picks, io)
    });
    call.moved_bytes = in_place.then(|| 2 * planning.input(1).span_bytes());
    Ok(call)
}

/// What a key-value cache does.
pub(super) fn scatter_replace(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let Op::Scatter { axis, combine: Combine::Replace } = graph.instruction(index).op else { return None };
    has_i64_indices(graph, index, 2).then(|| {
        graph.single(index, move |planning| {
            let element = planning.output().dtype.size();
            scatter(planning, axis, "scatter", move |picks, io| {
                let (updates, indices) = (io.inputs[1], &io.inputs[2..]);
                picks.scatter(indices, element, updates, io.outputs[0], io.pool).explain()
            })
        })
    })
}

/// The derivative of every gather.
pub(super) fn scatter_add(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let Op::Scatter { axis, combine: Combine::Add } = graph.instruction(index).op else { return None };
    (graph.takes_f32(index) && has_i64_indices(graph, index, 2)).then(|| {
        graph.single(index, move |planning| {
            let call = scatter(planning, axis, "scatter_add", |picks, io| {
                let (updates, hits) = (io.floats(1), bytemuck::cast_slice_mut(io.scratch));
                picks.add(&io.inputs[2..], updates, elements_mut(io.outputs[0]), hits, io.pool).explain()
            })?;
            let counters = plan(planning, axis, 2..usize::MAX, planning.input(1))?.0.counters();
            Ok(call.scratch(counters).flops(planning.input(1).count() as u64))
        })
    })
}
