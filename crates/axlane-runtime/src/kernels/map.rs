//! Elementwise instructions: chains of `f32`, `bool` and quantising steps in one pass, and the kernels for other types.

use std::collections::{BTreeSet, HashMap};

use axlane_elementwise::{self as kernel, Binary, Byte, Expression, Map, MapInput, Operand, Unary};
use axlane_ir::{BinaryFn, DType, Op, Source, UnaryFn, Value};
use smallvec::SmallVec;

use crate::{
    compile::{Graph, Node},
    error::{Explain, Result},
    plan::{Call, Dims, Planning, elements, elements_mut, pick},
};

/// A step takes at most three operands, and all but `Quantize` three operations, so these stay within a map's limits.
const MAX_INSTRUCTIONS: usize = 16;
const MAX_ROUNDINGS: usize = 8;
const MAX_INPUTS: usize = Map::MAX_INPUTS - 2;
/// From this many elements, a function of one byte is looked up.
const FEWEST_FOR_TABLE: usize = 1024;

pub(crate) fn fused_map(graph: &Graph<'_>, root: usize) -> Option<Node> {
    if !is_mappable(graph, root) {
        return None;
    }
    let instructions = gather_chain(graph, root, &|index| is_mappable(graph, index));
    if let Some(node) = (instructions.len() == 1).then(|| lone_step(graph, root)).flatten() {
        return Some(node);
    }
    let (mut expression, mut inputs, mut known) = (Expression::new(), Vec::new(), HashMap::new());
    for instruction in instructions.iter().map(|&index| graph.instruction(index)) {
        let mut operand = |value: Value| {
            *known.entry(value).or_insert_with(|| match literal(graph, value) {
                Some(number) => expression.constant(number),
                None => {
                    inputs.push(value);
                    expression.input(inputs.len() - 1)
                }
            })
        };
        let operands: Vec<_> = instruction.operands.iter().map(|&value| operand(value)).collect();
        let mut result = translate(&mut expression, &instruction.op, &operands)?;
        // The output is saturated as it is stored.
        if instruction.op == Op::Quantize && instruction.results != graph.instruction(root).results {
            result = saturate(&mut expression, result, graph.type_of(instruction.results[0]).dtype);
        }
        known.insert(instruction.results[0], result);
    }
    let (result, steps) = (known[&graph.instruction(root).results[0]], instructions.len() as u64);
    Some(graph.fused(instructions, inputs, move |planning| {
        Ok(plan_map(planning, &expression, result)?.flops(steps * planning.output().count() as u64))
    }))
}

/// A step whose own kernel is one loop, where a map would pass through buffers.
fn lone_step(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let instruction = graph.instruction(index);
    let (quantizes, &[x, scale, zero]) = (instruction.op == Op::Quantize, &instruction.operands[..]) else {
        return match instruction.op {
            Op::Unary(UnaryFn::Abs) => Some(graph.single(index, abs)),
            _ if graph.takes_f32(index) => super::wide_chain(graph, index),
            _ => None,
        };
    };
    let (coding, dtype) = ([graph.as_f32(scale)?, stored_byte(graph, zero)?], graph.type_of(zero).dtype);
    let is_plain = instruction.op != Op::Select && graph.type_of(x).same_sizes(graph.type_of(instruction.results[0]));
    is_plain.then(|| {
        graph.fused(vec![index], vec![x], move |planning| {
            let conversion = kernel::IntegerConversion::new(dtype, same_order(planning)?, planning.isa()).explain()?;
            let name = format!("{}_{dtype}_{}", planning.op.name(), planning.isa());
            Ok(Call::infallible(&name, move |io| match quantizes {
                true => conversion.quantize(io.floats(0), coding, io.outputs[0], io.pool),
                false => conversion.dequantize(io.inputs[0], coding, elements_mut(io.outputs[0]), io.pool),
            }))
        })
    })
}

