//! Gathers and scatters, along any number of axes at once.

use std::{collections::HashMap, ops::Range};

use axlane_ir::{Combine, DType, Error, Op};
use axlane_simd::{Simd, SimdOp, Vector};
use smallvec::SmallVec;

use super::movement;
use crate::{
    compile::{Graph, Node},
    error::Result,
    plan::{Call, Dims, Io, Layout, Planning, elements, elements_mut, offset},
};

/// Picks whose places are worked out together. Each block is a pass over the axes before the indexed ones.
const BLOCK: usize = 512;
/// The updates of one row that are added up in `f32`, before their sum is set aside in `f64`.
const MAX_CHAIN: u32 = 1024;

/// The position that an index names, counting a negative one from the end.
#[inline(always)]
pub(super) fn position(index: i64, axis: usize, size: usize) -> Result<usize> {
    let position = usize::try_from(if index < 0 { index + size as i64 } else { index }).ok();
    position.filter(|&position| position < size).ok_or_else(|| out_of_range(index, axis, size))
}

#[cold]
fn out_of_range(index: i64, axis: usize, size: usize) -> Error {
    Error::new(format_args!("index {index} is out of range for axis {axis} of size {size}"))
}

/// Appends each `step`th index to a place, as its last digit. Gives the first that is out of range.
#[inline(never)]
fn add_positions(places: &mut [usize], indices: &[i64], step: usize, size: usize) -> Option<i64> {
    let mut at = 0;
    for place in places {
        let position = indices[at].wrapping_add(indices[at] >> 63 & size as i64) as u64;
        if position >= size as u64 {
            return Some(indices[at]);
        }
        (*place, at) = (*place * size + position as usize, at + step);
    }
    None
}

/// How index tensors pick rows from dense data.
pub(super) struct Picks {
    axis: usize,
    /// The size of each indexed axis, and the strides of its indices along `merged`.
    indexed: Vec<(usize, Dims)>,
    /// `shape`, with the axes that every index steps through as one joined.
    merged: Dims,
    /// What the indices broadcast to.
    pub(super) shape: Dims,
    /// The elements before the indexed axes, and after them.
    pub(super) outer: usize,
    pub(super) row_len: usize,
}

impl Picks {
    /// The data is the first input, and the indices are those that there are among `inputs`.
    pub(super) fn new(planning: &Planning<'_, '_>, axis: usize, inputs: Range<usize>, picked: &Layout) -> Self {
        let (data, indices) = (&planning.input(0).shape, planning.inputs().take(inputs.end).skip(inputs.start));
        let (sizes, trailing) = data[axis..].split_at(indices.len());
        let shape = Dims::from(&picked.shape[axis..picked.rank() - trailing.len()]);
        let indexed = sizes.iter().zip(indices).map(|(&size, index)| (size, index.broadcast_strides(shape.len())));
        let (outer, row_len) = (data[..axis].iter().product(), trailing.iter().product());
        let (mut indexed, mut merged): (Vec<_>, _) = (indexed.collect(), shape.clone());
        for at in (1..merged.len()).rev() {
            if merged[at] == 1 || indexed.iter().all(|(_, strides)| strides[at - 1] == strides[at] * merged[at]) {
                let gone = if merged[at] == 1 { at } else { at - 1 };
                indexed.iter_mut().for_each(|(_, strides)| _ = strides.remove(gone));
                merged[at - 1] *= merged.remove(at);
            }
        }
        Self { axis, indexed, merged, shape, outer, row_len }
    }

    /// The rows that a pick chooses among.
    pub(super) fn choices(&self) -> usize {
        self.indexed.iter().map(|(size, _)| size).product()
    }

    /// Calls `visit` with the number of a row in the data and in the picked tensor, for each pick. Picks of one row
    /// come in order.
    #[inline(always)]
    fn for_each(&self, indices: &[&[u8]], visit: impl FnMut(usize, usize)) -> Result<()> {
        self.for_planes(self.outer, indices, visit)
    }

    /// The same for the first `planes` positions before the indexed axes.
    #[inline(always)]
    fn for_planes(&self, planes: usize, indices: &[&[u8]], mut visit: impl FnMut(usize, usize)) -> Result<()> {
        let (choices, count): (_, usize) = (self.choices(), self.shape.iter().product());
        let mut block = [0; BLOCK];
        for first in (0..count).step_by(BLOCK) {
            let places = &mut block[..BLOCK.min(count - first)];
            self.locate(indices, first, places)?;
            for outer in 0..planes {
                for (pick, place) in (outer * count + first..).zip(&*places) {
                    visit(outer * choices + place, pick);
                }
            }
        }
        Ok(())
    }

