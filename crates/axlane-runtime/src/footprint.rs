//! How much memory a run's weights take.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use axlane_ir::{Binding, Constant, Op, Program};

use crate::{
    compile::{Label, Node, Role},
    plan::Plan,
    stages::Executable,
};

/// The address and length of some bytes.
type Span = (usize, usize);

fn span(constant: &Constant) -> Span {
    (constant.stored_bytes().as_ptr().addr(), constant.stored_bytes().len())
}

/// Counts each weight once for each form that it is held in: as it was made, or read in its file, and as it was packed.
/// A weight in a mapped file takes no memory once it is packed.
pub(crate) fn weight_bytes(source: &Program, executable: &Executable, plans: &[Arc<Plan>]) -> u64 {
    let mut tally = Tally::default();
    for step in plans.iter().flat_map(|plan| &plan.steps) {
        let bytes = tally.ran.entry(Arc::as_ptr(&step.label)).or_default();
        *bytes = step.call.packed_bytes.max(*bytes);
    }
    tally.add(source, executable);
    let plain = tally.plain.iter().map(|&(_, bytes)| bytes);
    plain.chain(tally.packings.iter().map(|&(_, bytes)| bytes)).sum::<usize>() as u64
}

#[derive(Default)]
struct Tally {
    /// The nodes that ran, and the bytes that each has packed.
    ran: HashMap<*const Label, usize>,
    plain: HashSet<Span>,
    /// By their sources and their size, since nodes share equal packings.
    packings: HashSet<(Vec<Span>, usize)>,
}

impl Tally {
    fn add(&mut self, source: &Program, executable: &Executable) {
        for program in [source, executable.program()] {
            let literals = program.instructions().iter().filter_map(|instruction| match &instruction.op {
                Op::Constant(constant) => Some(constant),
                _ => None,
            });
            let all = program.bindings().iter().filter_map(Binding::stored).chain(literals);
            self.plain.extend(all.filter(|constant| !constant.stored_bytes().is_mapped()).map(span));
        }
        executable.nodes().for_each(|node| self.add_node(executable, node));
        executable.bodies().for_each(|(source, body)| self.add(source, body));
    }

    fn add_node(&mut self, executable: &Executable, node: &Node) {
        if let Role::Either(_, parts) | Role::Offloaded(_, parts) = &node.role {
            parts.iter().for_each(|part| self.add_node(executable, part));
        }
        self.plain.extend(node.inputs.iter().filter_map(|&input| executable.literal(input)).map(|x| span(x.held())));
        match self.ran.get(&Arc::as_ptr(&node.label)) {
            None => {}
            Some(0) => self.plain.extend(own_weights(executable.program(), node)),
            Some(&bytes) => self.packings.extend([(own_weights(executable.program(), node), bytes)]),
        }
    }
}

/// The constants that a node's kernel holds itself, and so does not get as inputs.
fn own_weights(program: &Program, node: &Node) -> Vec<Span> {
    let mut waiting = node.outputs.clone();
    let (mut seen, mut weights) = (HashSet::<_>::from_iter(node.inputs.iter().copied()), Vec::new());
    while let Some(value) = waiting.pop() {
        if !seen.insert(value) {
            continue;
        }
        match program.constant(value) {
            Some(constant) => weights.push(span(constant)),
            None => waiting.extend(program.producer(value).iter().flat_map(|producer| &producer.operands)),
        }
    }
    weights
}