fn is_mappable(graph: &Graph<'_>, index: usize) -> bool {
    let instruction = graph.instruction(index);
    if let (Op::Quantize | Op::Dequantize, &[_, scale, zero]) = (&instruction.op, &instruction.operands[..]) {
        let is_plain = matches!([scale, zero].map(|x| graph.type_of(x).dtype), [DType::F32, DType::U8 | DType::I8]);
        return is_plain && graph.is_free(index);
    }
    let is_f32_or_bool = |&value: &Value| matches!(graph.type_of(value).dtype, DType::F32 | DType::Bool);
    let has_body =
        instruction.op.is_elementwise() && !matches!(instruction.op, Op::Binary(BinaryFn::Rem | BinaryFn::Mod));
    graph.is_free(index) && has_body && instruction.operands.iter().chain(&instruction.results).all(is_f32_or_bool)
}

/// `root` and the steps that only it needs. A smaller one stays out, or it would be computed many times over.
///
/// Bytes are dequantised again by each of their readers, which is cheaper than reading floats.
pub(crate) fn gather_chain(graph: &Graph<'_>, root: usize, accepts: &dyn Fn(usize) -> bool) -> Vec<usize> {
    let shape = graph.type_of(graph.instruction(root).results[0]);
    let mut members = vec![root];
    let mut pending: BTreeSet<Value> = graph.instruction(root).operands.iter().copied().collect();
    let (mut inputs, mut shared) = (0, Vec::from_iter(graph.is_borrowed(root).then_some(root)));
    // Latest first, so that all of a value's readers have been decided before it is.
    while let Some(value) = pending.pop_last() {
        let is_inside = |reader| members.contains(reader) && !shared.contains(reader);
        let is_private = !graph.uses.is_returned(value) && graph.uses.readers(value).iter().all(is_inside);
        let roundings = members.iter().filter(|&&member| graph.instruction(member).op == Op::Quantize).count();
        let has_room =
            members.len() < MAX_INSTRUCTIONS && roundings < MAX_ROUNDINGS && inputs + pending.len() < MAX_INPUTS;
        match graph.program.source(value) {
            Source::Instruction(index)
                if has_room
                    && (is_private || graph.instruction(index).op == Op::Dequantize)
                    && accepts(index)
                    && graph.type_of(value).same_sizes(shape) =>
            {
                members.push(index);
                shared.extend((!is_private).then_some(index));
                pending.extend(&graph.instruction(index).operands);
            }
            _ => inputs += usize::from(literal(graph, value).is_none()),
        }
    }
    members.reverse();
    members
}

/// The number, if `value` goes into an expression as a constant rather than as an input.
fn literal(graph: &Graph<'_>, value: Value) -> Option<f32> {
    graph.as_f32(value).or_else(|| stored_byte(graph, value))
}

/// The number, if `value` is a `u8` or `i8` literal with one element.
fn stored_byte(graph: &Graph<'_>, value: Value) -> Option<f32> {
    let constant = graph.program.constant(value)?;
    match (constant.dtype(), &constant.bytes()[..]) {
        (DType::U8, &[byte]) => Some(byte.into()),
        (DType::I8, &[byte]) => Some((byte as i8).into()),
        _ => None,
    }
}

fn byte_kind(dtype: DType) -> Option<Byte> {
    match dtype {
        DType::Bool => Some(Byte::Bool),
        DType::U8 => Some(Byte::U8),
        DType::I8 => Some(Byte::I8),
        _ => None,
    }
}

