//! What a map computes for each element.

/// A function of one value. A truth value is 0 or 1 as a result, and anything but 0 is true as an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Unary {
    /// `|x|`.
    Abs,
    /// `-x`.
    Neg,
    /// `max(x, 0)`, keeping NaN.
    Relu,
    /// The square root.
    Sqrt,
    /// `1 / sqrt(x)`.
    Rsqrt,
    /// `1 / x`.
    Reciprocal,
    /// `e^x`.
    Exp,
    /// The natural logarithm.
    Log,
    /// The hyperbolic tangent.
    Tanh,
    /// The error function.
    Erf,
    /// `1 / (1 + e^-x)`.
    Sigmoid,
    /// GELU, by the error function.
    Gelu,
    /// GELU's tanh approximation.
    GeluTanh,
    /// `x * sigmoid(x)`.
    Silu,
    /// `x * clamp(x / 6 + 1/2, 0, 1)`.
    HardSwish,
    /// `ln(1 + e^x)`.
    Softplus,
    /// Rounds down.
    Floor,
    /// Rounds up.
    Ceil,
    /// Rounds to the nearest integer, ties to even.
    Round,
    /// -1, 0 or 1, keeping NaN.
    Sign,
    /// Whether the value is NaN.
    IsNan,
    /// Whether the value is false.
    Not,
    /// The sine.
    Sin,
    /// The cosine.
    Cos,
}

/// A function of two values. Truth values are as for [`Unary`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Binary {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
    /// `a / b`.
    Div,
    /// The smaller; NaN if either is.
    Min,
    /// The larger; NaN if either is.
    Max,
    /// `a == b`.
    Eq,
    /// `a < b`.
    Lt,
    /// `a <= b`.
    Le,
    /// Whether both are true.
    And,
    /// Whether either is true.
    Or,
}

/// One pass over a block.
#[derive(Clone, Copy, Debug)]
pub(super) enum Operation {
    Copy,
    Unary(Unary),
    Binary(Binary),
    Select,
    UnaryFn(fn(f32) -> f32),
    BinaryFn(fn(f32, f32) -> f32),
    /// `a * b + c`, rounded twice as its two steps would be.
    MulAdd,
    /// `relu(a + b)`.
    AddRelu,
}

impl Operation {
    /// A rough time for one element.
    pub(super) fn nanos(self) -> f32 {
        use Unary::*;
        match self {
            Self::Unary(Sin | Cos) | Self::UnaryFn(_) | Self::BinaryFn(_) => 6.0,
            Self::Unary(Softplus) => 1.2,
            Self::Unary(Exp | Log | Tanh | Erf | Sigmoid | Gelu | GeluTanh | Silu) => 0.5,
            Self::Unary(Sqrt | Rsqrt | Reciprocal) | Self::Binary(Binary::Div) => 0.15,
            _ => 0.04,
        }
    }

    pub(super) fn name(self) -> String {
        let camel = match self {
            Self::Unary(function) => format!("{function:?}"),
            Self::Binary(function) => format!("{function:?}"),
            Self::UnaryFn(_) | Self::BinaryFn(_) => "Call".to_owned(),
            other => format!("{other:?}"),
        };
        let mut name = String::new();
        for letter in camel.chars() {
            if letter.is_uppercase() && !name.is_empty() {
                name.push('_');
            }
            name.push(letter.to_ascii_lowercase());
        }
        name
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Node {
    Input(usize),
    Constant(f32),
    /// An operation of fewer than three arguments repeats its last.
    Apply(Operation, [Value; 3]),
}

/// A value within one [`Expression`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub(super) usize);

/// A straight-line computation on `f32`. A value may be used any number of times, and is computed once.
#[derive(Clone, Debug, Default)]
pub struct Expression {
    pub(super) nodes: Vec<Node>,
}

impl Expression {
    /// An expression with no values yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The element of the map's input number `index`.
    pub fn input(&mut self, index: usize) -> Value {
        self.push(Node::Input(index))
    }

    /// The same value for every element.
    pub fn constant(&mut self, value: f32) -> Value {
        self.push(Node::Constant(value))
    }

    /// `function(x)`.
    pub fn unary(&mut self, function: Unary, x: Value) -> Value {
        self.push(Node::Apply(Operation::Unary(function), [x; 3]))
    }

    /// `function(a, b)`.
    pub fn binary(&mut self, function: Binary, a: Value, b: Value) -> Value {
        self.push(Node::Apply(Operation::Binary(function), [a, b, b]))
    }

    /// `if_false` where `condition` is 0, and `if_true` elsewhere.
    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        self.push(Node::Apply(Operation::Select, [condition, if_true, if_false]))
    }

    /// `function(x)`, one element at a time. It may be called more than once for an element.
    pub fn unary_fn(&mut self, function: fn(f32) -> f32, x: Value) -> Value {
        self.push(Node::Apply(Operation::UnaryFn(function), [x; 3]))
    }

    /// `function(a, b)`, one element at a time. It may be called more than once for an element.
    pub fn binary_fn(&mut self, function: fn(f32, f32) -> f32, a: Value, b: Value) -> Value {
        self.push(Node::Apply(Operation::BinaryFn(function), [a, b, b]))
    }

    fn push(&mut self, node: Node) -> Value {
        self.nodes.push(node);
        Value(self.nodes.len() - 1)
    }
}
