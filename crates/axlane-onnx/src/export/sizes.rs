//! Sizes as arithmetic on the shapes of tensors.

use axlane_ir::{Dim, DimForm, Symbol};
use axlane_tensor::Tensor;

use super::writer::{Wire, Writer, int};
use crate::error::Result;

/// Where a run finds a symbol's value.
#[derive(Clone)]
pub(super) enum SymbolSource {
    /// The size of this axis of this value.
    Axis(String, usize),
    /// This element of this `i64` vector.
    Element(String, usize),
}

impl Writer {
    pub(super) fn define(&self, symbol: &Symbol, source: SymbolSource) {
        let state = &mut *self.state.borrow_mut();
        let (SymbolSource::Axis(value, _) | SymbolSource::Element(value, _)) = &source;
        state.pinned.insert(value.clone());
        // A body that is written out twice defines its symbols twice.
        if state.scope.symbols.insert(symbol.clone(), source).is_some() {
            state.scope.vectors.clear();
        }
    }

    /// Takes from the shape of `wire` the `wanted` symbols that have no source yet.
    pub(super) fn learn_sizes(&self, wire: &Wire, wanted: &dyn Fn(&Symbol) -> bool) {
        for (axis, size) in wire.ty.sizes().enumerate() {
            let is_new = |symbol: &&Symbol| wanted(symbol) && !self.state.borrow().scope.symbols.contains_key(symbol);
            if let Some(symbol) = size.as_symbol().filter(is_new) {
                self.define(symbol, SymbolSource::Axis(wire.name.clone(), axis));
            }
        }
    }

    /// Whether the present graph can compute `dim`.
    pub(super) fn knows(&self, dim: &Dim) -> bool {
        let (symbols, mut known) = (&self.state.borrow().scope.symbols, true);
        dim.for_each_symbol(&mut |symbol| known &= symbols.contains_key(symbol));
        known
    }

    /// Makes way for new values of these symbols.
    pub(super) fn forget(&self, symbols: &[Symbol]) {
        let scope = &mut self.state.borrow_mut().scope;
        if symbols.iter().filter(|symbol| scope.symbols.remove(symbol).is_some()).count() > 0 {
            scope.vectors.clear();
        }
    }

    /// An `i64` vector of these numbers.
    pub(super) fn numbers(&self, values: &[i64]) -> Result<String> {
        self.sizes(&values.iter().copied().map(Dim::fixed).collect::<Vec<_>>())
    }

    /// An `i64` vector of these axes.
    pub(super) fn axes(&self, axes: &[usize]) -> Result<String> {
        self.sizes(&axes.iter().copied().map(Dim::from).collect::<Vec<_>>())
    }

    /// An `i64` vector of one size.
    pub(super) fn size(&self, dim: &Dim) -> Result<String> {
        self.sizes(std::slice::from_ref(dim))
    }

    /// An `i64` scalar.
    pub(super) fn size_scalar(&self, dim: &Dim) -> Result<String> {
        match dim.as_fixed() {
            Some(value) => self.literal(&Tensor::from_slice(&[], &[value])?.into()),
            None => Ok(self.node("Squeeze", &[&self.size(dim)?, &self.axes(&[0])?])),
        }
    }

    /// An `i64` vector of these sizes, which other nodes may share.
    pub(super) fn sizes(&self, dims: &[Dim]) -> Result<String> {
        if let Some(earlier) = self.state.borrow().scope.vectors.get(dims) {
            return Ok(earlier.clone());
        }
        let vector = match dims {
            [only] if only.as_fixed().is_none() => self.formula(only)?,
            _ => self.own_sizes(dims)?,
        };
        self.state.borrow_mut().scope.vectors.insert(dims.to_vec(), vector.clone());
        Ok(vector)
    }

    /// The same from a node of its own, so that it can be renamed.
    pub(super) fn own_sizes(&self, dims: &[Dim]) -> Result<String> {
        if let Some(values) = dims.iter().map(Dim::as_fixed).collect::<Option<Vec<_>>>() {
            return self.literal(&Tensor::from_slice(&[values.len()], &values)?.into());
        }
        let runs = dims.chunk_by(|a, b| a.as_fixed().is_some() && b.as_fixed().is_some());
        Ok(self.concat(&runs.map(|run| self.sizes(run)).collect::<Result<Vec<_>>>()?, 0))
    }

    fn formula(&self, dim: &Dim) -> Result<String> {
        let fold = |parts: &[Dim], combine: &dyn Fn(&str, &str) -> Result<String>| {
            parts[1..].iter().try_fold(self.size(&parts[0])?, |all, next| combine(&all, &self.size(next)?))
        };
        let chain = |operator: &str, parts: &[Dim]| fold(parts, &|a, b| Ok(self.node(operator, &[a, b])));
        let (zero, one) = (Dim::fixed(0), Dim::fixed(1));
        let is = |x: &str, value: &Dim| Result::Ok(self.node("Equal", &[x, &self.size(value)?]));
        match dim.form() {
            Some(DimForm::Symbol(symbol)) => self.symbol(&symbol),
            Some(DimForm::Sum(terms)) => chain("Add", &terms),
            Some(DimForm::Product(factors)) => chain("Mul", &factors),
            Some(DimForm::Min(parts)) => chain("Min", &parts),
            Some(DimForm::Max(parts)) => chain("Max", &parts),
            Some(DimForm::Broadcast(parts)) => fold(&parts, &|a, b| Ok(self.node("Where", &[&is(a, &one)?, b, a]))),
            Some(DimForm::FloorDiv([top, bottom])) => {
                let (mut dividend, mut divisor) = (self.size(&top)?, self.size(&bottom)?);
                // Both sides of a choice are computed, and the one that is not chosen may divide by zero.
                if !bottom.known_to_differ(&zero) {
                    divisor = self.node("Where", &[&is(&divisor, &zero)?, &self.size(&one)?, &divisor]);
                }
                // Div rounds towards zero, and Mod has the divisor's sign.
                if !(zero.known_at_most(&top) && zero.known_at_most(&bottom)) {
                    dividend = self.node("Sub", &[&dividend, &self.node("Mod", &[&dividend, &divisor])]);
                }
                Ok(self.node("Div", &[&dividend, &divisor]))
            }
            Some(DimForm::IfNegative([test, negative, otherwise])) => {
                let is_negative = self.node("Less", &[&self.size(&test)?, &self.size(&zero)?]);
                Ok(self.node("Where", &[&is_negative, &self.size(&negative)?, &self.size(&otherwise)?]))
            }
            _ => bail!("the size {dim} overflows or is too complex to write"),
        }
    }

    fn symbol(&self, symbol: &Symbol) -> Result<String> {
        let source = self.state.borrow().scope.symbols.get(symbol).cloned();
        Ok(match source {
            Some(SymbolSource::Axis(value, axis)) => {
                self.node_with("Shape", &[&value], vec![int("start", axis as i64), int("end", axis as i64 + 1)])
            }
            Some(SymbolSource::Element(vector, position)) => self.node("Gather", &[&vector, &self.axes(&[position])?]),
            None => bail!("no input determines the size {symbol}"),
        })
    }
}
