//! Plans a device's steps, and the transfers between it and the host.
//!
//! Each buffer lies on one side. A step on the other side reads its twin, which is made when it is first needed.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use axlane_ir::{Op, Value};
use axlane_tensor::{Lifetime, lay_out};

use super::{
    Call, Layout, Region,
    call::Action,
    planner::{Located, Planner},
};
use crate::{
    compile::{Label, Node, Offload, Spent},
    device::{ALIGNMENT, Device, Head, Memory, Operand, Work},
    error::Result,
    kernels::{self, Table},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Host,
    Device,
}

/// A buffer of the device's, as a run gets it.
pub(super) enum Slot {
    /// Intermediates, in this many bytes.
    Block(usize),
    Weights(Memory),
    /// A donated input, which may be there already.
    Donated {
        input: usize,
        bytes: usize,
    },
    /// What replaces a donated input, and may stay there.
    Replacement(usize),
}

/// What a plan needs besides the host's memory.
#[derive(Default)]
pub(super) struct Remote {
    pub(super) slots: Vec<Slot>,
    /// The inputs that only a [`Slot::Donated`] is filled from.
    pub(super) unread_on_host: BTreeSet<usize>,
    pub(super) donated: BTreeSet<usize>,
    /// The outputs that are their donated inputs.
    pub(super) unchanged: BTreeSet<usize>,
}

