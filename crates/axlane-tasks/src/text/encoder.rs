//! Running a model on texts, in batches of similar length.

use axlane_runtime::Session;
use axlane_tensor::{DType, Tensor};

use super::ports::{Feed, Inputs, inputs_of};
use super::{Batch, TextError, Tokenizer};
use crate::Error;

/// Enough rows to keep matrix products at full speed, and few enough to stay in cache.
const BATCH_TOKENS: usize = 1024;

/// Texts are tokenized and sorted this many at a time, which bounds memory and keeps progress moving.
const WINDOW: usize = 4096;

/// A text, and for a model that reads pairs, a second one.
pub(crate) type Item<'a> = (&'a str, Option<&'a str>);

#[derive(Debug)]
pub(super) struct Encoder {
    pub(super) session: Session,
    pub(super) tokenizer: Tokenizer,
    /// The value that is read.
    pub(super) output: String,
    /// Whether it has one vector a text, not one a token.
    pub(super) is_pooled: bool,
    inputs: Inputs,
    batch_tokens: usize,
}

impl Encoder {
    pub(super) fn new(session: Session, tokenizer: Tokenizer, output: String) -> Result<Self, TextError> {
        let (program, (inputs, can_batch)) = (session.program(), inputs_of(session.program())?);
        let is_pooled = program.find(&output).is_some_and(|value| program.type_of(value).rank() == 2);
        Ok(Self {
            session,
            tokenizer,
            output,
            is_pooled,
            inputs,
            batch_tokens: if can_batch { BATCH_TOKENS } else { 1 },
        })
    }

    /// What `finish` makes of each item, in order, and how many were cut. It gets a batch, its output, and that one's
    /// width. `progress` hears the number of items done so far.
    pub(super) fn run(
        &self,
        items: &[Item<'_>],
        progress: &mut dyn FnMut(usize),
        finish: &dyn Fn(&Batch, &[f32], usize) -> Result<Vec<Vec<f32>>, Error>,
    ) -> Result<(Vec<Vec<f32>>, usize), Error> {
        let (mut results, mut truncated, mut done) = (vec![Vec::new(); items.len()], 0, 0);
        for (items, results) in items.chunks(WINDOW).zip(results.chunks_mut(WINDOW)) {
            let batches = self.tokenizer.batches_of(items, self.batch_tokens).map_err(|error| match error {
                TextError::Tokenize { index, reason } => TextError::Tokenize { index: done + index, reason },
                other => other,
            })?;
            for batch in batches {
                let (values, width) = self.run_batch(&batch)?;
                batch
                    .indices
                    .iter()
                    .zip(finish(&batch, &values, width)?)
                    .for_each(|(&index, row)| results[index] = row);
                truncated += batch.truncated;
                done += batch.indices.len();
                progress(done);
            }
        }
        if results.iter().any(|row| row.len() != results[0].len()) {
            return Err(TextError::Model(format!("the width of {:?} depends on the text", self.output)).into());
        }
        Ok((results, truncated))
    }

    fn run_batch(&self, batch: &Batch) -> Result<(Vec<f32>, usize), Error> {
        let shape = [batch.indices.len(), batch.length];
        let positions: Vec<_> = (0..batch.ids.len()).map(|index| (index % batch.length) as i64).collect();
        let tensor = |(_, feed, dtype): &(String, Feed, DType)| {
            let values = match feed {
                Feed::Ids => &batch.ids,
                Feed::Mask => &batch.mask,
                Feed::TypeIds => &batch.type_ids,
                Feed::Positions => &positions,
            };
            Tensor::from_i64(*dtype, &shape, values)
        };
        let tensors = self.inputs.iter().map(tensor).collect::<Result<Vec<_>, _>>()?;
        let inputs: Vec<_> = self.inputs.iter().zip(&tensors).map(|(input, x)| (&*input.0, x.view())).collect();
        let output = self.session.run_for(&[&self.output], &inputs)?.remove(0);

        let leading = &shape[..if self.is_pooled { 1 } else { 2 }];
        let Some(&[width @ (1..)]) = output.shape().strip_prefix(leading) else {
            let problem = format!("{:?} has shape {:?} for tokens of shape {shape:?}", self.output, output.shape());
            return Err(TextError::Model(problem).into());
        };
        Ok((output.view().to_f64_vec().into_iter().map(|value| value as f32).collect(), width))
    }
}
