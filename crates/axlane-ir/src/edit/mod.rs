//! Edited copies of a program.

mod copy;
mod cut;
mod diff;
mod floating;
mod modules;
mod nodes;

pub use diff::Diff;
pub use nodes::Node;

use self::copy::{Names, Rewrite};
use crate::{Binding, Builder, Constant, Program, Source, Var, error::Result};

/// A *rule* is a closure that adds lines to a [`Builder`]. It may use any binding or earlier value through
/// [`Builder::value`], and may declare new banks. What it gives must have the type of what it stands in for: axes
/// match by name where both sides name them all, and by position otherwise.
///
/// Instructions that an edit leaves unused are dropped. Bindings always stay.
impl Program {
    /// A copy in which whatever read the value or node `name` reads the rule's result instead.
    pub fn insert_after(&self, name: &str, rule: impl FnOnce(&Builder, Var) -> Result<Var>) -> Result<Self> {
        let value = self.locate(name)?;
        let rewrite =
            Rewrite { after: self.source(value), inputs: vec![value], targets: vec![value], names: Names::Stay };
        rewrite.apply(self, name, Box::new(|builder, inputs| Ok(vec![rule(builder, inputs[0])?])))
    }

    /// A copy in which the rule computes the value or node `name`, and its result takes over the value's names.
    ///
    /// The rule gets the [inputs](Node::inputs) of the module, or else of the node that computed it.
    pub fn replace(&self, name: &str, rule: impl FnOnce(&Builder, &[Var]) -> Result<Var>) -> Result<Self> {
        let value = self.locate(name)?;
        let module =
            self.node(name).ok().filter(|node| node.origin.operator == "module" && node.outputs.contains(&value));
        let (after, inputs) =
            (self.source(value), module.map_or_else(|| self.inputs_behind(value), |node| node.inputs));
        let rewrite = Rewrite { after, inputs, targets: vec![value], names: Names::Move };
        rewrite.apply(self, name, Box::new(|builder, inputs| Ok(vec![rule(builder, inputs)?])))
    }

    /// A copy in which the rule computes all the [outputs](Node::outputs) of a node from its inputs.
    pub fn replace_node(&self, name: &str, rule: impl FnOnce(&Builder, &[Var]) -> Result<Vec<Var>>) -> Result<Self> {
        let Node { instructions, inputs, outputs, .. } = self.node(name)?;
        let last = instructions[instructions.len() - 1];
        let reads_early = |index: usize| {
            !instructions.contains(&index) && self.instructions[index].operands.iter().any(|x| outputs.contains(x))
        };
        ensure!(
            !(instructions[0]..last).any(reads_early),
            "node {name:?} is read before it ends, perhaps because two nodes have that name; replace its values instead"
        );
        let rewrite = Rewrite { after: Source::Instruction(last), inputs, targets: outputs, names: Names::Move };
        rewrite.apply(self, name, Box::new(rule))
    }

    /// A copy in which the bank `name` holds `tensor`. For a [folded](crate::Mark::Folded) bank, the model is imported
    /// again.
    pub fn with_bank(&self, name: &str, tensor: impl Into<Constant>) -> Result<Self> {
        self.clone().holding(name, tensor.into())
    }

    /// Whether both have the same bindings, in any order: names, kinds, types, provenance and stored bits.
    pub fn same_bindings(&self, other: &Self) -> bool {
        let has_twin = |ours: &Binding| {
            other.names.get(&ours.name).is_some_and(|&value| {
                let Source::Binding(index) = other.source(value) else { return false };
                let theirs = &other.bindings[index];
                (&ours.name, self.type_of(ours.value), &ours.metadata, &ours.kind)
                    == (&theirs.name, other.type_of(value), &theirs.metadata, &theirs.kind)
            })
        };
        self.bindings.len() == other.bindings.len() && self.bindings.iter().all(has_twin)
    }
}
