//! The jobs of the commands `finetune`, `evaluate`, `merge` and `quantize`.

use std::{ffi::OsString, path::PathBuf};

use axlane::{
    checkpoint,
    data::Data,
    finetune::{Dataset, Decay, Evaluation, Existing, Learner, Run, Settings},
    hub::ModelSpec,
    llm::{self, Export},
    threads::{Pool, default_threads},
};
use pyo3::prelude::*;

use crate::{
    adapter::Adapter,
    compute::Compute,
    error::{error, unwind_with},
    source::{Source, check_signals, detached, hub},
    trainer::Rule,
};

/// A file, or JSON Lines; and its format and its columns as the command takes them.
#[derive(FromPyObject)]
pub(crate) struct Rows(Option<PathBuf>, String, Option<String>, Option<String>);

impl Rows {
    fn read(&self) -> Result<Data, axlane::Error> {
        let data = self.0.as_deref().map_or_else(|| Ok(Data::new("the data", &self.1)), Data::read)?;
        let columns = self.3.as_deref().map(str::parse).transpose()?.unwrap_or_default();
        Ok(data.in_format(self.2.as_deref().map(str::parse).transpose()?).with_columns(columns))
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Job {
    model: OsString,
    data: Rows,
    length: Option<usize>,
    compute: Compute,
    progress: Py<PyAny>,
}

impl Job {
    fn learner(&self, adapter: Option<&Adapter>) -> Result<Learner, axlane::Error> {
        let hub = hub(Python::attach(|py| self.progress.clone_ref(py)));
        Learner::load(&ModelSpec::from_os_str(&self.model)?, &hub, adapter.map(|adapter| adapter.0.clone()))
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Request {
    out: PathBuf,
    held_out: Option<Rows>,
    share: f64,
    steps: Option<u64>,
    epochs: Option<f64>,
    batch: usize,
    micro_batch: Option<usize>,
    memory_budget: Option<usize>,
    all_weights: bool,
    rank: Option<usize>,
    alpha: Option<f64>,
    targets: Option<Vec<String>>,
    lr: Option<f64>,
    optimizer: Option<Rule>,
    schedule: String,
    warmup: u64,
    clip: Option<f64>,
    seed: u64,
    shuffle: bool,
    resume: bool,
    overwrite: bool,
}

impl Request {
    fn settings(&self) -> PyResult<Settings> {
        let mut settings = Settings::default();
        settings.decay = match &*self.schedule {
            "constant" => Decay::Constant,
            "linear" => Decay::Linear,
            "cosine" => Decay::Cosine,
            other => return Err(error(format_args!("the schedule {other:?} is not one of constant, linear, cosine"))),
        };
        settings.existing = match (self.resume, self.overwrite) {
            (true, true) => return Err(error("choose one of resume and overwrite")),
            (true, _) => Existing::Resume,
            (_, true) => Existing::Overwrite,
            _ => Existing::Refuse,
        };
        settings.optimizer = self.optimizer.as_ref().map_or(settings.optimizer, |rule| rule.parse().0);
        (settings.steps, settings.epochs, settings.validation) = (self.steps, self.epochs, self.share);
        (settings.batch, settings.micro_batch, settings.memory_budget) =
            (self.batch, self.micro_batch, self.memory_budget);
        (settings.all_weights, settings.rank, settings.alpha) = (self.all_weights, self.rank, self.alpha);
        (settings.targets, settings.warm_up, settings.clip_norm) = (self.targets.clone(), self.warmup, self.clip);
        (settings.seed, settings.shuffle) = (self.seed, self.shuffle);
        Ok(settings)
    }
}

/// The losses, those on the held-out examples by step, the accuracy on these, and the warnings.
type Outcome = (Vec<f64>, Vec<(u64, f64)>, Option<f64>, Vec<String>);

/// `on_step` gets each step's number, the number of all, and its loss.
#[pyfunction]
pub(crate) fn finetune(
    py: Python<'_>,
    job: Job,
    request: Request,
    initial: Option<&Adapter>,
    on_step: Py<PyAny>,
) -> PyResult<Outcome> {
    let (mut settings, options) = (request.settings()?, job.compute.options().map_err(error)?);
    detached(py, || {
        let (file, held_out) = (job.data.read()?, request.held_out.as_ref().map(Rows::read).transpose()?);
        let model = job.learner(None)?;
        settings.rate = request.lr.unwrap_or(model.usual_rate(settings.all_weights));
        (settings.base_model, settings.initial_adapter) =
            (job.model.to_string_lossy().into(), initial.map(|x| x.0.clone()));
        let mut data = Dataset::read(&file, &model, job.length)?;
        let mut warnings = data.warnings();
        if let Some(file) = held_out {
            warnings.extend(data.hold_out(&file, &model, job.length)?.warnings());
        }
        let mut run = Run::start(&model, &data, &settings, &request.out, options.clone())?;
        while let Some(step) = run.step()? {
            let report = Python::attach(|py| on_step.call1(py, (step.number, run.steps(), step.loss)));
            report.map_or_else(|raised| unwind_with(raised), drop);
        }
        let accuracy = run.validation_accuracy(options)?;
        Ok((run.history().losses.clone(), run.history().validation.clone(), accuracy, warnings))
    })
}

/// The loss, the number of predictions, the accuracy, and the warnings.
#[pyfunction]
pub(crate) fn evaluate(
    py: Python<'_>,
    job: Job,
    adapter: Option<&Adapter>,
) -> PyResult<(f64, usize, Option<f64>, Vec<String>)> {
    detached(py, || {
        let (file, model) = (job.data.read()?, job.learner(adapter)?);
        let data = Dataset::read_to_evaluate(&file, &model, job.length)?;
        let found = Evaluation::of(&model, &data, job.compute.options()?, &mut |_| check_signals())?;
        Ok((found.loss, found.predictions, found.accuracy, data.warnings()))
    })
}

#[pyfunction]
pub(crate) fn merge(py: Python<'_>, source: &Source, adapter: &Adapter, out: PathBuf, overwrite: bool) -> PyResult<()> {
    detached(py, || checkpoint::merge(&source.0, adapter.0.clone(), &out, overwrite))
}

/// Gives the warnings.
#[pyfunction]
pub(crate) fn quantize(
    py: Python<'_>,
    source: &Source,
    out: PathBuf,
    file_type: &str,
    threads: Option<usize>,
) -> PyResult<Vec<String>> {
    let (file_type, pool) =
        (file_type.parse().map_err(error)?, Pool::new(threads.unwrap_or_else(default_threads)).map_err(error)?);
    detached(py, || {
        let export = Export::new(&llm::read(&source.0)?, file_type)?;
        export.save(&out, &pool, &|_| {})?;
        Ok(export.differences().to_vec())
    })
}
