//! Decision trees whose tables are stored.

use std::{ops::Add, sync::Arc};

use axlane_elementwise::Forest;
use axlane_ir::{Combine, DType, Error, Op};
use axlane_tensor::{Element, Tensor};

use crate::{
    compile::{Graph, Node},
    plan::{Call, Io, elements, elements_mut},
};

struct Trees {
    forest: Forest,
    columns: Vec<i32>,
    values: Tensor,
    combine: Combine,
}

/// Tables that are out of range are left to the portable kernel, which says what is wrong.
pub(super) fn walk(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let instruction = graph.instruction(index);
    let (&Op::Forest { combine, targets }, (&x, tables)) = (&instruction.op, instruction.operands.split_first()?)
    else {
        return None;
    };
    let tables: Vec<_> =
        tables.iter().map(|&table| graph.program.constant(table)?.to_tensor().ok()).collect::<Option<_>>()?;
    let [roots, links, bounds, columns, values] = <[Tensor; 5]>::try_from(tables).ok()?;
    let (columns, room) = (columns.as_slice::<i32>().ok()?.to_vec(), targets.checked_sub(values.shape()[1])?);
    if columns.iter().any(|&column| column as usize > room) {
        return None;
    }
    let forest = Forest::new(
        roots.as_slice().ok()?,
        links.as_slice().ok()?.as_chunks().0,
        &bounds.view().to_f64_vec(),
        columns.len(),
    )?;
    let trees = Arc::new(Trees { forest, columns, values, combine });
    Some(graph.fused(vec![index], vec![x], move |planning| {
        planning.require_row_major(0)?;
        let (trees, dtype, shape) =
            (trees.clone(), planning.input(0).dtype, [0, 1].map(|axis| planning.input(0).shape[axis]));
        if shape[1] < trees.forest.features() {
            return Err(Error::new(format_args!(
                "the trees test {} features, but a row has {}",
                trees.forest.features(),
                shape[1]
            )));
        }
        let scratch_len = 2 * planning.threads() * trees.forest.scratch_len();
        let run = if dtype == DType::F32 { Trees::run::<f32> } else { Trees::run::<f64> };
        Ok(Call::infallible(&format!("forest_{dtype}_{}", planning.isa()), move |io| run(&trees, shape, io))
            .scratch(scratch_len))
    }))
}

impl Trees {
    fn run<T>(&self, shape: [usize; 2], io: Io<'_, '_>)
    where
        T: Element + bytemuck::Pod + From<f32> + Into<f64> + Add<Output = T> + PartialOrd + Send + Sync,
    {
        let (values, width, out) =
            (elements::<T>(self.values.bytes()), self.values.shape()[1], elements_mut::<T>(io.outputs[0]));
        let (x, scratch) = ((elements(io.inputs[0]), shape), elements_mut(bytemuck::cast_slice_mut(io.scratch)));
        out.fill(T::from(match self.combine {
            Combine::Max => f32::NEG_INFINITY,
            Combine::Min => f32::INFINITY,
            _ => 0.0,
        }));
        let is_one_sum = self.combine == Combine::Add && out.len() == shape[0];
        match (self.combine, width) {
            _ if is_one_sum && width == 1 => self.forest.walk(x, out, scratch, io.pool, |totals, leaves| {
                totals[0] = leaves.iter().fold(totals[0], |total, &leaf| total + values[leaf as usize]);
            }),
            (Combine::Add, 1) => self.forest.walk(x, out, scratch, io.pool, |totals, leaves| {
                for &leaf in leaves {
                    let total = &mut totals[self.columns[leaf as usize] as usize];
                    *total = *total + values[leaf as usize];
                }
            }),
            (combine, _) => self.forest.walk(x, out, scratch, io.pool, |totals, leaves| {
                for leaf in leaves.iter().map(|&leaf| leaf as usize) {
                    let pairs = totals[self.columns[leaf] as usize..].iter_mut().zip(&values[leaf * width..][..width]);
                    match combine {
                        Combine::Max => {
                            pairs.filter(|(total, value)| **value > **total).for_each(|(total, &value)| *total = value)
                        }
                        Combine::Min => {
                            pairs.filter(|(total, value)| **value < **total).for_each(|(total, &value)| *total = value)
                        }
                        _ => pairs.for_each(|(total, &value)| *total = *total + value),
                    }
                }
            }),
        }
    }
}
