//! Typing rules of the operations that have a decomposition or a body.

use std::sync::Arc;

use super::{broadcast, broadcasts_to, check_axis, common_dtype, products, unify};
use crate::{Contraction, DType, Dim, Encoding, Program, Type, error::Result, op::Domain};

pub(super) fn may_match(a: &Type, b: &Type) -> bool {
    a.dtype == b.dtype && a.rank() == b.rank() && !a.sizes().zip(b.sizes()).any(|(a, b)| a.known_to_differ(b))
}

pub(super) fn norm(operands: &[&Type], axis: usize) -> Result<Type> {
    ensure!((1..=3).contains(&operands.len()), "expected data, and optionally a scale and a bias");
    let x = operands[0];
    check_axis(x, axis)?;
    let row = Type::new(common_dtype(operands, Domain::Float)?, x.axes[axis..].to_vec());
    ensure!(operands[1..].iter().all(|other| may_match(other, &row)), "expected a scale and a bias of type {row}");
    Ok(x.clone())
}

pub(super) fn attention(operands: &[&Type]) -> Result<Type> {
    let ([q, k, v] | [q, k, v, _] | [q, k, v, _, _]) = operands else {
        bail!("expected queries, keys, values, and optionally a bias and then a mask or lengths")
    };
    let dtype = common_dtype(&operands[..operands.len().min(4)], Domain::Float)?;
    ensure!([q, k, v].iter().all(|x| x.rank() == 4), "expected the axes batch, heads, length and width");
    let batch = unify(&unify(&q.axes[0], &k.axes[0], 0)?, &v.axes[0], 0)?;
    let (groups, keys) = (unify(&k.axes[1], &v.axes[1], 1)?, unify(&k.axes[2], &v.axes[2], 2)?);
    unify(&q.axes[3], &k.axes[3], 3)?;
    if let Some((heads, groups)) = q.size(1).as_size().zip(groups.size.as_size()) {
        ensure!(heads.is_multiple_of(groups), "{heads} query heads cannot share {groups} key heads");
    }
    let [heads, queries] = [1, 2].map(|axis| q.axes[axis].clone());
    let scores = [batch.clone(), heads.clone(), queries.clone(), keys];
    for (position, operand) in operands.iter().enumerate().skip(3) {
        match (position, operand.dtype) {
            (3, _) | (_, DType::Bool) => broadcasts_to(operand, &scores)?,
            (_, DType::I64) => broadcasts_to(operand, &[batch.clone(), 1.into(), 1.into(), 1.into()])?,
            _ => bail!("expected a mask of bool or lengths of i64, found {operand}"),
        }
    }
    Ok(Type::new(dtype, [batch, heads, queries, v.axes[3].clone()]))
}

pub(super) fn rotary(operands @ [x, cos, sin]: [&Type; 3]) -> Result<Type> {
    common_dtype(&operands, Domain::Float)?;
    let last = x.rank().saturating_sub(1);
    check_axis(x, last)?;
    ensure!(x.size(last).as_size().is_none_or(|width| width % 2 == 0), "the last axis must have an even size");
    for table in [cos, sin] {
        ensure!(table.rank() == x.rank(), "expected tables of rank {}", x.rank());
        broadcasts_to(table, &x.axes)?;
        unify(&x.axes[last], &table.axes[last], last)?;
    }
    Ok(x.clone())
}

pub(super) fn dynamic_quantize(x: &Type) -> Result<Vec<Type>> {
    ensure!(x.dtype == DType::F32, "expected f32");
    Ok(vec![x.with_dtype(DType::U8), Type::fixed(DType::F32, &[]), Type::fixed(DType::U8, &[])])
}

pub(super) fn quantize(operands @ [x, scale, zero_point]: [&Type; 3]) -> Result<Type> {
    common_dtype(&[x, scale], Domain::Float)?;
    Domain::Integer.check(zero_point.dtype)?;
    Ok(Type::new(zero_point.dtype, broadcast(&operands)?))
}

pub(super) fn dequantize(operands @ [x, scale, zero_point]: [&Type; 3]) -> Result<Type> {
    common_dtype(&[x, zero_point], Domain::Integer)?;
    Domain::Float.check(scale.dtype)?;
    Ok(Type::new(scale.dtype, broadcast(&operands)?))
}

