//! The epilogue of integer products and convolutions: it leaves their sums, scales them, or rounds them to bytes again.

use std::sync::Arc;

use axlane_contract::{Coding, IntOutput, Requantization};
use axlane_ir::{BinaryFn, DType, Op, Source, Value};
use axlane_simd::Activation;

use super::{contract::Finish, quantized::byte_type};
use crate::{
    compile::{Chain, ChainRules, Graph},
    error::Result,
    plan::{Io, Planning, elements_mut},
};

/// What a convolution of dequantised operands multiplies its sums by.
pub(super) struct Scales {
    /// One, or one for each column.
    pub(super) weights: Vec<f32>,
    pub(super) activations: Value,
}

#[derive(Clone)]
pub(super) enum IntFinish {
    Sums,
    /// The scales are those of the weights, and the input that has the activations'.
    Floats(Finish, Option<(Arc<[f32]>, usize)>),
    /// With the input that is the residual.
    Bytes(Arc<Requantization>, Option<usize>),
}

impl IntFinish {
    /// Extends `instructions` by the steps after them that an epilogue can be, and `inputs` by what those read.
    ///
    /// The last instruction gives `i32` sums, or with `scales` floats. `channels` are its axes of `columns` elements.
    pub(super) fn follow(
        graph: &Graph<'_>,
        instructions: &mut Vec<usize>,
        inputs: &mut Vec<Value>,
        (channels, columns): (&[usize], usize),
        scales: Option<Scales>,
    ) -> Self {
        let sums = result(graph, instructions);
        if scales.is_none() {
            let Some(cast) = graph.next(sums, &Op::Cast(DType::F32)) else { return Self::Sums };
            instructions.push(cast);
        }
        let is_scale = |scale| graph.type_of(scale).element_count().is(1) || graph.varies_along(scale, sums, channels);
        let accepts_scale = |scale: Value| scales.is_none() && is_scale(scale);
        let rules = ChainRules { channels, accepts_scale: &accepts_scale, accepts_multiplier: true };
        let chain = Chain::follow(graph, std::mem::take(instructions), &rules);
        instructions.extend(&chain.instructions);
        let Some((mut rounding, quantize, coding)) = rounding_of(graph, &chain, columns, scales.as_ref()) else {
            let finish = Finish::new(&chain, inputs);
            inputs.extend(scales.as_ref().map(|scales| scales.activations));
            return Self::Floats(finish, scales.map(|scales| (scales.weights.into(), inputs.len() - 1)));
        };
        instructions.push(quantize);
        let mut residual = None;
        if let Some((with_addition, steps, codes)) = addition_of(graph, &rounding, result(graph, instructions), coding)
        {
            instructions.extend(steps);
            instructions.sort_unstable();
            (rounding, residual) = (with_addition, Some(inputs.len()));
            inputs.push(codes);
        }
        Self::Bytes(rounding.into(), residual)
    }

    /// Puts the output, and every operand that lines up with it, in `order`.
    pub(super) fn arrange(&self, planning: &mut Planning<'_, '_>, order: &[usize]) -> Result<()> {
        planning.write_in(order);
        let operand = match self {
            Self::Sums => None,
            Self::Floats(finish, _) => {
                finish.arrange(planning, order)?;
                finish.scale.filter(|&scale| planning.input(scale).count() > 1)
            }
            Self::Bytes(_, residual) => *residual,
        };
        operand.map_or(Ok(()), |input| planning.require(input, order))
    }

    /// Takes the output out of `io`.
    pub(super) fn output<'a, 'b: 'a>(&'a self, io: &mut Io<'_, 'b>, columns: usize) -> IntOutput<'a> {
        let out = std::mem::take(&mut io.outputs[0]);
        match self {
            Self::Sums => IntOutput::I32(elements_mut(out)),
            Self::Floats(finish, own) => {
                let (scales, alpha) = match own {
                    Some((weights, activations)) => (&weights[..], io.floats(*activations)[0]),
                    None => (finish.scale.map_or(&[1.0][..], |scale| io.floats(scale)), 1.0),
                };
                IntOutput::F32 { out: elements_mut(out), scales, epilogue: finish.unscaled(io, columns).alpha(alpha) }
            }
            Self::Bytes(rounding, residual) => {
                IntOutput::Bytes { out, rounding, residual: residual.map_or(&[], |input| io.inputs[input]) }
            }
        }
    }
}

