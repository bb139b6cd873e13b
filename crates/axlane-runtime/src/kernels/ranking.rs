//! Sorts, of which often only the first few places are wanted.

use axlane_ir::{Error, Op};
use axlane_simd::{Simd, SimdOp};

use super::extremes::rank;
use crate::{
    compile::{Graph, Node},
    error::Result,
    plan::{Call, Planning, elements_mut},
};

/// Candidates that may gather before the worst are dropped, beyond twice those wanted.
const SLACK: usize = 64;
/// Adjacent values are passed over this many at a time, if none is a candidate.
const GLANCE: usize = 32;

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

/// Fills the output with the positions that come first along `axis`.
fn first_places(planning: &mut Planning<'_, '_>, axis: usize, descending: bool) -> Result<Call> {
    planning.require_row_major(0)?;
    let x = planning.input(0);
    let (len, inner) = (x.shape[axis], x.shape[axis + 1..].iter().product::<usize>());
    if !(1..=u32::MAX as usize).contains(&len) {
        return Err(Error::new(format_args!("expected from 1 to {} elements to rank, found {len}", u32::MAX)));
    }
    let wanted = planning.output().count() / (x.count() / len);
    let (room, isa) = (len.min(2 * wanted + SLACK), planning.isa());
    let call = Call::infallible(&format!("rank_f32_{}", planning.isa()), move |io| {
        let values = io.floats(0);
        let candidates = &mut bytemuck::pod_align_to_mut::<f32, u64>(io.scratch).1[..room];
        let outputs = elements_mut::<i64>(io.outputs[0]).chunks_exact_mut(wanted * inner);
        for (lines, places) in values.chunks_exact(len * inner).zip(outputs) {
            for column in 0..inner {
                let least =
                    isa.dispatch(Least { values: &lines[column..], stride: inner, descending, wanted, candidates });
                for (place, &key) in places[column..].iter_mut().step_by(inner).zip(least) {
                    *place = i64::from(key as u32);
                }
            }
        }
    });
    // One more, in case the scratch is not aligned for `u64`.
    Ok(call.scratch(2 * room + 1))
}

/// The `wanted` first of every `stride`th value, in order. Each is a key, with its position in the low half.
struct Least<'a> {
    values: &'a [f32],
    stride: usize,
    descending: bool,
    wanted: usize,
    /// Room for all the keys, or for more than are wanted.
    candidates: &'a mut [u64],
}

impl<'a> SimdOp for Least<'a> {
    type Output = &'a [u64];

    #[inline(always)]
    fn run<S: Simd>(self, _: S) -> &'a [u64] {
        let Self { values, stride, descending, wanted, candidates } = self;
        let flip = if descending { u32::MAX >> 1 } else { 1 << 31 };
        let key = |order: u32, position: usize| u64::from(order) << 32 | position as u64;
        let (mut count, mut bound) = (0, u64::MAX);
        for (run, start) in values.chunks(GLANCE * stride).zip((0..).step_by(GLANCE)) {
            if let Some(run) = run.first_chunk::<GLANCE>().filter(|_| stride == 1)
                && key(run.iter().fold(u32::MAX, |least, &value| least.min(rank(value, 0) as u32 ^ flip)), start)
                    > bound
            {
                continue;
            }
            for (&value, position) in run.iter().step_by(stride).zip(start..) {
                let key = key(rank(value, 0) as u32 ^ flip, position);
                if key <= bound {
                    if count == candidates.len() {
                        (count, bound) = (wanted, keep_least(candidates, wanted));
                    }
                    candidates[count] = key;
                    count += 1;
                }
            }
        }
        keep_least(&mut candidates[..count], wanted);
        candidates[..wanted].sort_unstable();
        &candidates[..wanted]
    }
}

/// Moves the `wanted` least keys to the front, and gives the greatest of them.
fn keep_least(keys: &mut [u64], wanted: usize) -> u64 {
    *keys.select_nth_unstable(wanted - 1).1
}