    /// As `for_each`, with picks of adjacent rows joined. `visit` is also given their number.
    #[inline(always)]
    fn for_each_run(&self, indices: &[&[u8]], mut visit: impl FnMut(usize, usize, usize)) -> Result<()> {
        let (choices, count): (_, usize) = (self.choices(), self.shape.iter().product());
        let (mut block, mut lens) = ([0; BLOCK], SmallVec::<[u16; BLOCK]>::new());
        for first in (0..count).step_by(BLOCK) {
            let places = &mut block[..BLOCK.min(count - first)];
            self.locate(indices, first, places)?;
            lens.clear();
            lens.extend(places.chunk_by(|place, next| place + 1 == *next).map(|run| run.len() as u16));
            for outer in 0..self.outer {
                let mut at = 0;
                for &len in &lens {
                    visit(outer * choices + places[at], outer * count + first + at, len.into());
                    at += usize::from(len);
                }
            }
        }
        Ok(())
    }

    /// Where the picks from `first` on lie among the indexed axes.
    pub(super) fn locate(&self, indices: &[&[u8]], mut first: usize, mut places: &mut [usize]) -> Result<()> {
        let (shape, run) = self.merged.split_last().map_or((&[][..], 1), |(&run, shape)| (shape, run));
        places.fill(0);
        while !places.is_empty() {
            let (number, start) = (first / run, first % run);
            let (in_run, later) = places.split_at_mut(places.len().min(run - start));
            for (axis, ((size, strides), &index)) in (self.axis..).zip(self.indexed.iter().zip(indices)) {
                let (index, step) = (elements::<i64>(index), strides.last().copied().unwrap_or(0));
                let (index, size) = (&index[offset(number, shape, strides) + start * step..], *size);
                if step == 0 {
                    let position = position(index[0], axis, size)?;
                    in_run.iter_mut().for_each(|place| *place = *place * size + position);
                    continue;
                }
                if let Some(index) = add_positions(in_run, index, step, size) {
                    return Err(out_of_range(index, axis, size));
                }
            }
            (first, places) = (first + in_run.len(), later);
        }
        Ok(())
    }

    /// Copies a row of `bytes` for each pick. `route` turns the numbers of `for_each` into those of source and target.
    fn copy_rows(
        &self,
        indices: &[&[u8]],
        bytes: usize,
        source: &[u8],
        target: &mut [u8],
        route: impl Fn(usize, usize) -> [usize; 2],
    ) -> Result<()> {
        // With its length known, a short row is copied without a call. Twelve bytes are a colour pixel.
        match bytes {
            1 => self.copy_short::<1>(indices, source, target, route),
            4 => self.copy_short::<4>(indices, source, target, route),
            8 => self.copy_short::<8>(indices, source, target, route),
            12 => self.copy_short::<12>(indices, source, target, route),
            _ => self.for_each(indices, |stored, picked| {
                let [from, to] = route(stored, picked);
                target[to * bytes..][..bytes].copy_from_slice(&source[from * bytes..][..bytes]);
            }),
        }
    }

    fn copy_short<const BYTES: usize>(
        &self,
        indices: &[&[u8]],
        source: &[u8],
        target: &mut [u8],
        route: impl Fn(usize, usize) -> [usize; 2],
    ) -> Result<()> {
        let (source, target) = (source.as_chunks::<BYTES>().0, target.as_chunks_mut::<BYTES>().0);
        self.for_each(indices, move |stored, picked| {
            let [from, to] = route(stored, picked);
            target[to] = source[from];
        })
    }
}

pub(super) fn has_i64_indices(graph: &Graph<'_>, index: usize, first_index: usize) -> bool {
    graph.instruction(index).operands[first_index..].iter().all(|&indices| graph.type_of(indices).dtype == DType::I64)
}

