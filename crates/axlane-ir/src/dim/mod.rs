//! Symbolic integers: sizes, and the arithmetic that models do on them.
//!
//! A [`Dim`] is a polynomial over [`Atom`]s in a canonical form, so that two spellings of one size compare equal.

mod arithmetic;
mod bounds;
pub(crate) mod display;
mod form;

use std::sync::Arc;

pub use form::DimForm;

/// Bounds the time and stack that any operation on a `Dim` takes.
const MAX_COMPLEXITY: usize = 1024;

/// A named unknown. Symbols are global to a program and its bodies.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol {
    name: Arc<str>,
    signed: bool,
}

impl Symbol {
    /// An unknown size, which is never negative.
    pub fn size(name: &str) -> Self {
        Self { name: name.into(), signed: false }
    }

    /// An unknown integer of either sign, such as one read from a tensor.
    pub fn integer(name: &str) -> Self {
        Self { name: name.into(), signed: true }
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the value may be negative.
    pub fn is_signed(&self) -> bool {
        self.signed
    }
}

/// An integer that may depend on symbols.
///
/// Arithmetic never panics: overflow, division by zero and runaway growth give an invalid `Dim`, which stays invalid
/// and which no type accepts. `==` is true only where the two are equal for every value of the symbols.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Dim(Repr);

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Repr {
    Fixed(i64),
    Sum(Arc<Sum>),
    Invalid,
}

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Sum {
    /// Highest degree first; no two with the same factors, and none zero.
    terms: Vec<Term>,
    complexity: usize,
    bounds: bounds::Bounds,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Term {
    /// Sorted.
    factors: Vec<Atom>,
    coefficient: i64,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Atom {
    Symbol(Symbol),
    Call(Function, Vec<Dim>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Function {
    FloorDiv,
    Min,
    Max,
    Broadcast,
    IfNegative,
}

impl Dim {
    const INVALID: Self = Self(Repr::Invalid);

    /// A known value.
    pub const fn fixed(value: i64) -> Self {
        Self(Repr::Fixed(value))
    }

    /// An unknown size with this name.
    pub fn symbol(name: &str) -> Self {
        Symbol::size(name).into()
    }

    /// The value, if it is known.
    #[inline]
    pub fn as_fixed(&self) -> Option<i64> {
        match self.0 {
            Repr::Fixed(value) => Some(value),
            _ => None,
        }
    }

    /// The value, if it is known and not negative.
    #[inline]
    pub fn as_size(&self) -> Option<usize> {
        self.as_fixed().and_then(|value| value.try_into().ok())
    }

    /// Whether the value is known to be `value`.
    #[inline]
    pub fn is(&self, value: i64) -> bool {
        self.as_fixed() == Some(value)
    }

    /// The symbol, if this is exactly one.
    pub fn as_symbol(&self) -> Option<&Symbol> {
        match self.as_atom()? {
            Atom::Symbol(symbol) => Some(symbol),
            Atom::Call(..) => None,
        }
    }

    /// False after overflow, division by zero, a failed broadcast or runaway growth.
    pub fn is_valid(&self) -> bool {
        self.0 != Repr::Invalid
    }

    /// Calls `visit` for every mention of a symbol.
    pub fn for_each_symbol(&self, visit: &mut dyn FnMut(&Symbol)) {
        let Repr::Sum(sum) = &self.0 else { return };
        for atom in sum.terms.iter().flat_map(|term| &term.factors) {
            match atom {
                Atom::Symbol(symbol) => visit(symbol),
                Atom::Call(_, arguments) => arguments.iter().for_each(|argument| argument.for_each_symbol(visit)),
            }
        }
    }

    /// Replaces the symbols for which `value_of` has an answer, and simplifies.
    #[must_use]
    pub fn substitute(&self, value_of: &dyn Fn(&Symbol) -> Option<Dim>) -> Self {
        let Repr::Sum(sum) = &self.0 else { return self.clone() };
        let term_value = |term: &Term| {
            term.factors.iter().fold(Self::fixed(term.coefficient), |product, atom| product * atom.substitute(value_of))
        };
        sum.terms.iter().map(term_value).sum()
    }

    fn as_atom(&self) -> Option<&Atom> {
        let Repr::Sum(sum) = &self.0 else { return None };
        match &sum.terms[..] {
            [Term { factors, coefficient: 1 }] if factors.len() == 1 => factors.first(),
            _ => None,
        }
    }

    fn arguments_of(&self, function: Function) -> Option<&[Dim]> {
        match self.as_atom()? {
            Atom::Call(called, arguments) if *called == function => Some(arguments),
            _ => None,
        }
    }

    fn complexity(&self) -> usize {
        match &self.0 {
            Repr::Sum(sum) => sum.complexity,
            _ => 1,
        }
    }

    fn terms(&self) -> Vec<Term> {
        match &self.0 {
            Repr::Fixed(0) | Repr::Invalid => Vec::new(),
            Repr::Fixed(value) => vec![Term { factors: Vec::new(), coefficient: *value }],
            Repr::Sum(sum) => sum.terms.clone(),
        }
    }

    fn call(function: Function, arguments: Vec<Dim>) -> Self {
        if !arguments.iter().all(Self::is_valid) {
            return Self::INVALID;
        }
        Self::from_terms(vec![Term { factors: vec![Atom::Call(function, arguments)], coefficient: 1 }])
    }

    fn from_terms(mut unmerged: Vec<Term>) -> Self {
        unmerged.sort_by(|a, b| b.factors.len().cmp(&a.factors.len()).then_with(|| a.factors.cmp(&b.factors)));
        let mut terms: Vec<Term> = Vec::with_capacity(unmerged.len());
        for term in unmerged {
            match terms.last_mut() {
                Some(last) if last.factors == term.factors => match last.coefficient.checked_add(term.coefficient) {
                    Some(sum) => last.coefficient = sum,
                    None => return Self::INVALID,
                },
                _ => terms.push(term),
            }
        }
        terms.retain(|term| term.coefficient != 0);
        let complexity = terms.len() + terms.iter().flat_map(|term| &term.factors).map(Atom::complexity).sum::<usize>();
        match &terms[..] {
            [] => Self::fixed(0),
            [only] if only.factors.is_empty() => Self::fixed(only.coefficient),
            _ if complexity > MAX_COMPLEXITY => Self::INVALID,
            _ => Self(Repr::Sum(Arc::new(Sum { bounds: bounds::of_terms(&terms), terms, complexity }))),
        }
    }
}

impl Atom {
    fn complexity(&self) -> usize {
        match self {
            Self::Symbol(_) => 1,
            Self::Call(_, arguments) => 1 + arguments.iter().map(Dim::complexity).sum::<usize>(),
        }
    }

    fn substitute(&self, value_of: &dyn Fn(&Symbol) -> Option<Dim>) -> Dim {
        let (function, arguments) = match self {
            Self::Symbol(symbol) => return value_of(symbol).unwrap_or_else(|| symbol.clone().into()),
            Self::Call(function, arguments) => (function, arguments),
        };
        let argument = |index: usize| arguments[index].substitute(value_of);
        match function {
            Function::FloorDiv => argument(0).floor_div(argument(1)),
            Function::Min => argument(0).at_most(argument(1)),
            Function::Max => argument(0).at_least(argument(1)),
            Function::Broadcast => {
                (0..arguments.len()).fold(Dim::fixed(1), |all, index| all.broadcast(&argument(index)))
            }
            Function::IfNegative => argument(0).if_negative(argument(1), argument(2)),
        }
    }
}

impl From<Symbol> for Dim {
    fn from(symbol: Symbol) -> Self {
        Self::from_terms(vec![Term { factors: vec![Atom::Symbol(symbol)], coefficient: 1 }])
    }
}

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Self {
        dim.clone()
    }
}

macro_rules! from_integers {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Dim {
            #[inline]
            fn from(value: $integer) -> Self {
                i64::try_from(value as i128).map_or(Self::INVALID, Self::fixed)
            }
        }
    )*};
}

from_integers!(i32, i64, usize);
