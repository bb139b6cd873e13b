//! Runs a plan: leases its memory, and lends each step its parts.

use std::{collections::BTreeMap, mem, ops::Range, sync::Arc};

use axlane_tensor::{Tensor, TensorView};
use smallvec::SmallVec;

use super::{Access, Io, Plan, Region, Step, call::Action, elements_mut};
use crate::{context::Context, error::Result, names, run::Run};

type Few<T> = SmallVec<[T; 4]>;

/// The [outputs](Step::outputs) of a step with these operands and results.
pub(super) fn outputs_among(reads: &[Access], writes: &[Access]) -> Vec<(usize, Option<usize>)> {
    let accesses = reads.iter().map(|read| (read, None)).chain(writes.iter().zip((0..).map(Some)));
    let outputs = accesses.filter_map(|(access, slot)| match access.region {
        Region::Writable(number @ 1..) => Some((number, slot)),
        _ => None,
    });
    // Writes come last, so they win.
    outputs.collect::<BTreeMap<_, _>>().into_iter().collect()
}

impl Plan {
    /// Gives the outputs but for those that it writes over donated inputs, whose bytes are `overwritten`.
    pub(crate) fn run(
        self: &Arc<Self>,
        context: &Context,
        inputs: &[TensorView<'_>],
        overwritten: names::Few<&mut [u8]>,
        run: &mut Run<'_>,
    ) -> Result<Vec<Tensor>> {
        let mut outputs = Vec::with_capacity(self.outputs.len());
        for (dtype, shape) in self.outputs.iter().flatten() {
            outputs.push(context.io_arena.tensor(*dtype, shape)?);
        }
        let mut block = (self.block_bytes > 0).then(|| context.execution_arena.lease(self.block_bytes)).transpose()?;
        if let Some([all_outputs, largest_block]) = &mut run.staged {
            *all_outputs = all_outputs.saturating_add(self.leased_bytes - self.block_bytes);
            *largest_block = self.block_bytes.max(*largest_block);
            context.io_arena.note_part_of_run(*all_outputs);
            context.execution_arena.note_part_of_run(*largest_block);
        } else {
            context.io_arena.note_run(outputs.iter().map(|output| output.bytes().len()));
            block.iter().for_each(|block| context.execution_arena.note_run([block.len()]));
        }

        let mut writable = Few::<&mut [u8]>::new();
        writable.push(block.as_deref_mut().unwrap_or_default());
        let (mut leased, mut overwritten) = (outputs.iter_mut().map(Tensor::bytes_mut), overwritten.into_iter());
        writable.extend(self.outputs.iter().filter_map(|output| match output {
            Some(_) => leased.next(),
            None => overwritten.next(),
        }));
        if let Some(trace) = &mut run.trace {
            trace.enter(self);
        }
        if self.remote.slots.is_empty() {
            for step in &self.steps {
                let result = run.proceed().and_then(|()| self.run_on_host(step, context, inputs, &mut writable, run));
                result.map_err(|error| error.at(&step.label.description))?;
            }
        } else {
            self.run_with_device(context, inputs, &mut writable, run)?;
        }
        drop((writable, overwritten));
        Ok(outputs)
    }

    #[inline]
    pub(super) fn run_on_host(
        &self,
        step: &Step,
        context: &Context,
        inputs: &[TensorView<'_>],
        writable: &mut [&mut [u8]],
        run: &mut Run<'_>,
    ) -> Result<()> {
        let Action::Host(kernel) = &step.call.action else { unreachable!("a device's steps are submitted") };
        let result = run.step(|| self.lend(step, context, inputs, writable, kernel));
        // A kernel that works in place checks its operands before it writes.
        run.has_overwritten |= self.works_in_place(step) && (result.is_ok() || run.is_stopped());
        result
    }

    #[inline]
    pub(super) fn works_in_place(&self, step: &Step) -> bool {
        step.outputs.iter().any(|&(number, slot)| slot.is_some() && self.overwrites(number - 1))
    }

    /// Calls `kernel` with the step's memory on the host.
    pub(super) fn lend<T>(
        &self,
        step: &Step,
        context: &Context,
        inputs: &[TensorView<'_>],
        writable: &mut [&mut [u8]],
        kernel: impl FnOnce(Io<'_, '_>) -> T,
    ) -> T {
        // The block is cut around what the step writes there; everything that it reads lies in the pieces between.
        let (block, outputs) = writable.split_at_mut(1);
        let mut writes: Few<&mut [u8]> = (0..=step.writes.len()).map(|_| Default::default()).collect();
        let mut cuts = Few::<(&Range<usize>, usize)>::new();
        cuts.extend(
            step.writes
                .iter()
                .zip(0..)
                .filter(|(write, _)| write.region == Region::Writable(0))
                .map(|(w, slot)| (&w.bytes, slot)),
        );
        cuts.push((&step.scratch.bytes, step.writes.len()));
        cuts.retain(|(bytes, _)| bytes.start < bytes.end);
        cuts.sort_unstable_by_key(|(bytes, _)| bytes.start);
        let (mut rest, mut position) = (&mut *block[0], 0);
        let mut between = Few::<(usize, &[u8])>::new();
        for (bytes, slot) in cuts {
            let (before, from) = mem::take(&mut rest).split_at_mut(bytes.start - position);
            (writes[slot], rest) = from.split_at_mut(bytes.len());
            between.push((position, before));
            position = bytes.end;
        }
        between.push((position, rest));

        // An output is written whole, by a step that does not also read it.
        let mut finished = Few::<(usize, &[u8])>::new();
        let (mut outputs, mut passed) = (outputs.iter_mut(), 0);
        for &(number, slot) in &step.outputs {
            let output = outputs.nth(number - passed - 1).expect("the run has leased every output");
            passed = number;
            match slot {
                Some(slot) => writes[slot] = output,
                None => finished.push((number, output)),
            }
        }

        let mut reads = SmallVec::<[&[u8]; 8]>::new();
        for read in &step.reads {
            let (start, source) = match read.region {
                _ if read.bytes.is_empty() => (0, &[][..]),
                Region::Device(_) => continue,
                Region::Input(index) => (0, inputs[index].bytes()),
                Region::Constant(index) => (0, &self.constants[index].bytes()[..]),
                Region::Writable(0) => between[between.partition_point(|&(start, _)| start <= read.bytes.start) - 1],
                Region::Writable(output) => (0, finished[finished.partition_point(|&(number, _)| number < output)].1),
            };
            reads.push(&source[read.bytes.start - start..read.bytes.end - start]);
        }
        let scratch = elements_mut(writes.pop().unwrap_or_default());
        kernel(Io { inputs: &reads, outputs: &mut writes, scratch, pool: &context.pool })
    }
}
