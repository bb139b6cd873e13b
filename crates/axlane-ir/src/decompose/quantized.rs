//! Linear quantisation, as ONNX defines it.

use crate::{
    Assembler,
    BinaryFn::{Add, Div, Equal, Max, Min, Mul, Sub},
    Contraction, DType, Encoding, Op, Reduction,
    UnaryFn::{Neg, Round},
    Value,
    error::Result,
};

pub(super) fn dynamic_quantize(asm: &mut Assembler, x: Value) -> Result<Vec<Value>> {
    let mut extreme = |reduction, function| {
        let axes = (0..asm.type_of(x).rank()).collect();
        let found = asm.apply(Op::Reduce { reduction, axes, keep: false }, &[x])?;
        asm.with_scalar(function, found, 0.0)
    };
    let (low, high) = (extreme(Reduction::Min, Min)?, extreme(Reduction::Max, Max)?);
    let range = asm.binary(Sub, high, low)?;
    let step = asm.with_scalar(Div, range, 255.0)?;
    // The formula divides by zero for a tensor of zeros; onnxruntime takes a scale of 1.
    let (all_zero, one) = (asm.with_scalar(Equal, range, 0.0)?, asm.scalar(DType::F32, 1.0)?);
    let scale = asm.select(all_zero, one, step)?;
    let (below_zero, no_offset) = (asm.unary(Neg, low)?, asm.scalar(DType::U8, 0.0)?);
    let zero_point = asm.apply(Op::Quantize, &[below_zero, scale, no_offset])?;
    Ok(vec![asm.apply(Op::Quantize, &[x, scale, zero_point])?, scale, zero_point])
}

pub(super) fn quantize(asm: &mut Assembler, operands: &[Value]) -> Result<Value> {
    let steps = asm.binary(Div, operands[0], operands[1])?;
    let rounded = asm.unary(Round, steps)?;
    let (rounded, offset) = (asm.cast(rounded, DType::F32)?, asm.cast(operands[2], DType::F32)?);
    let shifted = asm.binary(Add, rounded, offset)?;
    asm.cast(shifted, asm.type_of(operands[2]).dtype)
}

fn centred(asm: &mut Assembler, x: Value, zero_point: Value, dtype: DType) -> Result<Value> {
    let (x, zero_point) = (asm.cast(x, dtype)?, asm.cast(zero_point, dtype)?);
    asm.binary(Sub, x, zero_point)
}

pub(super) fn dequantize(asm: &mut Assembler, operands: &[Value]) -> Result<Value> {
    let dtype = asm.type_of(operands[1]).dtype;
    let wide = if dtype == DType::F64 { dtype } else { DType::F32 };
    let (steps, scale) = (centred(asm, operands[0], operands[2], wide)?, asm.cast(operands[1], wide)?);
    let scaled = asm.binary(Mul, steps, scale)?;
    asm.cast(scaled, dtype)
}

pub(super) fn decode(
    asm: &mut Assembler,
    operands: &[Value],
    encoding: Encoding,
    len: usize,
    block: usize,
) -> Result<Value> {
    let last = asm.type_of(operands[0]).rank() - 1;
    let numbers = |asm: &mut Assembler, x: Value, len: usize| match asm.type_of(x).dtype {
        DType::U8 => asm.apply(Op::Decode { encoding, len, block: 0, byte_activations: false }, &[x]),
        _ => asm.cast(x, DType::F32).and_then(|floats| asm.slice(floats, last, 0, len)),
    };
    let blocks = match operands.get(3) {
        Some(&blocks) => blocks,
        None => {
            let (places, size) = (asm.apply(Op::Iota(len.into()), &[])?, asm.scalar(DType::I64, block as f64)?);
            asm.binary(Div, places, size)?
        }
    };
    let zero_points = match operands.get(2) {
        Some(&zeros) => {
            numbers(asm, zeros, len.div_ceil(block)).and_then(|x| asm.apply(Op::Gather(last), &[x, blocks]))?
        }
        None => asm.scalar(DType::F32, encoding.usual_zero_point().into())?,
    };
    let (codes, scales) = (numbers(asm, operands[0], len)?, asm.apply(Op::Gather(last), &[operands[1], blocks])?);
    let steps = asm.binary(Sub, codes, zero_points)?;
    asm.binary(Mul, steps, scales)
}

pub(super) fn integer_contract(asm: &mut Assembler, operands: &[Value], labels: &Contraction) -> Result<Value> {
    let lhs = centred(asm, operands[0], operands[2], DType::I32)?;
    let rhs = centred(asm, operands[1], operands[3], DType::I32)?;
    asm.apply(Op::Contract(labels.clone()), &[lhs, rhs])
}
