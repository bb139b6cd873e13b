//! The settings that operations carry.

use std::{
    collections::BTreeMap,
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use crate::{Constant, Dim, Error, Program, Type, UnaryFn};

/// A float that compares and hashes by its bits.
#[derive(Clone, Copy)]
pub struct Real(pub f64);

impl PartialEq for Real {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Eq for Real {}

impl Hash for Real {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}

impl fmt::Debug for Real {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Most come from files that store `f32`, and read better as that.
        if f64::from(self.0 as f32) == self.0 { (self.0 as f32).fmt(f) } else { self.0.fmt(f) }
    }
}

/// The axes of a product of two tensors, labelled as in `einsum`.
///
/// No label repeats within a list. A label in both operands is a batch axis if it is in the output, where a size of 1
/// broadcasts, and is summed over if it is not. A label in only one operand must be in the output.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Contraction {
    /// The label of each axis of the first operand.
    pub lhs: Vec<u8>,
    /// The label of each axis of the second operand.
    pub rhs: Vec<u8>,
    /// The label of each axis of the result.
    pub out: Vec<u8>,
}

impl Contraction {
    /// From three strings with one byte per axis: `Contraction::new("mk", "kn", "mn")`.
    pub fn new(lhs: &str, rhs: &str, out: &str) -> Self {
        Self { lhs: lhs.into(), rhs: rhs.into(), out: out.into() }
    }

    /// The labels that are summed over, in the first operand's order.
    pub fn summed(&self) -> impl Iterator<Item = u8> {
        self.lhs.iter().copied().filter(|label| !self.out.contains(label))
    }
}

impl fmt::Debug for Contraction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letter = |label: &u8| {
            let first = self.lhs.iter().chain(&self.rhs).chain(&self.out).position(|other| other == label);
            ('a'..='z').chain('A'..='Z').chain('α'..='ω').nth(first.unwrap_or(0)).unwrap_or('?')
        };
        let [lhs, rhs, out] =
            [&self.lhs, &self.rhs, &self.out].map(|labels| labels.iter().map(letter).collect::<String>());
        write!(f, "{lhs},{rhs}->{out}")
    }
}

/// How a convolution or a pool slides along one spatial axis.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Window {
    /// The number of taps.
    pub size: Dim,
    /// The distance between windows.
    pub stride: usize,
    /// The distance between taps.
    pub dilation: usize,
    /// The padding before and after the data.
    pub padding: [Dim; 2],
    /// Whether a last window that overhangs the padding counts, provided that it starts before the data ends.
    pub round_up: bool,
}

impl Window {
    /// `size` adjacent taps that move by one, without padding.
    pub fn new(size: impl Into<Dim>) -> Self {
        Self { size: size.into(), stride: 1, dilation: 1, padding: [0.into(), 0.into()], round_up: false }
    }

    /// The distance from the first tap to just past the last.
    pub fn span(&self) -> Dim {
        (&self.size - 1) * self.dilation + 1
    }

    /// The number of windows along an axis of `length`.
    pub fn positions(&self, length: &Dim) -> Dim {
        let travel = length + &self.padding[0] + &self.padding[1] - self.span();
        if self.round_up {
            (travel.ceil_div(self.stride) + 1).at_most((length + &self.padding[0]).ceil_div(self.stride))
        } else {
            travel.floor_div(self.stride) + 1
        }
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { size, stride, dilation, padding: [before, after], round_up } = self;
        write!(f, "{size} stride {stride}")?;
        if *dilation != 1 {
            write!(f, " dilation {dilation}")?;
        }
        write!(f, " pad {before}|{after}{}", if *round_up { " round up" } else { "" })
    }
}

/// What a pool computes from each window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PoolKind {
    /// The largest element of the data; NaN if any is.
    Max,
    /// The mean of the data, padding left out.
    Average,
    /// The mean with padding counted as zeros. An overhang beyond the padding is left out.
    AverageWithPadding,
}

/// One step of a [recurrence](crate::Op::Recurrent), with the gates in the order that they are named here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cell {
    /// One gate `n`: `h = f(n)`.
    Plain,
    /// Gates `z`, `r`, `n`: `h = (1 - f(z)) g(n) + f(z) h`, where `n` is summed with `f(r) h` in place of `h`.
    Gru,
    /// As [`Gru`](Self::Gru), but in `n` it is `weights h + bias` that is multiplied by `f(r)`.
    GruResetAfter,
    /// Gates `i`, `o`, `r`, `n`, and the state `h`, `c`: `c = f(r) c + f(i) g(n)`, then `h = f(o) k(c)`. Peepholes
    /// times `c` are added to `i`, `o` and `r`; `o` sees the new `c`.
    Lstm,
    /// As [`Lstm`](Self::Lstm), with `1 - f(i)` in place of `f(r)`.
    CoupledLstm,
}

impl Cell {
    /// The number of gates.
    pub fn gates(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Gru | Self::GruResetAfter => 3,
            Self::Lstm | Self::CoupledLstm => 4,
        }
    }

    /// The number of vectors in the state.
    pub fn state_parts(self) -> usize {
        1 + usize::from(matches!(self, Self::Lstm | Self::CoupledLstm))
    }

    /// The usual `f`, `g` and `k`.
    pub fn default_activations(self) -> &'static [UnaryFn] {
        match self {
            Self::Plain => &[UnaryFn::Tanh],
            Self::Gru | Self::GruResetAfter => &[UnaryFn::Sigmoid, UnaryFn::Tanh],
            Self::Lstm | Self::CoupledLstm => &[UnaryFn::Sigmoid, UnaryFn::Tanh, UnaryFn::Tanh],
        }
    }
}

/// What a scatter does with the element that is already there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Combine {
    /// Replaces it; the last update wins.
    Replace,
    /// Adds to it.
    Add,
    /// Multiplies it.
    Mul,
    /// Keeps the larger.
    Max,
    /// Keeps the smaller.
    Min,
}

/// What a softmax gives for a row in which every element is negative infinity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EmptyRows {
    /// NaN, as the formula does.
    Nan,
    /// Zeros.
    Zero,
    /// Zeros, and also for a row that a NaN or a positive infinity leaves undefined.
    ZeroIfUndefined,
}

/// What a norm divides by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NormKind {
    /// `(x - mean) / sqrt(variance + epsilon)`
    Layer,
    /// `x / sqrt(mean(x^2) + epsilon)`
    Rms,
}

/// A setting of a [`Custom`] or [`Composite`] operation, as its file gave it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the variants are their types")]
pub enum Attribute {
    Int(i64),
    Float(Real),
    Text(String),
    Tensor(Constant),
    List(Vec<Attribute>),
}

/// An operation whose kernel the user supplies.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Custom {
    /// The operator's qualified name, such as `com.example.Swirl`.
    pub name: String,
    /// Its settings.
    pub attributes: BTreeMap<String, Attribute>,
    /// The types of its results.
    pub results: Vec<Type>,
}

/// Gives the types of a [`Custom`] operation's results from its attributes and the types of its operands.
pub type TypeRule = Arc<dyn Fn(&BTreeMap<String, Attribute>, &[&Type]) -> Result<Vec<Type>, Error> + Send + Sync>;

/// A file format's high-level operation, kept under its own name with its meaning as a body.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Composite {
    /// The operation's qualified name.
    pub name: String,
    /// Its settings. They are a record: only the body has any effect.
    pub attributes: BTreeMap<String, Attribute>,
    /// Takes the operands as its inputs, in order, and gives the results as its outputs.
    pub body: Arc<Program>,
}
