//! Sorts, of which often only the first few places are wanted.

use axlane_ir::{Error, Op, Reduction};

use crate::{
    compile::{Graph, Node},
    error::Result,
    plan::{Call, Planning, elements_mut},
};

/// Candidates that may gather before the worst are dropped, beyond twice those wanted.
const SLACK: usize = 64;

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
    let plan = move |planning: &mut Planning<'_, '_>| first_places(planning, axis, descending);
    graph.takes_f32(index).then(|| graph.fused(instructions, instruction.operands.clone(), plan))
}

/// The first largest element, or else the first NaN, comes first in a descending sort.
pub(super) fn arg_max(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let Op::Reduce { reduction: Reduction::ArgMax, axes, .. } = &graph.instruction(index).op else { return None };
    let (&[axis], true) = (&axes[..], graph.takes_f32(index)) else { return None };
    Some(graph.single(index, move |planning| first_places(planning, axis, true)))
}

/// Fills the output with the positions that come first along `axis`.
fn first_places(planning: &mut Planning<'_, '_>, axis: usize, descending: bool) -> Result<Call> {
    planning.require_row_major(0)?;
    let x = planning.input(0);
    let (len, inner) = (x.shape[axis], x.shape[axis + 1..].iter().product::<usize>());
    if !(1..=u32::MAX as usize).contains(&len) {
        return Err(Error::new(format_args!("expected from 1 to {} elements to rank, found {len}", u32::MAX)));
    }
    let wanted = planning.output().count() / (x.count() / len);
    let room = len.min(2 * wanted + SLACK);
    let call = Call::infallible(&format!("rank_f32_{}", planning.isa()), move |io| {
        let values = io.floats(0);
        let candidates = &mut bytemuck::pod_align_to_mut::<f32, u64>(io.scratch).1[..room];
        let outputs = elements_mut::<i64>(io.outputs[0]).chunks_exact_mut(wanted * inner);
        for (lines, places) in values.chunks_exact(len * inner).zip(outputs) {
            for column in 0..inner {
                let line = lines[column..].iter().step_by(inner).zip(0..);
                let keys = line.map(|(&value, position)| key(value, position, descending));
                for (place, &key) in places[column..].iter_mut().step_by(inner).zip(least(keys, wanted, candidates)) {
                    *place = i64::from(key as u32);
                }
            }
        }
    });
    // One more, in case the scratch is not aligned for `u64`.
    Ok(call.scratch(2 * room + 1))
}

/// Orders by value, with NaN largest and the zeros equal, and then by position.
#[inline(always)]
fn key(value: f32, position: u64, descending: bool) -> u64 {
    let bits = (value + 0.0).to_bits();
    let ordered = if value.is_nan() { u32::MAX } else { bits ^ ((bits as i32 >> 31) as u32 | 1 << 31) };
    u64::from(if descending { !ordered } else { ordered }) << 32 | position
}

/// The `wanted` least keys, in order. `candidates` has room for all the keys, or for more than are wanted.
#[inline(always)]
fn least(keys: impl Iterator<Item = u64>, wanted: usize, candidates: &mut [u64]) -> &[u64] {
    if wanted == 1 {
        candidates[0] = keys.fold(u64::MAX, u64::min);
        return &candidates[..1];
    }
    let (mut count, mut bound) = (0, u64::MAX);
    for key in keys {
        if key <= bound {
            if count == candidates.len() {
                (count, bound) = (wanted, *candidates.select_nth_unstable(wanted - 1).1);
            }
            candidates[count] = key;
            count += 1;
        }
    }
    candidates[..count].select_nth_unstable(wanted - 1);
    candidates[..wanted].sort_unstable();
    &candidates[..wanted]
}
