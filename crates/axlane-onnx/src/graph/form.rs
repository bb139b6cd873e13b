//! What is known of a value that passes into or out of a body, and the tensors that it passes as.

use std::fmt;

use axlane_ir::{DType, Dim, MAX_RANK, Structure, Symbol, Type};

use super::{Graph, List, Val};
use crate::error::Result;

/// What the tensors of a value have in common.
#[derive(Clone, PartialEq)]
pub(crate) enum Shapes {
    /// There is no tensor.
    None,
    /// `None` for a size that may vary.
    Ranked(Vec<Option<Dim>>),
    Unknown,
}

impl Shapes {
    pub(crate) fn of(x: Val) -> Self {
        Self::Ranked(x.dims().into_iter().map(Some).collect())
    }

    pub(crate) fn join(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::None, only) | (only, Self::None) => only.clone(),
            (Self::Ranked(a), Self::Ranked(b)) if a.len() == b.len() => {
                Self::Ranked(a.iter().zip(b).map(|(a, b)| a.clone().filter(|_| a == b)).collect())
            }
            _ => Self::Unknown,
        }
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct Form {
    pub(crate) structure: Structure,
    pub(crate) dtype: DType,
    pub(crate) shapes: Shapes,
    /// Whether `shapes` rests on a declaration, which a run must check before it relies on it.
    pub(crate) is_claimed: bool,
}

impl Form {
    pub(crate) fn of(x: Val) -> Self {
        let plain =
            || Self { structure: Structure::Tensor, dtype: x.dtype(), shapes: Shapes::of(x), is_claimed: false };
        x.list().map_or_else(plain, |list| list.form)
    }

    /// A form that holds the values of both, if there is one.
    pub(crate) fn join(&self, other: &Self) -> Option<Self> {
        let (wider, narrower) = if self.structure.is_optional() { (self, other) } else { (other, self) };
        let shapes = self.shapes.join(&other.shapes);
        let fits = self.dtype == other.dtype
            && unwrapped(wider.structure) == unwrapped(narrower.structure)
            && !(wider.structure == Structure::Tensor && shapes == Shapes::Unknown);
        fits.then(|| Self { shapes, is_claimed: self.is_claimed || other.is_claimed, ..wider.clone() })
    }

    /// The same form without the sizes that are `forgotten`.
    pub(crate) fn forgetting(mut self, forgotten: &dyn Fn(&Dim) -> bool) -> Self {
        if let Shapes::Ranked(sizes) = &mut self.shapes {
            sizes.iter_mut().for_each(|size| drop(size.take_if(|size| forgotten(size))));
        }
        self
    }

    /// The types of the parts. Each size that may vary is a new symbol, which is added to `defines`.
    pub(crate) fn types(&self, graph: &Graph, defines: &mut Vec<Symbol>) -> Vec<Type> {
        let mut open = || graph.open_size(defines);
        if let (Structure::Tensor, Shapes::Ranked(sizes)) = (self.structure, &self.shapes) {
            return vec![Type::new(self.dtype, sizes.iter().map(|size| size.clone().unwrap_or_else(&mut open)))];
        }
        let mut types = vec![Type::new(self.dtype, [open()]), Type::new(DType::I64, [open(), MAX_RANK.into()])];
        types.extend(self.structure.is_optional().then(|| Type::fixed(DType::Bool, &[])));
        types
    }

    /// The tensors that hold `x`, which must be of this form.
    pub(crate) fn parts<'g>(&self, x: Val<'g>) -> Result<Vec<Val<'g>>> {
        if self.structure == Structure::Tensor {
            return Ok(vec![x]);
        }
        let list = List::wrapping(x)?;
        let mut parts = list.packed()?.to_vec();
        parts.extend(list.present.filter(|_| self.structure.is_optional()));
        Ok(parts)
    }

    /// The value that the next of `parts` hold.
    pub(crate) fn assemble<'g>(&self, parts: &mut dyn Iterator<Item = Val<'g>>) -> Result<Val<'g>> {
        let mut next = || parts.next().ok_or_else(|| failure!("a part of a value is missing"));
        if self.structure == Structure::Tensor {
            return next();
        }
        let list = List::from_packed(self.clone(), [next()?, next()?]);
        List { present: self.structure.is_optional().then(next).transpose()?, ..list }.held()
    }
}

/// What an optional value holds; anything else holds itself.
pub(crate) fn unwrapped(structure: Structure) -> Structure {
    match structure {
        Structure::OptionalTensor => Structure::Tensor,
        Structure::OptionalSequence => Structure::Sequence,
        plain => plain,
    }
}

impl fmt::Debug for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.structure != Structure::Tensor {
            write!(f, "{} of ", self.structure.name())?;
        }
        let Shapes::Ranked(sizes) = &self.shapes else { return write!(f, "{}", self.dtype) };
        let sizes: Vec<_> = sizes.iter().map(|size| size.as_ref().map_or("?".into(), Dim::to_string)).collect();
        write!(f, "{}[{}]", self.dtype, sizes.join(", "))
    }
}

impl Graph {
    /// A new symbol, for the operation with these `defines` to give a value.
    pub(crate) fn open_size(&self, defines: &mut Vec<Symbol>) -> Dim {
        let symbol = Symbol::size(&self.fresh_name("n"));
        defines.push(symbol.clone());
        symbol.into()
    }

    /// Tells the sizes that mean nothing outside this body: those that depend on its own symbols, or on `entry`.
    pub(crate) fn inner_sizes(&self, entry: &[Symbol]) -> impl Fn(&Dim) -> bool + use<> {
        let program = self.program();
        let defined = program.instructions().iter().flat_map(|instruction| instruction.op.defined_symbols());
        let own: std::collections::HashSet<_> = defined.chain(entry).cloned().collect();
        move |size| {
            let mut is_inner = false;
            size.for_each_symbol(&mut |symbol| is_inner |= own.contains(symbol));
            is_inner
        }
    }
}