impl<'a> Planner<'a> {
    fn device(&self) -> &'a dyn Device {
        self.context.options.device.as_deref().expect("only a session with a device has buffers on one")
    }

    fn slot(&mut self, slot: Slot) -> Option<Region> {
        self.remote.slots.push(slot);
        Some(Region::Device(self.remote.slots.len() - 1))
    }

    /// The same elements on `side`.
    pub(super) fn brought(&mut self, value: Located, side: Side, reader: &Label) -> Result<Located> {
        let source = &self.buffers[value.buffer];
        let buffer = match (source.twin, source.home) {
            _ if source.side == side => return Ok(value),
            (Some(twin), _) => twin,
            _ if source.lifetime.bytes == 0 => self.buffer(0, side),
            (None, Some(Region::Constant(index))) => {
                let literal = self.constants[index];
                let twin = self.buffer(literal.form_on(self.device()).1, side);
                self.buffers[twin].home = self.slot(Slot::Weights(literal.on(self.device(), self.context)?));
                twin
            }
            (None, home) => {
                let (bytes, twin) = (source.lifetime.bytes, self.transfer(&value, None, reader));
                if let Some(Region::Input(input)) = home.filter(|_| self.donors.contains(&value.buffer)) {
                    self.buffers[twin].home = self.slot(Slot::Donated { input, bytes });
                    self.remote.donated.insert(input);
                }
                twin
            }
        };
        (self.buffers[value.buffer].twin, self.buffers[buffer].twin) = (Some(buffer), Some(value.buffer));
        Ok(Located { buffer, ..value })
    }

    /// Sends all of a value's buffer to the other side, and gives the buffer there, which is `into` or a new one.
    fn transfer(&mut self, value: &Located, into: Option<usize>, cause: &Label) -> usize {
        let (source, dtype) = (&self.buffers[value.buffer], value.layout.dtype);
        let (count, from) = (source.lifetime.bytes / dtype.size(), source.side);
        let is_whole = value.layout.count() == count && value.layout.span_bytes() == source.lifetime.bytes;
        let layout = if is_whole { value.layout.clone() } else { Layout::dense(dtype, &[count], &[0]) };
        let (name, action, to) = match from {
            Side::Host => ("upload", Action::Upload, Side::Device),
            Side::Device => ("download", Action::Download, Side::Host),
        };
        let buffer = into.unwrap_or_else(|| self.buffer(layout.span_bytes(), to));
        let [read, write] = [value.buffer, buffer].map(|buffer| Located { buffer, offset: 0, layout: layout.clone() });
        let mut call = Call::of(&format!("{name}_{}", self.device().kind()), action);
        call.moved_bytes = Some(layout.span_bytes());
        self.draft(call, &cause.aside(name), vec![read], vec![write]);
        buffer
    }

    /// Plans the node on the device, unless that declines.
    pub(super) fn offload(
        &mut self,
        (node, offload): (&Node, &Offload),
        ops: &[Op],
        inputs: Vec<Located>,
        mut outputs: Vec<Layout>,
    ) -> Result<Option<Vec<Located>>> {
        if let Some(order) = &offload.order {
            outputs[0] = Layout::dense(outputs[0].dtype, &outputs[0].shape, order);
        }
        let (op, (operands, terms)) = (offload.head.map(|head| &ops[head]), inputs.split_at(offload.operands));
        let layouts: Vec<_> = operands.iter().map(|operand| &operand.layout).collect();
        let tables = op.map(|op| kernels::tables(op, offload.is_paged, &layouts, &outputs[0], self.context.isa));
        let tables = tables.transpose()?.unwrap_or_default();

        // A table has no buffer yet.
        let mut reads: Vec<_> = operands.iter().map(|x| (Some(x), &x.layout)).collect();
        tables.iter().rev().for_each(|table| drop(reads.splice(table.operands.clone(), [(None, &table.layout)])));
        let operand_count = reads.len();
        reads.extend(terms[..offload.terms].iter().map(|x| (Some(x), &x.layout)));
        let is_safe =
            |&input: &usize| input >= offload.operands || matches!(op, Some(Op::Scatter { .. }) if input == 0);
        let is_own = |&(input, spent): &(usize, Spent)| {
            spent == Spent::Intermediate || self.donors.contains(&inputs[input].buffer)
        };
        let overwritten = node.may_overwrite.filter(is_own).map(|(input, _)| input).filter(is_safe);
        let overwritten = overwritten.filter(|&input| self.may_overwrite(node, input, &inputs[input], &outputs[0]));
        let results = outputs.iter().map(|layout| (overwritten.map(|input| &inputs[input]), layout));

        let mut all = self.operands(&reads.iter().copied().chain(results).collect::<Vec<_>>());
        let (results, terms) = (all.split_off(reads.len()), all.split_off(operand_count));
        let head = op.map(|op| Head { op, operands: all, is_paged: offload.is_paged });
        let Some(call) = self.kernel(&Work { head, tail: &offload.tail, terms, results })? else { return Ok(None) };
        let flops = op.map_or(0, |op| kernels::flops(op, offload.is_paged, &layouts, &outputs[0]));
        let call = call.flops(flops.saturating_add((offload.tail.len() * outputs[0].count()) as u64));

        let reads: Vec<_> = reads.into_iter().map(|(located, _)| located.cloned()).collect();
        let (mut tables, mut brought) = (tables.into_iter(), Vec::new());
        for read in reads {
            let located = match read {
                Some(located) => located,
                None => self.table(tables.next().expect("one for each gap"), node, &inputs)?,
            };
            brought.push(self.brought(located, Side::Device, &node.label)?);
        }
        let Some(input) = overwritten else { return Ok(Some(self.call(call, &node.label, brought, outputs))) };
        let result = self.brought(inputs[input].clone(), Side::Device, &node.label)?;
        self.note_overwritten(&result, node.outputs[0]);
        self.draft(call, &node.label, brought, vec![result.clone()]);
        Ok(Some(vec![result]))
    }

    fn table(&mut self, table: Table, node: &Node, inputs: &[Located]) -> Result<Located> {
        let key = (node.inputs[table.operands.clone()].to_vec(), table.key);
        if let Some(known) = self.tables.get(&key) {
            return Ok(known.clone());
        }
        let reads = inputs[table.operands].iter().map(|x| self.brought(x.clone(), Side::Host, &node.label));
        let reads = reads.collect::<Result<_>>()?;
        let located = self.call(table.call, &node.label.aside("indices"), reads, vec![table.layout]).remove(0);
        self.tables.insert(key, located.clone());
        Ok(located)
    }

    /// Describes each layout, in its value's buffer or in a new one.
    fn operands(&self, all: &[(Option<&Located>, &Layout)]) -> Vec<Operand> {
        let mut first = HashMap::new();
        let describe = |(position, &(located, layout)): (usize, &(Option<&Located>, &Layout))| {
            let buffer = located.map(|located| &self.buffers[located.buffer]);
            let (is_weights, (encoding, bytes)) = match buffer.and_then(|buffer| buffer.home) {
                Some(Region::Constant(index)) => (true, self.constants[index].form_on(self.device())),
                _ => (false, (None, buffer.map_or(layout.span_bytes(), |buffer| buffer.lifetime.bytes))),
            };
            Operand {
                buffer: located.map_or(position, |located| *first.entry(located.buffer).or_insert(position)),
                bytes,
                is_weights,
                dtype: layout.dtype,
                encoding,
                offset: located.map_or(0, |located| located.offset),
                shape: layout.shape.to_vec(),
                strides: layout.strides.to_vec(),
            }
        };
        all.iter().enumerate().map(describe).collect()
    }

    fn kernel(&self, work: &Work<'_>) -> Result<Option<Call>> {
        let (device, operands) = (self.device(), work.head.iter().flat_map(|head| &head.operands));
        let fits = |bytes: usize| bytes.saturating_add(ALIGNMENT) <= device.largest_buffer();
        if !operands.chain(&work.terms).chain(&work.results).all(|operand| fits(operand.bytes)) {
            return Ok(None);
        }
        Ok(device.plan(work)?.filter(|kernel| fits(kernel.scratch_bytes)).map(|kernel| {
            let scratch_len = kernel.scratch_bytes.div_ceil(size_of::<f32>());
            Call::of(&kernel.name.clone(), Action::Device(kernel)).scratch(scratch_len)
        }))
    }

    /// A kernel that copies a value on the device, unless that declines.
    pub(super) fn copy_on_device(&self, source: &Located, target: &Layout) -> Result<Option<Call>> {
        let mut terms = self.operands(&[(Some(source), &source.layout), (None, target)]);
        let results = terms.split_off(1);
        self.kernel(&Work { head: None, tail: &[], terms, results })
    }

    /// Downloads an output that fills its buffer, into `donor`'s if it was written over that. Gives the host's buffer.
    pub(super) fn download_output(&mut self, value: &Located, output: usize, donor: Option<Value>) -> usize {
        if donor.is_none() && !self.donors.is_empty() && self.executable.donor_of(output).is_some() {
            self.buffers[value.buffer].home = self.slot(Slot::Replacement(value.layout.span_bytes()));
        }
        let label = Label { description: "an output".into(), ..Label::default() };
        self.transfer(value, donor.map(|donor| self.values[&donor].buffer), &label)
    }

    /// Gives the device's intermediates their homes and offsets, in as few blocks as its limit allows.
    pub(super) fn place_on_device(&mut self, offsets: &mut [usize]) -> Result<()> {
        let is_placed = |&index: &usize| self.buffers[index].side == Side::Device && self.buffers[index].home.is_none();
        let mut waiting = vec![Vec::from_iter((0..self.buffers.len()).filter(is_placed))];
        while let Some(mut buffers) = waiting.pop().filter(|buffers| !buffers.is_empty()) {
            let padded = |&index: &usize| {
                let lifetime = self.buffers[index].lifetime;
                Lifetime { bytes: lifetime.bytes.next_multiple_of(ALIGNMENT), ..lifetime }
            };
            let (places, bytes) = lay_out(&buffers.iter().map(padded).collect::<Vec<_>>())?;
            if bytes > self.device().largest_buffer() && buffers.len() > 1 {
                let odd = buffers.iter().copied().skip(1).step_by(2).collect();
                buffers = buffers.into_iter().step_by(2).collect();
                waiting.extend([buffers, odd]);
                continue;
            }
            let home = self.slot(Slot::Block(bytes));
            for (index, place) in buffers.into_iter().zip(places) {
                (self.buffers[index].home, offsets[index]) = (home, place);
            }
        }
        Ok(())
    }
}

impl Label {
    /// For a step that this one's node causes.
    pub(super) fn aside(&self, operation: &str) -> Arc<Self> {
        let (origins, description) = (self.origins.iter().take(1).cloned().collect(), self.description.clone());
        Arc::new(Self { operation: operation.into(), origins, description, ..Self::default() })
    }
}
