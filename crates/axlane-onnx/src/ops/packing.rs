//! Small codes packed into words.

use axlane_ir::{BinaryFn, DType, Dim, Reduction};

use crate::{error::Result, graph::Val, import::Node};

/// The value of each place in a group of codes, their base, and the bits that a group takes.
fn layout(node: Node) -> Result<(Val, f64, usize)> {
    let (radix, digits) = match (node.optional_int("bits")?, node.optional_int("radix")?) {
        (Some(bits @ 1..=8), None) => (1 << bits, 1),
        (None, Some(radix @ 2..=256)) => (radix, node.positive("group_size", None)? as u32),
        _ => bail!("expected either bits from 1 to 8, or radix from 2 to 256"),
    };
    let Some(limit) = radix.checked_pow(digits) else { bail!("a group of {digits} codes does not fit 63 bits") };
    let places: Vec<_> = (0..digits).map(|place| radix.pow(place).into()).collect();
    Ok((node.graph.sizes(&places)?, radix as f64, (limit - 1).ilog2() as usize + 1))
}

/// Sums runs along the last axis with these weights; a short last run ends in zeros.
fn from_digits<'a>(digits: Val<'a>, places: Val<'a>) -> Result<Val<'a>> {
    let (last, run) = (digits.rank() - 1, places.count());
    let (length, count) = (digits.size(last)?, digits.size(last)?.ceil_div(&run));
    let whole =
        digits.pad_axis(last, [0.into(), &count * &run - length], 0.0)?.regroup(last..last + 1, &[count, run])?;
    (whole * places)?.reduce(Reduction::Sum, &[last + 1], false)
}

/// Replaces each element along the last axis by its digits, the least significant first.
fn to_digits<'a>(numbers: Val<'a>, places: Val<'a>, radix: f64) -> Result<Val<'a>> {
    let rank = numbers.rank();
    (numbers.unsqueeze(rank) / places)?.binary(BinaryFn::Rem, radix)?.merge(rank - 1..rank + 1)
}

fn bit_values(node: Node, count: usize) -> Result<Val> {
    node.graph.sizes(&(0..count).map(|bit| Dim::fixed(1 << bit)).collect::<Vec<_>>())
}

fn word_bits(dtype: DType) -> Result<usize> {
    ensure!(matches!(dtype, DType::U8 | DType::U32), "expected words of u8 or u32, found {dtype}");
    Ok(8 * dtype.size())
}

pub(super) fn pack(node: Node) -> Result<Val> {
    let (codes, (places, _, width)) = (node.input(0)?, layout(node)?);
    let (axis, dtype) = (node.axis(codes, -1)?, node.dtype("output_type")?.unwrap_or(DType::U8));
    let groups = from_digits(codes.move_axis(axis, codes.rank() - 1)?.cast(DType::I64)?, places)?;
    let bits = to_digits(groups, bit_values(node, width)?, 2.0)?;
    from_digits(bits, bit_values(node, word_bits(dtype)?)?)?.cast(dtype)?.move_axis(codes.rank() - 1, axis)
}

pub(super) fn unpack(node: Node) -> Result<Val> {
    let (words, count, (places, radix, width)) = (node.input(0)?, node.input(1)?.to_dim()?, layout(node)?);
    let (axis, last) = (node.axis(words, -1)?, words.rank() - 1);
    let bits =
        to_digits(words.move_axis(axis, last)?.cast(DType::I64)?, bit_values(node, word_bits(words.dtype())?)?, 2.0)?;
    let codes = to_digits(from_digits(bits, bit_values(node, width)?)?, places, radix)?;
    codes.slice(last, 0, count)?.cast(DType::U8)?.move_axis(last, axis)
}
