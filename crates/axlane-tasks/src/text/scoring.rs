//! Models that give scores for a whole text: classifiers, and the cross-encoders that rerank.

use std::{ffi::OsStr, fmt};

use axlane_hub::ModelSource;
use axlane_runtime::{Options, Session};

use super::encoder::{Encoder, Item};
use super::files::Files;
use super::ports::scores_of;
use super::{TextError, TextOptions, Tokenizer};
use crate::classes::{ClassError, Labels, Prediction, Scoring};
use crate::{Error, Loader};

/// The reranker to use when none is named.
pub const DEFAULT_RERANKER: &str = "hf:cross-encoder/ms-marco-MiniLM-L6-v2";

/// The results for some texts, in their order.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Scored<T> {
    /// One for each text.
    pub results: Vec<T>,
    /// How many texts were cut to the maximum length.
    pub truncated: usize,
    /// The tokens that the model read of them all.
    pub tokens: usize,
}

fn encoder(session: Session, files: &Files<'_>, options: &TextOptions) -> Result<Encoder, Error> {
    let output = scores_of(session.program(), files)?;
    Encoder::new(session, Tokenizer::from_files(files, options)?, output)
}

fn scores(encoder: &Encoder, items: &[Item<'_>], progress: &mut dyn FnMut(usize)) -> Result<Scored<Vec<f32>>, Error> {
    encoder.run(items, progress, &|_, values, width| Ok(values.chunks(width).map(<[f32]>::to_vec).collect()))
}

/// Finds the likeliest classes of texts. `Display` gives the maximum length and the labels, and where they came from.
#[derive(Debug)]
pub struct Classifier {
    encoder: Encoder,
    labels: Labels,
    scoring: Scoring,
}

impl Classifier {
    /// Loads a model by path or by `hf:OWNER/NAME[@REVISION][/FILE]`, and follows its own files.
    pub fn open(model: impl AsRef<OsStr>, options: Options) -> Result<Self, Error> {
        let (source, session) = Loader::default().session(model.as_ref(), options)?;
        Self::new(session, &source, &TextOptions::default(), None)
    }

    /// Joins a session to the tokenizer that belongs with `source`, and to `labels` or else the model's own.
    pub fn new(
        session: Session,
        source: &ModelSource,
        options: &TextOptions,
        labels: Option<Labels>,
    ) -> Result<Self, Error> {
        let files = Files::of_transformers(source).map_err(TextError::from)?;
        let labels = labels.map_or_else(|| Labels::of(session.program(), source), Ok)?;
        let encoder = encoder(session, &files, options)?;
        let scoring = Scoring::of(&files.model, encoder.session.program(), &encoder.output).map_err(TextError::from)?;
        Ok(Self { encoder, labels, scoring })
    }

    /// The `count` likeliest classes of each text, best first. `progress` hears the number of texts done so far.
    pub fn classify(
        &self,
        texts: &[&str],
        count: usize,
        progress: &mut dyn FnMut(usize),
    ) -> Result<Scored<Vec<Prediction>>, Error> {
        let Scored { results: scores, truncated, tokens } =
            scores(&self.encoder, &Vec::from_iter(texts.iter().map(|&text| (text, None))), progress)?;
        let best =
            |scores: &Vec<f32>| self.labels.check_count(scores.len()).and_then(|()| self.scoring.top_k(scores, count));
        Ok(Scored { results: scores.iter().map(best).collect::<Result<_, _>>()?, truncated, tokens })
    }

    /// The names of the classes.
    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    /// The session that runs the model.
    pub fn session(&self) -> &Session {
        &self.encoder.session
    }
}

impl fmt::Display for Classifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.encoder.tokenizer, self.labels)
    }
}

/// Scores how well texts answer a query, as sentence-transformers' `CrossEncoder` does.
#[derive(Debug)]
pub struct Reranker {
    encoder: Encoder,
    applies_sigmoid: bool,
}

impl Reranker {
    /// Loads a model by path or by `hf:OWNER/NAME[@REVISION][/FILE]`, and follows its own files.
    pub fn open(model: impl AsRef<OsStr>, options: Options) -> Result<Self, Error> {
        let (source, session) = Loader::default().session(model.as_ref(), options)?;
        Self::new(session, &source, &TextOptions::default())
    }

    /// Joins a session to the tokenizer that belongs with `source`. Scores go through the sigmoid, unless the model's
    /// files name the identity.
    pub fn new(session: Session, source: &ModelSource, options: &TextOptions) -> Result<Self, Error> {
        let files = Files::load(source).map_err(TextError::from)?;
        let (encoder, mut applies_sigmoid) = (encoder(session, &files, options)?, true);
        let places = [
            (&files.model, "sbert_ce_default_activation_function"),
            (&files.model, "sentence_transformers/activation_fn"),
            (&files.usage, "activation_fn"),
        ];
        for (config, key) in places {
            let stated = config.read(key, "Identity or Sigmoid", |name| match name.as_str()?.rsplit('.').next()? {
                "Identity" => Some(false),
                "Sigmoid" => Some(true),
                _ => None,
            });
            applies_sigmoid = stated.map_err(TextError::from)?.unwrap_or(applies_sigmoid);
        }
        Ok(Self { encoder, applies_sigmoid })
    }

    /// The score of each text; higher is better. `progress` hears the number of texts done so far.
    pub fn score(&self, query: &str, texts: &[&str], progress: &mut dyn FnMut(usize)) -> Result<Scored<f32>, Error> {
        let Scored { results: scores, truncated, tokens } =
            scores(&self.encoder, &Vec::from_iter(texts.iter().map(|&text| (query, Some(text)))), progress)?;
        let score = |scores: Vec<f32>| match scores[..] {
            [score] if score.is_nan() => Err(Error::from(ClassError::NotFinite(0))),
            [score] => Ok(if self.applies_sigmoid { (1.0 + (-score).exp()).recip() } else { score }),
            _ => {
                Err(TextError::Model(format!("it gives {} scores for a pair; a reranker gives one", scores.len()))
                    .into())
            }
        };
        Ok(Scored { results: scores.into_iter().map(score).collect::<Result<_, _>>()?, truncated, tokens })
    }

    /// The session that runs the model.
    pub fn session(&self) -> &Session {
        &self.encoder.session
    }
}

impl Scored<f32> {
    /// The positions of the texts, best first, with ties in their order.
    pub fn ranking(&self) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.results.len());
        order.sort_by(|&a, &b| self.results[b].total_cmp(&self.results[a]));
        order
    }
}

impl fmt::Display for Reranker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}, {}",
            if self.applies_sigmoid { "scores from 0 to 1" } else { "raw scores" },
            self.encoder.tokenizer
        )
    }
}
