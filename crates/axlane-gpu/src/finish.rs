//! The elementwise steps between a kernel's value and memory.

use axlane_ir::{BinaryFn, DType, Op, UnaryFn};
use axlane_runtime::device::{Operand, Source, Step};

use crate::shader::Shader;

#[derive(Clone, Copy)]
pub(crate) struct Finish<'a> {
    pub(crate) result: &'a Operand,
    pub(crate) terms: &'a [Operand],
    pub(crate) tail: &'a [Step],
}

impl<'a> Finish<'a> {
    /// Stores the value as it is.
    pub(crate) fn plain(result: &'a Operand) -> Self {
        Self { result, terms: &[], tail: &[] }
    }

    /// Defines `finish(i0, i1, ..., head)`, which takes a row-major number on each of these groups of the result's axes.
    pub(crate) fn define(self, s: &mut Shader, groups: &[&[usize]]) {
        let place = |s: &mut Shader, x: &Operand| {
            let along = |(group, axes): (usize, &&[usize])| s.along(&format!("i{group}"), x, &self.result.shape, axes);
            groups.iter().enumerate().map(along).collect::<Vec<_>>().join(" + ")
        };
        let (mut body, mut last) = (String::new(), "head".to_owned());
        for (number, term) in self.terms.iter().enumerate() {
            let at = place(s, term);
            last = format!("term{number}");
            body += &format!("let {last} = {};\n", s.load(term, &at));
        }
        for (number, step) in self.tail.iter().enumerate() {
            let name = |source: &Source| match *source {
                Source::Head => s.opaque("head"),
                Source::Term(term) => s.opaque(&format!("term{term}")),
                Source::Step(step) => s.opaque(&format!("step{step}")),
                Source::Number(number) => s.float(number),
            };
            let operands: Vec<_> = step.sources.iter().map(name).collect();
            last = format!("step{number}");
            body += &format!("let {last} = {};\n", expression(&step.op, &operands).expect("it was taken"));
        }
        let (inputs, at) =
            (String::from_iter((0..groups.len()).map(|group| format!("i{group}: u32, "))), place(s, self.result));
        let store = s.store(self.result, &at, &last);
        s.declare(&format!("fn finish({inputs}head: f32) {{\n{body}{store} }}"));
    }
}

/// `None` for the functions that a GPU computes too roughly, such as sines and powers.
pub(crate) fn expression(op: &Op, operands: &[String]) -> Option<String> {
    let [x, y, z] = [0, 1, 2].map(|at| operands.get(at).map_or("", String::as_str));
    let compared = |sign: &str| format!("f32(are_numbers({x}, {y}) & ({x} {sign} {y}))");
    Some(match op {
        Op::Unary(function) => unary(*function, x)?,
        Op::Binary(BinaryFn::Add) => format!("{x} + {y}"),
        Op::Binary(BinaryFn::Sub) => format!("{x} - {y}"),
        Op::Binary(BinaryFn::Mul | BinaryFn::And) => format!("{x} * {y}"),
        Op::Binary(BinaryFn::Div) => format!("divide({x}, {y})"),
        Op::Binary(BinaryFn::Min) => format!("smaller({x}, {y})"),
        Op::Binary(BinaryFn::Max | BinaryFn::Or) => format!("larger({x}, {y})"),
        Op::Binary(BinaryFn::Xor) => format!("abs({x} - {y})"),
        Op::Binary(BinaryFn::Equal) => compared("=="),
        Op::Binary(BinaryFn::Less) => compared("<"),
        Op::Binary(BinaryFn::LessEqual) => compared("<="),
        Op::Select => format!("select({y}, {z}, is_zero({x}))"),
        Op::Cast(DType::F32) => x.into(),
        Op::Cast(DType::F16) => format!("from_half(to_half({x}))"),
        Op::Cast(DType::BF16) => format!("round_to_bf16({x})"),
        Op::Cast(DType::Bool) => format!("f32(!is_zero({x}))"),
        Op::Dequantize => format!("({x} - {z}) * {y}"),
        _ => return None,
    })
}

fn unary(function: UnaryFn, x: &str) -> Option<String> {
    let name = match function {
        UnaryFn::Abs | UnaryFn::Floor | UnaryFn::Ceil | UnaryFn::Round => function.name(),
        UnaryFn::Expm1 | UnaryFn::Log1p | UnaryFn::Sigmoid | UnaryFn::Gelu => function.name(),
        UnaryFn::Neg => "-",
        UnaryFn::Sign => "signum",
        UnaryFn::Sqrt => "root",
        UnaryFn::Rsqrt => "1.0 / root",
        UnaryFn::Exp => "exponential",
        UnaryFn::Log => "logarithm",
        UnaryFn::Tanh => "hyperbolic_tangent",
        UnaryFn::Erf => "error_function",
        UnaryFn::Not => "1.0 - ",
        UnaryFn::Relu => return Some(format!("larger(0.0, {x})")),
        UnaryFn::Reciprocal => return Some(format!("divide(1.0, {x})")),
        UnaryFn::Softplus => return Some(format!("larger({x}, 0.0) + log1p(exponential(-abs({x})))")),
        UnaryFn::GeluTanh => return Some(format!("{x} * sigmoid(1.595769122 * ({x} + 0.044715 * {x} * {x} * {x}))")),
        UnaryFn::Silu => return Some(format!("{x} * sigmoid({x})")),
        UnaryFn::HardSwish => return Some(format!("{x} * clamp(({x} + 3.0) / 6.0, 0.0, 1.0)")),
        UnaryFn::IsNan => return Some(format!("f32(is_nan({x}))")),
        _ => return None,
    };
    Some(format!("{name}({x})"))
}
