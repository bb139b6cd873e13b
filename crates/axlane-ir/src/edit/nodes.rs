//! Finding values and nodes by name.

use std::{collections::HashSet, sync::Arc};

use crate::{Error, Origin, Program, Source, Value, error::Result};

/// The instructions that stand for one node of a file, or one line of a builder.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// Its name, operator and notes.
    pub origin: Arc<Origin>,
    /// Its positions in [`Program::instructions`], in order.
    pub instructions: Vec<usize>,
    /// The values from outside that it reads, each once, from left to right in its formula.
    pub inputs: Vec<Value>,
    /// Its results that are read outside it, returned, or not read at all, in the order that it computes them.
    pub outputs: Vec<Value>,
}

impl Program {
    /// The origin of every node, in order.
    pub fn origins(&self) -> impl Iterator<Item = &Origin> {
        let mut seen = HashSet::new();
        let origins = self.instructions.iter().filter_map(|instruction| instruction.origin.as_deref());
        origins.filter(move |origin| seen.insert((&origin.name, &origin.operator)))
    }

    /// The node with this name, or else the module.
    ///
    /// A module is all the nodes in one scope of a PyTorch export, of a checkpoint or of a
    /// [builder](crate::Builder::scope), such as `encoder.layer.0.attention`. An end of its name is enough, if no
    /// other module's ends so. Its inputs are the values that depend on the program's, so not its weights.
    pub fn node(&self, name: &str) -> Result<Node> {
        self.find_node(name)?
            .ok_or_else(|| Error::new(format_args!("no node is named {name:?}{}", self.suggestions(name))))
    }

    fn find_node(&self, name: &str) -> Result<Option<Node>> {
        let mut origins = self.instructions.iter().filter_map(|step| step.origin.as_ref()).filter(|o| o.name == name);
        let Some(origin) = origins.next() else { return self.module(name) };
        ensure!(origins.all(|other| other == origin), "several nodes are named {name:?}; name a value instead");
        Ok(Some(self.node_of(origin.clone(), self.members(origin))))
    }

    pub(super) fn node_of(&self, origin: Arc<Origin>, instructions: Vec<usize>) -> Node {
        let (mut read_inside, mut read_outside) = (HashSet::<Value>::new(), HashSet::new());
        for (index, step) in self.instructions.iter().enumerate() {
            if instructions.binary_search(&index).is_ok() { &mut read_inside } else { &mut read_outside }
                .extend(&step.operands);
        }
        read_outside.extend(self.outputs.iter().map(|output| output.value));
        let results = instructions.iter().flat_map(|&index| &self.instructions[index].results).copied();
        let outputs = results.filter(|result| read_outside.contains(result) || !read_inside.contains(result)).collect();
        let last_first: Vec<_> = instructions.iter().rev().copied().collect();
        Node { origin, inputs: self.read_by(&instructions, &last_first), instructions, outputs }
    }

    /// The value with this name, or else the one output of the node or module with this name.
    pub fn locate(&self, name: &str) -> Result<Value> {
        if let Some(value) = self.find(name) {
            return Ok(value);
        }
        let Some(node) = self.find_node(name)? else {
            bail!("no value or node is named {name:?}{}", self.suggestions(name))
        };
        match node.outputs[..] {
            [value] => Ok(value),
            ref outputs => bail!("node {name:?} has {} outputs; name one of them", outputs.len()),
        }
    }

    /// The values from outside its node that `value` is computed from.
    pub(super) fn inputs_behind(&self, value: Value) -> Vec<Value> {
        let Source::Instruction(index) = self.source(value) else { return Vec::new() };
        let origin = self.instructions[index].origin.as_ref();
        self.read_by(&origin.map_or(vec![index], |origin| self.members(origin)), &[index])
    }

    fn members(&self, origin: &Arc<Origin>) -> Vec<usize> {
        (0..self.instructions.len()).filter(|&index| self.instructions[index].origin.as_ref() == Some(origin)).collect()
    }

    /// Depth first from `roots`, so that a reshape of the second operand does not bring it before the first.
    fn read_by(&self, members: &[usize], roots: &[usize]) -> Vec<Value> {
        let operands = |index: usize| self.instructions[index].operands.iter().rev().copied();
        let mut pending: Vec<_> = roots.iter().rev().flat_map(|&root| operands(root)).collect();
        let (mut seen, mut inputs) = (HashSet::new(), Vec::new());
        while let Some(value) = pending.pop() {
            match self.source(value) {
                _ if !seen.insert(value) => {}
                Source::Instruction(index) if members.binary_search(&index).is_ok() => pending.extend(operands(index)),
                _ => inputs.push(value),
            }
        }
        inputs
    }

    /// The end of a message: the few names that share the most pairs of letters with `name`.
    pub(crate) fn suggestions(&self, name: &str) -> String {
        let pairs =
            |text: &str| text.to_lowercase().as_bytes().windows(2).map(|w| [w[0], w[1]]).collect::<HashSet<_>>();
        let wanted = pairs(name);
        let likeness = |other: &str| {
            let theirs = pairs(other);
            200 * wanted.intersection(&theirs).count() / (wanted.len() + theirs.len()).max(1)
        };
        let known = self.names().map(|(name, _)| name).chain(self.outputs.iter().map(|output| &*output.name));
        let known = known.chain(self.origins().map(|origin| &*origin.name)).filter(|&other| other != name);
        let mut ranked: Vec<_> =
            known.map(|other| (100 - likeness(other), other)).filter(|&(far, _)| far <= 60).collect();
        ranked.sort_unstable();
        ranked.dedup();
        let nearest: Vec<_> = ranked.iter().take(3).map(|(_, other)| format!("{other:?}")).collect();
        if nearest.is_empty() { String::new() } else { format!("; did you mean {}?", nearest.join(" or ")) }
    }
}
