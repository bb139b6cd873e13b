//! The models of a server, and their names.

use std::{collections::HashSet, sync::Arc};

use axlane_runtime::{Options, Session};
use axlane_tasks::{
    Loader, checkpoint,
    hub::ModelSource,
    llm::{self, Engine, Limits},
    text::{Embedder, Reranker, TextOptions},
};
use axum::http::StatusCode;

use crate::{Error, refusal::Refusal};

/// What answers requests.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Model {
    /// For `/v1/chat/completions` and `/v1/completions`.
    Language(Engine),
    /// For `/v1/embeddings`.
    Embedder(Arc<Embedder>),
    /// For `/v1/rerank`.
    Reranker(Arc<Reranker>),
}

impl From<Engine> for Model {
    fn from(engine: Engine) -> Self {
        Self::Language(engine)
    }
}

impl Model {
    /// The embedder or the reranker that `source` is. A text's result has the same bits beside any others.
    pub fn encoder(source: &ModelSource, options: Options) -> Result<Self, axlane_tasks::Error> {
        let (program, text) = (Loader::default().read(source)?, TextOptions::default());
        let gives_one_score = program.outputs().first().map(|output| program.type_of(output.value));
        let gives_one_score = gives_one_score.is_some_and(|ty| ty.rank() == 2 && ty.size(1).is(1));
        let session = Session::new(program, options.winograd(false))?;
        Ok(match gives_one_score {
            true => Self::Reranker(Reranker::new(session, source, &text)?.into()),
            false => Self::Embedder(Embedder::new(session, source, &text)?.into()),
        })
    }

    /// The same, or else the language model, which is given too so that adapters can be made of it.
    pub fn open(
        source: &ModelSource,
        options: Options,
        limits: Limits,
    ) -> Result<(Self, Option<llm::Model>), axlane_tasks::Error> {
        if !checkpoint::writes_text(source)? {
            return Ok((Self::encoder(source, options)?, None));
        }
        let model = llm::read(source)?;
        Ok((Engine::new(&model, options, limits)?.into(), Some(model)))
    }

    /// Compiles its program and packs its weights, so that no request waits for that, and a broken model fails now.
    pub fn warm_up(&self) -> Result<(), axlane_tasks::Error> {
        match self {
            Self::Language(engine) => {
                let settings = llm::Settings::default().max_tokens(1).reuse_prefix(false);
                llm::Generator::from(engine.clone()).stream(&[0], &settings)?.try_for_each(|piece| piece.map(drop))?;
            }
            Self::Embedder(embedder) => drop(embedder.embed(&["a"])?),
            Self::Reranker(reranker) => drop(reranker.score("a", &["a"], &mut |_| {})?),
        }
        Ok(())
    }
}

/// A model, and what requests call it.
#[derive(Clone, Debug)]
pub struct Served {
    /// The first is the one that is listed.
    pub(crate) names: Vec<String>,
    pub(crate) model: Model,
}

impl Served {
    /// Under this name.
    pub fn new(name: &str, model: impl Into<Model>) -> Self {
        Self { names: vec![name.to_owned()], model: model.into() }
    }

    /// It also answers to this name, unless another model is listed under it.
    #[must_use]
    pub fn alias(mut self, name: &str) -> Self {
        self.names.push(name.to_owned());
        self
    }

    pub(crate) fn check_names(models: &[Self]) -> Result<(), Error> {
        let mut seen = HashSet::new();
        match models.iter().find(|served| !seen.insert(&served.names[0])) {
            Some(twin) => {
                Err(Error::Setting(format!("two models are named {:?}; name one as NAME=MODEL", twin.names[0])))
            }
            None => Ok(()),
        }
    }

    /// The listed name and the `part` of the model `name`, or without a name, of the only one that has such a part.
    pub(crate) fn find<T>(
        models: &[Self],
        name: Option<&str>,
        kind: &str,
        part: fn(&Model) -> Option<T>,
    ) -> Result<(String, T), Refusal> {
        let found = |served: &Self| Some((served.names[0].clone(), part(&served.model)?));
        let mut suitable = Vec::from_iter(models.iter().filter_map(found));
        let known = format!("the {kind}s here are {:?}", Vec::from_iter(suitable.iter().map(|found| &found.0)));
        let Some(name) = name else {
            return suitable
                .pop()
                .filter(|_| suitable.is_empty())
                .ok_or_else(|| Refusal::parameter("model", format!("it is missing; {known}")));
        };
        let named = models.iter().find(|served| served.names[0] == name);
        match named.or_else(|| models.iter().find(|served| served.names.iter().any(|own| own == name))) {
            Some(served) => {
                found(served).ok_or_else(|| Refusal::parameter("model", format!("it is no {kind}; {known}")))
            }
            None => Err(Refusal::parameter("model", format!("there is no such model; {known}"))
                .with(StatusCode::NOT_FOUND, "model_not_found")),
        }
    }
}
