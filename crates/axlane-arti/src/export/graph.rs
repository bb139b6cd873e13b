//! Atoms under construction, each typed as it is added.

use std::collections::{HashMap, HashSet};

use axlane_ir::{Attribute, BindingKind, Constant, DType, Metadata};
use axlane_tensor::Tensor;

use super::distinct;
use crate::{
    Result,
    atom::Atom,
    document::Binding,
    notes::{self, Place},
    types::{ANONYMOUS, Axes, Element, Size, TensorType},
};

/// Something that can be an attribute.
pub(crate) trait Setting {
    fn attribute(&self) -> Attribute;
}

macro_rules! settings {
    ($($(<$item:ident>)? for $ty:ty: |$value:ident| $attribute:expr;)*) => {$(
        impl$(<$item: Setting>)? Setting for $ty {
            fn attribute(&self) -> Attribute {
                let $value = self;
                $attribute
            }
        }
    )*};
}

settings! {
    for i64: |number| Attribute::Int(*number);
    for &str: |text| Attribute::Text((*text).into());
    for String: |text| Attribute::Text(text.clone());
    for Size: |size| size.to_attribute();
    <T> for Vec<T>: |items| Attribute::List(items.iter().map(T::attribute).collect());
}

/// A position in [`Graph::nodes`].
pub(crate) type Id = usize;

pub(super) enum Node {
    Binding(Binding, Option<Constant>),
    Atom { atom: Atom, operands: Vec<Id>, ty: TensorType, place: Option<Place> },
}

pub(super) struct Graph {
    pub(super) nodes: Vec<Node>,
    taken_names: HashSet<String>,
    constants: HashMap<Constant, Vec<Id>>,
    constant_count: usize,
}

impl Graph {
    pub(super) fn new(binding_names: impl Iterator<Item = String>) -> Self {
        Self { nodes: Vec::new(), taken_names: binding_names.collect(), constants: HashMap::new(), constant_count: 0 }
    }

    pub(super) fn ty(&self, node: Id) -> &TensorType {
        let (Node::Binding(Binding { ty, .. }, _) | Node::Atom { ty, .. }) = &self.nodes[node];
        ty
    }

    pub(super) fn axes(&self, node: Id) -> Axes {
        self.ty(node).axes.clone()
    }

    pub(super) fn names(&self, node: Id) -> Vec<String> {
        self.ty(node).names()
    }

    pub(super) fn is_atom(&self, node: Id) -> bool {
        matches!(self.nodes[node], Node::Atom { .. })
    }

    /// A name that no other binding has.
    pub(super) fn new_name(&mut self, wanted: &str) -> String {
        let name = distinct(wanted, &|name| self.taken_names.contains(name));
        self.taken_names.insert(name.clone());
        name
    }

    pub(super) fn bind(&mut self, binding: Binding, stored: Option<Constant>) -> Result<Id> {
        self.nodes.push(Node::Binding(binding, stored));
        Ok(self.nodes.len() - 1)
    }

    pub(super) fn emit(&mut self, atom: Atom, operands: Vec<Id>, place: Option<Place>) -> Result<Id> {
        let types: Vec<_> = operands.iter().map(|&operand| self.ty(operand)).collect();
        let ty = atom.infer(&types).map_err(|error| error.at(format_args!("ARTI's {}", atom.kind.name())))?;
        self.nodes.push(Node::Atom { atom, operands, ty, place });
        Ok(self.nodes.len() - 1)
    }

    /// A bank that holds a literal, in the domain of `like`, and floating if that is.
    pub(super) fn constant(&mut self, tensor: Constant, axes: Axes, like: Option<Id>) -> Result<Id> {
        let like = like.map(|like| self.ty(like));
        let floats = tensor.dtype().is_float() && like.is_some_and(|like| like.element == Element::FLOATING);
        let element = if floats { Element::FLOATING } else { Element::of(tensor.dtype())? };
        let ty = TensorType { axes, element, domain: like.map_or(ANONYMOUS, |like| &like.domain).to_owned() };
        if let Some(&twin) = self.constants.get(&tensor).into_iter().flatten().find(|&&twin| *self.ty(twin) == ty) {
            return Ok(twin);
        }
        let is_finite = tensor.resident()?.view()?.to_f64_vec().iter().all(|value| value.is_finite());
        ensure!(is_finite, "it has a constant that is not finite, and ARTI refuses to run on those");
        self.constant_count += 1;
        let name = self.new_name(&format!("constant.{}", self.constant_count));
        self.constants.entry(tensor.clone()).or_default().push(self.nodes.len());
        self.bind(notes::binding(name, ty, &BindingKind::Bank(None), &Metadata::new())?, Some(tensor))
    }

    pub(super) fn number(&mut self, dtype: DType, value: f64, like: Option<Id>) -> Result<Id> {
        self.constant(Tensor::from_f64(dtype, &[], &[value])?.into(), Axes::new(), like)
    }

    // These four add nothing if they would change nothing.

    pub(super) fn reshape(&mut self, x: Id, axes: Axes) -> Result<Id> {
        if self.ty(x).axes == axes {
            return Ok(x);
        }
        let (names, sizes): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
        atom!(self, Reshape[x], output_axes = names, output_sizes = sizes)
    }

    pub(super) fn rename(&mut self, x: Id, names: &[String]) -> Result<Id> {
        self.reshape(x, names.iter().cloned().zip(self.axes(x).into_iter().map(|(_, size)| size)).collect())
    }

    pub(super) fn permute(&mut self, x: Id, order: Vec<String>) -> Result<Id> {
        if self.names(x) == order { Ok(x) } else { atom!(self, Permute[x], output_axes = order) }
    }

    pub(super) fn broadcast(&mut self, x: Id, axes: &Axes) -> Result<Id> {
        let (names, sizes): (Vec<_>, Vec<_>) = axes.iter().cloned().unzip();
        if axes.iter().all(|axis| self.ty(x).axes.contains(axis)) {
            return self.permute(x, names);
        }
        atom!(self, Broadcast[x], output_axes = names, output_sizes = sizes)
    }

    pub(super) fn scale(&mut self, x: Id, factor: Id) -> Result<Id> {
        atom!(self, Scale[x, factor], accumulation_dtype = "activation", factor_axes = self.names(factor))
    }
}
