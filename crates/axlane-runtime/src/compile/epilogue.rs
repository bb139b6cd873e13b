//! Finds the elementwise steps after a product that its kernel can apply before storing.

use axlane_ir::{BinaryFn, Op, UnaryFn, Value};
use axlane_simd::Activation;

use super::Graph;

/// What one kernel's epilogue can do, besides a residual and an activation.
pub(crate) struct ChainRules<'a> {
    /// The axes of the result along which a bias varies.
    pub(crate) channels: &'a [usize],
    pub(crate) accepts_scale: &'a dyn Fn(Value) -> bool,
    pub(crate) accepts_multiplier: bool,
}

/// `activation(scale * product + bias + residual) * multiplier`.
#[derive(Clone, Default)]
pub(crate) struct Chain {
    /// Starting with the product's own.
    pub(crate) instructions: Vec<usize>,
    pub(crate) scale: Option<Value>,
    pub(crate) bias: Option<Value>,
    pub(crate) residual: Option<Value>,
    pub(crate) activation: Activation,
    pub(crate) multiplier: Option<Value>,
}

impl Chain {
    /// Follows the last of `instructions` for as long as each result has one reader that the epilogue can be.
    pub(crate) fn follow(graph: &Graph<'_>, instructions: Vec<usize>, rules: &ChainRules<'_>) -> Self {
        let mut value = graph.instruction(instructions[instructions.len() - 1]).results[0];
        let mut chain = Self { instructions, ..Self::default() };
        while let Some(next) = graph.uses.only_reader(value).filter(|&next| graph.is_free(next))
            && chain.multiplier.is_none()
            && chain.absorb(graph, value, next, rules).is_some()
        {
            chain.instructions.push(next);
            value = graph.instruction(next).results[0];
        }
        chain
    }

    fn absorb(&mut self, graph: &Graph<'_>, value: Value, next: usize, rules: &ChainRules<'_>) -> Option<()> {
        let instruction = graph.instruction(next);
        let is_linear = self.activation == Activation::Identity;
        let function = match instruction.op {
            Op::Unary(function) if is_linear => return activation(function).map(|found| self.activation = found),
            Op::Binary(function) if graph.type_of(instruction.results[0]).same_sizes(graph.type_of(value)) => function,
            _ => return None,
        };
        let other = *instruction.operands.iter().find(|&&operand| operand != value)?;
        // An epilogue cannot write over its operand, as a step of its own can.
        if graph.donors.get(&instruction.results[0]) == Some(&other) {
            return None;
        }
        let is_full = graph.type_of(other).same_sizes(graph.type_of(value));
        let is_bare = is_linear && self.scale.or(self.bias).or(self.residual).is_none();
        match function {
            BinaryFn::Mul if is_bare && (rules.accepts_scale)(other) => self.scale = Some(other),
            BinaryFn::Mul if is_full && rules.accepts_multiplier => self.multiplier = Some(other),
            BinaryFn::Add if is_linear && self.bias.is_none() && graph.varies_along(other, value, rules.channels) => {
                self.bias = Some(other);
            }
            BinaryFn::Add if is_linear && self.residual.is_none() && is_full => self.residual = Some(other),
            BinaryFn::Max | BinaryFn::Min => {
                self.activation = clamped(self.activation, function, graph.as_f32(other)?)?
            }
            _ => return None,
        }
        Some(())
    }
}

fn activation(function: UnaryFn) -> Option<Activation> {
    Some(match function {
        UnaryFn::Relu => Activation::RELU,
        UnaryFn::Gelu => Activation::Gelu,
        UnaryFn::GeluTanh => Activation::GeluTanh,
        UnaryFn::Silu => Activation::Silu,
        UnaryFn::Sigmoid => Activation::Sigmoid,
        UnaryFn::Tanh => Activation::Tanh,
        UnaryFn::HardSwish => Activation::HardSwish,
        _ => return None,
    })
}

fn clamped(so_far: Activation, function: BinaryFn, limit: f32) -> Option<Activation> {
    let (low, high) = match so_far {
        Activation::Identity => (f32::NEG_INFINITY, f32::INFINITY),
        Activation::Clamp { low, high } => (low, high),
        _ => return None,
    };
    let (low, high) = if function == BinaryFn::Max { (low.max(limit), high) } else { (low, high.min(limit)) };
    (low <= high && !limit.is_nan()).then_some(Activation::Clamp { low, high })
}

impl Graph<'_> {
    /// Whether `operand` has `full`'s sizes on these axes, and size 1 on the others.
    pub(crate) fn varies_along(&self, operand: Value, full: Value, axes: &[usize]) -> bool {
        let (operand, full) = (self.type_of(operand), self.type_of(full));
        let fits =
            |axis| if axes.contains(&axis) { operand.size(axis) == full.size(axis) } else { operand.size(axis).is(1) };
        operand.rank() == full.rank() && (0..full.rank()).all(fits)
    }

    /// The number, if `value` is an `f32` literal with one element.
    pub(crate) fn as_f32(&self, value: Value) -> Option<f32> {
        let constant = self.program.constant(value).filter(|constant| constant.dtype() == axlane_ir::DType::F32)?;
        <[u8; 4]>::try_from(&constant.bytes()[..]).ok().map(f32::from_le_bytes)
    }
}
