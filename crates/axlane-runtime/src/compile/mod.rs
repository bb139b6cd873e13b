//! Divides an optimised program's instructions among kernels.

mod epilogue;
mod offload;
mod overwrite;

use std::sync::Arc;

use axlane_ir::{DType, Instruction, Op, Origin, Program, Type, Value};
use axlane_passes::Uses;
pub(crate) use epilogue::{Chain, ChainRules};
pub(crate) use offload::Offload;
pub(crate) use overwrite::{Donors, Spent};

use crate::{
    error::Result,
    kernels,
    plan::{Call, Planning},
    registry::Kernels,
};

/// Turns the shapes and layouts of one plan into a call.
pub(crate) type Kernel<C> = Box<dyn Fn(&mut Planning<'_, '_>) -> Result<C> + Send + Sync>;

pub(crate) enum Role {
    /// Changes strides, and runs nothing unless they cannot express it.
    View,
    Kernel(Kernel<Call>),
    /// A kernel that may decline some sizes, and the nodes that then run in its place.
    Either(Kernel<Option<Call>>, Vec<Node>),
    /// Work for a device, and the nodes that run in its place for the sizes that the device declines.
    Offloaded(Offload, Vec<Node>),
    /// Ends a stage.
    Dynamic,
}

/// How messages and profiles refer to a node.
#[derive(Default)]
pub(crate) struct Label {
    pub(crate) operation: String,
    pub(crate) origins: Vec<Arc<Origin>>,
    pub(crate) description: String,
    /// The shapes of the weights that the kernel holds itself.
    pub(crate) weights: Vec<Vec<usize>>,
}

/// Instructions that run as one.
pub(crate) struct Node {
    /// In program order. The node runs where the last one stood.
    pub(crate) instructions: Vec<usize>,
    /// What it reads while running, which leaves out packed weights.
    pub(crate) inputs: Vec<Value>,
    pub(crate) outputs: Vec<Value>,
    pub(crate) role: Role,
    /// An input that nothing reads afterwards, and that its result may therefore replace.
    pub(crate) may_overwrite: Option<(usize, Spent)>,
    pub(crate) label: Arc<Label>,
}

/// The program, and which of its instructions are still to be given a kernel.
pub(crate) struct Graph<'a> {
    pub(crate) program: &'a Program,
    pub(crate) uses: Uses,
    donors: &'a Donors,
    free: Vec<bool>,
    borrowed: Vec<bool>,
}

impl<'a> Graph<'a> {
    pub(crate) fn instruction(&self, index: usize) -> &'a Instruction {
        &self.program.instructions()[index]
    }

    pub(crate) fn is_free(&self, index: usize) -> bool {
        self.free[index]
    }

    /// Whether a kernel has read this `Dequantize`'s operands in its place. It stays free, for its other readers.
    pub(crate) fn is_borrowed(&self, index: usize) -> bool {
        self.borrowed[index]
    }

    /// The only reader of `value`, if it is `op` and is free.
    pub(crate) fn next(&self, value: Value, op: &Op) -> Option<usize> {
        self.uses.only_reader(value).filter(|&next| self.is_free(next) && self.instruction(next).op == *op)
    }

    pub(crate) fn type_of(&self, value: Value) -> &'a Type {
        self.program.type_of(value)
    }

    /// Whether the instruction's first operand is `f32`.
    pub(crate) fn takes_f32(&self, index: usize) -> bool {
        self.instruction(index).operands.first().is_some_and(|&x| self.type_of(x).dtype == DType::F32)
    }

    /// A kernel for these instructions, of which the last gives the results.
    pub(crate) fn fused(
        &self,
        instructions: Vec<usize>,
        inputs: Vec<Value>,
        kernel: impl Fn(&mut Planning<'_, '_>) -> Result<Call> + Send + Sync + 'static,
    ) -> Node {
        self.node(instructions, inputs, Role::Kernel(Box::new(kernel)))
    }

    /// As `fused`, with `parts` to run for the sizes that the kernel declines.
    pub(crate) fn fused_or(
        &self,
        parts: Vec<Node>,
        instructions: Vec<usize>,
        inputs: Vec<Value>,
        kernel: impl Fn(&mut Planning<'_, '_>) -> Result<Option<Call>> + Send + Sync + 'static,
    ) -> Node {
        self.node(instructions, inputs, Role::Either(Box::new(kernel), parts))
    }

    /// A kernel for one instruction, that reads all its operands.
    pub(crate) fn single(
        &self,
        index: usize,
        kernel: impl Fn(&mut Planning<'_, '_>) -> Result<Call> + Send + Sync + 'static,
    ) -> Node {
        self.fused(vec![index], self.instruction(index).operands.clone(), kernel)
    }

    fn plain(&self, index: usize, role: Role) -> Node {
        self.node(vec![index], self.instruction(index).operands.clone(), role)
    }

    fn node(&self, instructions: Vec<usize>, inputs: Vec<Value>, role: Role) -> Node {
        let mut steps = instructions.iter().map(|&index| self.instruction(index));
        let is_minor = |op: &Op| op.is_elementwise() || matches!(op, Op::Quantize | Op::Dequantize);
        let first = steps.find(|step| !is_minor(&step.op)).unwrap_or(self.instruction(instructions[0]));
        let is_chain = instructions.len() > 1 && is_minor(&first.op);
        let operands = instructions.iter().flat_map(|&index| &self.instruction(index).operands);
        let is_joined = |x| self.program.producer(x).is_some_and(|made| matches!(made.op, Op::Concat(_)));
        let is_stored = |&&x: &&Value| !inputs.contains(&x) && (self.program.constant(x).is_some() || is_joined(x));
        let weights = operands.filter(is_stored).filter_map(|&x| self.type_of(x).shape());
        let label = Label {
            operation: if is_chain { "elementwise" } else { first.op.name() }.to_owned(),
            origins: instructions.iter().filter_map(|&index| self.instruction(index).origin.clone()).collect(),
            description: first.describe(),
            weights: weights.filter(|shape| shape.iter().filter(|&&size| size > 1).count() > 1).collect(),
        };
        let outputs = self.instruction(instructions[instructions.len() - 1]).results.clone();
        Node { instructions, inputs, outputs, role, may_overwrite: None, label: label.into() }
    }

    /// Offers each free instruction to `choose`.
    fn assign(
        &mut self,
        nodes: &mut Vec<Node>,
        order: impl Iterator<Item = usize>,
        mut choose: impl FnMut(&Self, usize) -> Option<Node>,
    ) {
        for index in order {
            if let Some(node) = self.free[index].then(|| choose(self, index)).flatten() {
                for step in &node.instructions {
                    let borrows =
                        self.instruction(*step).op == Op::Dequantize && Some(step) != node.instructions.last();
                    (self.free[*step], self.borrowed[*step]) = (borrows, borrows);
                }
                nodes.push(node);
            }
        }
    }

    /// Gives the free ones among these instructions to the CPU's kernels.
    fn on_cpu(&mut self, all: impl DoubleEndedIterator<Item = usize> + Clone, is_tuned: bool) -> Vec<Node> {
        let mut nodes = Vec::new();
        if is_tuned {
            self.assign(&mut nodes, all.clone(), |graph, index| {
                kernels::TUNED.iter().find_map(|choose| choose(graph, index))
            });
            // From the back, so that each chain starts at its last step.
            self.assign(&mut nodes, all.clone().rev(), |graph, index| {
                kernels::fused_map(graph, index).or_else(|| kernels::wide_chain(graph, index))
            });
        }
        self.assign(&mut nodes, all, |graph, index| {
            let is_view = is_view(&graph.instruction(index).op);
            Some(if is_view { graph.plain(index, Role::View) } else { kernels::portable(graph, index) })
        });
        nodes.sort_by_key(|node| node.instructions.last().copied());
        nodes
    }

    /// Finds what runs in place of a device's node. Every instruction must have its kernel by now.
    fn add_stand_ins(&mut self, node: &mut Node, is_tuned: bool) {
        let Role::Offloaded(_, parts) = &mut node.role else { return };
        for is_tuned in [is_tuned, false] {
            node.instructions.iter().for_each(|&index| (self.free[index], self.borrowed[index]) = (true, false));
            *parts = self.on_cpu(node.instructions.iter().copied(), is_tuned);
            node.instructions.iter().for_each(|&index| self.free[index] = false);
            // A tuned kernel may look past the node's inputs, at values that are never computed.
            let is_there = |x: &Value| node.inputs.contains(x) || parts.iter().any(|part| part.outputs.contains(x));
            if parts.iter().flat_map(|part| &part.inputs).all(is_there) {
                return;
            }
        }
    }
}

