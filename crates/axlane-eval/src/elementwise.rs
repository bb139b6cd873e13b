//! Maps and casts.

use axlane_ir::{BinaryFn, DType, UnaryFn};
use axlane_tensor::{TensorView, TensorViewMut};

use crate::{
    Result,
    number::{BLOCK, Number, blocks, load, read, store},
    walk::{Run, Walk, count},
};

fn map<N: Number>(x: TensorView, result: &mut TensorViewMut, apply: fn(&mut [N])) {
    let mut block = [N::from(0); BLOCK];
    for range in blocks(count(x.shape())) {
        let (run, block) = (Run::new(range.start, 1), &mut block[..range.len()]);
        load(x, run, block);
        apply(block);
        store(result, run, block);
    }
}

pub(crate) fn unary<N: Number>(function: UnaryFn, x: TensorView, result: &mut TensorViewMut) -> Result<()> {
    if function == UnaryFn::Not && x.dtype() == DType::Bool {
        result.bytes_mut().iter_mut().zip(x.bytes()).for_each(|(slot, &byte)| *slot = (byte == 0).into());
        return Ok(());
    }
    let Some(apply) = N::unary(function) else { bail!("the evaluator has no {} of {}", function.name(), x.dtype()) };
    map(x, result, apply);
    Ok(())
}

pub(crate) fn cast(x: TensorView, result: &mut TensorViewMut) {
    let (from, to) = (x.dtype(), result.dtype());
    if from == to {
        result.bytes_mut().copy_from_slice(x.bytes());
    } else if from.is_float() || (to.is_float() && from.size() < 8) {
        map::<f64>(x, result, |_| ());
    } else {
        // Integers wrap, and `f64` would round the widest of them twice.
        map::<i128>(x, result, |_| ());
    }
}

pub(crate) fn binary<N: Number>(function: BinaryFn, operands: &[TensorView], result: &mut TensorViewMut) -> Result<()> {
    let (apply, zero) = (N::pairwise(function)?, N::from(0));
    let mut walks = [0, 1].map(|side| Walk::broadcast(operands[side].shape(), result.shape()));
    let (mut a, mut b) = ([zero; BLOCK], [zero; BLOCK]);
    for range in blocks(count(result.shape())) {
        let (a, b) = (&mut a[..range.len()], &mut b[..range.len()]);
        read(operands[0], &mut walks[0], a);
        read(operands[1], &mut walks[1], b);
        if result.dtype().is_integer() && divides_by_zero(function, a, b) {
            bail!("integer division by zero in {}", function.name());
        }
        apply(a, b);
        store(result, Run::new(range.start, 1), a);
    }
    Ok(())
}

fn divides_by_zero<N: Number>(function: BinaryFn, a: &[N], b: &[N]) -> bool {
    let zero = N::from(0);
    match function {
        BinaryFn::Div | BinaryFn::Rem | BinaryFn::Mod => b.contains(&zero),
        BinaryFn::Pow => a.iter().zip(b).any(|(&base, &exponent)| base == zero && exponent < zero),
        _ => false,
    }
}
