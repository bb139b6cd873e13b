//! Layers that compute.

use axlane_ir::{
    BinaryFn::{self, Add, Div, Max, Min, Mul, Sub},
    Contraction, DType, Dim, EmptyRows, NormKind, Op, PoolKind, Real, Reduction, Type,
    UnaryFn::{self, *},
    Value, Window,
};

use super::draft::Draft;
use crate::Result;

const ACTIVATIONS: [UnaryFn; 8] = [Relu, Relu, Gelu, GeluTanh, Silu, Sigmoid, Tanh, HardSwish];

fn positive(draft: &mut Draft, x: Value) -> Result<Value> {
    let magnitude = draft.asm.unary(Abs, x)?;
    draft.asm.with_scalar(Add, magnitude, 1.0)
}

fn link(draft: &mut Draft, x: Value) -> Result<Value> {
    let function = draft.dice.pick(&[Add, Add, Sub, Mul, Mul, Min, Max]);
    let (function, other) = match draft.dice.below(12) {
        0 | 1 => return draft.asm.unary(draft.dice.pick(&ACTIVATIONS), x),
        2 => return draft.asm.unary(draft.dice.pick(&[Abs, Neg, Erf, Softplus, Sin, Cos, Atan]), x),
        3 => {
            let x = positive(draft, x)?;
            return draft.asm.unary(draft.dice.pick(&[Sqrt, Rsqrt, Reciprocal, Log, Log1p]), x);
        }
        4 => {
            let bounded = draft.asm.with_scalar(Min, x, 1.0)?;
            return draft.asm.unary(draft.dice.pick(&[Exp, Expm1]), bounded);
        }
        5 => {
            let other = draft.asm.cast(x, if draft.dtype == DType::F32 { DType::F64 } else { DType::F32 })?;
            return draft.asm.cast(other, draft.dtype);
        }
        6 => {
            let (dims, of_x) = (draft.narrowed(x), draft.dice.one_in(2));
            let divisor = if of_x { x } else { draft.operand(&dims, 1.0)? };
            let divisor = positive(draft, divisor)?;
            return draft.asm.binary(Div, x, divisor);
        }
        7 | 8 => (function, draft.twin(x)?),
        _ => {
            let dims = draft.narrowed(x);
            (function, draft.operand(&dims, 1.0)?)
        }
    };
    either_way(draft, function, x, other)
}

fn either_way(draft: &mut Draft, function: BinaryFn, a: Value, b: Value) -> Result<Value> {
    if draft.dice.one_in(3) { draft.asm.binary(function, b, a) } else { draft.asm.binary(function, a, b) }
}

pub(super) fn chain(draft: &mut Draft, x: Value) -> Result<Value> {
    (0..=draft.dice.below(4)).try_fold(x, |x, _| link(draft, x))
}

pub(super) fn mask(draft: &mut Draft, dims: &[Dim]) -> Result<Value> {
    if draft.dice.one_in(2) {
        let stored = draft.dice.one_in(3);
        return draft.leaf(Type::new(DType::Bool, dims), stored, &|dice| dice.below(3) as f64);
    }
    // Only operands are compared, because rounding could flip a comparison of computed values.
    let operand = draft.operand(dims, 1.0)?;
    draft.asm.with_scalar(draft.dice.pick(&[BinaryFn::Less, BinaryFn::LessEqual]), operand, 0.25)
}

pub(super) fn select(draft: &mut Draft, x: Value) -> Result<Value> {
    let (mask_dims, other_dims) = (draft.narrowed(x), draft.narrowed(x));
    let (condition, other) = (mask(draft, &mask_dims)?, draft.operand(&other_dims, 1.0)?);
    draft.asm.select(condition, x, other)
}

