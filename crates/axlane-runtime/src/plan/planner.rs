//! Walks a stage's nodes with known sizes, and then gives each buffer a place.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use axlane_ir::{Constant, Op, Sizes, Type, Value};
use axlane_tensor::{Lifetime, TensorView, byte_count, lay_out};

use super::{Access, Call, Dims, Layout, Plan, Planning, Region, Step, execute::outputs_among, row_major};
use crate::{
    compile::{Label, Node, Role},
    context::Context,
    error::Result,
    kernels,
    stages::{Executable, Stage},
};

/// A value as part of a buffer.
#[derive(Clone)]
pub(super) struct Located {
    buffer: usize,
    /// In elements.
    offset: usize,
    pub(super) layout: Layout,
}

struct Buffer {
    /// `None` for an intermediate.
    home: Option<Region>,
    lifetime: Lifetime,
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
    executable: &'a Executable,
    /// The values that leave the stage.
    returned: HashSet<Value>,
    types: HashMap<Value, Type>,
    values: HashMap<Value, Located>,
    /// Copies made for one reader, which later ones may share.
    copies: HashMap<(Value, Dims), Located>,
    buffers: Vec<Buffer>,
    constants: Vec<Constant>,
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
    let mut planner =
        Planner { context, executable, returned, types, values, copies, buffers, constants, drafts, in_place };
    for (position, (&value, input)) in stage.inputs.iter().zip(inputs).enumerate() {
        let mut ty = executable.program().type_of(value).clone();
        ty.axes.iter_mut().zip(input.shape()).for_each(|(axis, &size)| axis.size = size.into());
        planner.types.insert(value, ty);
        planner.adopt(value, Region::Input(position), *input);
    }
    for node in &stage.nodes {
        planner.add(node, sizes)?;
    }
    let outputs = stage.outputs.iter().zip(0..).map(|(&value, output)| planner.deliver(value, output));
    let outputs: Vec<_> = outputs.collect::<Result<_>>()?;
    let (steps, block_bytes) = planner.place()?;
    let output_bytes = outputs.iter().flatten().map(|(dtype, shape)| dtype.size() * shape.iter().product::<usize>());
    let leased_bytes = output_bytes.fold(block_bytes, usize::saturating_add);
    context.options.check_memory(leased_bytes, || "the run".into())?;
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    let written = planner.buffers.iter().filter(|buffer| matches!(buffer.home, None | Some(Region::Writable(_))));
    Ok(Plan {
        id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
        level: context.isa.level(),
        inputs: inputs.iter().map(|input| (input.dtype(), input.shape().into())).collect(),
        symbols: stage.symbols.iter().map(|symbol| sizes.get(symbol)).collect(),
        lifetimes: written.map(|buffer| buffer.lifetime).collect(),
        constants: planner.constants,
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
            (None, Role::Either(_, parts)) => parts.iter().try_for_each(|part| self.add(part, sizes))?,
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
        let inputs = node.inputs.iter().map(|&value| self.locate(value)).collect::<Result<Vec<_>>>()?;
        if let Role::View = node.role {
            return Ok(Some(vec![self.view(node, &ops[0], &inputs[0], &outputs[0].shape)?]));
        }
        if outputs.iter().all(|output| output.count() == 0) {
            return Ok(Some(outputs.into_iter().map(|empty| self.allocate(empty)).collect()));
        }
        let is_returned = node.outputs.iter().any(|output| self.returned.contains(output));
        let mut planning = Planning::new(self, node, ops, inputs, outputs, is_returned);
        let call = match &node.role {
            Role::Kernel(kernel) => Some(kernel(&mut planning)?),
            Role::Either(kernel, _) => kernel(&mut planning)?,
            Role::View | Role::Dynamic => unreachable!("neither has a kernel"),
        };
        let (reads, outputs, overwritten) = planning.finish();
        self.in_place
            .extend(overwritten.filter(|&input| !self.is_intermediate(&reads[input])).map(|_| node.outputs[0]));
        Ok(call.map(|call| match overwritten {
            Some(input) => vec![self.call_over(call, &node.label, reads, input)],
            None => self.call(call, &node.label, reads, outputs),
        }))
    }

    fn view(&mut self, node: &Node, op: &Op, source: &Located, shape: &[usize]) -> Result<Located> {
        if let Some((layout, offset)) = source.layout.viewed(op, shape) {
            return Ok(Located { buffer: source.buffer, offset: source.offset + offset, layout });
        }
        let dense = self.rearranged(node.inputs[0], &row_major(source.layout.rank()), &node.label)?;
        Ok(Located { layout: Layout::dense(dense.layout.dtype, shape, &row_major(shape.len())), ..dense })
    }

    fn locate(&mut self, value: Value) -> Result<Located> {
        if let Some(constant) = self.executable.constant(value).filter(|_| !self.values.contains_key(&value)) {
            self.adopt(value, Region::Constant(self.constants.len()), constant.view()?);
            self.constants.push(constant.clone());
        }
        Ok(self.values[&value].clone())
    }

    pub(super) fn is_intermediate(&self, value: &Located) -> bool {
        self.buffers[value.buffer].home.is_none()
    }

    fn adopt(&mut self, value: Value, region: Region, tensor: TensorView<'_>) {
        let located = self.allocate(Layout::dense(tensor.dtype(), tensor.shape(), &row_major(tensor.shape().len())));
        self.buffers[located.buffer].home = Some(region);
        self.values.insert(value, located);
    }

    /// A new intermediate that the next step writes.
    fn allocate(&mut self, layout: Layout) -> Located {
        Located { buffer: self.buffer(layout.span_bytes()), offset: 0, layout }
    }

    fn buffer(&mut self, bytes: usize) -> usize {
        let now = self.drafts.len();
        self.buffers.push(Buffer { home: None, lifetime: Lifetime { bytes, first: now, last: now } });
        self.buffers.len() - 1
    }

    fn call(&mut self, call: Call, label: &Arc<Label>, reads: Vec<Located>, outputs: Vec<Layout>) -> Vec<Located> {
        reads.iter().for_each(|read| self.buffers[read.buffer].lifetime.last = self.drafts.len());
        let writes: Vec<_> = outputs.into_iter().map(|layout| self.allocate(layout)).collect();
        let scratch = self.buffer(call.scratch_len.saturating_mul(size_of::<f32>()));
        self.drafts.push(Draft { call, label: label.clone(), reads, writes: writes.clone(), scratch });
        writes
    }

    /// A call whose one result takes the place of one of its inputs.
    fn call_over(&mut self, call: Call, label: &Arc<Label>, mut reads: Vec<Located>, input: usize) -> Located {
        let result = reads[input].clone();
        reads[input].layout = Layout::dense(result.layout.dtype, &[0], &[0]);
        self.call(call, label, reads, Vec::new());
        self.drafts.last_mut().expect("just added").writes.push(result.clone());
        result
    }

    /// `value`, dense in `order`.
    pub(super) fn rearranged(&mut self, value: Value, order: &[usize], reader: &Label) -> Result<Located> {
        let (source, key) = (self.locate(value)?, (value, Dims::from(order)));
        if source.layout.is_dense_in(order) {
            return Ok(Located { layout: Layout::dense(source.layout.dtype, &source.layout.shape, order), ..source });
        }
        if let Some(copy) = self.copies.get(&key) {
            return Ok(copy.clone());
        }
        let copy = self.copy(source, order, reader)?;
        self.copies.insert(key, copy.clone());
        Ok(copy)
    }

    fn copy(&mut self, source: Located, order: &[usize], cause: &Label) -> Result<Located> {
        let target = Layout::dense(source.layout.dtype, &source.layout.shape, order);
        if target.count() == 0 {
            return Ok(self.allocate(target));
        }
        let call = kernels::copy(&source.layout, &target, self.context.isa)?;
        let origins = cause.origins.iter().take(1).cloned().collect();
        let label = Arc::new(Label {
            operation: "copy".into(),
            origins,
            description: cause.description.clone(),
            ..Label::default()
        });
        Ok(self.call(call, &label, vec![source], vec![target]).remove(0))
    }

    /// Makes the step that computes an output write straight into the caller's tensor, or else adds a copy.
    fn deliver(&mut self, value: Value, output: usize) -> Result<Option<(axlane_ir::DType, Dims)>> {
        let (mut located, region) = (self.locate(value)?, Region::Writable(output + 1));
        if self.executable.replaces_donor(output) && self.in_place.contains(&value) {
            self.buffers[located.buffer].home = Some(region);
            return Ok(None);
        }
        let (Buffer { home, lifetime, .. }, order) = (&self.buffers[located.buffer], row_major(located.layout.rank()));
        if home.is_some() || !located.layout.is_dense_in(&order) || lifetime.bytes != located.layout.span_bytes() {
            let producer = self.executable.program().producer(value);
            let origins = producer.and_then(|instruction| instruction.origin.clone()).into_iter().collect();
            located =
                self.copy(located, &order, &Label { origins, description: "an output".into(), ..Label::default() })?;
        }
        let buffer = &mut self.buffers[located.buffer];
        (buffer.home, buffer.lifetime.last) = (Some(region), usize::MAX);
        Ok(Some((located.layout.dtype, located.layout.shape)))
    }

    fn place(&mut self) -> Result<(Vec<Step>, usize)> {
        let in_block =
            |buffer: &Buffer| Lifetime { bytes: buffer.home.map_or(buffer.lifetime.bytes, |_| 0), ..buffer.lifetime };
        let (offsets, block_bytes) = lay_out(&self.buffers.iter().map(in_block).collect::<Vec<_>>())?;
        let access = |&Located { buffer, offset, ref layout }: &Located| {
            let (span, size) = (layout.span_bytes(), layout.dtype.size());
            let start = if span == 0 { 0 } else { offsets[buffer] + offset * size };
            let (region, moved_bytes) =
                (self.buffers[buffer].home.unwrap_or(Region::Writable(0)), span.min(layout.count() * size));
            Access { region, bytes: start..start + span, shape: layout.shape.clone(), moved_bytes }
        };
        let step = |Draft { call, label, reads, writes, scratch }| {
            let [reads, writes] = [reads, writes].map(|all| all.iter().map(access).collect::<Vec<_>>());
            let scratch = offsets[scratch]..offsets[scratch] + self.buffers[scratch].lifetime.bytes;
            Step { call, label, outputs: outputs_among(&reads, &writes), reads, writes, scratch }
        };
        Ok((self.drafts.drain(..).map(step).collect(), block_bytes))
    }
}
