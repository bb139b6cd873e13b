//! Where the first largest or least element is, or else the first NaN.
//!
//! The loops are plain, and the compiler turns them into vector code at each level.

use axlane_ir::{Error, Op, Reduction};
use axlane_simd::{Simd, SimdOp};

use crate::{
    compile::{Graph, Node},
    plan::{Call, Dims, elements_mut},
};

/// The elements, or the columns, that are compared in one loop.
const BLOCK: usize = 256;
const TASK_ELEMENTS: usize = 32 << 10;

pub(super) fn position(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let Op::Reduce { reduction, axes, keep } = &graph.instruction(index).op else { return None };
    let (&[axis], keep, true) = (&axes[..], *keep, graph.takes_f32(index)) else { return None };
    let sign = match reduction {
        Reduction::ArgMax => 0,
        Reduction::ArgMin => 1 << 31,
        _ => return None,
    };
    Some(graph.single(index, move |planning| {
        let order = planning.input(0).order();
        planning.require(0, &order)?;
        let kept = order.iter().filter(|&&other| keep || other != axis);
        planning.write_in(&kept.map(|&other| other - usize::from(!keep && other > axis)).collect::<Dims>());
        let (x, isa) = (planning.input(0), planning.isa());
        let (len, inner) = (x.shape[axis], x.strides[axis]);
        if !(1..=u32::MAX as usize).contains(&len) {
            return Err(Error::new(format_args!("expected from 1 to {} elements to rank, found {len}", u32::MAX)));
        }
        let task_len = TASK_ELEMENTS.div_ceil(len).max(inner.min(BLOCK));
        let call = Call::infallible(&format!("{}_f32_{isa}", planning.op.name()), move |io| {
            let values = io.floats(0);
            io.pool.for_each_chunk(elements_mut(io.outputs[0]), task_len, |task, out| {
                isa.dispatch(Search { values, len, inner, sign, first: task * task_len, out });
            });
        });
        Ok(call.flops(x.count() as u64))
    }))
}

/// Orders as the value does after `sign` has flipped it, with NaN largest and the zeros equal.
#[inline(always)]
pub(super) fn rank(value: f32, sign: u32) -> i32 {
    let bits = (f32::from_bits(value.to_bits() ^ sign) + 0.0).to_bits() as i32;
    if value.is_nan() { i32::MAX } else { bits ^ (bits >> 31 & i32::MAX) }
}

/// For values `[_, len, inner]`, the results from number `first` on.
struct Search<'a> {
    values: &'a [f32],
    len: usize,
    inner: usize,
    sign: u32,
    first: usize,
    out: &'a mut [i64],
}

impl SimdOp for Search<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let Self { values, len, inner, sign, mut first, mut out } = self;
        if inner == 1 {
            for (line, out) in values[first * len..].chunks_exact(len).zip(out) {
                let (mut best, mut start) = (i32::MIN, 0);
                for (number, block) in line.chunks(BLOCK).enumerate() {
                    let highest = block.iter().fold(i32::MIN, |highest, &value| highest.max(rank(value, sign)));
                    if highest > best {
                        (best, start) = (highest, number * BLOCK);
                    }
                }
                *out = (start + line[start..].iter().take_while(|&&value| rank(value, sign) != best).count()) as i64;
            }
            return;
        }
        while let Some(out) =
            out.split_off_mut(..out.len().min(inner - first % inner).min(BLOCK)).filter(|out| !out.is_empty())
        {
            let (mut best, mut places) = ([i32::MIN; BLOCK], [0; BLOCK]);
            let rows = values[first / inner * len * inner + first % inner..].chunks(inner).take(len);
            for (row, place) in rows.zip(0u32..) {
                for ((best, held), &value) in best.iter_mut().zip(&mut places).zip(&row[..out.len()]) {
                    let rank = rank(value, sign);
                    (*best, *held) = (rank.max(*best), if rank > *best { place } else { *held });
                }
            }
            out.iter_mut().zip(places).for_each(|(out, place)| *out = place.into());
            first += out.len();
        }
    }
}