pub(super) fn reduce(draft: &mut Draft, x: Value) -> Result<Value> {
    let (chosen, keep) = (draft.any_axis(x), draft.dice.one_in(2));
    let axes = (0..draft.dims(x).len()).filter(|&axis| axis == chosen || draft.dice.one_in(3)).collect();
    let reduction = draft.dice.pick(&[Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Min]);
    let mut reduced = draft.asm.apply(Op::Reduce { reduction, axes, keep }, &[x])?;
    if reduction == Reduction::Sum {
        // A long sum can cancel to a small value with a large error.
        let terms = draft.size_of(&draft.asm.type_of(x).element_count())?
            / draft.size_of(&draft.asm.type_of(reduced).element_count())?.max(1);
        if terms > 16 {
            reduced = draft.asm.with_scalar(Mul, reduced, 4.0 / terms as f64)?;
        }
    }
    if keep && draft.dice.one_in(2) { draft.asm.binary(Sub, x, reduced) } else { Ok(reduced) }
}

/// What models put after a product: any of a bias along `channels`, a scale, a residual and an activation.
fn epilogue(draft: &mut Draft, mut y: Value, channels: usize) -> Result<Value> {
    for (function, odds) in [(Mul, 5), (Add, 2)] {
        if draft.dice.one_in(odds) {
            let per_channel = |(axis, dim)| if axis == channels { dim } else { Dim::fixed(1) };
            let dims: Vec<_> = draft.dims(y).into_iter().enumerate().map(per_channel).collect();
            let term = draft.operand(&dims, 1.0)?;
            y = either_way(draft, function, y, term)?;
        }
    }
    if draft.dice.one_in(6) {
        y = draft.asm.with_scalar(Mul, y, 0.75)?;
    }
    if draft.dice.one_in(6) {
        // Makes the value in the middle of the epilogue a candidate for an output.
        draft.results.push(y);
    }
    let residual_first = draft.dice.one_in(2);
    for residual in [residual_first, !residual_first] {
        if residual && draft.dice.one_in(3) {
            let skipped = draft.twin(y)?;
            y = either_way(draft, Add, y, skipped)?;
        } else if !residual && draft.dice.one_in(2) {
            y = draft.asm.unary(draft.dice.pick(&ACTIVATIONS), y)?;
        }
    }
    Ok(y)
}

pub(super) fn contract(draft: &mut Draft, x: Value) -> Result<Value> {
    let dims = draft.dims(x);
    let own: Vec<u8> = (b'a'..).take(dims.len()).collect();
    let plain = draft.dice.one_in(2);
    let (mut other, mut out, mut depth) = (Vec::new(), Vec::new(), 1);
    for (axis, (&label, dim)) in own.iter().zip(&dims).enumerate() {
        if if plain { axis + 1 == dims.len() } else { draft.dice.one_in(2) } {
            depth *= draft.size_of(dim)?;
            other.push((label, dim.clone()));
            continue;
        }
        out.push(label);
        if !plain && draft.dice.one_in(3) {
            other.push((label, if draft.dice.one_in(4) { 1.into() } else { dim.clone() }));
        }
    }
    for label in (b'w'..).take(if plain { 1 } else { draft.dice.pick(&[0, 1, 1, 2]) }) {
        // The width of an earlier value gives a residual something to meet.
        let size = draft.dice.size();
        let dim = dims.last().filter(|_| draft.dice.one_in(3)).cloned().unwrap_or_else(|| draft.maybe_symbol(size));
        other.push((label, dim));
        out.push(label);
    }
    draft.dice.shuffle(&mut other);
    if !plain {
        draft.dice.shuffle(&mut out);
    }
    let (labels, other_dims): (Vec<_>, Vec<_>) = other.into_iter().unzip();
    let weights = draft.operand(&other_dims, (depth.max(1) as f64).sqrt().recip())?;
    let y = match draft.dice.one_in(4) {
        true => draft.asm.apply(Op::Contract(Contraction { lhs: labels, rhs: own, out }), &[weights, x])?,
        false => draft.asm.apply(Op::Contract(Contraction { lhs: own, rhs: labels, out }), &[x, weights])?,
    };
    let channels = if draft.dice.one_in(4) { draft.any_axis(y) } else { draft.dims(y).len().saturating_sub(1) };
    epilogue(draft, y, channels)
}

