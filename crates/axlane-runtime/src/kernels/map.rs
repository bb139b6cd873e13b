//! Elementwise instructions: chains of `f32` and `bool` steps in one pass, and the kernels for other types.

use std::collections::{BTreeSet, HashMap};

use axlane_elementwise::{self as kernel, Binary, Expression, Map, MapInput, Operand, Unary};
use axlane_ir::{BinaryFn, DType, Op, Source, UnaryFn, Value};
use smallvec::SmallVec;

use crate::{
    compile::{Graph, Node},
    error::{Explain, Result},
    plan::{Call, Dims, Planning, elements, elements_mut, pick},
};

/// A step takes at most three operands and three of the expression's operations, so these stay within a map's limits.
const MAX_INSTRUCTIONS: usize = 16;
const MAX_INPUTS: usize = Map::MAX_INPUTS - 2;

pub(crate) fn fused_map(graph: &Graph<'_>, root: usize) -> Option<Node> {
    if !is_mappable(graph, root) {
        return None;
    }
    let instructions = gather_chain(graph, root);
    if instructions.len() == 1 && graph.instruction(root).op == Op::Unary(UnaryFn::Abs) {
        return Some(graph.single(root, abs));
    }
    let (mut expression, mut inputs, mut known) = (Expression::new(), Vec::new(), HashMap::new());
    for instruction in instructions.iter().map(|&index| graph.instruction(index)) {
        let mut operand = |value: Value| {
            *known.entry(value).or_insert_with(|| match graph.as_f32(value) {
                Some(number) => expression.constant(number),
                None => {
                    inputs.push(value);
                    expression.input(inputs.len() - 1)
                }
            })
        };
        let operands: Vec<_> = instruction.operands.iter().map(|&value| operand(value)).collect();
        known.insert(instruction.results[0], translate(&mut expression, &instruction.op, &operands)?);
    }
    let (result, steps) = (known[&graph.instruction(root).results[0]], instructions.len() as u64);
    Some(graph.fused(instructions, inputs, move |planning| {
        Ok(plan_map(planning, &expression, result)?.flops(steps * planning.output().count() as u64))
    }))
}

fn is_mappable(graph: &Graph<'_>, index: usize) -> bool {
    let instruction = graph.instruction(index);
    let is_f32_or_bool = |&value: &Value| matches!(graph.type_of(value).dtype, DType::F32 | DType::Bool);
    let has_body =
        instruction.op.is_elementwise() && !matches!(instruction.op, Op::Binary(BinaryFn::Rem | BinaryFn::Mod));
    graph.is_free(index) && has_body && instruction.operands.iter().chain(&instruction.results).all(is_f32_or_bool)
}

/// `root` and the steps that only it needs. A smaller one stays out, or it would be computed many times over.
fn gather_chain(graph: &Graph<'_>, root: usize) -> Vec<usize> {
    let shape = graph.type_of(graph.instruction(root).results[0]);
    let mut members = vec![root];
    let mut pending: BTreeSet<Value> = graph.instruction(root).operands.iter().copied().collect();
    let mut inputs = 0;
    // Latest first, so that all of a value's readers have been decided before it is.
    while let Some(value) = pending.pop_last() {
        let is_private =
            !graph.uses.is_returned(value) && graph.uses.readers(value).iter().all(|reader| members.contains(reader));
        let has_room = members.len() < MAX_INSTRUCTIONS && inputs + pending.len() < MAX_INPUTS;
        match graph.program.source(value) {
            Source::Instruction(index)
                if has_room && is_private && is_mappable(graph, index) && graph.type_of(value).same_sizes(shape) =>
            {
                members.push(index);
                pending.extend(&graph.instruction(index).operands);
            }
            _ => inputs += 1,
        }
    }
    members.reverse();
    members
}

fn plan_map(planning: &mut Planning<'_, '_>, expression: &Expression, result: kernel::Value) -> Result<Call> {
    let order = planning.write_like_inputs();
    let strides: Vec<Dims> =
        planning.inputs().map(|input| pick(&input.broadcast_strides(order.len()), &order)).collect();
    let are_bool: Vec<_> = planning.inputs().map(|input| input.dtype == DType::Bool).collect();
    let describe = |(strides, &is_bool)| if is_bool { MapInput::bool(strides) } else { MapInput::f32(strides) };
    let inputs: Vec<_> = strides.iter().map(Dims::as_slice).zip(&are_bool).map(describe).collect();
    let map =
        Map::new(expression, result, &pick(&planning.output().shape, &order), &inputs, planning.isa()).explain()?;
    let gives_bool = planning.output().dtype == DType::Bool;
    let overwritten = (0..are_bool.len()).find(|&input| !gives_bool && planning.overwrite(input));
    Ok(Call::infallible(&map.kernel_name(), move |io| {
        let operand = |(&bytes, &is_bool)| if is_bool { Operand::Bool(bytes) } else { Operand::F32(elements(bytes)) };
        let mut operands: SmallVec<[_; Map::MAX_INPUTS]> = io.inputs.iter().zip(&are_bool).map(operand).collect();
        overwritten.into_iter().for_each(|input| operands[input] = Operand::Output);
        match gives_bool {
            true => map.run_bool(&operands, io.outputs[0], io.pool),
            false => map.run(&operands, elements_mut(io.outputs[0]), io.pool),
        }
    }))
}