pub(super) fn gather(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let Op::Gather(axis) = graph.instruction(index).op else { return None };
    has_i64_indices(graph, index, 1).then(|| {
        graph.single(index, move |planning| {
            planning.require_row_major(0)?;
            let (out, picks) = (planning.output(), Picks::new(planning, axis, 1..usize::MAX, planning.output()));
            let row = picks.row_len * out.dtype.size();
            let mut call = Call::new(&format!("gather_{}_{}", out.dtype, planning.isa()), move |io| {
                picks.copy_rows(&io.inputs[1..], row, io.inputs[0], io.outputs[0], |stored, picked| [stored, picked])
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
    let (isa, picks) = (planning.isa(), Picks::new(planning, axis, 2..usize::MAX, planning.input(1)));
    // The data is often a repeated zero, which is not worth laying out twice.
    let in_place = planning.overwrite(0);
    let start = (!in_place).then(|| movement::place(planning.input(0), planning.output(), 0, isa)).transpose()?;
    let mut call = Call::new(&format!("{name}_{}_{isa}", planning.output().dtype), move |io| {
        match &start {
            Some(copy) => copy.run(io.inputs[0], io.outputs[0], io.pool),
            // A bad index must leave a donated tensor as it was.
            None => picks.for_each(&io.inputs[2..], |_, _| {})?,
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
                let (indices, row) = (&io.inputs[2..], picks.row_len * element);
                picks.copy_rows(indices, row, io.inputs[1], io.outputs[0], |stored, picked| [picked, stored])
            })
        })
    })
}

/// The derivative of every gather.
pub(super) fn scatter_add(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let Op::Scatter { axis, combine: Combine::Add } = graph.instruction(index).op else { return None };
    (graph.takes_f32(index) && has_i64_indices(graph, index, 2)).then(|| {
        graph.single(index, move |planning| {
            let isa = planning.isa();
            let call = scatter(planning, axis, "scatter_add", move |picks, io| {
                let (indices, updates) = (&io.inputs[2..], io.floats(1));
                isa.dispatch(AddRows { picks, indices, updates, sums: elements_mut(io.outputs[0]), hits: io.scratch })
            })?;
            let picks = Picks::new(planning, axis, 2..usize::MAX, planning.input(1));
            let may_be_long = picks.shape.iter().product::<usize>() > MAX_CHAIN as usize;
            let rows = if may_be_long { planning.output().count() / picks.row_len.max(1) } else { 0 };
            Ok(call.scratch(rows).flops(planning.input(1).count() as u64))
        })
    })
}

/// On one thread, so that updates of the same row arrive in order.
struct AddRows<'a> {
    picks: &'a Picks,
    indices: &'a [&'a [u8]],
    updates: &'a [f32],
    sums: &'a mut [f32],
    /// Room to count each row's updates, if any can have many.
    hits: &'a mut [f32],
}

impl SimdOp for AddRows<'_> {
    type Output = Result<()>;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Result<()> {
        let Self { picks, indices, updates, sums, hits } = self;
        let (len, hits) = (picks.row_len, bytemuck::cast_slice_mut::<_, u32>(hits));
        let mut totals = HashMap::<usize, Vec<f64>>::new();
        // Every plane has the same picks, so one of them shows whether any row is busy.
        let (mut busiest, choices) = (0, picks.choices().min(hits.len()));
        if choices > 0 {
            hits[..choices].fill(0);
            picks.for_planes(1, indices, |to, _| {
                hits[to] = hits[to].saturating_add(1);
                busiest = hits[to].max(busiest);
            })?;
        }
        if busiest <= MAX_CHAIN {
            return picks.for_each_run(
                indices,
                #[inline(always)]
                move |to, from, rows| match rows * len {
                    1 => sums[to] += updates[from],
                    run => add(simd, &mut sums[to * len..][..run], &updates[from * len..][..run]),
                },
            );
        }
        hits.fill(0);
        picks.for_each(
            indices,
            #[inline(always)]
            |to, from| {
                let row = &mut sums[to * len..][..len];
                if hits[to] == MAX_CHAIN {
                    set_aside(row, totals.entry(to).or_default());
                    hits[to] = 0;
                }
                hits[to] += 1;
                add(simd, row, &updates[from * len..][..len]);
            },
        )?;
        for (to, totals) in totals {
            sums[to * len..].iter_mut().zip(totals).for_each(|(sum, total)| *sum = (f64::from(*sum) + total) as f32);
        }
        Ok(())
    }
}

#[inline(always)]
fn add<S: Simd>(simd: S, sums: &mut [f32], updates: &[f32]) {
    let whole = sums.len() / S::LANES * S::LANES;
    for vector in 0..sums.len() / S::LANES {
        let at = vector * S::LANES;
        (simd.load(&sums[at..]) + simd.load(&updates[at..])).store(&mut sums[at..]);
    }
    (whole..sums.len()).for_each(|at| sums[at] += updates[at]);
}

#[cold]
fn set_aside(row: &mut [f32], totals: &mut Vec<f64>) {
    totals.resize(row.len(), 0.0);
    totals.iter_mut().zip(row).for_each(|(total, sum)| *total += f64::from(std::mem::take(sum)));
}
