//! Walks a stage's nodes with known sizes, and then gives each buffer a place.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use axlane_ir::{Constant, DType, Op, Sizes, Type, Value};
use axlane_tensor::{Lifetime, TensorView, byte_count, lay_out};

use super::{
    Access, Call, Dims, Layout, Plan, Planning, Region, Step,
    call::Action,
    execute::outputs_among,
    remote::{Remote, Side, Slot},
    row_major,
};
use crate::{
    compile::{Label, Node, Role, Spent},
    context::Context,
    error::Result,
    kernels,
    literal::Literal,
    stages::{Executable, Stage},
};

/// A value as part of a buffer.
#[derive(Clone)]
pub(super) struct Located {
    pub(super) buffer: usize,
    /// In elements.
    pub(super) offset: usize,
    pub(super) layout: Layout,
}

pub(super) struct Buffer {
    /// `None` for an intermediate.
    pub(super) home: Option<Region>,
    pub(super) lifetime: Lifetime,
    pub(super) side: Side,
    /// The same bytes on the other side.
    pub(super) twin: Option<usize>,
}

struct Draft {
    call: Call,
    label: Arc<Label>,
    reads: Vec<Located>,
    writes: Vec<Located>,
    scratch: usize,
}

pub(super) struct Planner<'a> {
    pub(super) context: &'a Context,
    pub(super) executable: &'a Executable,
    /// The values that leave the stage.
    returned: HashSet<Value>,
    types: HashMap<Value, Type>,
    pub(super) values: HashMap<Value, Located>,
    /// Copies made for one reader, which later ones may share.
    copies: HashMap<(Value, Dims), Located>,
    /// Likewise, the tables that were made of integers for a device.
    pub(super) tables: HashMap<(Vec<Value>, Vec<usize>), Located>,
    /// The inputs' come first.
    pub(super) buffers: Vec<Buffer>,
    pub(super) constants: Vec<&'a Literal>,
    /// The inputs that may stay on a device.
    pub(super) donors: BTreeSet<usize>,
    pub(super) remote: Remote,
    drafts: Vec<Draft>,
    /// The results that were written over donated inputs.
    in_place: HashSet<Value>,
}

