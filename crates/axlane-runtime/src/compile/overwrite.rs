//! Finds the nodes that may write their result over an operand.

use std::collections::HashMap;

use axlane_ir::{Op, Program, Value};

use super::{Node, Role};

/// For each output that replaces a donated input, that input.
pub(crate) type Donors = HashMap<Value, Value>;

/// What kind of operand a result may replace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Spent {
    Donated,
    Intermediate,
}

/// A scatter that is the only reader of what a kernel made need not copy it. A cache that grows is padded and then
/// scattered into, and so is copied once.
pub(super) fn permit_over_intermediates(program: &Program, nodes: &mut [Node]) {
    let mut reads: HashMap<Value, usize> = HashMap::new();
    let made = nodes
        .iter()
        .filter(|node| matches!(node.role, Role::Kernel(_) | Role::Offloaded(..)))
        .flat_map(|node| &node.outputs);
    reads.extend(made.map(|&value| (value, 0)));
    for value in nodes.iter().flat_map(|node| &node.inputs).chain(program.outputs().iter().map(|output| &output.value))
    {
        reads.entry(*value).and_modify(|count| *count += 1);
    }
    for node in nodes {
        if matches!(program.instructions()[node.instructions[0]].op, Op::Scatter { .. })
            && reads.get(&node.inputs[0]) == Some(&1)
        {
            node.may_overwrite = Some((0, Spent::Intermediate));
        }
    }
}

/// A node may if it is the last to read the input or any view of it, and reads it once.
///
/// Only the last stage writes over an input, and after other stages only if the run `owns_inputs`.
pub(super) fn permit(program: &Program, donors: &Donors, owns_inputs: bool, nodes: &mut [Node]) {
    let last_stage = nodes.iter().rposition(|node| matches!(node.role, Role::Dynamic)).map_or(0, |ending| ending + 1);
    if donors.is_empty() || (last_stage > 0 && !owns_inputs) {
        return;
    }
    let mut viewed: HashMap<Value, Value> = donors.values().map(|&donor| (donor, donor)).collect();
    let mut last_reader = HashMap::new();
    for (position, node) in nodes.iter().enumerate() {
        let read: Vec<_> = node.inputs.iter().filter_map(|input| viewed.get(input).copied()).collect();
        match (&node.role, read.first()) {
            (Role::View, Some(&donor)) => drop(viewed.insert(node.outputs[0], donor)),
            _ => last_reader.extend(read.into_iter().map(|donor| (donor, position))),
        }
    }
    for donor in program.outputs().iter().filter_map(|output| viewed.get(&output.value)) {
        last_reader.remove(donor);
    }
    for (donor, position) in last_reader.into_iter().filter(|&(_, position)| position >= last_stage) {
        let node = &mut nodes[position];
        let reads = node.inputs.iter().filter(|input| viewed.get(input) == Some(&donor)).count();
        if reads == 1 && matches!(node.outputs[..], [result] if donors.get(&result) == Some(&donor)) {
            node.may_overwrite =
                node.inputs.iter().position(|&input| input == donor).map(|input| (input, Spent::Donated));
        }
    }
}
