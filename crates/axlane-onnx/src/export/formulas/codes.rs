//! Decoding as arithmetic. The layouts are found by asking the encodings themselves, so none is written twice.

use axlane_ir::{BinaryFn, DType, Dim, Encoding, Program, Type};
use axlane_tensor::{Element, Group, Levels, Tensor, f16};

use crate::{
    error::Result,
    graph::{Graph, Val},
};

fn vector<T: Element>(graph: &Graph, values: impl Iterator<Item = T>) -> Result<Val<'_>> {
    let values: Vec<_> = values.collect();
    graph.literal(Tensor::from_slice(&[values.len()], &values)?)
}

/// Looks each byte's codes up.
pub(super) fn bare(bytes: Val, encoding: Encoding, len: usize) -> Result<Val> {
    let (mut table, last) = (Tensor::zeros(DType::F32, &[256, encoding.block_len()])?, bytes.rank() - 1);
    encoding.decode(&Vec::from_iter(0..=u8::MAX), 0, table.as_mut_slice()?);
    bytes.graph.literal(table)?.gather(0, &[bytes.cast(DType::I64)?])?.merge(last..last + 2)?.slice(last, 0, len)
}

/// Neighbouring bits of one byte, and what the lowest of them adds to a number.
#[derive(Clone, Copy, Default)]
struct Piece {
    byte: usize,
    shift: u8,
    bits: u8,
    weight: i32,
}

/// Reads a whole number for one place of a group.
type Field = fn(&Group, usize) -> i32;

/// Rows of `count` numbers, each of which is a sum of some of a block's bits.
fn numbers<'a>(blocks: Val<'a>, encoding: Encoding, count: usize, field: Field) -> Result<Val<'a>> {
    let read = |block: &[u8]| {
        let groups: Vec<_> = (0..count.div_ceil(Group::LEN)).map(|index| encoding.group(block, index)).collect();
        Vec::from_iter((0..count).map(|place| field(&groups[place / Group::LEN], place % Group::LEN)))
    };
    let mut block = vec![0; encoding.block_bytes()];
    let (bases, mut pieces) = (read(&block), vec![Vec::<Piece>::new(); count]);
    for (byte, shift) in (0..block.len()).flat_map(|byte| (0..8).map(move |shift| (byte, shift))) {
        block[byte] = 1 << shift;
        for ((pieces, base), found) in pieces.iter_mut().zip(&bases).zip(read(&block)) {
            match (found - base, pieces.last_mut()) {
                (0, _) => {}
                (weight, Some(last))
                    if (last.byte, last.shift + last.bits, last.weight << last.bits) == (byte, shift, weight) =>
                {
                    last.bits += 1;
                }
                (weight, _) => pieces.push(Piece { byte, shift, bits: 1, weight }),
            }
        }
        block[byte] = 0;
    }
    let graph = blocks.graph;
    let mut total = vector(graph, bases.iter().map(|&base| base as f32))?;
    for index in 0..pieces.iter().map(Vec::len).max().unwrap_or(0) {
        let each = || pieces.iter().map(|pieces| pieces.get(index).copied().unwrap_or_default());
        let bytes = blocks.gather(1, &[vector(graph, each().map(|piece| piece.byte as i64))?])?;
        let shifted = bytes.binary(BinaryFn::ShiftRight, vector(graph, each().map(|piece| piece.shift)))?;
        let bits = shifted.and(vector(graph, each().map(|piece| ((1u16 << piece.bits) - 1) as u8)))?;
        total = ((bits.cast(DType::F32)? * vector(graph, each().map(|piece| piece.weight as f32)))? + total)?;
    }
    Ok(total)
}

/// The `f16` with these bits. Its sign and exponent pick a first value and a step.
fn half(bits: Val) -> Result<Val> {
    let of = |upper: u16, fraction: u16| f16::from_bits(upper << 10 | fraction).to_f32();
    let upper = (bits / 1024.0)?.floor()?;
    let pick =
        |value: &dyn Fn(u16) -> f32| vector(bits.graph, (0..64).map(value))?.gather(0, &[upper.cast(DType::I64)?]);
    ((bits - upper * 1024.0)? * pick(&|upper| of(upper, 1) - of(upper, 0)))? + pick(&|upper| of(upper, 0))
}

/// From `u8[blocks, bytes]` in one of GGUF's encodings to `f32[blocks, values]`.
pub(in crate::export) fn gguf_decoder(encoding: Encoding) -> Result<Program> {
    let (graph, len) = (Graph::default(), encoding.block_len());
    let ty = Type::new(DType::U8, [Dim::symbol("count"), encoding.block_bytes().into()]);
    let blocks = graph.build(|asm| asm.input("blocks", ty))?;
    let read = |count, field: Field| numbers(blocks, encoding, count, field);
    let codes = read(len, |group, place| (group.codes[place] as i8).into())?;
    let levels = match encoding.levels() {
        Levels::Centred(centre) => (codes - f64::from(centre))?,
        Levels::Signed => codes,
        Levels::Uneven => {
            vector(&graph, Levels::UNEVEN.into_iter().map(f32::from))?.gather(0, &[codes.cast(DType::I64)?])?
        }
    };
    let scale = half(read(1, |group, _| group.scale.to_bits().into())?)?;
    let mut values = ((scale * read(len, |group, place| group.factors[place / 16].into()))? * levels)?;
    if encoding.group(&vec![0; encoding.block_bytes()], 0).offset.is_some() {
        let offset = half(read(1, |group, _| group.offset.map_or(0, f16::to_bits).into())?)?;
        values = (values + offset * read(len, |group, place| group.offset_factors[place / 16].into()))?;
    }
    graph.finish(&[("values", values.value)], &[])
}
