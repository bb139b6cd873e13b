//! Decision trees.

use axlane_ir::Combine;
use axlane_tensor::{DType, Tensor, TensorView};

use crate::Result;

pub(crate) fn forest(operands: &[TensorView], combine: Combine, targets: usize) -> Result<Tensor> {
    let ([x, bounds, values], dtype) = ([0, 3, 5].map(|index| operands[index].to_f64_vec()), operands[0].dtype());
    let [roots, links, columns] = [1, 2, 4].map(|index| operands[index].to_i64_vec());
    let [rows, features, width] = [(0, 0), (0, 1), (5, 1)].map(|(index, axis)| operands[index].shape()[axis]);
    let (start, meet): (_, fn(f64, f64) -> f64) = match combine {
        Combine::Max => (f64::NEG_INFINITY, f64::max),
        Combine::Min => (f64::INFINITY, f64::min),
        _ if dtype == DType::F32 => (0.0, |a, b| (a as f32 + b as f32).into()),
        _ => (0.0, |a, b| a + b),
    };
    let mut totals = vec![start; rows * targets];
    for (row, totals) in totals.chunks_mut(targets).enumerate() {
        for &root in &roots {
            let mut at = root;
            while let Ok(node) = usize::try_from(at) {
                let Some(&[feature, low, high, nan_is_high]) = links.as_chunks().0.get(node) else {
                    bail!("there is no node {node}")
                };
                if feature as usize >= features {
                    bail!("node {node} tests feature {feature}, but a row has {features}");
                }
                let value = x[row * features + feature as usize];
                let is_low = if value.is_nan() { nan_is_high == 0 } else { value <= bounds[node] };
                at = if is_low { low } else { high };
                if (0..=node as i64).contains(&at) {
                    bail!("node {node} leads back to node {at}");
                }
            }
            let leaf = !at as usize;
            let Some(own) = columns.get(leaf).and_then(|&column| totals.get_mut(column as usize..)?.get_mut(..width))
            else {
                bail!("leaf {leaf} is missing, or lies past the {targets} targets");
            };
            own.iter_mut().zip(&values[leaf * width..]).for_each(|(total, &value)| *total = meet(*total, value));
        }
    }
    Ok(Tensor::from_f64(dtype, &[rows, targets], &totals)?)
}
