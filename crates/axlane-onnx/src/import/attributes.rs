//! A node's attributes. Each must be read, so that none is silently ignored.

use std::{cell::Cell, collections::BTreeMap};

use axlane_ir::{Attribute, Constant, DType, Real};
use axlane_tensor::Tensor;

use crate::{
    error::Result,
    file::{
        STRING, Tensors, element_type,
        proto::{self, kind},
    },
};

/// The attributes of a call to a model's function, by name.
pub(super) type Arguments<'m> = BTreeMap<&'m str, &'m proto::Attribute>;

pub(crate) struct Attributes<'m> {
    /// Each with whether it was read.
    entries: BTreeMap<&'m str, (&'m proto::Attribute, Cell<bool>)>,
    tensors: &'m Tensors<'m>,
}

/// Files before IR version 2 leave the kind out.
fn kind_of(attribute: &proto::Attribute) -> i32 {
    let present = [
        (attribute.f.is_some(), kind::FLOAT),
        (attribute.i.is_some(), kind::INT),
        (attribute.s.is_some(), kind::STRING),
        (attribute.t.is_some(), kind::TENSOR),
        (attribute.g.is_some(), kind::GRAPH),
        (!attribute.floats.is_empty(), kind::FLOATS),
        (!attribute.strings.is_empty(), kind::STRINGS),
    ];
    match attribute.kind {
        0 => present.into_iter().find(|&(is_set, _)| is_set).map_or(kind::INTS, |(_, kind)| kind),
        declared => declared,
    }
}

impl<'m> Attributes<'m> {
    pub(super) fn new(node: &'m proto::Node, arguments: &Arguments<'m>, tensors: &'m Tensors<'m>) -> Result<Self> {
        let mut entries = BTreeMap::new();
        for attribute in &node.attribute {
            let (name, reference) = (attribute.name.as_str(), attribute.ref_attr_name.as_str());
            if let Some(value) = if reference.is_empty() { Some(attribute) } else { arguments.get(reference).copied() }
            {
                ensure!(entries.insert(name, (value, Cell::new(false))).is_none(), "attribute {name:?} is given twice");
            }
        }
        Ok(Self { entries, tensors })
    }

    pub(super) fn check_all_read(&self) -> Result<()> {
        match self.entries.iter().find(|(_, (_, read))| !read.get()) {
            Some((name, _)) => bail!("attribute {name:?} is not supported"),
            None => Ok(()),
        }
    }

    /// Accepts attributes that cannot change the result.
    pub(crate) fn ignore(&self, names: &[&str]) {
        names.iter().filter_map(|name| self.entries.get(name)).for_each(|(_, read)| read.set(true));
    }