fn translate(expression: &mut Expression, op: &Op, operands: &[kernel::Value]) -> Option<kernel::Value> {
    Some(match (op, operands) {
        (Op::Unary(function), &[x]) => unary(expression, *function, x)?,
        (Op::Binary(function), &[a, b]) => binary(expression, *function, a, b)?,
        (Op::Select, &[condition, if_true, if_false]) => expression.select(condition, if_true, if_false),
        (Op::Cast(DType::Bool), &[x]) => expression.binary(Binary::Or, x, x),
        (Op::Cast(_), &[x]) => x,
        _ => return None,
    })
}

pub(super) fn unary(expression: &mut Expression, function: UnaryFn, x: kernel::Value) -> Option<kernel::Value> {
    macro_rules! table {
        (vector: $($vector:ident)*; scalar: $($scalar:ident = $method:ident)*) => {
            match function {
                $(UnaryFn::$vector => Some(expression.unary(Unary::$vector, x)),)*
                $(UnaryFn::$scalar => Some(expression.unary_fn(|x| f64::from(x).$method() as f32, x)),)*
                _ => None,
            }
        };
    }
    table! {
        vector: Abs Neg Sign Relu Floor Ceil Round Sqrt Rsqrt Reciprocal Exp Log Sin Cos Tanh Erf Sigmoid Softplus
            Gelu GeluTanh Silu HardSwish IsNan Not;
        scalar: Expm1 = exp_m1 Log1p = ln_1p Tan = tan Asin = asin Acos = acos Atan = atan Sinh = sinh Cosh = cosh
            Asinh = asinh Acosh = acosh Atanh = atanh
    }
}

fn binary(
    expression: &mut Expression,
    function: BinaryFn,
    a: kernel::Value,
    b: kernel::Value,
) -> Option<kernel::Value> {
    let vector = match function {
        BinaryFn::Add => Binary::Add,
        BinaryFn::Sub => Binary::Sub,
        BinaryFn::Mul => Binary::Mul,
        BinaryFn::Div => Binary::Div,
        BinaryFn::Min => Binary::Min,
        BinaryFn::Max => Binary::Max,
        BinaryFn::And => Binary::And,
        BinaryFn::Or => Binary::Or,
        BinaryFn::Equal => Binary::Eq,
        BinaryFn::Less => Binary::Lt,
        BinaryFn::LessEqual => Binary::Le,
        BinaryFn::Xor => {
            let equal = expression.binary(Binary::Eq, a, b);
            return Some(expression.unary(Unary::Not, equal));
        }
        BinaryFn::Pow => return Some(expression.binary_fn(f32::powf, a, b)),
        _ => return None,
    };
    Some(expression.binary(vector, a, b))
}

/// Makes the one input and the output dense in the same order.
fn same_order(planning: &mut Planning<'_, '_>) -> Result<usize> {
    let order = planning.write_like_inputs();
    planning.require(0, &order).map(|()| planning.output().count())
}

fn abs(planning: &mut Planning<'_, '_>) -> Result<Call> {
    let count = same_order(planning)?;
    let abs = kernel::Abs::new(planning.output().dtype, count, planning.isa()).explain()?;
    Ok(Call::infallible(&abs.kernel_name(), move |io| abs.run(io.inputs[0], io.outputs[0], io.pool))
        .flops(count as u64))
}

/// Abs in the signed types that no chain can hold.
pub(super) fn abs_without_map(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let instruction = graph.instruction(index);
    let is_abs = instruction.op == Op::Unary(UnaryFn::Abs) && graph.type_of(instruction.operands[0]).dtype.is_signed();
    (is_abs && !graph.takes_f32(index)).then(|| graph.single(index, abs))
}

pub(super) fn integer_conversion(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let instruction = graph.instruction(index);
    let Op::Cast(target) = instruction.op else { return None };
    let ((integer, DType::F32) | (DType::F32, integer)) = (graph.type_of(instruction.operands[0]).dtype, target) else {
        return None;
    };
    kernel::IntegerConversion::TYPES.contains(&integer).then(|| {
        graph.single(index, move |planning| {
            let conversion =
                kernel::IntegerConversion::new(integer, same_order(planning)?, planning.isa()).explain()?;
            Ok(Call::infallible(&conversion.kernel_name(), move |io| match target {
                DType::F32 => conversion.to_floats(io.inputs[0], elements_mut(io.outputs[0]), io.pool),
                _ => conversion.to_integers(io.floats(0), io.outputs[0], io.pool),
            }))
        })
    })
}

pub(super) fn half_conversion(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let instruction = graph.instruction(index);
    let Op::Cast(target) = instruction.op else { return None };
    let half = match (graph.type_of(instruction.operands[0]).dtype, target) {
        (half @ (DType::F16 | DType::BF16), DType::F32) | (DType::F32, half @ (DType::F16 | DType::BF16)) => half,
        _ => return None,
    };
    Some(graph.single(index, move |planning| {
        let conversion = kernel::HalfConversion::new(half, same_order(planning)?, planning.isa()).explain()?;
        Ok(Call::infallible(&conversion.kernel_name(), move |io| match target {
            DType::F32 => conversion.widen(elements(io.inputs[0]), elements_mut(io.outputs[0]), io.pool),
            _ => conversion.narrow(io.floats(0), elements_mut(io.outputs[0]), io.pool),
        }))
    }))
}
