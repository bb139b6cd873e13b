//! The graph under construction: its nodes, its weights and their names.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use axlane_ir::{Constant, DType, Dim, Encoding, Origin, Program, Symbol, Type};
use axlane_tensor::{SharedBytes, Tensor};
use prost::bytes::Bytes;

use super::{
    elements::{element_code, first_opset, packed, tensor_header},
    sizes::SymbolSource,
};
use crate::{
    Problem,
    error::Result,
    file::proto::{self, kind},
};

/// Larger literals are initializers, which can be external.
const MAX_NODE_LITERAL_BYTES: usize = 1024;

/// A value of the ONNX graph.
#[derive(Clone)]
pub(super) struct Wire {
    pub(super) name: String,
    pub(super) ty: Type,
    /// Its elements, if it is a literal or a weight.
    pub(super) constant: Option<Constant>,
}

impl Wire {
    pub(super) fn new(name: String, ty: &Type) -> Self {
        Self { name, ty: ty.clone(), constant: None }
    }
}

/// The names in use, each with the last number that was tried after it.
#[derive(Default)]
struct Names(HashMap<String, usize>);

impl Names {
    fn fresh(&mut self, hint: &str) -> String {
        let (mut name, mut number) = (hint.to_owned(), self.0.get(hint).copied().unwrap_or(0));
        while name.is_empty() || self.0.contains_key(&name) {
            number += 1;
            name = format!("{hint}_{number}");
        }
        self.0.insert(name.clone(), 0);
        self.0.insert(hint.to_owned(), number);
        name
    }
}

/// What belongs to one graph: the main one, or a body.
#[derive(Default)]
pub(super) struct Scope {
    pub(super) nodes: Vec<proto::Node>,
    /// The `i64` vectors that hold these sizes.
    pub(super) vectors: HashMap<Vec<Dim>, String>,
    pub(super) symbols: HashMap<Symbol, SymbolSource>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) scope: Scope,
    pub(super) origin: Option<Arc<Origin>>,
    /// The values whose names must stay: sizes are read from them, or the program chose them.
    pub(super) pinned: HashSet<String>,
    pub(super) problems: Vec<Problem>,
    pub(super) domains: BTreeSet<String>,
    /// The encodings whose functions are called.
    pub(super) decoders: BTreeSet<Encoding>,
    weights: Vec<(proto::Tensor, SharedBytes)>,
    value_names: Names,
    node_names: Names,
    /// The names of origins that no node has yet.
    unclaimed: HashSet<String>,
}

/// Everything that was written.
pub(super) struct Written {
    pub(super) nodes: Vec<proto::Node>,
    pub(super) weights: Vec<(proto::Tensor, SharedBytes)>,
    pub(super) domains: BTreeSet<String>,
    /// The encodings whose functions are called.
    pub(super) decoders: BTreeSet<Encoding>,
    pub(super) problems: Vec<Problem>,
}

/// Adds nodes through a shared reference, so that calls nest.
pub(super) struct Writer {
    pub(super) opset: i64,
    pub(super) state: RefCell<State>,
}

impl Writer {
    pub(super) fn new(program: &Program, opset: i64) -> Self {
        let mut state = State::default();
        let values = program.names().map(|(name, _)| name).chain(program.outputs().iter().map(|x| x.name.as_str()));
        state.value_names.0.extend(values.map(|name| (name.to_owned(), 0)));
        let ports = program.input_ports().into_iter().chain(program.output_ports());
        state.value_names.0.extend(ports.map(|port| (port.name, 0)));
        let mut programs = vec![program];
        while let Some(next) = programs.pop() {
            for instruction in next.instructions() {
                state.unclaimed.extend(instruction.origin.iter().map(|origin| origin.name.clone()));
                programs.extend(instruction.op.bodies().iter().map(|body| &**body));
            }
        }
        state.unclaimed.remove("");
        state.node_names.0.extend(state.unclaimed.iter().map(|name| (name.clone(), 0)));
        Self { opset, state: RefCell::new(state) }
    }

    pub(super) fn finish(self) -> Written {
        let State { scope, weights, domains, decoders, problems, .. } = self.state.into_inner();
        Written { nodes: scope.nodes, weights, domains, decoders, problems }
    }