/// `x` if it has a fixed number of channels and spatial axes, and otherwise a new input that does.
fn image(draft: &mut Draft, x: Value) -> Result<Value> {
    let dims = draft.dims(x);
    if (3..=5).contains(&dims.len()) && dims[1].as_size() > Some(0) {
        return Ok(x);
    }
    let batch = draft.dice.pick(&[1, 1, 2, 3]);
    let mut dims = vec![draft.maybe_symbol(batch), draft.dice.pick(&[1, 3, 4, 8, 9, 16, 17, 32]).into()];
    for _ in 0..draft.dice.pick(&[1, 2, 2, 2, 2, 3]) {
        let size = 1 + draft.dice.below(14);
        dims.push(draft.maybe_symbol(size));
    }
    draft.leaf(Type::new(draft.dtype, dims), false, &|dice| dice.below(2001) as f64 / 1000.0 - 1.0)
}

fn windows(draft: &mut Draft, x: Value, sizes: &[usize]) -> Vec<Window> {
    let (axes, dice) = (draft.dims(x).len() - 2, &mut draft.dice);
    let usual = dice.pick(sizes);
    if dice.one_in(2) {
        let padding = [(usual / 2).into(), (usual / 2).into()];
        return vec![Window { stride: dice.pick(&[1, 1, 2]), padding, ..Window::new(usual) }; axes];
    }
    let window = |_| {
        let (size, stride, dilation) = (dice.pick(sizes), dice.pick(&[1, 1, 2, 3]), dice.pick(&[1, 1, 1, 2]));
        Window { stride, dilation, padding: [(); 2].map(|()| dice.below(size).into()), ..Window::new(size) }
    };
    (0..axes).map(window).collect()
}

pub(super) fn conv(draft: &mut Draft, x: Value) -> Result<Value> {
    let x = image(draft, x)?;
    let (channels, windows) = (draft.size_of(&draft.dims(x)[1])?, windows(draft, x, &[1, 1, 2, 3, 3, 3, 5]));
    let (groups, filters) = match draft.dice.below(6) {
        0 => (channels, channels * draft.dice.pick(&[1, 1, 2])),
        1 if channels % 2 == 0 => (2, 2 * draft.dice.pick(&[1, 3, 8])),
        2 => (1, channels),
        _ => (1, draft.dice.pick(&[1, 3, 8, 9, 16, 17, 24])),
    };
    let taps = windows.iter().map(|window| window.size.clone());
    let dims: Vec<Dim> = [filters.into(), (channels / groups).into()].into_iter().chain(taps).collect();
    let depth = draft.size_of(&dims[1..].iter().product())?;
    let weights = draft.operand(&dims, (depth as f64).sqrt().recip())?;
    let y = draft.asm.apply(Op::Conv { windows, groups }, &[x, weights])?;
    epilogue(draft, y, 1)
}

pub(super) fn pool(draft: &mut Draft, x: Value) -> Result<Value> {
    let x = image(draft, x)?;
    let (mut windows, round_up) = (windows(draft, x, &[1, 2, 2, 3, 3]), draft.dice.one_in(4));
    windows.iter_mut().for_each(|window| window.round_up = round_up);
    if draft.dice.one_in(6) {
        windows = draft.dims(x).into_iter().skip(2).map(Window::new).collect();
    }
    let kind = draft.dice.pick(&[PoolKind::Max, PoolKind::Max, PoolKind::Average, PoolKind::AverageWithPadding]);
    draft.asm.apply(Op::Pool { kind, windows }, &[x])
}

fn mostly_last(draft: &mut Draft, x: Value) -> usize {
    if draft.dice.one_in(3) { draft.any_axis(x) } else { draft.dims(x).len().saturating_sub(1) }
}

/// `x` with negative infinity in random places.
fn hide_some(draft: &mut Draft, x: Value, dims: &[Dim]) -> Result<Value> {
    let (shown, hidden) = (mask(draft, dims)?, draft.asm.scalar(draft.dtype, f64::NEG_INFINITY)?);
    draft.asm.select(shown, x, hidden)
}

