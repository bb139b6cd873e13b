//! Examples as the inputs of a loss program.

use axlane_ir::Program;
use axlane_tensor::{Tensor, TensorView};

use super::{Result, data::Example};

/// The target of a position that the loss leaves out.
const IGNORED: i64 = -100;

pub(super) struct Batch<'a> {
    pub(super) examples: &'a [&'a Example],
    tensors: Vec<(&'static str, Tensor)>,
}

impl<'a> Batch<'a> {
    /// Pads each example at its end, where no token that counts can see the padding.
    pub(super) fn new(examples: &'a [&'a Example]) -> Result<Self> {
        let classes = Vec::from_iter(examples.iter().filter_map(|example| example.class.map(|class| class as i64)));
        // A language model does not read the last token, which it only predicts.
        let unread = usize::from(classes.is_empty());
        let time = examples.iter().map(|example| example.tokens.len() - unread).max().unwrap_or(0).max(1);
        let table = |padding: i64, value: &dyn Fn(&Example, usize) -> i64| {
            let cell = |example: &Example, at: usize| {
                if at + unread < example.tokens.len() { value(example, at) } else { padding }
            };
            let values = examples.iter().flat_map(|example| (0..time).map(move |at| cell(example, at)));
            Tensor::from_slice(&[examples.len(), time], &values.collect::<Vec<_>>())
        };
        let tokens = table(0, &|example, at| example.tokens[at].into())?;
        let tensors = if classes.is_empty() {
            let next = |example: &Example, at| {
                if example.is_learned[at + 1] { example.tokens[at + 1] as i64 } else { IGNORED }
            };
            vec![("tokens", tokens), ("targets", table(IGNORED, &next)?)]
        } else {
            vec![
                ("input_ids", tokens),
                ("attention_mask", table(0, &|_, _| 1)?),
                ("token_type_ids", table(0, &|example, at| example.types[at].into())?),
                ("labels", Tensor::from_slice(&[classes.len()], &classes)?),
            ]
        };
        Ok(Self { examples, tensors })
    }

    /// Those that `program` takes.
    pub(super) fn inputs(&self, program: &Program) -> Vec<(&str, TensorView<'_>)> {
        let taken = self.tensors.iter().filter(|(name, _)| program.find(name).is_some());
        taken.map(|(name, tensor)| (*name, tensor.view())).collect()
    }
}

/// The loss for each prediction, from `sum_of` batches of `rows` examples.
pub(super) fn mean_loss(
    mut examples: Vec<&Example>,
    rows: usize,
    sum_of: &mut dyn FnMut(&Batch<'_>) -> Result<f64>,
) -> Result<f64> {
    // Neighbours of like length need the least padding.
    examples.sort_by_key(|example| example.tokens.len());
    let sum: Result<f64> = examples.chunks(rows).map(|part| sum_of(&Batch::new(part)?)).sum();
    Ok(sum? / target_count(&examples))
}

/// The number of predictions that the loss counts.
pub(super) fn target_count(examples: &[&Example]) -> f64 {
    let tokens = examples.iter().flat_map(|example| &example.is_learned).filter(|&&is_learned| is_learned).count();
    (tokens + examples.iter().filter(|example| example.class.is_some()).count()) as f64
}