    /// Fails if the opset lacks the element type.
    pub(super) fn check_type(&self, Type { dtype, .. }: &Type) -> Result<()> {
        element_code(*dtype)?;
        let first = first_opset(*dtype).unwrap_or_default();
        ensure!(first <= self.opset, "values of {dtype} need opset {first}");
        Ok(())
    }

    pub(super) fn fresh_value(&self, hint: &str) -> String {
        self.state.borrow_mut().value_names.fresh(hint)
    }

    pub(super) fn add_weight(&self, header: proto::Tensor, stored: &Constant) -> Result<()> {
        self.state.borrow_mut().weights.push((header, packed(stored)?));
        Ok(())
    }

    pub(super) fn node(&self, operator: &str, inputs: &[&str]) -> String {
        self.node_with(operator, inputs, Vec::new())
    }

    pub(super) fn node_with(&self, operator: &str, inputs: &[&str], attributes: Vec<proto::Attribute>) -> String {
        self.node_giving(1, operator, inputs, attributes).remove(0)
    }

    /// Adds a node with `count` outputs. An operator outside the standard's domain has a qualified name.
    pub(super) fn node_giving(
        &self,
        count: usize,
        operator: &str,
        inputs: &[&str],
        attribute: Vec<proto::Attribute>,
    ) -> Vec<String> {
        let (domain, op_type) = operator.rsplit_once('.').unwrap_or(("", operator));
        let state = &mut *self.state.borrow_mut();
        state.domains.extend((!domain.is_empty()).then(|| domain.to_owned()));
        let name = state.node_names.fresh(&match state.origin.as_ref().filter(|origin| !origin.name.is_empty()) {
            Some(origin) => format!("{}/{op_type}", origin.name),
            None => op_type.to_owned(),
        });
        let output: Vec<_> = (0..count).map(|_| state.value_names.fresh(&format!("{name}_output"))).collect();
        let (input, op_type, domain) = (inputs.iter().map(|&x| x.to_owned()).collect(), op_type.into(), domain.into());
        let node =
            proto::Node { input, output: output.clone(), name, op_type, domain, attribute, ..Default::default() };
        state.scope.nodes.push(node);
        if state.origin.as_ref().is_some_and(|origin| origin.operator == operator) {
            state.name_last_node();
        }
        output
    }

    /// Gives a value a further name, which has been reserved.
    pub(super) fn alias(&self, value: &str, name: &str) {
        self.node("Identity", &[value]);
        self.state.borrow_mut().scope.nodes.last_mut().into_iter().for_each(|node| node.output[0] = name.to_owned());
    }

    pub(super) fn literal(&self, constant: &Constant) -> Result<String> {
        if constant.element_count() * constant.dtype().size() > MAX_NODE_LITERAL_BYTES {
            return self.weight(&self.fresh_value("literal"), Vec::new(), constant);
        }
        Ok(self.node_with("Constant", &[], vec![tensor("value", constant)?]))
    }

    pub(super) fn scalar(&self, dtype: DType, value: f64) -> Result<String> {
        self.literal(&Tensor::from_f64(dtype, &[], &[value])?.into())
    }

    /// ONNX's own cast, which is undefined for a float that its integer type does not hold.
    pub(super) fn cast(&self, x: &str, dtype: DType) -> Result<String> {
        Ok(self.node_with("Cast", &[x], vec![int("to", element_code(dtype)?.into())]))
    }

    pub(super) fn concat(&self, parts: &[String], axis: usize) -> String {
        self.node_with("Concat", &parts.iter().map(String::as_str).collect::<Vec<_>>(), vec![int("axis", axis as i64)])
    }

    /// A body with these inputs, whose nodes `fill` adds. It sees the values around it.
    pub(super) fn subgraph(
        &self,
        name: &str,
        inputs: &[Wire],
        fill: &dyn Fn() -> Result<Vec<Wire>>,
    ) -> Result<proto::Attribute> {
        let describe = |wire: &Wire| value_info(&wire.name, &wire.ty, &|_, _| None);
        let output = |wire: &Wire| describe(&Wire::new(self.node("Identity", &[&wire.name]), &wire.ty));
        // A body's outputs must be distinct, and its own.
        self.body(name, inputs.iter().map(describe).collect::<Result<_>>()?, &|| fill()?.iter().map(output).collect())
    }