    pub(super) fn take_all(&self) -> Arguments<'m> {
        self.entries.values().for_each(|(_, read)| read.set(true));
        self.entries.iter().map(|(&name, &(attribute, _))| (name, attribute)).collect()
    }

    fn get(&self, name: &str, kind: i32, expected: &str) -> Result<Option<&'m proto::Attribute>> {
        let Some((attribute, read)) = self.entries.get(name) else { return Ok(None) };
        ensure!(kind_of(attribute) == kind, "attribute {name:?} must be {expected}");
        read.set(true);
        Ok(Some(attribute))
    }

    pub(crate) fn optional_int(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.get(name, kind::INT, "an integer")?.map(|attribute| attribute.i.unwrap_or(0)))
    }

    pub(crate) fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub(crate) fn required_int(&self, name: &str) -> Result<i64> {
        required(name, self.optional_int(name)?)
    }

    /// A count of at least 1, which is required if it has no default.
    pub(crate) fn positive(&self, name: &str, default: Option<usize>) -> Result<usize> {
        match self.optional_int(name)? {
            Some(value) => positive(name, value),
            None => required(name, default),
        }
    }

    pub(crate) fn flag(&self, name: &str, default: bool) -> Result<bool> {
        match self.int(name, default.into())? {
            value @ (0 | 1) => Ok(value == 1),
            value => bail!("attribute {name:?} is {value}, expected 0 or 1"),
        }
    }

    /// An element type; 0 stands for none.
    pub(crate) fn dtype(&self, name: &str) -> Result<Option<DType>> {
        self.optional_int(name)?.filter(|&code| code != 0).map(element_type).transpose()
    }

    pub(crate) fn optional_float(&self, name: &str) -> Result<Option<f64>> {
        Ok(self.get(name, kind::FLOAT, "a float")?.map(|attribute| attribute.f.unwrap_or(0.0).into()))
    }

    pub(crate) fn float(&self, name: &str, default: f32) -> Result<f64> {
        Ok(self.optional_float(name)?.unwrap_or(default.into()))
    }

    pub(crate) fn ints(&self, name: &str) -> Result<Option<&'m [i64]>> {
        Ok(self.get(name, kind::INTS, "a list of integers")?.map(|attribute| &attribute.ints[..]))
    }

    /// `count` numbers of at least 1, all 1 by default.
    pub(crate) fn steps(&self, name: &str, count: usize) -> Result<Vec<usize>> {
        let Some(values) = self.ints(name)? else { return Ok(vec![1; count]) };
        ensure!(values.len() == count, "attribute {name:?} has {} values, expected {count}", values.len());
        values.iter().map(|&value| positive(name, value)).collect()
    }

    pub(crate) fn floats(&self, name: &str) -> Result<Option<&'m [f32]>> {
        Ok(self.get(name, kind::FLOATS, "a list of floats")?.map(|attribute| &attribute.floats[..]))
    }

    pub(crate) fn text(&self, name: &str) -> Result<Option<String>> {
        Ok(self
            .get(name, kind::STRING, "a string")?
            .map(|attribute| proto::text(attribute.s.as_deref().unwrap_or(b""))))
    }

    pub(crate) fn texts(&self, name: &str) -> Result<Option<Vec<String>>> {
        let list = self.get(name, kind::STRINGS, "a list of strings")?;
        Ok(list.map(|attribute| attribute.strings.iter().map(|text| proto::text(text)).collect()))
    }

    /// One of `choices`, the first by default.
    pub(crate) fn choice(&self, name: &str, choices: &[&'static str]) -> Result<&'static str> {
        let Some(text) = self.text(name)? else { return Ok(choices[0]) };
        let found = choices.iter().copied().find(|&choice| choice == text);
        found.ok_or_else(|| failure!("attribute {name:?} is {text:?}, expected one of {}", choices.join(", ")))
    }

    pub(crate) fn tensor(&self, name: &str) -> Result<Option<Constant>> {
        let tensor = self.get(name, kind::TENSOR, "a tensor")?.and_then(|attribute| attribute.t.as_deref());
        tensor.map(|tensor| self.tensors.constant(tensor)).transpose()
    }

    /// The codes of a string, of a list of them or of a tensor of them. `None` for an attribute of any other kind.
    pub(super) fn codes(&self, name: &str) -> Result<Option<Constant>> {
        let Some((attribute, read)) = self.entries.get(name) else { return Ok(None) };
        let list = |shape: &[usize], strings: &[_]| Tensor::from_slice(shape, &self.tensors.codes(strings));
        let codes = match (kind_of(attribute), &attribute.t) {
            (kind::STRING, _) => list(&[], &[attribute.s.clone().unwrap_or_default()])?.into(),
            (kind::STRINGS, _) => list(&[attribute.strings.len()], &attribute.strings)?.into(),
            (kind::TENSOR, Some(tensor)) if tensor.data_type == STRING => self.tensors.constant_or_codes(tensor)?,
            _ => return Ok(None),
        };
        read.set(true);
        Ok(Some(codes))
    }

    pub(crate) fn code(&self, string: &str) -> i64 {
        self.tensors.vocabulary.borrow_mut().code(string)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    pub(crate) fn declared_type(&self, name: &str) -> Result<Option<&'m proto::Type>> {
        Ok(self.get(name, kind::TYPE, "a type")?.and_then(|attribute| attribute.tp.as_deref()))
    }

    pub(super) fn subgraph(&self, name: &str) -> Result<&'m proto::Graph> {
        required(name, self.get(name, kind::GRAPH, "a graph")?.and_then(|attribute| attribute.g.as_deref()))
    }

    /// All of them, as a custom operator takes them.
    pub(super) fn to_settings(&self) -> Result<BTreeMap<String, Attribute>> {
        let real = |&value: &f32| Attribute::Float(Real(value.into()));
        let convert = |name: &str, attribute: &proto::Attribute| {
            Ok(match kind_of(attribute) {
                kind::INT => Attribute::Int(attribute.i.unwrap_or(0)),
                kind::FLOAT => real(&attribute.f.unwrap_or(0.0)),
                kind::STRING => Attribute::Text(required(name, self.text(name)?)?),
                kind::TENSOR => Attribute::Tensor(required(name, self.tensor(name)?)?),
                kind::INTS => Attribute::List(attribute.ints.iter().copied().map(Attribute::Int).collect()),
                kind::FLOATS => Attribute::List(attribute.floats.iter().map(real).collect()),
                kind::STRINGS => {
                    Attribute::List(attribute.strings.iter().map(|text| Attribute::Text(proto::text(text))).collect())
                }
                _ => bail!("attribute {name:?} is of a kind that a custom operator cannot take"),
            })
        };
        self.take_all().into_iter().map(|(name, attribute)| Ok((name.to_owned(), convert(name, attribute)?))).collect()
    }
}

pub(crate) fn required<T>(name: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| failure!("attribute {name:?} is missing"))
}

fn positive(name: &str, value: i64) -> Result<usize> {
    ensure!((1..=i32::MAX.into()).contains(&value), "attribute {name:?} has {value}, expected 1 to {}", i32::MAX);
    Ok(value as usize)
}
