//! Checks the integers that a device's kernel reads, and turns them into the [tables](Head) that it takes.

use std::ops::Range;

use axlane_ir::{Combine, DType, Error, Op};
use axlane_simd::Isa;

use super::picks;
use crate::{
    device::Head,
    error::{Explain, Result},
    plan::{Call, Layout, elements, elements_mut, row_major},
};

/// A step on the CPU, whose result stands for some of an operation's operands.
pub(crate) struct Table {
    pub(crate) operands: Range<usize>,
    /// With the operands, this settles the result. The layers of a model then share one table.
    pub(crate) key: Vec<usize>,
    pub(crate) layout: Layout,
    pub(crate) call: Call,
}

impl Table {
    fn new(operands: Range<usize>, key: &[&[usize]], shape: &[usize], call: Call) -> Self {
        let key = key.iter().flat_map(|part| part.iter().copied().chain([usize::MAX])).chain(shape.iter().copied());
        Self { operands, key: key.collect(), layout: Layout::dense(DType::U32, shape, &row_major(shape.len())), call }
    }
}

/// In the order of their operands.
pub(crate) fn tables(op: &Op, is_paged: bool, operands: &[&Layout], result: &Layout, isa: Isa) -> Result<Vec<Table>> {
    let last = operands.len() - 1;
    Ok(match *op {
        Op::Gather(axis) => vec![rows(operands, 1..last + 1, (operands[0], axis), &result.shape, None, isa)?],
        Op::Scatter { axis, combine } => {
            vec![rows(operands, 2..last + 1, (operands[0], axis), &operands[1].shape, Some(combine), isa)?]
        }
        Op::Attention { .. } if is_paged => {
            let picked = [&operands[3].shape[..], &operands[1].shape[1..]].concat();
            vec![rows(operands, 3..4, (operands[1], 0), &picked, None, isa)?, lengths(operands, 4, isa)]
        }
        Op::Attention { .. } | Op::AttentionBackward { .. } if operands[last].dtype == DType::I64 => {
            vec![lengths(operands, last, isa)]
        }
        Op::ProjectedCrossEntropy => {
            let classes = operands[1].shape[0];
            vec![narrowed(operands, 2, ("targets", &[classes]), isa, move |target| match usize::try_from(target) {
                Ok(class) if class >= classes => {
                    Err(Error::new(format_args!("the target {class} is not below the number of classes, {classes}")))
                }
                class => Ok(class.map_or(Head::NONE, |class| class as u32)),
            })]
        }
        _ => Vec::new(),
    })
}

fn lengths(operands: &[&Layout], at: usize, isa: Isa) -> Table {
    narrowed(operands, at, ("lengths", &[]), isa, |length| Ok(length.clamp(0, u32::MAX.into()) as u32))
}

/// One number for each position on the first axis of the first operand.
fn narrowed(
    operands: &[&Layout],
    at: usize,
    (name, key): (&str, &[usize]),
    isa: Isa,
    narrow: impl Fn(i64) -> Result<u32> + Send + Sync + 'static,
) -> Table {
    let stride = operands[at].broadcast_strides(1)[0];
    let call = Call::new(&format!("{name}_u32_{isa}"), move |io| {
        let given = elements::<i64>(io.inputs[0]);
        let mut slots = elements_mut::<u32>(io.outputs[0]).iter_mut().enumerate();
        slots.try_for_each(|(position, slot)| narrow(given[position * stride]).map(|number| *slot = number))
    });
    Table::new(at..at + 1, &[key], &operands[0].shape[..1], call)
}

fn rows(
    operands: &[&Layout],
    indices: Range<usize>,
    (data, axis): (&Layout, usize),
    picked: &[usize],
    combine: Option<Combine>,
    isa: Isa,
) -> Result<Table> {
    let (picks, mut shape) = picks::of(&data.shape, axis, &operands[indices.clone()], picked, isa)?;
    let (count, replaces) = (shape.iter().product(), combine == Some(Combine::Replace));
    let call = Call::new(&format!("rows_u32_{isa}"), move |io| {
        let (mut places, table) = (vec![0; count], elements_mut::<u32>(io.outputs[0]));
        picks.locate(io.inputs, 0, &mut places).explain()?;
        match combine {
            Some(_) => chain(&places, replaces, table),
            None => table.iter_mut().zip(places).for_each(|(slot, row)| *slot = row as u32),
        }
        Ok(())
    });
    shape.extend(combine.map(|_| 2));
    let key = [&data.shape[axis..][..indices.len()], &[combine.is_some().into(), replaces.into()]];
    Ok(Table::new(indices, &key, &shape, call))
}

/// Links the picks of each row, so that one thread applies them all, in order.
fn chain(rows: &[usize], replaces: bool, table: &mut [u32]) {
    let mut picks: Vec<_> = rows.iter().copied().zip(0..).collect();
    picks.sort_unstable();
    table.fill(Head::NONE);
    for alike in picks.chunk_by(|a, b| a.0 == b.0) {
        let applied: &[(usize, usize)] = if replaces { &alike[alike.len() - 1..] } else { alike };
        table[2 * applied[0].1] = applied[0].0 as u32;
        applied.windows(2).for_each(|pair| table[2 * pair[0].1 + 1] = pair[1].1 as u32);
    }
}
