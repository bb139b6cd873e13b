//! The tables of elementwise functions.

use crate::DType;

/// The element types that a function accepts.
#[derive(Clone, Copy)]
pub(crate) enum Domain {
    Any,
    Number,
    Float,
    Integer,
    Bits,
}

impl Domain {
    pub(crate) fn check(self, dtype: DType) -> crate::error::Result<()> {
        let (accepted, expected) = match self {
            Self::Any => (true, ""),
            Self::Number => (dtype != DType::Bool, "numbers"),
            Self::Float => (dtype.is_float(), "floats"),
            Self::Integer => (dtype.is_integer(), "integers"),
            Self::Bits => (!dtype.is_float(), "integers or bool"),
        };
        ensure!(accepted, "expected {expected}, found {dtype}");
        Ok(())
    }
}

macro_rules! functions {
    ($(#[$doc:meta])* $table:ident { $($variant:ident $name:literal $domain:ident $meaning:literal;)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $table {
            $(#[doc = $meaning] $variant,)*
        }

        impl $table {
            /// Every function.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name in printed programs and in kernel names.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The function that [`name`](Self::name) calls `name`.
            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|function| function.name() == name)
            }

            pub(crate) fn domain(self) -> Domain {
                match self { $(Self::$variant => Domain::$domain,)* }
            }
        }
    };
}

functions! {
    /// A function of one element. Integer results wrap.
    UnaryFn {
        Abs "abs" Number "`|x|`";
        Neg "neg" Number "`-x`";
        Sign "sign" Number "-1, 0 or 1; NaN for NaN.";
        Relu "relu" Number "`max(x, 0)`";
        Floor "floor" Float "Rounds down.";
        Ceil "ceil" Float "Rounds up.";
        Round "round" Float "Rounds to nearest, ties to even.";
        Sqrt "sqrt" Float "The square root.";
        Rsqrt "rsqrt" Float "`1 / sqrt(x)`";
        Reciprocal "reciprocal" Float "`1 / x`";
        Exp "exp" Float "`e^x`";
        Expm1 "expm1" Float "`e^x - 1`";
        Log "log" Float "`ln x`";
        Log1p "log1p" Float "`ln(1 + x)`";
        Sin "sin" Float "The sine.";
        Cos "cos" Float "The cosine.";
        Tan "tan" Float "The tangent.";
        Asin "asin" Float "The inverse sine.";
        Acos "acos" Float "The inverse cosine.";
        Atan "atan" Float "The inverse tangent.";
        Sinh "sinh" Float "The hyperbolic sine.";
        Cosh "cosh" Float "The hyperbolic cosine.";
        Tanh "tanh" Float "The hyperbolic tangent.";
        Asinh "asinh" Float "The inverse hyperbolic sine.";
        Acosh "acosh" Float "The inverse hyperbolic cosine.";
        Atanh "atanh" Float "The inverse hyperbolic tangent.";
        Erf "erf" Float "The error function.";
        Sigmoid "sigmoid" Float "`1 / (1 + e^-x)`";
        Softplus "softplus" Float "`ln(1 + e^x)`, without overflow.";
        Gelu "gelu" Float "`x (1 + erf(x / sqrt 2)) / 2`";
        GeluTanh "gelu_tanh" Float "`x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2`";
        Silu "silu" Float "`x sigmoid(x)`";
        HardSwish "hard_swish" Float "`x clamp(x / 6 + 1/2, 0, 1)`";
        IsNan "is_nan" Float "Whether `x` is NaN, as `bool`.";
        Not "not" Bits "Logical for `bool`, bitwise for integers.";
    }
}

functions! {
    /// A function of two elements of one type. Integer results wrap, and integer division by zero fails the run.
    BinaryFn {
        Add "add" Number "`a + b`";
        Sub "sub" Number "`a - b`";
        Mul "mul" Number "`a * b`";
        Div "div" Number "`a / b`; integers round towards zero.";
        Rem "rem" Number "The remainder with the sign of `a`.";
        Mod "mod" Number "The remainder with the sign of `b`.";
        Pow "pow" Number "`a^b`";
        Min "min" Number "The smaller; NaN if either is.";
        Max "max" Number "The larger; NaN if either is.";
        And "and" Bits "Logical for `bool`, bitwise for integers.";
        Or "or" Bits "Logical for `bool`, bitwise for integers.";
        Xor "xor" Bits "Logical for `bool`, bitwise for integers.";
        ShiftLeft "shift_left" Integer "`a << b`; 0 once every bit has left.";
        ShiftRight "shift_right" Integer "`a >> b`, copying the sign of signed types.";
        Equal "equal" Any "`a == b`, as `bool`.";
        Less "less" Any "`a < b`, as `bool`.";
        LessEqual "less_equal" Any "`a <= b`, as `bool`.";
    }
}

impl BinaryFn {
    /// Whether the result is `bool` whatever the operands are.
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Equal | Self::Less | Self::LessEqual)
    }
}

functions! {
    /// How elements are combined along axes. With no elements, the result is the operation's identity.
    Reduction {
        Sum "reduce_sum" Number "The sum.";
        Mean "reduce_mean" Number "The sum over the count; with no elements, NaN for floats and 0 for integers.";
        Product "reduce_product" Number "The product.";
        Max "reduce_max" Any "The largest; NaN if any is.";
        Min "reduce_min" Any "The smallest; NaN if any is.";
        ArgMax "arg_max" Any "The `i64` position of the first largest element, or first NaN, along exactly one axis.";
        ArgMin "arg_min" Any "The `i64` position of the first smallest element, or first NaN, along exactly one axis.";
    }
}
