//! Values for symbols, taken from the tensors of one run.

use std::collections::BTreeMap;

use crate::{DType, Dim, Error, Op, Symbol, Type, error::Result};

/// The symbols that are known so far in a run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sizes {
    /// Each symbol's value, and the tensor that gave it.
    known: BTreeMap<Symbol, (i64, Option<String>)>,
}

impl Sizes {
    /// The value of `symbol`, if it has one.
    pub fn get(&self, symbol: &Symbol) -> Option<i64> {
        self.known.get(symbol).map(|&(value, _)| value)
    }

    /// Gives `symbol` a value, in place of any that it had.
    pub fn set(&mut self, symbol: Symbol, value: i64) {
        self.known.insert(symbol, (value, None));
    }

    /// Checks tensors against their declared types, and learns the symbols that are sizes of their axes.
    ///
    /// Each item is a tensor's name, its declared type, its element type and its shape.
    pub fn bind(&mut self, tensors: &[(&str, &Type, DType, &[usize])]) -> Result<()> {
        for &(name, declared, dtype, shape) in tensors {
            ensure!(dtype == declared.dtype, "input {name:?} has element type {dtype}, expected {}", declared.dtype);
            ensure!(
                shape.len() == declared.rank(),
                "input {name:?} has shape {shape:?} of rank {}, expected rank {}: {declared}",
                shape.len(),
                declared.rank()
            );
            for (size, &found) in declared.sizes().zip(shape) {
                if let Some(symbol) = size.as_symbol().filter(|symbol| !self.known.contains_key(symbol)) {
                    self.known.insert(symbol.clone(), (found as i64, Some(name.to_owned())));
                }
            }
        }
        tensors.iter().try_for_each(|&(name, declared, _, shape)| self.check_shape(name, declared, shape))
    }

    fn check_shape(&self, name: &str, declared: &Type, shape: &[usize]) -> Result<()> {
        for (position, (axis, &found)) in declared.axes.iter().zip(shape).enumerate() {
            let expected = self.evaluate(&axis.size).map_err(|error| error.at(format_args!("input {name:?}")))?;
            if expected != found as i64 {
                let reason = match axis.size.as_symbol().and_then(|symbol| self.known[symbol].1.as_ref()) {
                    Some(source) => format!(" ({} is {expected} in input {source:?})", axis.size),
                    None => String::new(),
                };
                let axis = axis.label(position);
                bail!(
                    "input {name:?} has shape {shape:?}, expected {declared}: {axis} is {found}, not {expected}{reason}"
                );
            }
        }
        Ok(())
    }

    /// The value of `dim`.
    pub fn evaluate(&self, dim: &Dim) -> Result<i64> {
        let value = dim.substitute(&|symbol| self.get(symbol).map(Dim::fixed));
        value.as_fixed().ok_or_else(|| match value.is_valid() {
            true => {
                let mut missing = None;
                value.for_each_symbol(&mut |symbol| missing = Some(Dim::from(symbol.clone())));
                Error::new(format_args!("no input determines the size {}", missing.unwrap_or(value)))
            }
            false => {
                Error::new(format_args!("a size is undefined for {self}: the shapes that it comes from do not fit"))
            }
        })
    }

    /// `op` with its sizes replaced by their values. Those of the symbols that it defines itself stay.
    pub fn specialize(&self, op: &Op) -> Result<Op> {
        if op.is_dynamic() {
            return Ok(op.clone());
        }
        let mut failure = None;
        let specialized = op.map_dims(&mut |dim| match self.evaluate(dim) {
            Ok(value) => value.into(),
            Err(error) => {
                failure.get_or_insert(error);
                dim.clone()
            }
        });
        failure.map_or(Ok(specialized), Err)
    }
}

impl std::fmt::Display for Sizes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let pairs: Vec<_> = self.known.iter().map(|(symbol, (value, _))| format!("{symbol} = {value}")).collect();
        f.write_str(&pairs.join(", "))
    }
}
