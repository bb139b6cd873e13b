//! The text of a [`Dim`]: `2*S + min(512, S) - 1`.

use std::{cell::Cell, fmt};

use super::{Atom, Dim, Function, Repr, Symbol};
use crate::print::{Listed, Name};

thread_local! {
    static IS_IN_MESSAGE: Cell<bool> = const { Cell::new(false) };
}

/// The text of `message`, with `?` for each size whose formula calls a function: such a formula tells a user nothing.
pub(crate) fn without_formulas(message: &dyn fmt::Display) -> String {
    let outer = IS_IN_MESSAGE.replace(true);
    let text = message.to_string();
    IS_IN_MESSAGE.set(outer);
    text
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.signed { "$" } else { "" }, Name(&self.name))
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (function, arguments) = match self {
            Self::Symbol(symbol) => return symbol.fmt(f),
            Self::Call(function, arguments) => (function, arguments),
        };
        let name = match function {
            Function::FloorDiv => "floor_div",
            Function::Min => "min",
            Function::Max => "max",
            Function::Broadcast => "broadcast",
            Function::IfNegative => "if_negative",
        };
        write!(f, "{name}({})", Listed(arguments))
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sum = match &self.0 {
            Repr::Fixed(value) => return write!(f, "{value}"),
            Repr::Invalid => return f.write_str("(invalid)"),
            Repr::Sum(sum) => sum,
        };
        if IS_IN_MESSAGE.get()
            && sum.terms.iter().flat_map(|term| &term.factors).any(|atom| matches!(atom, Atom::Call(..)))
        {
            return f.write_str("?");
        }
        for (index, term) in sum.terms.iter().enumerate() {
            f.write_str(match (index, term.coefficient < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            })?;
            let magnitude = term.coefficient.unsigned_abs();
            let coefficient = (magnitude != 1 || term.factors.is_empty()).then(|| magnitude.to_string());
            let factors: Vec<_> = coefficient.into_iter().chain(term.factors.iter().map(Atom::to_string)).collect();
            f.write_str(&factors.join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
