//! Running a model on texts: packed without padding if it can be, and otherwise in batches of similar length.

use axlane_passes::{Packing, pack_tokens};
use axlane_runtime::Session;
use axlane_tensor::{DType, Tensor, TensorView};

use super::ports::{Feed, Inputs, inputs_of};
use super::{Batch, Scored, TextError, Tokenizer};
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
    is_packed: bool,
}

type Finish<'a> = dyn Fn(&Batch, &[f32], usize) -> Result<Vec<Vec<f32>>, Error> + 'a;

impl Encoder {
    pub(super) fn new(session: Session, tokenizer: Tokenizer, output: String) -> Result<Self, Error> {
        let (program, (inputs, can_batch)) = (session.program(), inputs_of(session.program())?);
        let value = program.locate(&output)?;
        let is_pooled = program.type_of(value).rank() == 2;
        let packed = pack_tokens(&axlane_passes::select(program, &[(output.clone(), value)], &[])?, "input_ids")
            .filter(|_| can_batch);
        // Without Winograd's algorithms a text has the same bits in any batch, which padding would break.
        let (is_packed, may_pad) = (packed.is_some(), can_batch && session.options().has_winograd());
        let session = packed.map(|packed| session.sibling(packed)).transpose()?.unwrap_or(session);
        let batch_tokens = if is_packed || may_pad { BATCH_TOKENS } else { 1 };
        Ok(Self { session, tokenizer, output, is_pooled, inputs, batch_tokens, is_packed })
    }

    /// What `finish` makes of each item, in order. It gets a batch, its output, and that one's
    /// width. `progress` hears the number of items done so far.
    pub(super) fn run(
        &self,
        items: &[Item<'_>],
        progress: &mut dyn FnMut(usize),
        finish: &Finish<'_>,
    ) -> Result<Scored<Vec<f32>>, Error> {
        let (mut results, [mut truncated, mut tokens, mut done]) = (vec![Vec::new(); items.len()], [0; 3]);
        for (items, results) in items.chunks(WINDOW).zip(results.chunks_mut(WINDOW)) {
            let batches =
                self.tokenizer.batches_of(items, (self.batch_tokens, self.is_packed)).map_err(|error| match error {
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
                tokens += batch.mask.iter().sum::<i64>() as usize;
                done += batch.indices.len();
                progress(done);
            }
        }
        if results.iter().any(|row| row.len() != results[0].len()) {
            return Err(TextError::Model(format!("the width of {:?} depends on the text", self.output)).into());
        }
        Ok(Scored { results, truncated, tokens })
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
        let mut inputs: Vec<_> = self.inputs.iter().zip(&tensors).map(|(input, x)| (&*input.0, x.view())).collect();
        let lengths =
            Vec::from_iter(batch.mask.chunks(batch.length).map(|row| row.iter().sum::<i64>().max(1) as usize));
        let packing = self.is_packed.then(|| Packing::new(&lengths, batch.length));
        for (name, shape, values) in packing.iter().flat_map(Packing::inputs) {
            inputs.push((name, TensorView::from_slice(shape, values)?));
        }
        let output = self.session.run_for(&[&self.output], &inputs)?.remove(0);

        let leading = &shape[..if self.is_pooled { 1 } else { 2 }];
        let Some(&[width @ (1..)]) = output.shape().strip_prefix(leading) else {
            let problem = format!("{:?} has shape {:?} for tokens of shape {shape:?}", self.output, output.shape());
            return Err(TextError::Model(problem).into());
        };
        let converted = |_| output.view().to_f64_vec().into_iter().map(|value| value as f32).collect();
        Ok((output.as_slice().map_or_else(converted, <[f32]>::to_vec), width))
    }
}