fn result(graph: &Graph<'_>, instructions: &[usize]) -> Value {
    graph.instruction(instructions[instructions.len() - 1]).results[0]
}

pub(super) fn stored_floats(graph: &Graph<'_>, value: Value) -> Option<Vec<f32>> {
    Some(graph.program.constant(value)?.to_tensor().ok()?.as_slice().ok()?.to_vec())
}

/// The one stored scale and zero point of a `Quantize` or `Dequantize` of bytes.
fn coding_of(graph: &Graph<'_>, index: usize) -> Option<Coding> {
    let &[x, scale, zero] = &graph.instruction(index).operands[..] else { return None };
    let (zero, result) = (graph.program.constant(zero)?, graph.instruction(index).results[0]);
    let (&[zero_point], DType::U8 | DType::I8) = (&zero.bytes()[..], zero.dtype()) else { return None };
    let coding = Coding { element: byte_type(zero.dtype()), scale: graph.as_f32(scale)?, zero_point };
    graph.type_of(x).same_sizes(graph.type_of(result)).then_some(coding)
}

/// The chain's clamp, and the `Quantize` after it with its coding, if the chain has no other tensor but a scale and a bias.
fn ending(graph: &Graph<'_>, chain: &Chain) -> Option<([f32; 2], usize, Coding)> {
    let clamp = match chain.activation {
        Activation::Identity => [f32::NEG_INFINITY, f32::INFINITY],
        Activation::Clamp { low, high } => [low, high],
        _ => return None,
    };
    let quantize = graph.next(result(graph, &chain.instructions), &Op::Quantize)?;
    Some((clamp, quantize, coding_of(graph, quantize)?)).filter(|_| chain.residual.or(chain.multiplier).is_none())
}

fn rounding_of(
    graph: &Graph<'_>,
    chain: &Chain,
    columns: usize,
    own: Option<&Scales>,
) -> Option<(Requantization, usize, Coding)> {
    let (clamp, quantize, coding) = ending(graph, chain)?;
    let stored_or = |value: Option<Value>, default| value.map_or(Some(vec![default]), |x| stored_floats(graph, x));
    let (scales, alpha) = match own {
        Some(own) => (own.weights.clone(), graph.as_f32(own.activations)?),
        None => (stored_or(chain.scale, 1.0)?, 1.0),
    };
    let biases = stored_or(chain.bias, 0.0)?;
    let columns = scales.iter().cycle().zip(biases.iter().cycle()).take(columns).map(|(x, &bias)| [x * alpha, bias]);
    Some((Requantization::new(columns, clamp, coding)?, quantize, coding))
}

/// Follows `codes` into a quantised addition. Gives the rounding that does it too, its steps, and the other bytes.
fn addition_of(
    graph: &Graph<'_>,
    rounding: &Requantization,
    codes: Value,
    coding: Coding,
) -> Option<(Requantization, Vec<usize>, Value)> {
    let own = graph.next(codes, &Op::Dequantize).filter(|&own| coding_of(graph, own) == Some(coding))?;
    let real = graph.instruction(own).results[0];
    let add = graph.next(real, &Op::Binary(BinaryFn::Add))?;
    let other = *graph.instruction(add).operands.iter().find(|&&operand| operand != real)?;
    let Source::Instruction(theirs) = graph.program.source(other) else { return None };
    let is_residual =
        graph.instruction(theirs).op == Op::Dequantize && graph.type_of(other).same_sizes(graph.type_of(real));
    let residual = coding_of(graph, theirs).filter(|_| is_residual && graph.is_free(theirs))?;
    let chain = Chain::follow(
        graph,
        vec![own, theirs, add],
        &ChainRules { channels: &[], accepts_scale: &|_| false, accepts_multiplier: false },
    );
    let (clamp, quantize, to) = ending(graph, &chain).filter(|_| chain.bias.is_none())?;
    let steps = chain.instructions.into_iter().chain([quantize]).collect();
    Some((rounding.then_add(residual, clamp, to)?, steps, graph.instruction(theirs).operands[0]))
}
