//! Searches, sorts, running sums and the suppression of boxes, along one axis.

use axlane_elementwise::{Lines, Overlaps};
use axlane_ir::{Error, Op, Reduction};

use crate::{
    compile::{Graph, Node},
    error::Result,
    plan::{Call, Dims, Planning, elements, elements_mut},
};

/// Keeps the input's order of axes, and gives the output that order too.
fn lines(planning: &mut Planning<'_, '_>, axis: usize) -> Result<Lines> {
    let order = planning.input(0).order();
    planning.require(0, &order)?;
    let keeps = planning.output().rank() == order.len();
    let kept = order.iter().filter(|&&other| keeps || other != axis);
    planning.write_in(&kept.map(|&other| other - usize::from(!keeps && other > axis)).collect::<Dims>());
    let (len, inner) = (planning.input(0).shape[axis], planning.input(0).strides[axis]);
    if !(1..=u32::MAX as usize).contains(&len) {
        return Err(Error::new(format_args!(
            "expected from 1 to {} elements along axis {axis}, found {len}",
            u32::MAX
        )));
    }
    Ok(Lines { len, inner, isa: planning.isa() })
}

/// A sort, with the slice that takes its first places if nothing else reads it.
pub(super) fn sort(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let instruction = graph.instruction(index);
    let Op::ArgSort { axis, descending } = instruction.op else { return None };
    let takes_first = |&reader: &usize| match &graph.instruction(reader).op {
        Op::Slice { axis: cut, start, step: 1, .. } => *cut == axis && start.is(0) && graph.is_free(reader),
        _ => false,
    };
    let slice = graph.uses.only_reader(instruction.results[0]).filter(takes_first);
    let instructions = [index].into_iter().chain(slice).collect();
    graph.takes_f32(index).then(|| {
        graph.fused(instructions, instruction.operands.clone(), move |planning| {
            let (lines, wanted) = (lines(planning, axis)?, planning.output().shape[axis]);
            let call = Call::infallible(&format!("rank_f32_{}", lines.isa), move |io| {
                let (values, room) = (io.floats(0), bytemuck::pod_align_to_mut::<f32, u64>(io.scratch).1);
                lines.first_places(values, descending, wanted, elements_mut(io.outputs[0]), room, io.pool);
            });
            let threads = if planning.input(0).count() > lines.len * lines.inner { planning.threads() } else { 1 };
            // One more, in case the scratch is not aligned for `u64`.
            Ok(call.scratch(2 * threads * lines.room(wanted) + 1))
        })
    })
}

pub(super) fn search_or_sum(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let (axis, wants_least) = match graph.instruction(index).op {
        Op::Reduce { reduction: Reduction::ArgMax, ref axes, .. } => (*axes.first()?, Some(false)),
        Op::Reduce { reduction: Reduction::ArgMin, ref axes, .. } => (*axes.first()?, Some(true)),
        Op::CumulativeSum(axis) => (axis, None),
        _ => return None,
    };
    graph.takes_f32(index).then(|| {
        graph.single(index, move |planning| {
            let lines = lines(planning, axis)?;
            let call =
                Call::infallible(&format!("{}_f32_{}", planning.op.name(), lines.isa), move |io| match wants_least {
                    Some(wants_least) => {
                        lines.extremes(io.floats(0), wants_least, elements_mut(io.outputs[0]), io.pool)
                    }
                    None => lines.running_sums(io.floats(0), elements_mut(io.outputs[0]), io.pool),
                });
            Ok(call.flops(planning.input(0).count() as u64))
        })
    })
}

pub(super) fn suppress_overlaps(graph: &Graph<'_>, index: usize) -> Option<Node> {
    (graph.instruction(index).op == Op::SuppressOverlaps).then(|| {
        graph.single(index, |planning| {
            planning.require_all_row_major()?;
            let lists = Overlaps { len: planning.output().shape[1], isa: planning.isa() };
            let call = Call::infallible(&format!("suppress_overlaps_f32_{}", lists.isa), move |io| {
                let (boxes, threshold) = (io.floats(0), io.floats(2)[0]);
                let [_, eligible, _, limit] = io.operands();
                let limit = usize::try_from(elements::<i64>(limit)[0].max(0)).unwrap_or(usize::MAX);
                io.outputs[0].copy_from_slice(eligible);
                lists.suppress(boxes, threshold, limit, io.outputs[0], io.scratch, io.pool);
            });
            Ok(call.scratch(planning.threads() * lists.scratch_len()))
        })
    })
}