pub(super) fn softmax(draft: &mut Draft, x: Value) -> Result<Value> {
    let (axis, dims) = (mostly_last(draft, x), draft.narrowed(x));
    let (op, x) = match draft.dice.below(4) {
        0 => (Op::LogSoftmax(axis), x),
        1 => (Op::Softmax { axis, empty_rows: EmptyRows::Zero }, hide_some(draft, x, &dims)?),
        _ => (Op::Softmax { axis, empty_rows: EmptyRows::Nan }, x),
    };
    draft.asm.apply(op, &[x])
}

pub(super) fn norm(draft: &mut Draft, x: Value) -> Result<Value> {
    let axis = mostly_last(draft, x);
    let mut operands =
        vec![if draft.dice.one_in(3) { draft.twin(x).and_then(|t| draft.asm.binary(Add, x, t))? } else { x }];
    for _ in 0..draft.dice.below(3) {
        operands.push(draft.operand(&draft.dims(x)[axis..], 1.0)?);
    }
    // A small epsilon would magnify the rounding in a row that is nearly constant.
    draft.asm.apply(
        Op::Norm { kind: draft.dice.pick(&[NormKind::Layer, NormKind::Rms]), axis, epsilon: Real(0.125) },
        &operands,
    )
}

pub(super) fn attention(draft: &mut Draft, x: Value) -> Result<Value> {
    let mut q = x;
    if draft.dims(x).len() == 3 {
        q = draft.asm.with_rank(x, 4)?;
    } else if draft.dims(x).len() != 4 {
        let sizes = [draft.dice.pick(&[1, 2]), draft.dice.pick(&[1, 2, 4]), draft.dice.size(), draft.dice.size()];
        q = draft.fresh_input(&sizes)?;
    }
    let mut dims = draft.dims(q);
    let (mut scores, scale) = (dims.clone(), (draft.size_of(&dims[3])?.max(1) as f64).sqrt().recip());
    if dims[1].as_size().is_some_and(|heads| heads % 2 == 0) && draft.dice.one_in(2) {
        dims[1] = dims[1].floor_div(2);
    }
    if draft.dice.one_in(2) {
        let keys = draft.dice.size();
        dims[2] = draft.maybe_symbol(keys);
    }
    if draft.dims(q)[3].as_size().is_some_and(|width| width % 2 == 0) && draft.dice.one_in(4) {
        let table = [1.into(), 1.into(), scores[2].clone(), scores[3].clone()];
        let operands = [q, draft.operand(&table, 0.7)?, draft.operand(&table, 0.7)?];
        q = draft.asm.apply(Op::Rotary, &operands)?;
    }
    let k = draft.operand(&dims, 1.0)?;
    if draft.dice.one_in(4) {
        dims[3] = draft.dice.size().into();
    }
    let mut operands = vec![q, k, draft.operand(&dims, 1.0)?];
    scores[3] = dims[2].clone();
    if draft.dice.one_in(2) {
        scores.iter_mut().take(3).filter(|_| draft.dice.one_in(2)).for_each(|dim| *dim = 1.into());
        let bias = draft.operand(&scores, 1.0)?;
        operands.push(if draft.dice.one_in(2) { hide_some(draft, bias, &scores)? } else { bias });
        if draft.dice.one_in(3) {
            operands.push(mask(draft, &scores)?);
        } else if draft.dice.one_in(2) {
            let (lengths, keys) = ([scores[0].clone(), 1.into(), 1.into(), 1.into()], draft.size_of(&scores[3])?);
            operands.push(draft.leaf(Type::new(DType::I64, lengths), false, &|dice| dice.below(keys + 2) as f64)?);
        }
    }
    let empty_rows = draft.dice.pick(&[EmptyRows::Nan, EmptyRows::Zero, EmptyRows::ZeroIfUndefined]);
    let causal = draft.dice.one_in(3);
    draft.asm.apply(Op::Attention { scale: Real(scale), causal, empty_rows }, &operands)
}