pub(crate) fn plan(
    context: &Context,
    executable: &Executable,
    stage: &Stage,
    inputs: &[TensorView<'_>],
    sizes: &Sizes,
) -> Result<Plan> {
    let (types, values, copies, buffers, constants, drafts, in_place) = Default::default();
    let returned = stage.outputs.iter().copied().collect();
    let (tables, donors, remote) = Default::default();
    let mut planner = Planner {
        context,
        executable,
        returned,
        types,
        values,
        copies,
        tables,
        buffers,
        constants,
        donors,
        remote,
        drafts,
        in_place,
    };
    for (position, (&value, input)) in stage.inputs.iter().zip(inputs).enumerate() {
        let mut ty = executable.program().type_of(value).clone();
        ty.axes.iter_mut().zip(input.shape()).for_each(|(axis, &size)| axis.size = size.into());
        planner.types.insert(value, ty);
        planner.adopt(value, Region::Input(position), input.dtype(), input.shape());
    }
    if context.options.device.is_some() {
        planner.donors = executable.kept_donors().map(|donor| planner.values[&donor].buffer).collect();
    }
    for node in &stage.nodes {
        planner.add(node, sizes)?;
    }
    let outputs = stage.outputs.iter().zip(0..).map(|(&value, output)| planner.deliver(value, output));
    let outputs: Vec<_> = outputs.collect::<Result<_>>()?;
    let constants = planner.note_what_the_host_reads()?;
    let (steps, block_bytes) = planner.place()?;
    let output_bytes = outputs.iter().flatten().map(|(dtype, shape)| dtype.size() * shape.iter().product::<usize>());
    let leased_bytes = output_bytes.fold(block_bytes, usize::saturating_add);
    context.options.check_memory(leased_bytes, || "the run".into())?;
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    let written = planner.buffers.iter().filter(|buffer| match buffer.home {
        Some(Region::Device(slot)) => matches!(planner.remote.slots[slot], Slot::Block(_) | Slot::Replacement(_)),
        home => matches!(home, None | Some(Region::Writable(_))),
    });
    Ok(Plan {
        id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
        level: context.isa.level(),
        inputs: inputs.iter().map(|input| (input.dtype(), input.shape().into())).collect(),
        symbols: stage.symbols.iter().map(|symbol| sizes.get(symbol)).collect(),
        lifetimes: written.map(|buffer| buffer.lifetime).collect(),
        constants,
        remote: planner.remote,
        device_kind: context.options.device.as_ref().map_or("", |device| device.kind()),
        steps,
        outputs,
        block_bytes,
        leased_bytes,
    })
}

impl Planner<'_> {
    fn add(&mut self, node: &Node, sizes: &Sizes) -> Result<()> {
        let ops = self.specialize(node, sizes)?;
        match (self.results(node, &ops).map_err(|error| error.at(&node.label.description))?, &node.role) {
            (None, Role::Either(_, parts) | Role::Offloaded(_, parts)) => {
                parts.iter().try_for_each(|part| self.add(part, sizes))?
            }
            (results, _) => self.values.extend(node.outputs.iter().copied().zip(results.into_iter().flatten())),
        }
        Ok(())
    }

    /// Checks the node's instructions against the actual sizes, and gives their operations.
    fn specialize(&mut self, node: &Node, sizes: &Sizes) -> Result<Vec<Op>> {
        let program = self.executable.program();
        let mut ops = Vec::with_capacity(node.instructions.len());
        for instruction in node.instructions.iter().map(|&index| &program.instructions()[index]) {
            // Only literals, and values made from them alone, have no entry.
            let operands =
                instruction.operands.iter().map(|&x| self.types.get(&x).unwrap_or_else(|| program.type_of(x)));
            let operands: Vec<_> = operands.collect();
            let at_node = |error: axlane_ir::Error| error.at(instruction.describe());
            let op = sizes.specialize(&instruction.op).map_err(at_node)?;
            let results = op.infer(&operands).map_err(at_node)?;
            for (&value, ty) in instruction.results.iter().zip(results) {
                // Only a pinned composite's declared types can still hold symbols.
                let ty = ty.map_dims(&mut |dim| sizes.evaluate(dim).map_or_else(|_| dim.clone(), Into::into));
                self.types.insert(value, ty);
            }
            ops.push(op);
        }
        Ok(ops)
    }

    /// Plans the node's call, unless its kernel declines.
    fn results(&mut self, node: &Node, ops: &[Op]) -> Result<Option<Vec<Located>>> {
        let dense = |value: &Value| {
            let ty = &self.types[value];
            let shape = ty
                .shape()
                .ok_or_else(|| axlane_ir::Error::new(format_args!("no input determines the sizes of {ty}")))?;
            let bytes = byte_count(ty.dtype, &shape)?;
            if !matches!(node.role, Role::View) {
                self.context.options.check_memory(bytes, || format!("its result, {ty},"))?;
            }
            Ok(Layout::dense(ty.dtype, &shape, &row_major(shape.len())))
        };
        let outputs = node.outputs.iter().map(dense).collect::<Result<Vec<_>>>()?;
        let inputs = node.inputs.iter().map(|&value| self.locate(value)).collect::<Vec<_>>();
        if let Role::View = node.role {
            return Ok(Some(vec![self.view(node, &ops[0], &inputs[0], &outputs[0].shape)?]));
        }
        if outputs.iter().all(|output| output.count() == 0) {
            return Ok(Some(outputs.into_iter().map(|empty| self.allocate(empty, Side::Host)).collect()));
        }
        if let Role::Offloaded(offload, _) = &node.role {
            return self.offload((node, offload), ops, inputs, outputs);
        }
        let inputs = inputs.into_iter().map(|x| self.brought(x, Side::Host, &node.label)).collect::<Result<_>>()?;
        let is_returned = node.outputs.iter().any(|output| self.returned.contains(output));
        let mut planning = Planning::new(self, node, ops, inputs, outputs, is_returned);
        let call = match &node.role {
            Role::Kernel(kernel) => Some(kernel(&mut planning)?),
            Role::Either(kernel, _) => kernel(&mut planning)?,
            Role::View | Role::Dynamic | Role::Offloaded(..) => unreachable!("these have no kernel on the host"),
        };
        let (reads, outputs, overwritten) = planning.finish();
        overwritten.into_iter().for_each(|input| self.note_overwritten(&reads[input], node.outputs[0]));
        Ok(call.map(|call| match overwritten {
            Some(input) => vec![self.call_over(call, &node.label, reads, input)],
            None => self.call(call, &node.label, reads, outputs),
        }))
    }

    fn view(&mut self, node: &Node, op: &Op, source: &Located, shape: &[usize]) -> Result<Located> {
        if let Some((layout, offset)) = source.layout.viewed(op, shape) {
            return Ok(Located { buffer: source.buffer, offset: source.offset + offset, layout });
        }
        let dense = self.rearranged(node.inputs[0], &row_major(source.layout.rank()), None, &node.label)?;
        Ok(Located { layout: Layout::dense(dense.layout.dtype, shape, &row_major(shape.len())), ..dense })
    }

    fn locate(&mut self, value: Value) -> Located {
        if let Some(literal) = self.executable.literal(value).filter(|_| !self.values.contains_key(&value)) {
            self.adopt(value, Region::Constant(self.constants.len()), literal.held().dtype(), literal.held().shape());
            self.constants.push(literal);
        }
        self.values[&value].clone()
    }

    fn is_intermediate(&self, value: &Located) -> bool {
        self.buffers[value.buffer].home.is_none()
    }

    /// Whether a node may write `result` over its input with this number, which only a spent one allows.
    pub(super) fn may_overwrite(&self, node: &Node, index: usize, input: &Located, result: &Layout) -> bool {
        let is_spent = match node.may_overwrite.filter(|&(input, _)| input == index) {
            // An earlier stage's result, or one that replaced a donated tensor, is not the plan's own.
            Some((_, Spent::Intermediate)) => self.is_intermediate(input),
            other => other.is_some(),
        };
        is_spent && input.layout == *result
    }

    pub(super) fn note_overwritten(&mut self, input: &Located, result: Value) {
        if !self.is_intermediate(input) {
            self.in_place.insert(result);
        }
        if let Some(twin) = self.buffers[input.buffer].twin.take() {
            self.buffers[twin].twin = None;
        }
    }

    fn adopt(&mut self, value: Value, region: Region, dtype: DType, shape: &[usize]) {
        let located = self.allocate(Layout::dense(dtype, shape, &row_major(shape.len())), Side::Host);
        self.buffers[located.buffer].home = Some(region);
        self.values.insert(value, located);
    }

    /// A new intermediate that the next step writes.
    fn allocate(&mut self, layout: Layout, side: Side) -> Located {
        Located { buffer: self.buffer(layout.span_bytes(), side), offset: 0, layout }
    }

    pub(super) fn buffer(&mut self, bytes: usize, side: Side) -> usize {
        let now = self.drafts.len();
        self.buffers.push(Buffer { home: None, lifetime: Lifetime { bytes, first: now, last: now }, side, twin: None });
        self.buffers.len() - 1
    }

    pub(super) fn call(
        &mut self,
        call: Call,
        label: &Arc<Label>,
        reads: Vec<Located>,
        outputs: Vec<Layout>,
    ) -> Vec<Located> {
        let writes: Vec<_> = outputs.into_iter().map(|layout| self.allocate(layout, side_of(&call))).collect();
        self.draft(call, label, reads, writes.clone());
        writes
    }

    pub(super) fn draft(&mut self, call: Call, label: &Arc<Label>, reads: Vec<Located>, writes: Vec<Located>) {
        reads.iter().for_each(|read| self.buffers[read.buffer].lifetime.last = self.drafts.len());
        let scratch = self.buffer(call.scratch_len.saturating_mul(size_of::<f32>()), side_of(&call));
        self.drafts.push(Draft { call, label: label.clone(), reads, writes, scratch });
    }

    /// A call whose one result takes the place of one of its inputs.
    fn call_over(&mut self, call: Call, label: &Arc<Label>, mut reads: Vec<Located>, input: usize) -> Located {
        let result = reads[input].clone();
        reads[input].layout = Layout::dense(result.layout.dtype, &[0], &[0]);
        self.draft(call, label, reads, vec![result.clone()]);
        result
    }

    /// `value`, dense in `order`, on `side` or wherever it is.
    pub(super) fn rearranged(
        &mut self,
        value: Value,
        order: &[usize],
        side: Option<Side>,
        reader: &Label,
    ) -> Result<Located> {
        let (source, key) = (self.locate(value), (value, Dims::from(order)));
        let side = side.unwrap_or(self.buffers[source.buffer].side);
        let source = self.brought(source, side, reader)?;
        if source.layout.is_dense_in(order) {
            return Ok(Located { layout: Layout::dense(source.layout.dtype, &source.layout.shape, order), ..source });
        }
        if let Some(copy) = self.copies.get(&key) {
            return self.brought(copy.clone(), side, reader);
        }
        let copy = self.copy(source, order, reader)?;
        self.copies.insert(key, copy.clone());
        Ok(copy)
    }

    fn copy(&mut self, mut source: Located, order: &[usize], cause: &Label) -> Result<Located> {
        let target = Layout::dense(source.layout.dtype, &source.layout.shape, order);
        if target.count() == 0 {
            return Ok(self.allocate(target, Side::Host));
        }
        let is_remote = self.buffers[source.buffer].side == Side::Device;
        let call = match is_remote.then(|| self.copy_on_device(&source, &target)).transpose()?.flatten() {
            Some(call) => call,
            None => {
                source = self.brought(source, Side::Host, cause)?;
                kernels::copy(&source.layout, &target, self.context.isa)?
            }
        };
        Ok(self.call(call, &cause.aside("copy"), vec![source], vec![target]).remove(0))
    }

    /// Makes the step that computes an output write straight into the caller's tensor, or else adds a copy.
    fn deliver(&mut self, value: Value, output: usize) -> Result<Option<(DType, Dims)>> {
        let (mut located, donor) = (self.locate(value), self.executable.donor_of(output));
        let is_unchanged = donor == Some(value) && self.donors.contains(&located.buffer);
        self.remote.unchanged.extend(is_unchanged.then_some(output));
        let overwritten = donor.filter(|_| is_unchanged || self.in_place.contains(&value));
        let (Buffer { home, lifetime, side, .. }, order) =
            (&self.buffers[located.buffer], row_major(located.layout.rank()));
        let fills_buffer = located.layout.is_dense_in(&order) && lifetime.bytes == located.layout.span_bytes();
        if overwritten.is_none() && (home.is_some() || !fills_buffer || (*side == Side::Device && lifetime.bytes == 0))
        {
            let producer = self.executable.program().producer(value);
            let origins = producer.and_then(|instruction| instruction.origin.clone()).into_iter().collect();
            located =
                self.copy(located, &order, &Label { origins, description: "an output".into(), ..Label::default() })?;
        }
        if self.buffers[located.buffer].side == Side::Device {
            located.buffer = self.download_output(&located, output, overwritten);
        }
        let buffer = &mut self.buffers[located.buffer];
        buffer.home = Some(Region::Writable(output + 1));
        if overwritten.is_some() {
            return Ok(None);
        }
        buffer.lifetime.last = usize::MAX;
        Ok(Some((located.layout.dtype, located.layout.shape)))
    }

    /// Gives the constants, of which only those that the host reads need be in its memory.
    fn note_what_the_host_reads(&mut self) -> Result<Vec<Constant>> {
        self.remote.unread_on_host.clone_from(&self.donors);
        for Draft { call, reads, .. } in &self.drafts {
            for read in reads.iter().filter(|_| call.is_on_host()) {
                self.remote.unread_on_host.remove(&read.buffer);
                if let Some(Region::Constant(index)) = self.buffers[read.buffer].home {
                    self.constants[index].resident()?;
                }
            }
        }
        Ok(self.constants.iter().map(|literal| literal.held().clone()).collect())
    }

    fn place(&mut self) -> Result<(Vec<Step>, usize)> {
        let in_block = |buffer: &Buffer| {
            let is_inside = buffer.home.is_none() && buffer.side == Side::Host;
            Lifetime { bytes: if is_inside { buffer.lifetime.bytes } else { 0 }, ..buffer.lifetime }
        };
        let (mut offsets, block_bytes) = lay_out(&self.buffers.iter().map(in_block).collect::<Vec<_>>())?;
        self.place_on_device(&mut offsets)?;
        let whole = |index: usize| {
            let Buffer { home, lifetime: Lifetime { bytes, .. }, .. } = self.buffers[index];
            let (region, start) = (home.unwrap_or(Region::Writable(0)), offsets[index]);
            Access { region, bytes: start..start + bytes, shape: Dims::new(), moved_bytes: bytes }
        };
        let access = |&Located { buffer, offset, ref layout }: &Located| {
            let (span, size, whole) = (layout.span_bytes(), layout.dtype.size(), whole(buffer));
            let start = if span == 0 { 0 } else { whole.bytes.start + offset * size };
            let bytes = if let Region::Device(_) = whole.region { whole.bytes } else { start..start + span };
            let moved_bytes = span.min(layout.count() * size).min(whole.moved_bytes);
            Access { region: whole.region, bytes, shape: layout.shape.clone(), moved_bytes }
        };
        let step = |Draft { call, label, reads, writes, scratch }| {
            let [reads, writes] = [reads, writes].map(|all| all.iter().map(access).collect::<Vec<_>>());
            Step { call, label, outputs: outputs_among(&reads, &writes), reads, writes, scratch: whole(scratch) }
        };
        Ok((self.drafts.drain(..).map(step).collect(), block_bytes))
    }
}

fn side_of(call: &Call) -> Side {
    if let Action::Device(_) = call.action { Side::Device } else { Side::Host }
}
