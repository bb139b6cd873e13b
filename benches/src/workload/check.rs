//! References that a result must match before it is timed.

use axlane::{Program, Tensor, TensorView};

use super::{Layer, Workload, stored_tensors};
use crate::Result;

/// Of the reference's largest magnitude.
pub(super) const TOLERANCE: f64 = 1e-4;
/// Quantised models round differently on every runtime, so only their direction is compared.
const LEAST_COSINE: f64 = 0.99;
/// Plain loops over a whole product would take far longer than timing it, so this many elements are compared.
const PROBES: usize = 1009;

impl Workload {
    /// The relative error of a result, which fails if it is too large.
    pub(crate) fn check(&self, program: &Program, inputs: &[(&str, TensorView<'_>)], found: &[Tensor]) -> Result<f64> {
        let (values, shape) = (found[0].as_slice::<f32>(), found[0].shape());
        let operand = |index: usize| inputs[index].1.as_slice::<f32>();
        match self {
            Self::Abs { .. } => {
                let expected = operand(0)?.iter().map(|x| x.abs().to_bits());
                let is_exact = values?.iter().map(|y| y.to_bits()).eq(expected);
                if is_exact { Ok(0.0) } else { Err("wrong result: it is not bit-equal to the reference".into()) }
            }
            Self::Einsum { labels, shapes } => {
                let operands = [operand(0)?, operand(1)?];
                probe(values?, |index| einsum_element(labels, shapes, operands, index))
            }
            Self::Conv(layer) => {
                let (image, weights) = (operand(0)?, layer.weights()?);
                let weights = weights.as_slice()?;
                probe(values?, |index| conv_element(*layer, image, weights, shape[3], index))
            }
            Self::Model { folder, .. } | Self::Lengths { folder, .. } => {
                let expected: Vec<_> = stored_tensors(folder, "output")?.into_iter().map(|named| named.1).collect();
                compare_tensors(found, &expected, matches!(self, Self::Model { quantized: true, .. }))
            }
            Self::Lora { .. }
            | Self::Mlp { .. }
            | Self::Decode { .. }
            | Self::Finetune(_)
            | Self::Train { .. }
            | Self::SmallConvnet
            | Self::SmallEncoder => compare_tensors(found, &axlane::eval::evaluate(program, inputs)?, false),
        }
    }
}

fn compare_tensors(found: &[Tensor], expected: &[Tensor], quantized: bool) -> Result<f64> {
    let [found_shapes, shapes] = [found, expected].map(|all| all.iter().map(Tensor::shape).collect::<Vec<_>>());
    if found_shapes != shapes {
        return Err(format!("wrong result: the shapes are {found_shapes:?}, not {shapes:?}").into());
    }
    found.iter().zip(expected).try_fold(0.0, |worst, (found, expected)| {
        let pairs = found.as_slice::<f32>()?.iter().zip(expected.as_slice::<f32>()?);
        Ok(compare(pairs.map(|(&a, &b)| (a.into(), b.into())), quantized)?.max(worst))
    })
}

fn probe(found: &[f32], expected: impl Fn(usize) -> f64) -> Result<f64> {
    let indices = (0..PROBES).map(|probe| probe * (found.len() - 1) / (PROBES - 1));
    compare(indices.map(|index| (found[index].into(), expected(index))), false)
}

fn compare(pairs: impl Iterator<Item = (f64, f64)>, quantized: bool) -> Result<f64> {
    let [mut difference, mut magnitude, mut dot, mut found_squares, mut squares] = [0.0, f64::MIN_POSITIVE, 0., 0., 0.];
    for (found, expected) in pairs {
        if !found.is_finite() {
            return Err(format!("wrong result: it holds {found}").into());
        }
        difference = (found - expected).abs().max(difference);
        magnitude = expected.abs().max(magnitude);
        dot += found * expected;
        found_squares += found * found;
        squares += expected * expected;
    }
    let (error, cosine) = (difference / magnitude, dot / (found_squares * squares).sqrt());
    if error <= TOLERANCE || (quantized && cosine >= LEAST_COSINE) {
        return Ok(error);
    }
    Err(format!("wrong result: the relative error is {error:.1e} and the cosine {cosine:.4}").into())
}

fn einsum_element(labels: &[String; 3], shapes: &[Vec<usize>; 2], operands: [&[f32]; 2], index: usize) -> f64 {
    // A label's size, and its stride in each operand.
    let axis = |label: char| {
        let (mut size, mut strides) = (1, [0; 2]);
        for side in 0..2 {
            if let Some(position) = labels[side].find(label) {
                (size, strides[side]) = (shapes[side][position], shapes[side][position + 1..].iter().product());
            }
        }
        (size, strides)
    };
    let advance = |mut offsets: [usize; 2], axes: &[(usize, [usize; 2])], mut index: usize| {
        for (size, strides) in axes.iter().rev() {
            offsets = [offsets[0] + index % size * strides[0], offsets[1] + index % size * strides[1]];
            index /= size;
        }
        offsets
    };
    let start = advance([0, 0], &labels[2].chars().map(axis).collect::<Vec<_>>(), index);
    let summed: Vec<_> = labels[0].chars().filter(|&label| !labels[2].contains(label)).map(axis).collect();
    let terms = (0..summed.iter().map(|axis| axis.0).product()).map(|term| advance(start, &summed, term));
    terms.map(|[a, b]| f64::from(operands[0][a]) * f64::from(operands[1][b])).sum()
}

fn conv_element(layer: Layer, image: &[f32], weights: &[f32], out_side: usize, index: usize) -> f64 {
    let Layer { side, channels, filters, kernel, stride, pad, groups } = layer;
    let (filter, depth) = (index / out_side / out_side, channels / groups);
    let taps = depth * kernel * kernel;
    let inside = |position: usize, tap: usize| (position * stride + tap).checked_sub(pad).filter(|&at| at < side);
    let term = |tap: usize| {
        let channel = filter / (filters / groups) * depth + tap / kernel / kernel;
        let y = inside(index / out_side % out_side, tap / kernel % kernel)?;
        let x = inside(index % out_side, tap % kernel)?;
        Some(f64::from(image[(channel * side + y) * side + x]) * f64::from(weights[filter * taps + tap]))
    };
    (0..taps).filter_map(term).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::views;

    #[test]
    fn right_results_pass_and_wrong_ones_fail() -> Result<()> {
        let workloads = [
            Workload::Abs { size: 9 },
            Workload::Einsum {
                labels: ["bkic", "cjbk", "jbi"].map(Into::into),
                shapes: [vec![2, 3, 4, 5], vec![5, 6, 2, 3]],
            },
            Workload::Conv(Layer::new([7, 4, 6, 3, 2, 1, 2])),
            Workload::Lora { rows: 2, width: 5, rank: 3 },
        ];
        for workload in workloads {
            let (source, inputs) = workload.prepare()?;
            let (program, inputs) = (source.load()?, views(&inputs));
            let mut outputs = axlane::eval::evaluate(&program, &inputs)?;
            assert!(workload.check(&program, &inputs, &outputs)? < 1e-6, "{workload:?}");
            for fault in [0.01, f32::NAN] {
                outputs[0].as_mut_slice::<f32>()?[5] += fault;
                assert!(workload.check(&program, &inputs, &outputs).is_err(), "{workload:?}");
            }
        }
        Ok(())
    }
}
