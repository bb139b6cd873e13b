use std::ffi::OsStr;
use std::fmt;

use super::files::Files;
use super::ports::{Feed, Inputs, gives_scores, inputs_of, output_of};
use super::{Batch, Pooler, TextError, TextOptions, Tokenizer};
use crate::hub::ModelSource;
use crate::{DType, Error, Loader, Options, Session, Tensor};

/// Enough rows to keep matrix products at full speed, and few enough to stay in cache.
const BATCH_TOKENS: usize = 1024;

/// Texts are tokenized and sorted this many at a time, which bounds memory and keeps progress moving.
const WINDOW: usize = 4096;

/// Turns texts into vectors. `Display` gives the pooling and the maximum length, and where they came from.
#[derive(Debug)]
pub struct Embedder {
    session: Session,
    tokenizer: Tokenizer,
    pooler: Pooler,
    inputs: Inputs,
    output: String,
    /// Whether the output has one vector a text, not one a token.
    is_pooled: bool,
    batch_tokens: usize,
}

/// The result of [`Embedder::embed`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Embeddings {
    /// One for each text, in order, all of one length.
    pub vectors: Vec<Vec<f32>>,
    /// How many texts were cut to the maximum length.
    pub truncated: usize,
}

impl Embedder {
    /// Loads a model by path or by `hf:OWNER/NAME[@REVISION][/FILE]`, and follows its own files.
    pub fn open(model: impl AsRef<OsStr>, options: Options) -> Result<Self, Error> {
        let (source, session) = Loader::default().session(model.as_ref(), options)?;
        Self::new(session, &source, &TextOptions::default())
    }

    /// Joins a session to the tokenizer and pooling that belong with `source`.
    pub fn new(session: Session, source: &ModelSource, options: &TextOptions) -> Result<Self, Error> {
        let program = session.program();
        let (inputs, can_batch) = inputs_of(program)?;
        let files = Files::load(source).map_err(TextError::from)?;
        let output = output_of(program, &files, options.pooling.is_some())?;
        let is_pooled = program.type_of(output.value).rank() == 2;
        let tokenizer = Tokenizer::from_files(&files, options)?;
        let pooler = Pooler::from_files(&files, options, is_pooled)?;
        if is_pooled && tokenizer.has_prompt() && !pooler.includes_prompt() {
            let problem = "it pools all tokens itself, but `include_prompt` is false; choose a pooling";
            return Err(TextError::Model(problem.into()).into());
        }
        Ok(Self {
            tokenizer,
            pooler,
            inputs,
            output: output.name.clone(),
            is_pooled,
            batch_tokens: if can_batch { BATCH_TOKENS } else { 1 },
            session,
        })
    }

    /// Embeds the texts, in batches of similar length.
    pub fn embed(&self, texts: &[&str]) -> Result<Embeddings, Error> {
        self.embed_with_progress(texts, &mut |_| {})
    }

    /// As [`embed`](Self::embed), and calls `progress` after each batch with the number of texts done so far.
    pub fn embed_with_progress(&self, texts: &[&str], progress: &mut dyn FnMut(usize)) -> Result<Embeddings, Error> {
        let (mut vectors, mut truncated, mut done) = (vec![Vec::new(); texts.len()], 0, 0);
        for (texts, vectors) in texts.chunks(WINDOW).zip(vectors.chunks_mut(WINDOW)) {
            let batches = self.tokenizer.batches(texts, self.batch_tokens).map_err(|error| match error {
                TextError::Tokenize { index, reason } => TextError::Tokenize { index: done + index, reason },
                other => other,
            })?;
            for batch in batches {
                batch.indices.iter().zip(self.run(&batch)?).for_each(|(&index, vector)| vectors[index] = vector);
                truncated += batch.truncated;
                done += batch.indices.len();
                progress(done);
            }
        }
        if vectors.iter().any(|vector| vector.len() != vectors[0].len()) {
            return Err(TextError::Model(format!("the width of {:?} depends on the text", self.output)).into());
        }
        Ok(Embeddings { vectors, truncated })
    }

    /// The session that runs the model.
    pub fn session(&self) -> &Session {
        &self.session
    }

    fn run(&self, batch: &Batch) -> Result<Vec<Vec<f32>>, Error> {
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
        if width == 1 && self.is_pooled {
            return Err(gives_scores(&self.output).into());
        }
        let values: Vec<_> = output.view().to_f64_vec().into_iter().map(|value| value as f32).collect();
        if !self.is_pooled {
            return Ok(self.pooler.pool(batch, &values)?);
        }
        Ok(values.chunks(width).map(|vector| self.pooler.finish(vector.to_vec())).collect())
    }
}

impl fmt::Display for Embedder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_pooled {
            write!(f, "the model's own pooling (output {:?}), {}", self.output, self.pooler.normalization())?;
        } else {
            self.pooler.fmt(f)?;
        }
        write!(f, ", {}", self.tokenizer)
    }
}
