//! Writing a program's instructions in order, under the names that they had.

use std::collections::HashSet;

use axlane_ir::{Assembler, Instruction, Op, Program, Type, Value};

use super::{
    blocks, formulas, nodes,
    writer::{Wire, Writer},
};
use crate::{Problem, error::Result, graph::Graph};

impl Writer {
    /// The name that each value keeps, if any. An output's name is the output's alone.
    pub(super) fn names_of<'p>(&self, program: &'p Program) -> Vec<Option<&'p str>> {
        let outputs = program.outputs().iter().map(|output| (output.name.as_str(), output.value));
        let (returned, taken): (HashSet<_>, HashSet<_>) = outputs.clone().map(|pair| (pair, pair.0)).unzip();
        let is_free = |pair: &(&str, Value)| !pair.0.is_empty() && (returned.contains(pair) || !taken.contains(pair.0));
        let bindings = program.bindings().iter().map(|binding| (binding.name.as_str(), binding.value));
        let both = program.names().filter(|pair| returned.contains(pair));
        let mut names = vec![None; program.value_count()];
        for (name, value) in bindings.chain(both).chain(program.names()).chain(outputs).filter(is_free) {
            names[value.index()].get_or_insert(name);
        }
        names
    }

    /// Writes the whole program, whose bindings are in `wires`. It carries on past the instructions that fail.
    pub(super) fn main_graph(
        &self,
        program: &Program,
        wires: Vec<Option<Wire>>,
        names: &[Option<&str>],
    ) -> Result<Vec<Wire>> {
        self.instructions(program, wires, Some(names))
    }

    /// Writes a body in the present graph, and gives its outputs.
    pub(super) fn inline(&self, body: &Program, arguments: &[Wire]) -> Result<Vec<Wire>> {
        let mut wires = vec![None; body.value_count()];
        for (input, argument) in body.inputs().zip(arguments) {
            let wire = Wire { ty: body.type_of(input.value).clone(), ..argument.clone() };
            self.learn_sizes(&wire, &|_| true);
            wires[input.value.index()] = Some(wire);
        }
        for binding in body.bindings() {
            if let Some(stored) = binding.stored() {
                let (name, ty) = (self.literal(stored)?, body.type_of(binding.value).clone());
                wires[binding.value.index()] = Some(Wire { name, ty, constant: Some(stored.clone()) });
            }
        }
        self.instructions(body, wires, None)
    }

    fn instructions(
        &self,
        program: &Program,
        mut wires: Vec<Option<Wire>>,
        names: Option<&[Option<&str>]>,
    ) -> Result<Vec<Wire>> {
        let find = |wires: &[Option<Wire>], value: &Value| {
            wires[value.index()].clone().ok_or_else(|| failure!("a value is used before it is defined"))
        };
        let returned: Vec<_> = program.outputs().iter().map(|output| output.value).collect();
        let needed = program.instructions().iter().zip(program.needed_for(&returned));
        let mut needed: Vec<_> = needed.filter_map(|(instruction, needed)| needed.then_some(instruction)).collect();
        let read: HashSet<_> =
            needed.iter().flat_map(|step| operands_of(program, step)).chain(returned.clone()).collect();
        needed.retain(|step| !matches!(step.op, Op::Decode { .. }) || read.contains(&step.results[0]));
        let enclosing = self.state.borrow().origin.clone();
        for group in needed.chunk_by(|a, b| a.origin == b.origin) {
            self.state.borrow_mut().origin = group[0].origin.clone().or_else(|| enclosing.clone());
            let start = self.node_count();
            for &instruction in group {
                let operands = operands_of(program, instruction);
                let operands = operands.iter().map(|x| find(&wires, x)).collect::<Result<Vec<_>>>()?;
                let results = match self.instruction(program, instruction, &operands, names) {
                    Err(cause) if names.is_some() => self.placeholders(program, instruction, cause),
                    Err(cause) if instruction.origin.is_some() => return Err(cause.at(instruction.describe())),
                    results => results?,
                };
                instruction.results.iter().zip(results).for_each(|(value, wire)| wires[value.index()] = Some(wire));
            }
            if group[0].origin.is_some() && self.node_count() > start {
                self.state.borrow_mut().origin.clone_from(&group[0].origin);
                self.state.borrow_mut().name_last_node();
            }
        }
        self.state.borrow_mut().origin = enclosing;
        returned.iter().map(|value| find(&wires, value)).collect()
    }

    fn node_count(&self) -> usize {
        self.state.borrow().scope.nodes.len()
    }

    /// Reports a failure, and gives results that let the instructions after it be judged.
    fn placeholders(&self, program: &Program, instruction: &Instruction, cause: axlane_ir::Error) -> Vec<Wire> {
        let node = instruction.origin.as_deref().cloned();
        let cause = if node.is_some() { cause } else { cause.at(instruction.describe()) };
        self.state.borrow_mut().problems.push(Problem { node, cause: cause.to_string() });
        for symbol in instruction.op.defined_symbols() {
            self.define(symbol, super::sizes::SymbolSource::Axis(String::new(), 0));
        }
        instruction.results.iter().map(|&value| Wire::new(String::new(), program.type_of(value))).collect()
    }

    fn instruction(
        &self,
        program: &Program,
        instruction: &Instruction,
        operands: &[Wire],
        names: Option<&[Option<&str>]>,
    ) -> Result<Vec<Wire>> {
        let Instruction { op, results, .. } = instruction;
        let (types, start) =
            (results.iter().map(|&value| program.type_of(value)).collect::<Vec<_>>(), self.node_count());
        let mut written = match blocks::absorbed(program, instruction) {
            Some((decode, _)) => vec![self.with_decode(op, &operands[0], &decode.op, &operands[1..])?],
            None => self.operation(op, operands, &types)?,
        };
        for (position, value) in results.iter().enumerate() {
            if let Some(name) = names.and_then(|names| names[value.index()]) {
                let old = written[position].clone();
                match self.rename(&old, name, start) {
                    true => written.iter_mut().filter(|other| **other == old).for_each(|other| *other = name.into()),
                    false => self.alias(&old, name),
                }
                written[position] = name.to_owned();
            }
        }
        let constant = results.first().and_then(|&value| program.constant(value));
        let wire = |(name, ty): (String, &Type)| Wire { name, ty: ty.clone(), constant: constant.cloned() };
        let wires: Vec<_> = written.into_iter().zip(types).map(wire).collect();
        if !wires.is_empty() {
            self.forget(op.defined_symbols());
            wires.iter().for_each(|wire| self.learn_sizes(wire, &|symbol| op.defined_symbols().contains(symbol)));
        }
        Ok(wires)
    }

    /// Renames an output of the latest node, if that is new since `start` and nothing refers to the old name.
    pub(super) fn rename(&self, old: &str, new: &str, start: usize) -> bool {
        let state = &mut *self.state.borrow_mut();
        let latest = state.scope.nodes[start..].last_mut().filter(|_| !state.pinned.contains(old));
        let output = latest.and_then(|node| node.output.iter_mut().find(|output| *output == old));
        let renamed = output.map(|output| *output = new.to_owned()).is_some();
        state.pinned.extend(renamed.then(|| new.to_owned()));
        renamed
    }

    /// Writes one operation, and gives the names of its results.
    pub(super) fn operation(&self, op: &Op, operands: &[Wire], results: &[&Type]) -> Result<Vec<String>> {
        let names = |wires: Vec<Wire>| wires.into_iter().map(|wire| wire.name).collect();
        results.iter().try_for_each(|ty| self.check_type(ty))?;
        if let Some(empty) = nodes::without_elements(self, op, results)? {
            return Ok(empty);
        }
        let graph = Graph::default();
        let inputs = graph.edit(|asm| declare(asm, operands))?;
        let values: Vec<_> = inputs.iter().map(|&value| graph.val(value)).collect();
        if let Some(result) = formulas::restate(self.opset, op, &values, operands, results)? {
            return self.inline(&graph.finish(&[("", result.value)], &[])?, operands).map(names);
        }
        if let Some(written) = nodes::write(self, op, operands, results)? {
            return Ok(written);
        }
        let mut asm = Assembler::new();
        let inputs = declare(&mut asm, operands)?;
        let Some(parts) = asm.decompose(op, &inputs)? else { bail!("{} has no counterpart in ONNX", op.name()) };
        parts.iter().enumerate().try_for_each(|(position, &part)| asm.output(&position.to_string(), part))?;
        self.inline(&asm.finish(), operands).map(names)
    }
}

/// What an instruction's nodes read. Those of a `Decode` that it absorbs follow its other operand.
fn operands_of(program: &Program, instruction: &Instruction) -> Vec<Value> {
    match blocks::absorbed(program, instruction) {
        Some((decode, position)) => [&[instruction.operands[1 - position]], &decode.operands[..]].concat(),
        None => instruction.operands.clone(),
    }
}

/// Declares an input for each of `operands`.
pub(super) fn declare(asm: &mut Assembler, operands: &[Wire]) -> Result<Vec<Value>> {
    operands.iter().enumerate().map(|(position, wire)| asm.input(&position.to_string(), wire.ty.clone())).collect()
}
