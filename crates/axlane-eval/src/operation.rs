//! One operation: checking its operands, and choosing the code that runs it.

use axlane_ir::{Assembler, DType, Dim, Op, Program, Sizes, Symbol, Type, composites, executed};
use axlane_tensor::{Tensor, TensorView, TensorViewMut};

use crate::{
    Result,
    boxes::suppress_overlaps,
    control::evaluate_control,
    elementwise::{binary, cast, unary},
    fold::{contract, reduce},
    indexing::{gather, non_zero, scatter},
    lines::{arg_sort, cumulative_sum},
    movement,
    program::{Evaluated, call},
    recurrent::recurrent,
    trees::forest,
    window::{conv, pool},
};

/// Runs one operation whose sizes are all fixed, and which is not [dynamic](Op::is_dynamic).
///
/// `results` must have the types that [`Op::infer`] gives, and may hold anything. Except for sorting and recurrences, a
/// primitive allocates nothing in proportion to the tensors. After an error the results hold nothing of use.
pub fn evaluate_into(op: &Op, operands: &[TensorView], results: &mut [TensorViewMut]) -> Result<()> {
    if op.is_dynamic() {
        bail!("the sizes of the results of {} depend on the data, so they cannot be given beforehand", op.name());
    }
    if !op.is_primitive() {
        let computed = evaluate_op(op, operands, &mut Sizes::default())?;
        check_results(op, &computed.iter().map(|tensor| type_of(tensor.view())).collect::<Vec<_>>(), results)?;
        results
            .iter_mut()
            .zip(&computed)
            .for_each(|(result, tensor)| result.bytes_mut().copy_from_slice(tensor.bytes()));
        return Ok(());
    }
    let mut unknown = None;
    op.for_each_symbol(&mut |symbol| unknown = Some(symbol.clone()));
    if let Some(symbol) = unknown {
        bail!("{op} depends on the size {symbol}, which has no value");
    }
    check_results(op, &infer(op, operands)?, results)?;
    primitive(op, operands, &mut results[0])
}

/// Runs any one operation, with its symbols' values from `sizes`, and adds to `sizes` the symbols that it defines.
pub fn evaluate_op(op: &Op, operands: &[TensorView], sizes: &mut Sizes) -> Result<Vec<Tensor>> {
    let op = &sizes.specialize(op)?;
    let types = infer(op, operands)?;
    match op {
        Op::ReadSizes(symbols) => {
            symbols.iter().zip(operands[0].to_i64_vec()).for_each(|(symbol, value)| sizes.set(symbol.clone(), value));
            Ok(Vec::new())
        }
        Op::NonZero(count) => {
            let coordinates = non_zero(operands[0])?;
            sizes.set(count.clone(), coordinates.shape()[1] as i64);
            Ok(vec![coordinates])
        }
        Op::If { .. } | Op::Loop { .. } => evaluate_control(op, operands, sizes, &mut Evaluated(op.bodies())),
        Op::Composite(composite) => call(&composite.body, operands, sizes),
        Op::Require(message) if operands[1].bytes().contains(&0) => bail!("{}", axlane_ir::printable(message)),
        Op::Custom(custom) => bail!("the custom operator {:?} has no kernel", custom.name),
        _ if op.is_primitive() => {
            let shape = types[0].sizes().map(fixed).collect::<Result<Vec<_>>>()?;
            let mut result = Tensor::zeros(types[0].dtype, &shape)?;
            primitive(op, operands, &mut result.view_mut())?;
            Ok(vec![result])
        }
        _ => call(&decomposition(op, operands)?, operands, sizes),
    }
}

/// Gives the `wanted` symbols among the sizes of `ty` their values in `shape`.
pub(crate) fn learn(ty: &Type, shape: &[usize], sizes: &mut Sizes, wanted: &dyn Fn(&Symbol, &Sizes) -> bool) {
    for (size, &found) in ty.sizes().zip(shape) {
        if let Some(symbol) = size.as_symbol().filter(|symbol| wanted(symbol, sizes)) {
            sizes.set(symbol.clone(), found as i64);
        }
    }
}

pub(crate) fn fixed(dim: &Dim) -> Result<usize> {
    let Some(size) = dim.as_size() else { bail!("expected a fixed size that is not negative, found {dim}") };
    Ok(size)
}

fn type_of(tensor: TensorView) -> Type {
    Type::fixed(tensor.dtype(), tensor.shape())
}

fn infer(op: &Op, operands: &[TensorView]) -> Result<Vec<Type>> {
    let types: Vec<_> = operands.iter().copied().map(type_of).collect();
    op.infer(&types.iter().collect::<Vec<_>>())
}

