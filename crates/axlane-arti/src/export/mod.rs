//! Any program as atoms: [`simplify`] leaves few operations, [`Lowering`] translates those, and [`arrange`] lists them.

mod arrange;
mod elementwise;
mod graph;
mod movement;
mod products;
mod simplify;
mod windows;

use std::collections::HashMap;

use axlane_ir::{Axis, Binding, Composite, Dim, Instruction, Mark, Op, Program, Type, Value};
pub(crate) use graph::Setting;
use graph::{Graph, Id};

use crate::{
    Formula, Result,
    atom::{Atom, Kind},
    body, notes,
    types::{Axes, Element, Size, TensorType, identifier, name},
};

pub(crate) fn formula(source: &Program) -> Result<Formula> {
    ensure!(!source.outputs().is_empty(), "it has no outputs");
    let program = &simplify::program(source)?;
    let graph = Graph::new(program.bindings().iter().map(|binding| binding.name.clone()));
    let mut lowering = Lowering { program, graph, nodes: HashMap::new(), sizes: HashMap::new(), renamed: Vec::new() };
    for binding in program.bindings() {
        let node = lowering.binding(binding).map_err(|error| error.at(format_args!("binding {:?}", binding.name)));
        lowering.nodes.insert(binding.value, node);
    }
    for instruction in program.instructions().iter().filter(|instruction| !matches!(instruction.op, Op::Constant(_))) {
        let node = lowering.instruction(instruction).map_err(|error| {
            let mut earlier = instruction.operands.iter().filter_map(|operand| lowering.nodes.get(operand));
            if earlier.any(|node| node.as_ref() == Err(&error)) { error } else { error.at(instruction.describe()) }
        });
        lowering.nodes.extend(instruction.results.iter().map(|&result| (result, node.clone())));
    }
    let mut outputs = Vec::new();
    for output in program.outputs() {
        let node = lowering.node(output.value)?;
        let node = lowering.named_as(node, program.type_of(output.value))?;
        // ARTI returns only the results of instructions, each once.
        let is_fit = lowering.graph.is_atom(node) && !outputs.contains(&node);
        let order = lowering.graph.names(node);
        outputs.push(if is_fit { node } else { atom!(lowering.graph, Permute[node], output_axes = order)? });
    }
    let mut formula = arrange::formula(&lowering.graph, &outputs, source)?;
    lowering.renamed.retain(|(_, new)| formula.document.bindings.iter().any(|binding| binding.name == *new));
    formula.renamed = lowering.renamed;
    Ok(formula)
}

/// Each value becomes a node with the same axes in the same order, though perhaps under other names.
struct Lowering<'a> {
    program: &'a Program,
    graph: Graph,
    /// A failure counts only once an output depends on it.
    nodes: HashMap<Value, Result<Id>>,
    /// The symbols that bindings and windows define.
    sizes: HashMap<Dim, Size>,
    renamed: Vec<(String, String)>,
}

/// `text` as an identifier that may also hold `marks`.
fn tidied(text: &str, marks: &str) -> String {
    let kept: String =
        text.chars().map(|c| if c.is_ascii_alphanumeric() || marks.contains(c) { c } else { '_' }).collect();
    if kept.starts_with(|c: char| c.is_ascii_alphabetic()) { kept } else { format!("v{kept}") }
}

/// `wanted`, with a number after it if it is taken.
fn distinct(wanted: &str, is_taken: &dyn Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{wanted}_{number}"));
    [wanted.to_owned()].into_iter().chain(numbered).find(|name| !is_taken(name)).unwrap_or_default()
}

/// A name for every axis: its own, where ARTI accepts that.
fn axis_names(axes: &[Axis]) -> Vec<String> {
    let mut names = Vec::<String>::new();
    for (position, axis) in axes.iter().enumerate() {
        let wanted = axis.name.as_deref().map_or_else(|| format!("A{position}"), |name| tidied(name, ""));
        names.push(distinct(&wanted, &|name| names.iter().any(|other| other == name)));
    }
    names
}

