//! Activation functions and softmax.

use axlane_ir::{EmptyRows, Op, Reduction, UnaryFn};

use crate::{error::Result, graph::Val, import::Node};

/// Computes `formula` in at least `f32`, and gives the result in the input's type.
fn in_float<'a>(node: Node<'a>, formula: &dyn Fn(Val<'a>) -> Result<Val<'a>>) -> Result<Val<'a>> {
    let x = node.input(0)?;
    formula(x.to_float()?)?.cast(x.dtype())
}

pub(super) fn gelu(node: Node) -> Result<Val> {
    let exact = node.choice("approximate", &["none", "tanh"])? == "none";
    node.input(0)?.unary(if exact { UnaryFn::Gelu } else { UnaryFn::GeluTanh })
}

pub(super) fn geglu(node: Node) -> Result<Val> {
    gelu(node) * node.input(1)?
}

pub(super) fn swish(node: Node) -> Result<Val> {
    swish_with(node, node.float("alpha", 1.0)?)
}

pub(super) fn swish_with(node: Node, alpha: f64) -> Result<Val> {
    match alpha {
        1.0 => node.input(0)?.unary(UnaryFn::Silu),
        alpha => in_float(node, &|x| x * (x * alpha)?.unary(UnaryFn::Sigmoid)),
    }
}

pub(super) fn swiglu(node: Node) -> Result<Val> {
    swish(node) * node.input(1)?
}

/// Zero counts as below, which gives it PyTorch's gradient.
fn leaky<'a>(x: Val<'a>, below_zero: Result<Val<'a>>) -> Result<Val<'a>> {
    x.where_else(x.greater(0.0)?, below_zero)
}

/// An activation by its operator's name. `setting` gives an attribute from its name and its default.
pub(super) fn named<'a>(name: &str, input: Val<'a>, setting: &dyn Fn(&str, f32) -> Result<f64>) -> Result<Val<'a>> {
    let x = input.to_float()?;
    let result = match name {
        "Relu" => x.unary(UnaryFn::Relu),
        "Sigmoid" => x.unary(UnaryFn::Sigmoid),
        "Tanh" => x.unary(UnaryFn::Tanh),
        "Softplus" => x.unary(UnaryFn::Softplus),
        "HardSwish" => x.unary(UnaryFn::HardSwish),
        "Clip" => x.clamp(setting("min", f32::MIN)?, setting("max", f32::MAX)?),
        "LeakyRelu" => match setting("alpha", 0.01)? {
            alpha if alpha > 0.0 && alpha <= 1.0 => x.max(x * alpha),
            alpha => leaky(x, x * alpha),
        },
        "Elu" => leaky(x, x.unary(UnaryFn::Expm1)? * setting("alpha", 1.0)?),
        "Selu" => leaky(x, x.unary(UnaryFn::Expm1)? * setting("alpha", 1.673_263_2)?)? * setting("gamma", 1.050_701)?,
        "HardSigmoid" => ((x * setting("alpha", 0.2)?)? + setting("beta", 0.5)?)?.clamp(0.0, 1.0),
        "ThresholdedRelu" => x.where_else(x.greater(setting("alpha", 1.0)?)?, 0.0),
        "Affine" => (x * setting("alpha", 1.0)?)? + setting("beta", 0.0)?,
        "ScaledTanh" | "ParametricSoftplus" => {
            let (outer, inner) = (setting("alpha", 1.0)?, setting("beta", 1.0)?);
            (x * inner)?.unary(if name == "ScaledTanh" { UnaryFn::Tanh } else { UnaryFn::Softplus })? * outer
        }
        "Softsign" => x / (x.abs()? + 1.0),
        _ => bail!("the activation {name:?} is not supported"),
    };
    result?.cast(input.dtype())
}

/// The node's own activation, which is one of the [`named`] ones.
pub(super) fn own<'a>(node: Node<'a>, name: &str) -> Result<Val<'a>> {
    named(name, node.input(0)?, &|setting, default| node.float(setting, default))
}

pub(super) fn prelu(node: Node) -> Result<Val> {
    let [x, slope] = node.inputs()?;
    leaky(x, x * slope)
}

pub(super) fn celu(node: Node) -> Result<Val> {
    let alpha = node.float("alpha", 1.0)?;
    in_float(node, &|x| leaky(x, (x / alpha)?.unary(UnaryFn::Expm1)? * alpha))
}

pub(super) fn mish(node: Node) -> Result<Val> {
    in_float(node, &|x| x * x.unary(UnaryFn::Softplus)?.unary(UnaryFn::Tanh))
}

pub(super) fn shrink(node: Node) -> Result<Val> {
    let (bias, limit) = (node.float("bias", 0.0)?, node.float("lambd", 0.5)?);
    in_float(node, &|x| (x - bias)?.where_else(x.greater(limit)?, 0.0)?.replace(x.less(-limit)?, x + bias))
}

/// Applies `rows` along the node's axis, which before opset 13 includes every axis after it.
fn by_rows<'a>(node: Node<'a>, rows: fn(Val<'a>, usize) -> Result<Val<'a>>) -> Result<Val<'a>> {
    let x = node.input(0)?;
    if node.opset >= 13 {
        return rows(x, node.axis(x, -1)?);
    }
    let axis = node.axis(x, 1)?;
    rows(x.merge(axis..x.rank())?, axis)?.reshape(x.dims())
}

pub(super) fn softmax(node: Node) -> Result<Val> {
    by_rows(node, |x, axis| x.apply(Op::Softmax { axis, empty_rows: EmptyRows::Nan }))
}

pub(super) fn log_softmax(node: Node) -> Result<Val> {
    by_rows(node, |x, axis| x.apply(Op::LogSoftmax(axis)))
}

pub(super) fn hardmax(node: Node) -> Result<Val> {
    by_rows(node, |x, axis| x.reduce(Reduction::ArgMax, &[axis], true)?.equal(x.positions(axis))?.cast(x.dtype()))
}