pub(super) fn decode(operands: &[&Type], encoding: Encoding, len: usize, block: usize) -> Result<Type> {
    let counts = if block == 0 { 1..=1 } else { 2..=4 };
    ensure!(counts.contains(&operands.len()), "expected {} to {} operands", counts.start(), counts.end());
    ensure!(encoding.is_bare() || block == 0, "{encoding} takes no scales");
    ensure!((len.max(block) as u64) < 1 << 48, "a row of {len} in blocks of {block} is too long");
    let Some((_, rows)) = operands[0].axes.split_last() else { bail!("the codes must have an axis") };
    let rows_of = |dtype, size: Dim| Type::new(dtype, rows.iter().cloned().chain([size.into()]));
    let holds = |codes: &Type, count: usize| {
        let needed = match codes.dtype {
            DType::U8 if encoding.is_bare() => Some(count.div_ceil(encoding.block_len())),
            DType::U8 => encoding.byte_count(count),
            dtype => (block > 0 && Some(dtype) == encoding.code_type()).then_some(count),
        };
        needed.zip(codes.axes.last()).is_some_and(|(needed, found)| {
            let is_padded = encoding.is_bare() && !found.size.known_at_most(&(Dim::from(needed) - 1));
            may_match(codes, &rows_of(codes.dtype, if is_padded { found.size.clone() } else { needed.into() }))
        })
    };
    ensure!(holds(operands[0], len), "{} does not hold rows of {len} in {encoding}", operands[0]);
    let count = len.div_ceil(block.max(1));
    let (floats, places) = (rows_of(DType::F32, count.into()), Type::fixed(DType::I64, &[len]));
    if let [_, scales, rest @ ..] = operands {
        ensure!(may_match(scales, &floats), "the scales must be {floats}");
        let fits = |zeros: &&Type| may_match(zeros, &floats) || holds(zeros, count);
        ensure!(rest.first().is_none_or(fits), "the zero points must be {floats}, or as many codes");
        ensure!(rest.get(1).is_none_or(|blocks| may_match(blocks, &places)), "the blocks must be {places}");
    }
    Ok(rows_of(DType::F32, len.into()))
}

pub(super) fn integer_contract([lhs, rhs, lhs_zero, rhs_zero]: [&Type; 4], labels: &Contraction) -> Result<Type> {
    for (x, zero_point) in [(lhs, lhs_zero), (rhs, rhs_zero)] {
        ensure!(common_dtype(&[x, zero_point], Domain::Integer)?.size() == 1, "expected 8-bit integers");
        broadcasts_to(zero_point, &x.axes)?;
    }
    Ok(Type::new(DType::I32, products::contract(labels, lhs, rhs)?))
}

/// Checks the arguments of a body, and gives the types of its outputs.
pub(super) fn call(body: &Program, arguments: &[&Type]) -> Result<Vec<Type>> {
    let expected = body.inputs().count();
    ensure!(arguments.len() == expected, "the body takes {expected} values, found {}", arguments.len());
    for (input, argument) in body.inputs().zip(arguments) {
        let declared = body.type_of(input.value);
        ensure!(may_match(declared, argument), "the body takes {:?} as {declared}, found {argument}", input.name);
    }
    Ok(body.outputs().iter().map(|output| body.type_of(output.value).clone()).collect())
}

pub(super) fn branch(operands: &[&Type], branches: &[Arc<Program>; 2], results: &[Type]) -> Result<Vec<Type>> {
    let [condition, captured @ ..] = operands else { bail!("expected a condition") };
    let is_one_bool = condition.dtype == DType::Bool && !condition.element_count().known_to_differ(&Dim::fixed(1));
    ensure!(is_one_bool, "the condition must be one bool");
    for branch in branches {
        let given = call(branch, captured)?;
        let fits = given.len() == results.len() && given.iter().zip(results).all(|(a, b)| may_match(a, b));
        ensure!(fits, "a branch gives {given:?}, expected {results:?}");
    }
    Ok(results.to_vec())
}
