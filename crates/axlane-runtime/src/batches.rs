//! Runs a large batch of images a few at a time, so that the memory for intermediates does not grow with it.

use std::collections::HashSet;

use axlane_ir::{Dim, Instruction, Op, Program, Sizes, Symbol, Type};
use axlane_tensor::{Tensor, TensorView};

use crate::{context::Context, error::Result};

/// The largest intermediate of a slice. By then the weights are read so seldom that more images gain nothing.
const SLICE_BYTES: usize = 32 << 20;
/// A batch with less input than this is not worth asking about.
const FEWEST_BYTES: usize = 256 << 10;

/// What is known of a convolutional program whose every output has a row for each row of its batched inputs, and
/// takes nothing from the other rows.
pub(crate) struct Batched {
    symbol: Symbol,
    /// For each input, whether its first axis is the batch.
    inputs: Vec<bool>,
    /// The bytes in a row of each kind of intermediate.
    row_bytes: Vec<Dim>,
}

impl Batched {
    pub(crate) fn find(program: &Program) -> Option<Self> {
        let is_conv = |step: &&Instruction| matches!(step.op, Op::Conv { .. });
        let batch = program.type_of(program.instructions().iter().find(is_conv)?.operands[0]).size(0);
        let symbol = batch.as_symbol()?.clone();
        let mentions = |size: &Dim| {
            let mut is_found = false;
            size.for_each_symbol(&mut |other| is_found |= *other == symbol);
            is_found
        };
        let is_batched = |ty: &Type| ty.sizes().next() == Some(batch) && !ty.sizes().skip(1).any(mentions);
        let mut row_bytes = HashSet::new();
        for step in program.instructions() {
            let mut is_touched = step.operands.iter().any(|&x| program.type_of(x).sizes().any(mentions));
            let mut is_named = false;
            step.op.for_each_symbol(&mut |other| is_named |= *other == symbol);
            is_touched |= is_named;
            (!is_named || matches!(step.op, Op::Reshape(_) | Op::Broadcast(_))).then_some(())?;
            if is_touched {
                let (operands, result) =
                    (step.operands.iter().map(|&x| program.type_of(x)), program.type_of(*step.results.first()?));
                let operands: Vec<_> = operands.map(|ty| (ty, is_batched(ty))).collect();
                let is_clear = operands.iter().all(|&(ty, is_batched)| is_batched || !ty.sizes().any(mentions));
                (is_clear && is_batched(result) && keeps_rows_apart(&step.op, &operands)).then_some(())?;
                row_bytes.insert(result.sizes().skip(1).product::<Dim>() * result.dtype.size());
            }
        }
        let types = program.inputs().map(|input| program.type_of(input.value));
        let inputs: Option<Vec<_>> =
            types.map(|ty| (is_batched(ty) || !ty.sizes().any(mentions)).then(|| is_batched(ty))).collect();
        let gives_rows = program.outputs().iter().all(|output| is_batched(program.type_of(output.value)));
        Some(Self { inputs: inputs.filter(|_| gives_rows)?, symbol, row_bytes: row_bytes.into_iter().collect() })
    }

    /// Whether these inputs, which have not been checked yet, could be too many for one slice.
    pub(crate) fn may_be_large(&self, inputs: &[TensorView<'_>]) -> bool {
        let mut batched = inputs.iter().zip(&self.inputs).filter(|(_, is_batched)| **is_batched);
        batched.any(|(x, _)| x.shape().first() > Some(&1) && x.bytes().len() >= FEWEST_BYTES)
    }

    /// The rows of the batch and of a slice, if there is more than one slice.
    pub(crate) fn slicing(&self, sizes: &Sizes) -> Option<[usize; 2]> {
        let largest =
            self.row_bytes.iter().filter_map(|bytes| usize::try_from(sizes.evaluate(bytes).ok()?).ok()).max()?;
        let (rows, most) = (usize::try_from(sizes.get(&self.symbol)?).ok()?, (SLICE_BYTES / largest.max(1)).max(1));
        (rows > most).then(|| [rows, rows.div_ceil(rows.div_ceil(most))])
    }

    /// Joins what `run` gives for each slice.
    pub(crate) fn run(
        &self,
        context: &Context,
        inputs: &[TensorView<'_>],
        [rows, slice_rows]: [usize; 2],
        mut run: impl FnMut(&[TensorView<'_>]) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let (with_rows, mut joined) = (|rows: usize, shape: &[usize]| [&[rows], &shape[1..]].concat(), Vec::new());
        for first in (0..rows).step_by(slice_rows) {
            let len = slice_rows.min(rows - first);
            let shapes: Vec<_> = inputs
                .iter()
                .zip(&self.inputs)
                .map(|(x, is_batched)| is_batched.then(|| with_rows(len, x.shape())))
                .collect();
            let slices = inputs.iter().zip(&shapes).map(|(x, shape)| match shape {
                Some(shape) => TensorView::new(
                    x.dtype(),
                    shape,
                    &x.bytes()[x.bytes().len() / rows * first..][..x.bytes().len() / rows * len],
                ),
                None => Ok(*x),
            });
            let parts = run(&slices.collect::<std::result::Result<Vec<_>, _>>()?)?;
            if first == 0 {
                let bytes = parts.iter().map(|part| (part.bytes().len() / len).saturating_mul(rows));
                context.options.check_memory(bytes.fold(0, usize::saturating_add), || "the run".into())?;
                for part in &parts {
                    joined.push(context.io_arena.tensor(part.dtype(), &with_rows(rows, part.shape()))?);
                }
            }
            for (whole, part) in joined.iter_mut().zip(&parts) {
                whole.bytes_mut()[part.bytes().len() / len * first..][..part.bytes().len()]
                    .copy_from_slice(part.bytes());
            }
        }
        context.io_arena.note_run(joined.iter().map(|output| output.bytes().len()));
        Ok(joined)
    }
}

/// Whether each row of the result needs only that row of the operands, of which those that are batched are marked.
fn keeps_rows_apart(op: &Op, operands: &[(&Type, bool)]) -> bool {
    let only_first =
        operands.iter().enumerate().all(|(position, operand)| operand.1 == (position == 0)) && !operands.is_empty();
    let lines_up =
        operands.iter().all(|&(ty, is_batched)| is_batched || ty.sizes().next().is_none_or(|size| size.is(1)));
    match op {
        Op::Conv { .. } | Op::Pool { .. } | Op::Reshape(_) | Op::Broadcast(_) => only_first,
        Op::Permute(order) => only_first && order[0] == 0,
        Op::Slice { axis, .. } => only_first && *axis > 0,
        Op::Softmax { axis, .. } | Op::Norm { axis, .. } | Op::LogSoftmax(axis) => only_first && lines_up && *axis > 0,
        Op::Reduce { axes, .. } => only_first && !axes.contains(&0),
        Op::Pad(padding) => only_first && lines_up && padding[0].iter().all(|amount| amount.is(0)),
        Op::Concat(axis) => *axis > 0 && operands.iter().all(|operand| operand.1),
        Op::Contract(labels) | Op::IntegerContract(labels) => {
            let is_row = labels.lhs.first() == labels.out.first()
                && !labels.lhs.first().is_some_and(|row| labels.rhs.contains(row));
            only_first && is_row && operands.get(2).is_none_or(|(zero, _)| zero.element_count().is(1))
        }
        _ => lines_up && (op.is_elementwise() || matches!(op, Op::Quantize | Op::Dequantize)),
    }
}
