//! What is known of a [`Dim`]'s range, by interval arithmetic.

use super::{Atom, Dim, Function, Repr, Term};

/// The least and the greatest value.
pub(super) type Bounds = (i64, i64);

const ANY: Bounds = (i64::MIN, i64::MAX);

/// Far more elements than any address space holds, yet clear of the "to the end" bounds that slices use.
const MAX_SIZE: i64 = 1 << 56;

// Saturating is sound: a value beyond `i64` is invalid, so the bounds need not cover it.
pub(super) fn of_terms(terms: &[Term]) -> Bounds {
    let of_term = |term: &Term| term.factors.iter().map(of_atom).fold((term.coefficient, term.coefficient), product);
    terms.iter().map(of_term).fold((0, 0), |a, b| (a.0.saturating_add(b.0), a.1.saturating_add(b.1)))
}

fn product(a: Bounds, b: Bounds) -> Bounds {
    let corners = [a.0.saturating_mul(b.0), a.0.saturating_mul(b.1), a.1.saturating_mul(b.0), a.1.saturating_mul(b.1)];
    corners.into_iter().map(|corner| (corner, corner)).fold((i64::MAX, i64::MIN), union)
}

fn union(a: Bounds, b: Bounds) -> Bounds {
    (a.0.min(b.0), a.1.max(b.1))
}

fn of_atom(atom: &Atom) -> Bounds {
    let (function, arguments) = match atom {
        Atom::Symbol(symbol) => return if symbol.signed { ANY } else { (0, MAX_SIZE) },
        Atom::Call(function, arguments) => (function, arguments),
    };
    let (a, b) = (arguments[0].bounds(), arguments[1].bounds());
    match function {
        Function::FloorDiv if b.0 == b.1 && b.0 > 0 => (a.0.div_euclid(b.0), a.1.div_euclid(b.0)),
        Function::FloorDiv if b.0 >= 0 => union(a, (0, 0)),
        Function::FloorDiv => ANY,
        Function::Min => (a.0.min(b.0), a.1.min(b.1)),
        Function::Max => (a.0.max(b.0), a.1.max(b.1)),
        Function::Broadcast => arguments.iter().map(Dim::bounds).fold(a, union),
        Function::IfNegative => union(b, arguments[2].bounds()),
    }
}

impl Dim {
    fn bounds(&self) -> Bounds {
        match &self.0 {
            Repr::Fixed(value) => (*value, *value),
            Repr::Sum(sum) => sum.bounds,
            Repr::Invalid => ANY,
        }
    }

    /// Whether `self <= other` for every value of the symbols. False when that cannot be shown.
    pub fn known_at_most(&self, other: &Self) -> bool {
        let directly = |a: &Self, b: &Self| a.bounds().1 <= b.bounds().0 || (b - a).bounds().0 >= 0;
        let any = |dim: &Self, function, test: &dyn Fn(&Self) -> bool| {
            dim.arguments_of(function).is_some_and(|arguments| arguments.iter().any(test))
        };
        self.is_valid()
            && other.is_valid()
            && (directly(self, other)
                || any(self, Function::Min, &|argument| directly(argument, other))
                || any(other, Function::Max, &|argument| directly(self, argument)))
    }

    /// Whether the two differ for every value of the symbols.
    pub fn known_to_differ(&self, other: &Self) -> bool {
        let (least, greatest) = (self - other).bounds();
        least > 0 || greatest < 0
    }
}