fn check_results(op: &Op, expected: &[Type], results: &[TensorViewMut]) -> Result<()> {
    let found: Vec<_> = results.iter().map(|result| Type::fixed(result.dtype(), result.shape())).collect();
    let fits = |(a, b): (&Type, &Type)| a.dtype == b.dtype && a.same_sizes(b);
    if expected.len() != found.len() || !expected.iter().zip(&found).all(fits) {
        bail!("{op} gives {expected:?}, but the results are {found:?}");
    }
    Ok(())
}

fn decomposition(op: &Op, operands: &[TensorView]) -> Result<Program> {
    let mut asm = Assembler::new();
    let declare = |(index, &operand): (usize, _)| asm.input(&index.to_string(), type_of(operand));
    let inputs = operands.iter().enumerate().map(declare).collect::<Result<Vec<_>>>()?;
    let Some(results) = asm.decompose(op, &inputs)? else { bail!("the evaluator cannot run {op}") };
    results.iter().enumerate().try_for_each(|(index, &result)| asm.output(&index.to_string(), result))?;
    Ok(asm.finish())
}

/// The operands and the result have been checked against the operation.
fn primitive(op: &Op, operands: &[TensorView], result: &mut TensorViewMut) -> Result<()> {
    // Updates to an empty tensor can only be out of range, which must be reported.
    if result.shape().contains(&0) && !matches!(op, Op::Scatter { .. }) {
        return Ok(());
    }
    let Some(&x) = operands.first() else { return generate(op, result) };
    match op {
        Op::Unary(function) => in_domain!(x.dtype(), unary(*function, x, result))?,
        Op::Binary(function) => in_domain!(x.dtype(), binary(*function, operands, result))?,
        Op::Select => movement::select(operands, result),
        Op::Cast(_) | Op::Reshape(_) => cast(x, result),
        Op::Reduce { reduction, axes, .. } => in_domain!(x.dtype(), reduce(x, *reduction, axes, result))?,
        Op::CumulativeSum(axis) => in_domain!(x.dtype(), cumulative_sum(x, *axis, result)),
        Op::Contract(labels) => in_domain!(x.dtype(), contract(operands, labels, result))?,
        Op::Conv { windows, groups } => in_domain!(x.dtype(), conv(operands, windows, *groups, result))?,
        Op::Pool { kind, windows } => in_domain!(x.dtype(), pool(x, *kind, windows, result))?,
        Op::Permute(order) => movement::permute(x, order, result),
        Op::Broadcast(_) => movement::broadcast(x, result),
        Op::Slice { axis, start, step, .. } => movement::slice(x, *axis, fixed(start)?, *step, result),
        Op::Concat(axis) => movement::concat(operands, *axis, result),
        Op::Pad(padding) => {
            let before = padding.iter().map(|[before, _]| fixed(before)).collect::<Result<Vec<_>>>()?;
            movement::pad(x, operands[1], &before, result);
        }
        Op::Gather(axis) => gather(x, *axis, &operands[1..], result)?,
        Op::Scatter { axis, combine } => in_domain!(x.dtype(), scatter(operands, *axis, *combine, result))?,
        Op::ArgSort { axis, descending } => {
            in_domain!(x.dtype(), arg_sort(x, *axis, *descending, result.as_mut_slice()?));
        }
        Op::BitCast(DType::Bool) => cast(x, result),
        Op::BitCast(_) => result.bytes_mut().copy_from_slice(x.bytes()),
        Op::Decode { encoding, len, .. } => {
            let rows = x.bytes().chunks_exact(x.shape()[x.shape().len() - 1]);
            result.as_mut_slice()?.chunks_exact_mut(*len).zip(rows).for_each(|(out, row)| encoding.decode(row, 0, out));
        }
        Op::Recurrent { cell, activations, clip } => recurrent(operands, *cell, activations, clip.0, result)?,
        Op::Forest { combine, targets } => {
            result.bytes_mut().copy_from_slice(forest(operands, *combine, *targets)?.bytes())
        }
        Op::SuppressOverlaps => suppress_overlaps(operands, result.as_mut_slice()?)?,
        Op::Constant(_) | Op::Sizes(_) | Op::Iota(_) | composites!() | executed!() => {
            bail!("the evaluator cannot run {op}")
        }
    }
    Ok(())
}

fn generate(op: &Op, result: &mut TensorViewMut) -> Result<()> {
    match op {
        Op::Constant(constant) => {
            result.bytes_mut().copy_from_slice(constant.bytes());
        }
        Op::Sizes(dims) => {
            for (slot, dim) in result.as_mut_slice()?.iter_mut().zip(dims) {
                *slot = Sizes::default().evaluate(dim)?;
            }
        }
        Op::Iota(_) => result.as_mut_slice()?.iter_mut().zip(0i64..).for_each(|(slot, position)| *slot = position),
        _ => bail!("the evaluator cannot run {op}"),
    }
    Ok(())
}