impl Lowering<'_> {
    fn size(&self, dim: &Dim) -> Result<Size> {
        match (dim.as_fixed(), self.sizes.get(dim)) {
            (Some(size @ 1..), _) => Ok(Size::Fixed(size)),
            (Some(_), _) => bail!("ARTI has no empty axes"),
            (None, Some(symbol)) => Ok(symbol.clone()),
            (None, None) => bail!("ARTI cannot express the size {dim}, which is neither a number nor an input's size"),
        }
    }

    /// The size for `dim`, which is a new symbol if it has none yet.
    fn define(&mut self, dim: &Dim, wanted: &str) -> Result<Size> {
        if dim.as_fixed().is_none() && !self.sizes.contains_key(dim) {
            let symbol = distinct(wanted, &|name| self.sizes.values().any(|size| size.to_string() == name));
            self.sizes.insert(dim.clone(), Size::Symbol(symbol));
        }
        self.size(dim)
    }

    fn axes(&self, axes: &[Axis]) -> Result<Axes> {
        axis_names(axes).into_iter().zip(axes).map(|(name, axis)| Ok((name, self.size(&axis.size)?))).collect()
    }

    fn binding(&mut self, binding: &Binding) -> Result<Id> {
        let declared = self.program.type_of(binding.value);
        let floats = binding.is(Mark::Floating) && declared.dtype.is_float();
        let element = if floats { Element::FLOATING } else { Element::of(declared.dtype)? };
        for dim in declared.sizes() {
            dim.as_symbol().map(|symbol| self.define(dim, &tidied(symbol.name(), ""))).transpose()?;
        }
        let ty = TensorType { axes: self.axes(&declared.axes)?, element, domain: notes::domain(binding) };
        let mut own = binding.name.clone();
        if name(&own).is_err() {
            own = self.graph.new_name(&tidied(&own, ".-"));
            self.renamed.push((binding.name.clone(), own.clone()));
        }
        self.graph.bind(notes::binding(own, ty, &binding.kind, &binding.metadata)?, binding.stored().cloned())
    }

    /// Reports an operand's own failure ahead of any that follows from it.
    fn check_lowered(&self, operands: &[Value]) -> Result<()> {
        operands.iter().filter_map(|x| self.nodes.get(x)).try_for_each(|node| node.clone().map(drop))
    }

    fn node(&mut self, value: Value) -> Result<Id> {
        self.node_beside(value, &[])
    }

    /// A literal takes the domain of the first of `others` that is not one, and is floating if that is.
    fn node_beside(&mut self, value: Value, others: &[Value]) -> Result<Id> {
        let Some(Instruction { op: Op::Constant(literal), .. }) = self.program.producer(value) else {
            return self.nodes[&value].clone();
        };
        let like = others.iter().find_map(|other| self.nodes.get(other)?.clone().ok());
        self.graph.constant(literal.clone(), self.axes(&self.program.type_of(value).axes)?, like)
    }

    /// `node` with the axis names of `ty`, if that has them all.
    fn named_as(&mut self, node: Id, ty: &Type) -> Result<Id> {
        let is_named = ty.axes.iter().all(|axis| axis.name.as_deref().is_some_and(|name| identifier(name).is_ok()));
        if is_named { self.graph.rename(node, &axis_names(&ty.axes)) } else { Ok(node) }
    }

    fn instruction(&mut self, instruction: &Instruction) -> Result<Id> {
        let Instruction { op, operands, results, .. } = instruction;
        let &[result] = &results[..] else { return no_atom(op) };
        let result = self.program.type_of(result);
        match op {
            Op::Composite(composite) => self.imported(composite, instruction, result),
            Op::Unary(function) => self.unary(*function, operands[0]),
            Op::Binary(function) => self.binary(*function, operands, result),
            Op::Select => self.select(operands, result),
            Op::Cast(dtype) => self.cast(operands[0], *dtype),
            Op::Softmax { axis, .. } => self.softmax(operands[0], *axis),
            Op::Reduce { reduction, axes, keep } => self.reduce(operands[0], *reduction, axes, *keep),
            Op::Contract(labels) => self.contract(labels, operands),
            Op::Conv { windows, groups } => self.conv(operands, windows, *groups),
            Op::Pool { kind, windows } => self.pool(operands[0], *kind, windows),
            _ => self.movement(op, operands, result),
        }
    }

    /// An atom that was read from ARTI.
    fn imported(&mut self, composite: &Composite, instruction: &Instruction, result: &Type) -> Result<Id> {
        let atom = Atom { kind: Kind::named(&composite.name)?, attributes: composite.attributes.clone() };
        let types: Vec<_> = composite.body.inputs().map(|input| composite.body.type_of(input.value)).collect();
        let mut operands = Vec::new();
        for (&operand, ty) in instruction.operands.iter().zip(&types) {
            let node = self.node_beside(operand, &instruction.operands)?;
            operands.push(self.named_as(node, ty)?);
        }
        let node =
            self.graph.emit(atom.clone(), operands.clone(), instruction.origin.as_deref().and_then(notes::place))?;
        // It is the body that runs here, and a saved program can be edited by hand.
        let declared: Vec<_> = operands.iter().map(|&operand| self.graph.ty(operand)).collect();
        let has_names = |ty: &Type, own: &TensorType| {
            ty.axes.iter().map(|axis| axis.name.as_deref()).eq(own.axes.iter().map(|(name, _)| Some(name.as_str())))
        };
        let is_its_body = |generic| {
            body::of(&atom, &types, &declared, &result.axes, generic).is_ok_and(|body| body == *composite.body)
        };
        let all_named =
            has_names(result, self.graph.ty(node)) && types.iter().zip(&declared).all(|(a, b)| has_names(a, b));
        ensure!(
            all_named && (is_its_body(false) || is_its_body(true)),
            "its body is not that of its atom and attributes"
        );
        for (dim, (_, size)) in result.sizes().zip(&self.graph.ty(node).axes) {
            self.sizes.entry(dim.clone()).or_insert_with(|| size.clone());
        }
        Ok(node)
    }
}

fn no_atom<T>(op: &Op) -> Result<T> {
    bail!("ARTI has no atom for {op}")
}
