//! Gradient descent on any program.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use axlane::{
    TensorView,
    train::{self, Optimizer, Schedule, Training, Variables},
};
use pyo3::prelude::*;

use crate::{
    adapter::Adapter,
    array::into_array,
    compute::Compute,
    error::error,
    feeds::Feeds,
    profile::Profile,
    program::{Program, borrowed},
    source::detached,
};

/// The fields of Python's `AdamW` or `SGD`.
#[derive(FromPyObject)]
pub(crate) enum Rule {
    AdamW { lr: f64, betas: [f64; 2], eps: f64, weight_decay: f64 },
    Sgd { lr: f64, momentum: f64, weight_decay: f64 },
}

impl Rule {
    pub(crate) fn parse(&self) -> (Optimizer, f64) {
        match *self {
            Self::AdamW { lr, betas, eps, weight_decay } => {
                (Optimizer::adamw_with(betas, eps).weight_decay(weight_decay), lr)
            }
            Self::Sgd { lr, momentum, weight_decay } => (Optimizer::sgd(momentum).weight_decay(weight_decay), lr),
        }
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Request {
    optimizer: Rule,
    train: Option<Vec<String>>,
    loss: Option<String>,
    schedule: String,
    steps: u64,
    warmup: u64,
    clip: Option<f64>,
    memory_budget: Option<usize>,
    sizes: Vec<(String, usize)>,
    compute: Compute,
    seed: Option<u64>,
}

impl Request {
    fn training(&self) -> PyResult<Training> {
        let (optimizer, rate) = self.optimizer.parse();
        let schedule = match &*self.schedule {
            "constant" => Schedule::constant(rate),
            "linear" => Schedule::linear(rate, self.steps),
            "cosine" => Schedule::cosine(rate, self.steps),
            other => return Err(error(format_args!("the schedule {other:?} is not one of constant, linear, cosine"))),
        };
        let mut training = Training::new(optimizer, schedule.warm_up(self.warmup)).clip_norm(self.clip);
        if let Some(loss) = &self.loss {
            training = training.loss(loss);
        }
        let sizes = Vec::from_iter(self.sizes.iter().map(|(name, size)| (&**name, *size)));
        Ok(if let Some(bytes) = self.memory_budget { training.memory_budget(bytes, &sizes) } else { training })
    }
}

#[pyclass(module = "axlane._native")]
pub(crate) struct Trainer {
    trainer: train::Trainer,
    /// With the adapter attached.
    program: Arc<axlane::Program>,
    adapter: Option<train::Adapter>,
}

type Inputs<'a> = [(&'a str, TensorView<'a>)];

#[pymethods]
impl Trainer {
    #[new]
    fn new(py: Python<'_>, program: &Program, adapter: Option<&Adapter>, request: Request) -> PyResult<Self> {
        let (training, adapter) = (request.training()?, adapter.map(|adapter| adapter.0.clone()));
        detached(py, || {
            let (program, variables) = match &adapter {
                Some(adapter) => (adapter.attach(&program.0)?.into(), adapter.variables()?),
                None => {
                    let names = Variables::weights_of(&program.0, request.train.as_deref().map(borrowed).as_deref())?;
                    (program.0.clone(), Variables::from_banks(&program.0, &names)?)
                }
            };
            // The backward pass does not round activations, so the forward pass must not either.
            let options = request.compute.options()?.seed(request.seed).byte_activations(false);
            Ok(Self { trainer: train::Trainer::new(&program, variables, &training, options)?, program, adapter })
        })
    }

    fn accumulate(&mut self, feeds: &Bound<'_, PyAny>) -> PyResult<f64> {
        self.with(feeds, train::Trainer::accumulate)
    }

    /// Gives the gradient's norm.
    fn apply(&mut self, py: Python<'_>, scale: f64) -> PyResult<f64> {
        detached(py, || Ok(self.trainer.apply(scale)?.gradient_norm))
    }

    fn evaluate(&mut self, feeds: &Bound<'_, PyAny>) -> PyResult<f64> {
        self.with(feeds, |trainer, inputs| trainer.evaluate(inputs))
    }

    fn gradients<'py>(&self, py: Python<'py>) -> PyResult<BTreeMap<&str, Bound<'py, PyAny>>> {
        detached(py, || Ok(self.trainer.gradients()?))?
            .into_iter()
            .map(|(name, sum)| Ok((name, into_array(py, sum.to_tensor().map_err(error)?)?)))
            .collect()
    }

    fn set_gradients(&mut self, gradients: &Bound<'_, PyAny>) -> PyResult<()> {
        self.with(gradients, train::Trainer::set_gradients)
    }

    fn names(&self) -> Vec<&str> {
        self.trainer.trained().collect()
    }

    fn steps(&self) -> PyResult<u64> {
        self.trainer.steps().map_err(error)
    }

    fn program(&self, py: Python<'_>) -> PyResult<Program> {
        detached(py, || Ok(self.trainer.variables().store_in(&self.program)?.into()))
    }

    fn adapter(&self) -> PyResult<Option<Adapter>> {
        let trained = self.adapter.as_ref().map(|adapter| adapter.with_variables(self.trainer.variables()));
        Ok(trained.transpose().map_err(error)?.map(Adapter))
    }

    fn record_profile(&self, on: bool) {
        self.trainer.session().record_profile(on);
    }

    fn profiles(&self, py: Python<'_>) -> PyResult<Vec<Profile>> {
        Ok(detached(py, || Ok(self.trainer.session().profiles("training")?))?.into_iter().map(Profile).collect())
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        detached(py, || Ok(self.trainer.variables().save(&path, "")?))
    }

    fn restore(&mut self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        detached(py, || Ok(self.trainer.restore(&Variables::load(&path)?.0)?))
    }
}

impl Trainer {
    fn with<T: Send>(
        &mut self,
        mapping: &Bound<'_, PyAny>,
        call: fn(&mut train::Trainer, &Inputs<'_>) -> Result<T, train::Error>,
    ) -> PyResult<T> {
        let mut feeds = Feeds::default();
        feeds.read(mapping, &self.program)?;
        feeds.with_views(|inputs| detached(mapping.py(), || Ok(call(&mut self.trainer, inputs)?)))
    }
}
