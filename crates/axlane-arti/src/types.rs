//! ARTI's tensor types, which say more than the IR's: every axis has a name, and there is a domain.

use std::fmt;

use axlane_ir::{Attribute, DType, printable};

use crate::{Result, json::Json, references};

pub(crate) const ANONYMOUS: &str = "anonymous";

/// Axis names and symbols.
pub(crate) fn identifier(text: &str) -> Result<&str> {
    ensure!(is_word(text, "_"), "expected a letter and then letters, digits or _, found {text:?}");
    Ok(text)
}

/// The names of bindings, partitions, bundles and members.
pub(crate) fn name(text: &str) -> Result<&str> {
    ensure!(is_word(text, "_.-"), "expected a letter and then letters, digits, _, . or -, found {text:?}");
    Ok(text)
}

fn is_word(text: &str, marks: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Size {
    Fixed(i64),
    Symbol(String),
}

impl Size {
    pub(crate) const ONE: Self = Self::Fixed(1);

    pub(crate) fn from_attribute(attribute: &Attribute) -> Result<Self> {
        match attribute {
            &Attribute::Int(size @ 1..) => Ok(Self::Fixed(size)),
            Attribute::Text(symbol) => Ok(Self::Symbol(identifier(symbol)?.to_owned())),
            other => bail!("expected a size of at least 1 or a symbol, found {}", Json::from(other).compact()),
        }
    }

    pub(crate) fn to_attribute(&self) -> Attribute {
        match self {
            Self::Fixed(size) => Attribute::Int(*size),
            Self::Symbol(symbol) => Attribute::Text(symbol.clone()),
        }
    }

    pub(crate) fn fixed(&self) -> Option<i64> {
        if let Self::Fixed(size) = self { Some(*size) } else { None }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Symbol(symbol) => symbol.fmt(f),
        }
    }
}

/// An element type. `None` is `floating`: whichever float the caller binds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Element(pub(crate) Option<DType>);

impl Element {
    pub(crate) const FLOATING: Self = Self(None);
    pub(crate) const INT: Self = Self(Some(DType::I64));
    pub(crate) const BOOL: Self = Self(Some(DType::Bool));

    const NAMES: [(&str, Self); 7] = [
        ("float16", Self(Some(DType::F16))),
        ("bfloat16", Self(Some(DType::BF16))),
        ("float32", Self(Some(DType::F32))),
        ("float64", Self(Some(DType::F64))),
        ("floating", Self::FLOATING),
        ("int64", Self::INT),
        ("boolean", Self::BOOL),
    ];

    pub(crate) fn named(name: &str) -> Result<Self> {
        let Some(&(_, element)) = Self::NAMES.iter().find(|(other, _)| *other == name) else {
            bail!("expected one of {:?}, found {name:?}", Self::NAMES.map(|(name, _)| name));
        };
        Ok(element)
    }

    pub(crate) fn of(dtype: DType) -> Result<Self> {
        ensure!(Self::NAMES.iter().any(|(_, element)| element.0 == Some(dtype)), "ARTI has no element type {dtype}");
        Ok(Self(Some(dtype)))
    }

    pub(crate) fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, other)| *other == self).map_or("", |(name, _)| name)
    }

    pub(crate) fn is_float(self) -> bool {
        self.0.is_none_or(DType::is_float)
    }
}

pub(crate) type Axes = Vec<(String, Size)>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TensorType {
    pub(crate) axes: Axes,
    pub(crate) element: Element,
    pub(crate) domain: String,
}

impl TensorType {
    /// The same element type and domain under other axes, whose names must be distinct.
    pub(crate) fn with_axes(&self, axes: Axes) -> Result<Self> {
        let mut seen = std::collections::HashSet::new();
        for (name, _) in &axes {
            ensure!(seen.insert(name), "there would be two axes named {name}");
        }
        Ok(Self { axes, element: self.element, domain: self.domain.clone() })
    }

    pub(crate) fn with_element(&self, element: Element) -> Self {
        Self { element, ..self.clone() }
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.axes.iter().map(|(name, _)| name.clone()).collect()
    }

    pub(crate) fn size(&self, name: &str) -> Option<&Size> {
        self.axes.iter().find(|(other, _)| other == name).map(|(_, size)| size)
    }

    pub(crate) fn position(&self, name: &str) -> Result<usize> {
        let Some(position) = self.axes.iter().position(|(other, _)| other == name) else {
            bail!("{self} has no axis {name:?}");
        };
        Ok(position)
    }

    /// The product of the fixed sizes, which saturates.
    pub(crate) fn fixed_count(&self) -> i128 {
        self.axes.iter().filter_map(|(_, size)| size.fixed()).fold(1, |count, size| count.saturating_mul(size.into()))
    }

    pub(crate) fn is_fixed(&self) -> bool {
        self.axes.iter().all(|(_, size)| size.fixed().is_some())
    }

    pub(crate) fn to_json(&self) -> Json {
        Json::Object(vec![
            ("schema_ref", (&references::full(references::TYPE)).into()),
            ("axes", Json::list(&self.names())),
            ("sizes", Json::list(self.axes.iter().map(|(_, size)| Json::from(&size.to_attribute())))),
            ("dtype", self.element.name().into()),
            ("domain", (&self.domain).into()),
        ])
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axes: Vec<_> = self.axes.iter().map(|(name, size)| format!("{name}={size}")).collect();
        write!(f, "{}[{}]", self.element.name(), axes.join(", "))?;
        if self.domain == ANONYMOUS { Ok(()) } else { write!(f, " in domain \"{}\"", printable(&self.domain)) }
    }
}