    /// The same, for any kinds of value.
    pub(super) fn body(
        &self,
        name: &str,
        input: Vec<proto::ValueInfo>,
        fill: &dyn Fn() -> Result<Vec<proto::ValueInfo>>,
    ) -> Result<proto::Attribute> {
        let symbols = self.state.borrow().scope.symbols.clone();
        let outer = std::mem::replace(&mut self.state.borrow_mut().scope, Scope { symbols, ..Scope::default() });
        let output = fill();
        let node = std::mem::replace(&mut self.state.borrow_mut().scope, outer).nodes;
        let graph = proto::Graph { node, name: text(name), input, output: output?, ..Default::default() };
        Ok(proto::Attribute { g: Some(Box::new(graph)), ..attribute(name, kind::GRAPH) })
    }
}

impl State {
    /// Gives the latest node the name and notes of its origin, unless another node has them.
    pub(super) fn name_last_node(&mut self) {
        const DOC: &str = "onnx.doc_string";
        if let Some((origin, node)) = self.origin.as_ref().zip(self.scope.nodes.last_mut())
            && self.unclaimed.remove(&origin.name)
        {
            node.name.clone_from(&origin.name);
            node.doc_string = text(origin.metadata.get(DOC).map_or("", String::as_str));
            node.metadata_props = entries(origin.metadata.iter().filter(|(key, _)| *key != DOC));
        }
    }
}

pub(super) fn text(text: &str) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}

pub(super) fn entries<'a>(notes: impl Iterator<Item = (&'a String, &'a String)>) -> Vec<proto::Entry> {
    notes.map(|(key, value)| proto::Entry { key: text(key), value: text(value) }).collect()
}

/// A value's declaration. `size_name` is asked about each axis whose size is not fixed.
pub(super) fn value_info(
    name: &str,
    ty: &Type,
    size_name: &dyn Fn(usize, &Dim) -> Option<String>,
) -> Result<proto::ValueInfo> {
    let dimension = |(position, axis): (usize, &axlane_ir::Axis)| proto::Dimension {
        dim_value: axis.size.as_fixed(),
        dim_param: axis.size.as_fixed().map_or_else(|| size_name(position, &axis.size), |_| None).unwrap_or_default(),
        denotation: text(axis.name.as_deref().unwrap_or_default()),
    };
    let shape = Some(proto::Shape { dim: ty.axes.iter().enumerate().map(dimension).collect() });
    let elem_type = element_code(ty.dtype).map_err(|cause| cause.at(format_args!("{name:?}")))?;
    let declared = proto::Type { tensor_type: Some(proto::TensorType { elem_type, shape }), ..Default::default() };
    Ok(proto::ValueInfo { name: name.to_owned(), declared: Some(declared), ..Default::default() })
}

pub(super) fn attribute(name: &str, kind: i32) -> proto::Attribute {
    proto::Attribute { name: name.to_owned(), kind, ..Default::default() }
}

pub(super) fn int(name: &str, value: i64) -> proto::Attribute {
    proto::Attribute { i: Some(value), ..attribute(name, kind::INT) }
}

pub(super) fn ints(name: &str, values: &[i64]) -> proto::Attribute {
    proto::Attribute { ints: values.to_vec(), ..attribute(name, kind::INTS) }
}

pub(super) fn float(name: &str, value: f64) -> proto::Attribute {
    proto::Attribute { f: Some(value as f32), ..attribute(name, kind::FLOAT) }
}

pub(super) fn word(name: &str, value: &str) -> proto::Attribute {
    proto::Attribute { s: Some(text(value)), ..attribute(name, kind::STRING) }
}

pub(super) fn tensor(name: &str, constant: &Constant) -> Result<proto::Attribute> {
    Ok(stored_tensor(name, tensor_header("", constant)?, &packed(constant)?))
}

pub(super) fn stored_tensor(name: &str, header: proto::Tensor, bytes: &[u8]) -> proto::Attribute {
    let stored = proto::Tensor { raw_data: Bytes::copy_from_slice(bytes), ..header };
    proto::Attribute { t: Some(Box::new(stored)), ..attribute(name, kind::TENSOR) }
}
