//! Operations on [`Dim`], each of which simplifies what it can.

use std::{iter, ops};

use super::{Dim, Function, MAX_COMPLEXITY, Repr, Term};

fn checked(value: Option<i64>) -> Dim {
    value.map_or(Dim::INVALID, Dim::fixed)
}

fn add(a: &Dim, b: &Dim) -> Dim {
    match (&a.0, &b.0) {
        (Repr::Fixed(a), Repr::Fixed(b)) => checked(a.checked_add(*b)),
        (Repr::Invalid, _) | (_, Repr::Invalid) => Dim::INVALID,
        (Repr::Fixed(0), _) => b.clone(),
        (_, Repr::Fixed(0)) => a.clone(),
        _ => Dim::from_terms([a.terms(), b.terms()].concat()),
    }
}

fn sub(a: &Dim, b: &Dim) -> Dim {
    match (&a.0, &b.0) {
        (Repr::Fixed(a), Repr::Fixed(b)) => checked(a.checked_sub(*b)),
        _ => add(a, &mul(b, &Dim::fixed(-1))),
    }
}

fn mul(a: &Dim, b: &Dim) -> Dim {
    match (&a.0, &b.0) {
        (Repr::Fixed(a), Repr::Fixed(b)) => checked(a.checked_mul(*b)),
        (Repr::Invalid, _) | (_, Repr::Invalid) => Dim::INVALID,
        (Repr::Fixed(1), _) => b.clone(),
        (_, Repr::Fixed(1)) => a.clone(),
        _ => {
            let (a, b) = (a.terms(), b.terms());
            if a.len() * b.len() > MAX_COMPLEXITY {
                return Dim::INVALID;
            }
            let products = a.iter().flat_map(|a| b.iter().map(move |b| a.times(b)));
            products.collect::<Option<_>>().map_or(Dim::INVALID, Dim::from_terms)
        }
    }
}

impl Term {
    fn times(&self, other: &Self) -> Option<Self> {
        let mut factors = [&self.factors[..], &other.factors[..]].concat();
        factors.sort();
        Some(Self { factors, coefficient: self.coefficient.checked_mul(other.coefficient)? })
    }

    fn over(&self, divisor: &Self) -> Option<Self> {
        let mut factors = self.factors.clone();
        for factor in &divisor.factors {
            factors.remove(factors.iter().position(|own| own == factor)?);
        }
        (self.coefficient.checked_rem(divisor.coefficient)? == 0)
            .then(|| Self { factors, coefficient: self.coefficient / divisor.coefficient })
    }
}

impl Dim {
    /// The quotient, if polynomial division leaves no remainder.
    pub fn exact_div(&self, divisor: &Self) -> Option<Self> {
        let leading = divisor.terms().into_iter().next()?;
        let (mut rest, mut quotient) = (self.clone(), Self::fixed(0));
        while let Some(term) = rest.terms().first() {
            let step = Self::from_terms(vec![term.over(&leading)?]);
            rest = rest - &step * divisor;
            quotient = Some(quotient + step).filter(Self::is_valid)?;
        }
        rest.is_valid().then_some(quotient)
    }

    /// The quotient, rounded down.
    #[must_use]
    pub fn floor_div(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        match (self.as_fixed(), divisor.as_fixed()) {
            (_, Some(0)) => Self::INVALID,
            (Some(a), Some(b)) => checked(a.checked_div(b).map(|q| q - i64::from(a % b != 0 && (a < 0) != (b < 0)))),
            (None, Some(b @ 1..)) if self.is_valid() => self.floor_div_by_positive(b),
            (None, Some(b @ ..0)) => (-self).floor_div(checked(b.checked_neg())),
            _ => {
                self.exact_div(&divisor).unwrap_or_else(|| Self::call(Function::FloorDiv, vec![self.clone(), divisor]))
            }
        }
    }

    /// Whole multiples of the divisor leave the fraction, and nested quotients merge, which keeps the sizes along a
    /// chain of strided convolutions short.
    fn floor_div_by_positive(&self, divisor: i64) -> Self {
        let (mut whole, mut rest, mut constant) = (Vec::new(), Vec::new(), 0);
        for Term { factors, coefficient } in self.terms() {
            if factors.is_empty() {
                constant = coefficient.rem_euclid(divisor);
                whole.push(Term { factors, coefficient: coefficient.div_euclid(divisor) });
            } else if coefficient % divisor == 0 {
                whole.push(Term { factors, coefficient: coefficient / divisor });
            } else {
                rest.push(Term { factors, coefficient });
            }
        }
        let rest = Self::from_terms(rest);
        let fraction = match rest.arguments_of(Function::FloorDiv) {
            _ if rest.is(0) => Self::fixed(0),
            Some([inner, by]) if by.as_size().is_some() => (inner + by * constant).floor_div(by * divisor),
            _ => Self::call(Function::FloorDiv, vec![rest + constant, divisor.into()]),
        };
        Self::from_terms(whole) + fraction
    }