/// Strides are never negative, so a backward slice is a copy.
fn is_view(op: &Op) -> bool {
    (op.is_view() && !matches!(op, Op::Slice { step: ..0, .. })) || *op == Op::Barrier
}

/// The nodes that compute `program`, in the order they run.
pub(crate) fn nodes(program: &Program, registry: &Kernels, donors: &Donors, owns_inputs: bool) -> Vec<Node> {
    let uses = Uses::new(program);
    let all = 0..program.instructions().len();
    let free =
        all.clone().map(|index| uses.is_needed(index) && !matches!(program.instructions()[index].op, Op::Constant(_)));
    let mut graph = Graph { program, free: free.collect(), borrowed: vec![false; all.len()], uses, donors };
    let mut nodes = Vec::new();

    graph.assign(&mut nodes, all.clone(), |graph, index| {
        let op = &graph.instruction(index).op;
        if op.is_dynamic() { Some(graph.plain(index, Role::Dynamic)) } else { kernels::user(graph, index, registry) }
    });
    if let Some(device) = &registry.device {
        let choosers = if registry.tuned { kernels::BEFORE_A_DEVICE } else { &[] };
        graph.assign(&mut nodes, all.clone(), |graph, index| choosers.iter().find_map(|choose| choose(graph, index)));
        let chosen = offload::chosen(&graph, &**device);
        graph.assign(&mut nodes, all.clone().rev(), |graph, index| {
            chosen[index].then(|| offload::group(graph, index, &chosen, registry.tuned))
        });
    }
    nodes.extend(graph.on_cpu(all, registry.tuned));
    nodes.iter_mut().for_each(|node| graph.add_stand_ins(node, registry.tuned));

    nodes.sort_by_key(|node| node.instructions.last().copied());
    let mut nodes = drop_unread(program, nodes);
    overwrite::permit_over_intermediates(program, &mut nodes);
    overwrite::permit(program, donors, owns_inputs, &mut nodes);
    nodes
}

/// Drops the nodes that only prepared weights which a kernel packs by itself.
fn drop_unread(program: &Program, nodes: Vec<Node>) -> Vec<Node> {
    let mut read = vec![false; program.value_count()];
    program.outputs().iter().for_each(|output| read[output.value.index()] = true);
    let mut kept = Vec::new();
    for node in nodes.into_iter().rev() {
        if matches!(node.role, Role::Dynamic) || node.outputs.iter().any(|output| read[output.index()]) {
            node.inputs.iter().for_each(|input| read[input.index()] = true);
            kept.push(node);
        }
    }
    kept.reverse();
    kept
}
