//! Taking a [`Dim`] apart, for writers that must spell out its arithmetic.

use super::{Atom, Dim, Function, Repr, Symbol, Term};

/// The outermost step of a [`Dim`]'s formula.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DimForm {
    /// A known value.
    Fixed(i64),
    /// An unknown.
    Symbol(Symbol),
    /// The sum of two or more terms.
    Sum(Vec<Dim>),
    /// The product of two or more factors.
    Product(Vec<Dim>),
    /// As [`Dim::floor_div`].
    FloorDiv([Dim; 2]),
    /// The least of these.
    Min(Vec<Dim>),
    /// The greatest of these.
    Max(Vec<Dim>),
    /// The one of these that is not 1, or else 1.
    Broadcast(Vec<Dim>),
    /// As [`Dim::if_negative`].
    IfNegative([Dim; 3]),
}

impl Dim {
    /// The outermost step of the formula; `None` if it is not [valid](Self::is_valid).
    pub fn form(&self) -> Option<DimForm> {
        let terms = match &self.0 {
            Repr::Fixed(value) => return Some(DimForm::Fixed(*value)),
            Repr::Invalid => return None,
            Repr::Sum(sum) => &sum.terms[..],
        };
        let alone = |term: Term| Self::from_terms(vec![term]);
        Some(match (self.as_atom(), terms) {
            (Some(Atom::Symbol(symbol)), _) => DimForm::Symbol(symbol.clone()),
            (Some(Atom::Call(function, arguments)), _) => match (function, arguments.clone()) {
                (Function::FloorDiv, arguments) => DimForm::FloorDiv(arguments.try_into().ok()?),
                (Function::Min, arguments) => DimForm::Min(arguments),
                (Function::Max, arguments) => DimForm::Max(arguments),
                (Function::Broadcast, arguments) => DimForm::Broadcast(arguments),
                (Function::IfNegative, arguments) => DimForm::IfNegative(arguments.try_into().ok()?),
            },
            (None, [Term { factors, coefficient }]) => {
                let atoms = factors.iter().map(|atom| alone(Term { factors: vec![atom.clone()], coefficient: 1 }));
                DimForm::Product(atoms.chain((*coefficient != 1).then_some(Self::fixed(*coefficient))).collect())
            }
            (None, _) => DimForm::Sum(terms.iter().cloned().map(alone).collect()),
        })
    }
}
