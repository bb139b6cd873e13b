//! Examples as the inputs of a loss program.

use axlane_tensor::{DType, Tensor, TensorView};

use super::{Result, data::Example};

/// The target of a position that the loss leaves out.
const IGNORED: i64 = -100;

pub(super) struct Batch {
    tokens: Tensor,
    targets: Tensor,
}

impl Batch {
    /// Pads each example at its end, where no token that counts can see the padding.
    pub(super) fn new(examples: &[&Example]) -> Result<Self> {
        let time = examples.iter().map(|example| example.tokens.len() - 1).max().unwrap_or(0);
        let shape = [examples.len(), time];
        let (mut tokens, mut targets) = (Tensor::zeros(DType::I64, &shape)?, Tensor::zeros(DType::I64, &shape)?);
        let (read, predicted) = (tokens.as_mut_slice::<i64>()?, targets.as_mut_slice::<i64>()?);
        predicted.fill(IGNORED);
        for (row, example) in examples.iter().enumerate() {
            for (position, pair) in example.tokens.windows(2).enumerate() {
                read[row * time + position] = pair[0].into();
                if example.is_learned[position + 1] {
                    predicted[row * time + position] = pair[1].into();
                }
            }
        }
        Ok(Self { tokens, targets })
    }

    pub(super) fn rows(&self) -> usize {
        self.tokens.shape()[0]
    }

    pub(super) fn inputs(&self) -> [(&str, TensorView<'_>); 2] {
        [("tokens", self.tokens.view()), ("targets", self.targets.view())]
    }
}

/// The loss for each prediction, from `sum_of` batches of `rows` examples.
pub(super) fn mean_loss(
    mut examples: Vec<&Example>,
    rows: usize,
    sum_of: &mut dyn FnMut(&Batch) -> Result<f64>,
) -> Result<f64> {
    // Neighbours of like length need the least padding.
    examples.sort_by_key(|example| example.tokens.len());
    let sum: Result<f64> = examples.chunks(rows).map(|part| sum_of(&Batch::new(part)?)).sum();
    Ok(sum? / target_count(&examples))
}

/// The number of predictions that the loss counts.
pub(super) fn target_count(examples: &[&Example]) -> f64 {
    examples.iter().flat_map(|example| &example.is_learned).filter(|&&is_learned| is_learned).count() as f64
}