fn plan_map(planning: &mut Planning<'_, '_>, expression: &Expression, result: kernel::Value) -> Result<Call> {
    let order = planning.write_like_inputs();
    let (kinds, gives): (Vec<_>, _) =
        (planning.inputs().map(|x| byte_kind(x.dtype)).collect(), byte_kind(planning.output().dtype));
    if let (&[Some(takes)], Some(gives)) = (&kinds[..], gives)
        && planning.output().count() >= FEWEST_FOR_TABLE
        && planning.input(0).shape == planning.output().shape
    {
        planning.require(0, &order)?;
        return look_up(planning, expression, result, [takes, gives]);
    }
    let strides: Vec<Dims> =
        planning.inputs().map(|input| pick(&input.broadcast_strides(order.len()), &order)).collect();
    let describe = |(strides, kind): (_, &Option<_>)| {
        if kind.is_some() { MapInput::bytes(strides) } else { MapInput::f32(strides) }
    };
    let inputs: Vec<_> = strides.iter().map(Dims::as_slice).zip(&kinds).map(describe).collect();
    let map =
        Map::new(expression, result, &pick(&planning.output().shape, &order), &inputs, planning.isa()).explain()?;
    let overwritten = (0..kinds.len()).find(|&input| gives.is_none() && planning.overwrite(input));
    Ok(Call::infallible(&map.kernel_name(), move |io| {
        let operand = |(&bytes, &kind)| match kind {
            Some(kind) => Operand::Bytes(kind, bytes),
            None => Operand::F32(elements(bytes)),
        };
        let mut operands: SmallVec<[_; Map::MAX_INPUTS]> = io.inputs.iter().zip(&kinds).map(operand).collect();
        overwritten.into_iter().for_each(|input| operands[input] = Operand::Output);
        match gives {
            Some(kind) => map.run_bytes(&operands, kind, io.outputs[0], io.pool),
            None => map.run(&operands, elements_mut(io.outputs[0]), io.pool),
        }
    }))
}

/// A function from one dense byte to another, such as a quantised activation, as a table of its 256 results.
fn look_up(
    planning: &Planning<'_, '_>,
    expression: &Expression,
    result: kernel::Value,
    [takes, gives]: [Byte; 2],
) -> Result<Call> {
    let (every_byte, mut table) = (std::array::from_fn::<_, 256, _>(|byte| byte as u8), [0; 256]);
    let map = Map::new(expression, result, &[256], &[MapInput::bytes(&[1])], planning.isa()).explain()?;
    map.run_bytes(&[Operand::Bytes(takes, &every_byte)], gives, &mut table, axlane_threads::Pool::serial());
    Ok(Call::infallible(&format!("table_{}_{}", planning.output().dtype, planning.isa()), move |io| {
        kernel::look_up(&table, io.inputs[0], io.outputs[0], io.pool);
    }))
}

/// What a cast of whole numbers to `dtype` gives.
fn saturate(expression: &mut Expression, x: kernel::Value, dtype: DType) -> kernel::Value {
    let low = if dtype == DType::I8 { -128.0 } else { 0.0 };
    let [low, high, zero] = [low, low + 255.0, 0.0].map(|number| expression.constant(number));
    let (is_nan, floored) = (expression.unary(Unary::IsNan, x), expression.binary(Binary::Max, x, low));
    let clamped = expression.binary(Binary::Min, floored, high);
    expression.select(is_nan, zero, clamped)
}

fn translate(expression: &mut Expression, op: &Op, operands: &[kernel::Value]) -> Option<kernel::Value> {
    Some(match (op, operands) {
        (Op::Unary(function), &[x]) => unary(expression, *function, x)?,
        (Op::Binary(function), &[a, b]) => binary(expression, *function, a, b)?,
        (Op::Select, &[condition, if_true, if_false]) => expression.select(condition, if_true, if_false),
        (Op::Cast(DType::Bool), &[x]) => expression.binary(Binary::Or, x, x),
        (Op::Cast(_), &[x]) => x,
        (Op::Dequantize, &[codes, scale, zero]) => {
            let steps = expression.binary(Binary::Sub, codes, zero);
            expression.binary(Binary::Mul, steps, scale)
        }
        (Op::Quantize, &[x, scale, zero]) => {
            let steps = expression.binary(Binary::Div, x, scale);
            let rounded = expression.unary(Unary::Round, steps);
            expression.binary(Binary::Add, rounded, zero)
        }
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