    /// The quotient by a positive divisor, rounded up.
    #[must_use]
    pub fn ceil_div(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        (self - 1).floor_div(divisor) + 1
    }

    /// The smaller of the two.
    #[must_use]
    pub fn at_most(&self, other: impl Into<Self>) -> Self {
        self.extreme(other.into(), Function::Min)
    }

    /// The larger of the two.
    #[must_use]
    pub fn at_least(&self, other: impl Into<Self>) -> Self {
        self.extreme(other.into(), Function::Max)
    }

    fn extreme(&self, other: Self, function: Function) -> Self {
        let ordered = if self.known_at_most(&other) {
            [self.clone(), other]
        } else if other.known_at_most(self) {
            [other, self.clone()]
        } else {
            let mut arguments = vec![self.clone(), other];
            arguments.sort();
            return Self::call(function, arguments);
        };
        let [smaller, larger] = ordered;
        if function == Function::Min { smaller } else { larger }
    }

    /// `negative` if this is below zero, else `otherwise`. The one that is not chosen may be invalid.
    #[must_use]
    pub fn if_negative(&self, negative: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        let (negative, otherwise) = (negative.into(), otherwise.into());
        if self.known_at_most(&Self::fixed(-1)) {
            negative
        } else if Self::fixed(0).known_at_most(self) || (self.is_valid() && negative == otherwise) {
            otherwise
        } else {
            Self::call(Function::IfNegative, vec![self.clone(), negative, otherwise])
        }
    }

    /// `zero` if this is zero, else `otherwise`.
    #[must_use]
    pub fn if_zero(&self, zero: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        let otherwise = otherwise.into();
        self.if_negative(&otherwise, (-self).if_negative(&otherwise, zero))
    }

    /// The size that two sizes broadcast to: they must be equal, or one of them 1. Invalid if they are known not to be.
    #[must_use]
    pub fn broadcast(&self, other: &Self) -> Self {
        match (&self.0, &other.0) {
            _ if self == other => self.clone(),
            (Repr::Fixed(1), _) => other.clone(),
            (_, Repr::Fixed(1)) => self.clone(),
            (Repr::Fixed(_), Repr::Sum(_)) => self.clone(),
            (Repr::Sum(_), Repr::Fixed(_)) => other.clone(),
            (Repr::Sum(_), Repr::Sum(_)) => {
                let parts = |dim: &Self| dim.arguments_of(Function::Broadcast).map_or(vec![dim.clone()], <[_]>::to_vec);
                let all = [parts(self), parts(other)].concat();
                // A table of positions cut to `min(length, limit)` can only broadcast with `length` by equalling it.
                let is_cut = |dim: &Self| matches!(dim.arguments_of(Function::Min), Some([limit, length]) if limit.as_size() > Some(0) && all.contains(length));
                let mut sizes: Vec<_> = all.iter().filter(|dim| !is_cut(dim)).cloned().collect();
                sizes.sort();
                sizes.dedup();
                if sizes.len() == 1 { sizes.remove(0) } else { Self::call(Function::Broadcast, sizes) }
            }
            _ => Self::INVALID,
        }
    }
}

macro_rules! operators {
    ($($operator:ident::$method:ident),*) => {$(
        impl<T: Into<Dim>> ops::$operator<T> for &Dim {
            type Output = Dim;

            fn $method(self, other: T) -> Dim {
                $method(self, &other.into())
            }
        }

        impl<T: Into<Dim>> ops::$operator<T> for Dim {
            type Output = Dim;

            fn $method(self, other: T) -> Dim {
                $method(&self, &other.into())
            }
        }
    )*};
}

operators!(Add::add, Sub::sub, Mul::mul);

impl ops::Neg for &Dim {
    type Output = Dim;

    fn neg(self) -> Dim {
        self * -1
    }
}

impl<T: Into<Dim>> iter::Sum<T> for Dim {
    fn sum<I: Iterator<Item = T>>(dims: I) -> Self {
        dims.fold(Self::fixed(0), |sum, dim| sum + dim)
    }
}

impl<T: Into<Dim>> iter::Product<T> for Dim {
    fn product<I: Iterator<Item = T>>(dims: I) -> Self {
        dims.fold(Self::fixed(1), |product, dim| product * dim)
    }
}
