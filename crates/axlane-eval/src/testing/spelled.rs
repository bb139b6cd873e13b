//! Layers written out in primitives, as exporters leave them for the optimiser to recognise.

use axlane_ir::{
    BinaryFn::{Add, Div, Max, Min, Mul},
    Contraction, Dim, EmptyRows, NormKind, Op, Real, UnaryFn, Value,
};

use super::{draft::Draft, layers::mask};
use crate::Result;

pub(super) fn activation(draft: &mut Draft, x: Value) -> Result<Value> {
    let (choice, asm) = (draft.dice.below(3), &mut draft.asm);
    let gate = match choice {
        0 => asm.unary(UnaryFn::Sigmoid, x)?,
        1 => {
            let bell = asm.with_scalar(Div, x, std::f64::consts::SQRT_2).and_then(|x| asm.unary(UnaryFn::Erf, x))?;
            asm.with_scalar(Add, bell, 1.0).and_then(|gate| asm.with_scalar(Mul, gate, 0.5))?
        }
        _ => [(Add, 3.0), (Max, 0.0), (Min, 6.0), (Div, 6.0)]
            .into_iter()
            .try_fold(x, |gate, (function, number)| asm.with_scalar(function, gate, number))?,
    };
    asm.binary(Mul, x, gate)
}

pub(super) fn rows(draft: &mut Draft, x: Value) -> Result<Value> {
    let axis = draft.dims(x).len().saturating_sub(1);
    let norm = |kind| Op::Norm { kind, axis, epsilon: Real(0.125) };
    let op = draft.dice.pick(&[
        norm(NormKind::Layer),
        norm(NormKind::Rms),
        Op::Softmax { axis, empty_rows: EmptyRows::Nan },
    ]);
    // The typing rule refuses a scalar.
    draft.asm.apply(op.clone(), &[x])?;
    let result = draft.asm.decompose(&op, &[x])?.expect("it is a composite")[0];
    if matches!(op, Op::Softmax { .. }) { maybe_guarded(draft, result) } else { Ok(result) }
}

fn maybe_guarded(draft: &mut Draft, weights: Value) -> Result<Value> {
    if draft.dice.one_in(2) {
        return Ok(weights);
    }
    let (is_nan, zero) = (draft.asm.unary(UnaryFn::IsNan, weights)?, draft.asm.scalar(draft.dtype, 0.0)?);
    draft.asm.select(is_nan, zero, weights)
}

pub(super) fn attention(draft: &mut Draft, x: Value) -> Result<Value> {
    let mut q = x;
    if !(2..=4).contains(&draft.dims(x).len()) {
        let sizes = [draft.dice.size().min(3), draft.dice.size(), draft.dice.size()];
        q = draft.fresh_input(&sizes)?;
    }
    let (mut dims, keys) = (draft.dims(q), draft.dice.size());
    let last = dims.len() - 1;
    let labels = |rest: &str| ["bh"[..last - 1].to_owned(), rest.to_owned()].concat();
    let product = |[a, b, out]: [&str; 3]| Op::Contract(Contraction::new(&labels(a), &labels(b), &labels(out)));
    dims[last - 1] = draft.maybe_symbol(keys);
    let (k, v) = (draft.operand(&dims, 1.0)?, draft.operand(&dims, 1.0)?);
    let products = draft.asm.apply(product(["qd", "kd", "qk"]), &[q, k])?;
    let mut scores = draft.asm.with_scalar(Div, products, (draft.size_of(&dims[last])?.max(1) as f64).sqrt())?;
    for _ in 0..draft.dice.below(3) {
        let mut sizes = draft.dims(scores);
        sizes[..last].iter_mut().filter(|_| draft.dice.one_in(2)).for_each(|size| *size = Dim::fixed(1));
        let fill = draft.dice.pick(&[f64::NEG_INFINITY, f32::MIN.into()]);
        let (mask, fill) = (mask(draft, &sizes)?, draft.asm.scalar(draft.dtype, fill)?);
        scores = match draft.dice.below(3) {
            0 => draft.asm.select(mask, scores, fill)?,
            1 => draft.asm.select(mask, fill, scores)?,
            _ => {
                // Only an infinite fill is added: a finite one would round the scores away in `f32` alone.
                let (terms, hidden) = (draft.operand(&sizes, 1.0)?, draft.asm.scalar(draft.dtype, f64::NEG_INFINITY)?);
                draft.asm.select(mask, terms, hidden).and_then(|bias| draft.asm.binary(Add, scores, bias))?
            }
        };
    }
    let weights = draft.asm.apply(Op::Softmax { axis: last, empty_rows: EmptyRows::Nan }, &[scores])?;
    let weights = maybe_guarded(draft, weights)?;
    draft.asm.apply(product(["qk", "ke", "qe"]), &[weights, v])
}
