use std::ffi::OsStr;
use std::fmt;

use axlane_hub::ModelSource;
use axlane_runtime::{Options, Session};

use super::encoder::Encoder;
use super::files::Files;
use super::ports::{gives_scores, inputs_of, vectors_of};
use super::{Pooler, Scored, TextError, TextOptions, Tokenizer};
use crate::{Error, Loader};

/// Turns texts into vectors. `Display` gives the pooling and the maximum length, and where they came from.
#[derive(Debug)]
pub struct Embedder {
    encoder: Encoder,
    pooler: Pooler,
}

/// The result of [`Embedder::embed`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Embeddings {
    /// One for each text, in order, all of one length.
    pub vectors: Vec<Vec<f32>>,
    /// How many texts were cut to the maximum length.
    pub truncated: usize,
    /// The tokens that the model read of them all.
    pub tokens: usize,
}

impl From<Embeddings> for Scored<Vec<f32>> {
    fn from(Embeddings { vectors, truncated, tokens }: Embeddings) -> Self {
        Self { results: vectors, truncated, tokens }
    }
}

impl Embedder {
    /// Loads a model by path or by `hf:OWNER/NAME[@REVISION][/FILE]`, and follows its own files.
    pub fn open(model: impl AsRef<OsStr>, options: Options) -> Result<Self, Error> {
        let (source, session) = Loader::default().session(model.as_ref(), options)?;
        Self::new(session, &source, &TextOptions::default())
    }

    /// Joins a session to the tokenizer and pooling that belong with `source`.
    pub fn new(session: Session, source: &ModelSource, options: &TextOptions) -> Result<Self, Error> {
        // Before any more files are fetched.
        inputs_of(session.program())?;
        let files = Files::load(source).map_err(TextError::from)?;
        let output = vectors_of(session.program(), &files, options.pooling.is_some())?;
        let encoder = Encoder::new(session, Tokenizer::from_files(&files, options)?, output)?;
        let pooler = Pooler::from_files(&files, options, encoder.is_pooled)?;
        if encoder.is_pooled && encoder.tokenizer.has_prompt() && !pooler.includes_prompt() {
            let problem = "it pools all tokens itself, but `include_prompt` is false; choose a pooling";
            return Err(TextError::Model(problem.into()).into());
        }
        Ok(Self { encoder, pooler })
    }

    /// Embeds the texts, many in each run.
    pub fn embed(&self, texts: &[&str]) -> Result<Embeddings, Error> {
        self.embed_with_progress(texts, &mut |_| {})
    }

    /// As [`embed`](Self::embed), and calls `progress` after each batch with the number of texts done so far.
    pub fn embed_with_progress(&self, texts: &[&str], progress: &mut dyn FnMut(usize)) -> Result<Embeddings, Error> {
        let items = Vec::from_iter(texts.iter().map(|&text| (text, None)));
        let Scored { results: vectors, truncated, tokens } =
            self.encoder.run(&items, progress, &|batch, values, width| match self.encoder.is_pooled {
                true if width == 1 => Err(gives_scores(&self.encoder.output).into()),
                true => Ok(values
                    .chunks(width)
                    .map(|vector| self.pooler.finish(vector.to_vec()))
                    .collect::<Result<_, _>>()?),
                false => Ok(self.pooler.pool(batch, values)?),
            })?;
        Ok(Embeddings { vectors, truncated, tokens })
    }

    /// Whether it scales each vector to length 1.
    pub fn normalizes(&self) -> bool {
        self.pooler.normalizes()
    }

    /// The session that runs the model.
    pub fn session(&self) -> &Session {
        &self.encoder.session
    }
}

impl fmt::Display for Embedder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.encoder.is_pooled {
            write!(f, "the model's own pooling (output {:?}), {}", self.encoder.output, self.pooler.normalization())?;
        } else {
            self.pooler.fmt(f)?;
        }
        write!(f, ", {}", self.encoder.tokenizer)
    }
}
