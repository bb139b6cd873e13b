//! The model that a run trains: a decoder that learns to write, or an encoder that learns to classify.

use std::sync::Arc;

use axlane_hub::{Hub, ModelSource, ModelSpec};
use axlane_ir::{Builder, DType, Program, Reduction};
use axlane_llm::Model;
use axlane_models::{Checkpoint, FAMILIES, Fields, Head};
use axlane_train::Adapter;

use super::{Dataset, Result};
use crate::{
    checkpoint,
    companions::{self, Companions},
    text::Tokenizer,
};

/// A model with its tokenizer. It is cheap to clone, and a reference to a language [`Model`] converts to one.
#[derive(Clone, Debug)]
pub struct Learner(pub(super) Kind);

#[derive(Clone, Debug)]
pub(super) enum Kind {
    Decoder(Model),
    Encoder(Arc<Encoder>),
}

#[derive(Clone, Debug)]
pub(super) struct Encoder {
    pub(super) checkpoint: Checkpoint,
    pub(super) source: ModelSource,
}

impl From<&Model> for Learner {
    fn from(model: &Model) -> Self {
        Self(Kind::Decoder(model.clone()))
    }
}

impl From<&Learner> for Learner {
    fn from(learner: &Learner) -> Self {
        learner.clone()
    }
}

impl Learner {
    /// Loads a checkpoint of a decoder or an encoder, with `adapter` in place of any that comes with it.
    pub fn load(spec: &ModelSpec, hub: &Hub, adapter: Option<Adapter>) -> Result<Self> {
        let source = checkpoint::find(spec, hub)?;
        let settings = checkpoint::is_folder(&source)
            .then(|| Fields::read(&source.require("config.json")?).map_err(crate::Error::from));
        let described = settings.transpose()?.map(|settings| Checkpoint::describe(FAMILIES, settings)).transpose()?;
        if described.is_none_or(|model| model.config().is_some()) {
            let model = crate::llm::read(&source)?;
            return Ok(Self(Kind::Decoder(if adapter.is_some() { model.with_adapter(adapter) } else { model })));
        }
        let checkpoint = checkpoint::read(&source)?;
        let checkpoint = if let Some(adapter) = adapter { checkpoint.adapted(adapter)? } else { checkpoint };
        Ok(Self(Kind::Encoder(Encoder { checkpoint, source }.into())))
    }

    /// Whether it learns labels, and not texts.
    pub fn is_classifier(&self) -> bool {
        matches!(self.0, Kind::Encoder(_))
    }

    /// The learning rate that suits an adapter for it, or all its weights.
    pub fn usual_rate(&self, all_weights: bool) -> f64 {
        match (&self.0, all_weights) {
            (_, true) => 5e-5,
            (Kind::Decoder(_), false) => 2e-4,
            (Kind::Encoder(_), false) => 1e-3,
        }
    }

    /// Its checkpoint.
    pub fn checkpoint(&self) -> &Checkpoint {
        match &self.0 {
            Kind::Decoder(model) => model.checkpoint(),
            Kind::Encoder(encoder) => &encoder.checkpoint,
        }
    }

    /// With this adapter, which must suit its head, in place of its own.
    #[must_use]
    pub(super) fn with_adapter(&self, adapter: impl Into<Option<Adapter>>) -> Self {
        match &self.0 {
            Kind::Decoder(model) => Self(Kind::Decoder(model.clone().with_adapter(adapter))),
            Kind::Encoder(encoder) => encoder.with(encoder.checkpoint.clone().with_adapter(adapter)),
        }
    }

    /// With a head for the labels of `data`.
    pub(super) fn suited_to(&self, data: &Dataset, seed: u64) -> Result<Self> {
        match (&self.0, data.labels()) {
            (Kind::Decoder(_), []) => Ok(self.clone()),
            (Kind::Encoder(encoder), labels @ [_, ..]) => {
                Ok(encoder.with(encoder.checkpoint.as_classifier(labels, seed)?))
            }
            _ => bail!("the data was read for another kind of model"),
        }
    }

    /// Its first output is the sum of the cross-entropies. A classifier's second is its `logits`.
    pub(super) fn loss_program(&self) -> Result<Program> {
        let encoder = match &self.0 {
            Kind::Decoder(model) => return Ok(model.loss_program()?),
            Kind::Encoder(encoder) => encoder,
        };
        let b = Builder::continuing(&encoder.checkpoint.program()?);
        let (logits, labels) = (b.value("logits")?, b.input("labels", "i64[batch]")?);
        let picked = b.gather(b.log_softmax(b.cast(logits, DType::F32)?, "label")?, "label", labels)?;
        b.output("loss", b.mul(b.reduce(Reduction::Sum, picked, "batch")?, -1.0)?)?;
        b.output("logits", logits)?;
        Ok(b.finish())
    }

    /// The files that a folder of its weights needs beside them.
    pub(super) fn companions(&self) -> Result<Companions> {
        let all = match &self.0 {
            Kind::Decoder(model) => model.files().to_vec(),
            Kind::Encoder(encoder) => companions::of(&encoder.source)?,
        };
        Ok(all.into_iter().filter(|(name, _)| name != "config.json" && !companions::is_for_vectors(name)).collect())
    }
}

impl Encoder {
    fn with(&self, checkpoint: Checkpoint) -> Learner {
        Learner(Kind::Encoder(Self { checkpoint, source: self.source.clone() }.into()))
    }

    /// It keeps at most `length` tokens, or as many as the model has positions for.
    pub(super) fn tokenizer(&self, length: usize) -> Result<Tokenizer> {
        Ok(Tokenizer::of_transformers(&self.source, length)?)
    }

    /// The classes that it has now.
    pub(super) fn labels(&self) -> Result<Vec<String>> {
        Ok(if self.checkpoint.head() == Head::Sequence { self.checkpoint.labels()? } else { Vec::new() })
    }
}
