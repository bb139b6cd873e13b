//! Runs a plan that has steps on a device. They are submitted together, unless the host needs a result half way.

use std::time::{Duration, Instant};

use axlane_tensor::TensorView;

use super::{Access, Plan, Region, Step, call::Action, remote::Slot};
use crate::{
    context::{Context, lock},
    device::{Batch, Device, Memory, Span},
    error::Result,
    run::Run,
};

struct Submitter<'a, 'w> {
    plan: &'a Plan,
    context: &'a Context,
    device: &'a dyn Device,
    inputs: &'a [TensorView<'a>],
    writable: &'a mut [&'w mut [u8]],
    /// For each slot: its memory, and whether the caller has kept that filled.
    slots: Vec<(Memory, bool)>,
    batch: Option<Box<dyn Batch + 'a>>,
    /// The steps in the batch.
    waiting: Vec<usize>,
    awaits_download: bool,
    /// Each step's, if the run is traced.
    times: Option<Vec<Duration>>,
}

impl Plan {
    pub(super) fn run_with_device(
        &self,
        context: &Context,
        inputs: &[TensorView<'_>],
        writable: &mut [&mut [u8]],
        run: &mut Run<'_>,
    ) -> Result<()> {
        let device = context.options.device.as_deref().expect("only a session with a device plans for one");
        let (mut slots, mut blocks) = (Vec::new(), Vec::new());
        for slot in &self.remote.slots {
            slots.push(match *slot {
                Slot::Block(bytes) => {
                    blocks.push(lease(context, device, bytes)?);
                    (blocks[blocks.len() - 1].1.clone(), false)
                }
                Slot::Weights(ref memory) => (memory.clone(), false),
                Slot::Donated { input, bytes } => match run.residents.inputs.get(&input) {
                    Some(Some(memory)) => (memory.clone(), true),
                    _ => (device.allocate(bytes)?, false),
                },
                Slot::Replacement(bytes) => (device.allocate(bytes)?, false),
            });
        }
        // The device's times come later than the host's, so all are given to the trace at the end.
        let mut trace = run.trace.take();
        let start = trace.as_ref().map(|trace| trace.now());
        let (batch, waiting, times) = (None, Vec::new(), start.map(|_| vec![Duration::ZERO; self.steps.len()]));
        let mut submitter = Submitter {
            plan: self,
            context,
            device,
            inputs,
            writable,
            slots,
            batch,
            waiting,
            awaits_download: false,
            times,
        };
        let outcome = submitter.run(run);
        if let (Some(trace), Some((start, times))) = (&mut trace, start.zip(submitter.times)) {
            trace.add_in_a_row(start, &times);
        }
        run.trace = trace;
        lock(&context.device_blocks).extend(blocks);
        outcome
    }
}

/// Any block that is large enough serves, and a larger one replaces a smaller.
fn lease(context: &Context, device: &dyn Device, bytes: usize) -> Result<(usize, Memory)> {
    let mut spare = lock(&context.device_blocks);
    let fitting = (0..spare.len()).filter(|&index| spare[index].0 >= bytes).min_by_key(|&index| spare[index].0);
    if let Some(index) = fitting {
        return Ok(spare.swap_remove(index));
    }
    spare.pop();
    Ok((bytes, device.allocate(bytes)?))
}

fn slot_of(access: &Access) -> usize {
    let Region::Device(slot) = access.region else { unreachable!("the planner has brought it to the device") };
    slot
}

impl Submitter<'_, '_> {
    fn run(&mut self, run: &mut Run<'_>) -> Result<()> {
        for (index, step) in self.plan.steps.iter().enumerate() {
            if step.call.is_on_host() && self.awaits_download {
                self.submit(run)?;
            }
            let outcome = run.proceed().and_then(|()| match step.call.is_on_host() {
                true => self.on_host(index, step, run),
                false => self.enqueue(index, step, run),
            });
            outcome.map_err(|error| error.at(&step.label.description))?;
        }
        self.submit(run)?;
        for (slot, (memory, _)) in self.plan.remote.slots.iter().zip(&self.slots) {
            if let Slot::Donated { input, .. } = slot {
                run.residents.inputs.entry(*input).and_modify(|kept| *kept = Some(memory.clone()));
            }
        }
        Ok(())
    }

    fn on_host(&mut self, index: usize, step: &Step, run: &mut Run<'_>) -> Result<()> {
        let start = Instant::now();
        self.plan.run_on_host(step, self.context, self.inputs, self.writable, run)?;
        self.times.iter_mut().for_each(|times| times[index] = start.elapsed());
        Ok(())
    }

    fn enqueue(&mut self, index: usize, step: &Step, run: &mut Run<'_>) -> Result<()> {
        let slots = &self.slots;
        let span = |access: &Access| Span { memory: &slots[slot_of(access)].0, bytes: access.bytes.clone() };
        match (&step.call.action, step.writes[0].region) {
            (Action::Upload, Region::Device(slot)) if slots[slot].1 => return Ok(()),
            (Action::Download, Region::Writable(number @ 1..))
                if !matches!(self.plan.remote.slots[slot_of(&step.reads[0])], Slot::Block(_)) =>
            {
                if let Some(stays) = run.residents.outputs.get_mut(&(number - 1)) {
                    *stays = Some(span(&step.reads[0]).memory.clone());
                    return Ok(());
                }
            }
            _ => {}
        }
        let batch = self.batch.get_or_insert_with(|| self.device.begin(self.times.is_some()));
        self.waiting.push(index);
        match &step.call.action {
            Action::Upload => self.plan.lend(step, self.context, self.inputs, self.writable, |io| {
                batch.upload(io.inputs[0], span(&step.writes[0]))
            }),
            Action::Device(kernel) => {
                let all = step.reads.iter().chain(&step.writes).chain([&step.scratch]);
                batch.call(kernel, &all.map(span).collect::<Vec<_>>())
            }
            _ => {
                self.awaits_download = true;
                batch.download(span(&step.reads[0]))
            }
        }
    }

    fn submit(&mut self, run: &mut Run<'_>) -> Result<()> {
        let Some(batch) = self.batch.take() else { return Ok(()) };
        let (plan, waiting) = (self.plan, std::mem::take(&mut self.waiting));
        let steps = waiting.iter().map(|&index| &plan.steps[index]);
        let is_kept = |write: &Access| matches!(write.region, Region::Device(slot) if self.slots[slot].1);
        run.has_overwritten |= steps.clone().any(|step| step.writes.iter().any(is_kept));
        let mut downloads = steps.filter(|step| matches!(step.call.action, Action::Download));
        let times = batch.submit(&mut |bytes| {
            let step = downloads.next().expect("a device gives what it was asked for");
            run.has_overwritten |= plan.works_in_place(step);
            plan.lend(step, self.context, self.inputs, self.writable, |io| io.outputs[0].copy_from_slice(bytes));
        })?;
        for own in self.times.iter_mut() {
            waiting.iter().zip(&times).for_each(|(&index, &time)| own[index] = time);
        }
        self.awaits_download = false;
        Ok(())
    }
}
