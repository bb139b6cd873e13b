//! The training loop.

use std::{
    fmt,
    path::Path,
    time::{Duration, Instant},
};

use axlane_runtime::Options;
use axlane_train::{Adapter, Trainer};

use super::{
    Dataset, Evaluation, Existing, History, Learner, Result, Settings,
    batch::{Batch, mean_loss, target_count},
    data::Example,
    folder::Folder,
    identity,
    order::Order,
};
use crate::Error;

/// What one update did.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Step {
    /// Counted from 1.
    pub number: u64,
    /// The mean loss on its batch, before the update.
    pub loss: f64,
    /// The mean loss on the held-out examples after it, if that was due.
    pub validation_loss: Option<f64>,
    /// Its learning rate.
    pub rate: f64,
    /// The norm of its gradient, before any clipping.
    pub gradient_norm: f64,
    /// The tokens in its batch, without padding.
    pub tokens: usize,
    /// How long it took, without validation and checkpoints.
    pub time: Duration,
}

/// A fine-tuning run, and the folder that it keeps its checkpoint, its adapter or model, and its losses in.
///
/// Stopped at any moment and [resumed](super::Existing::Resume) at the same SIMD level, it ends with the same bits.
pub struct Run<'a> {
    data: &'a Dataset,
    settings: &'a Settings,
    /// With a head for the data, and without an adapter.
    model: Learner,
    steps: u64,
    /// The examples that go through the model at once.
    rows: usize,
    order: Order,
    /// As it was before the first step.
    adapter: Adapter,
    trainer: Trainer,
    history: History,
    folder: Folder,
    notes: String,
    /// The step of the folder's checkpoint.
    saved: Option<u64>,
    is_finished: bool,
}

impl<'a> Run<'a> {
    /// Checks the settings and the folder `out`, which is made if need be, and reads any checkpoint to resume from.
    pub fn start(
        model: impl Into<Learner>,
        data: &'a Dataset,
        settings: &'a Settings,
        out: &Path,
        options: Options,
    ) -> Result<Self> {
        settings.check()?;
        let (model, order) = (model.into(), Order::new(data, settings)?);
        let (steps, part) = (settings.step_count(order.training.len(), model.is_classifier()), settings.part(data));
        let mut first = settings.continuing(&model, out);
        let model = model.suited_to(data, settings.seed)?.with_adapter(None);
        let program = model.loss_program()?;
        // All that can be refused is, before the folder is made.
        let mut adapter = first.adapter(&model, &program, data.labels())?;
        let stored = (settings.existing == Existing::Resume).then(|| Folder::checkpoint(out)).flatten().transpose()?;
        if first.targets.is_none()
            && !first.all_weights
            && stored.as_ref().is_some_and(|x| identity::has_first_targets(&x.1))
        {
            first.targets = Some(vec!["q_proj".into(), "v_proj".into()]);
            adapter = first.adapter(&model, &program, data.labels())?;
        }
        let trainer = Trainer::new(
            &adapter.attach(&program)?,
            adapter.variables()?,
            &settings.training(steps, part),
            // The backward pass does not round activations, so the forward pass must not either.
            options.byte_activations(false),
        )?;

        let identity = identity::describe(&program, data, &adapter, &first, steps)?;
        let folder =
            Folder::open(out, settings.existing, settings.all_weights.then(|| model.companions()).transpose()?)?;
        let (history, notes) = (History::default(), identity.to_string());
        let mut run = Self {
            data,
            settings,
            model,
            steps,
            rows: part[0],
            order,
            adapter,
            trainer,
            history,
            folder,
            notes,
            saved: None,
            is_finished: false,
        };
        if let Some((variables, notes)) = stored {
            if let Some(reason) = identity::mismatch(&notes, &identity) {
                bail!("cannot resume the run in {}: {reason}", out.display());
            }
            run.trainer.restore(&variables)?;
            run.history = History::read(&variables)?;
            run.saved = Some(run.done());
            if run.done() > steps {
                bail!("the run in {} is already at step {}, past the {steps} asked for", out.display(), run.done());
            }
        }
        Ok(run)
    }

    /// Makes the next update. Once there is none left, writes the final files and gives `None`.
    ///
    /// Weights are saved only after they have given a finite loss, so a run that diverges keeps a good checkpoint.
    pub fn step(&mut self) -> Result<Option<Step>> {
        let number = self.done() + 1;
        self.advance().map_err(|error| {
            self.trainer.discard();
            let Error::Train(axlane_train::Error::NonFinite(what)) = error else { return error };
            let kept = match self.saved {
                Some(step) => format!("{} keeps the checkpoint of step {step}", self.folder.path.display()),
                None => "nothing was saved".into(),
            };
            let when = if number > self.steps { "after the last step".into() } else { format!("at step {number}") };
            Error::Finetune(format!("{what} is not finite {when}; {kept}. A lower learning rate may help"))
        })
    }

    fn advance(&mut self) -> Result<Option<Step>> {
        if self.is_finished {
            return Ok(None);
        }
        self.validate_if_due()?;
        let (done, start) = (self.done(), Instant::now());
        let batch = self.order.batch(done);
        let examples = self.examples(&batch);
        if done == self.steps {
            // The usual program, since one for the loss alone would have to be compiled.
            self.accumulate(&examples[..1])?;
            self.trainer.discard();
            self.save()?;
            self.is_finished = true;
            return Ok(None);
        }
        let (mut sum, targets) = (0.0, target_count(&examples));
        for part in examples.chunks(self.rows) {
            sum += self.accumulate(part)?;
        }
        let computing = start.elapsed();
        if done.is_multiple_of(self.settings.checkpoint_every) && self.saved != Some(done) {
            self.save()?;
        }
        let start = Instant::now();
        let update = self.trainer.apply(targets.recip())?;
        let time = computing + start.elapsed();
        self.history.losses.push(sum / targets);
        self.validate_if_due()?;
        Ok(Some(Step {
            number: done + 1,
            loss: sum / targets,
            validation_loss: self.history.validation_at(done + 1),
            rate: update.rate,
            gradient_norm: update.gradient_norm,
            tokens: examples.iter().map(|example| example.tokens.len()).sum(),
            time,
        }))
    }

    fn accumulate(&mut self, examples: &[&Example]) -> Result<f64> {
        let batch = Batch::new(examples)?;
        let inputs = batch.inputs(self.trainer.session().program());
        Ok(self.trainer.accumulate(&inputs)?)
    }

    fn examples(&self, positions: &[usize]) -> Vec<&'a Example> {
        positions.iter().map(|&position| &self.data.examples[position]).collect()
    }

    fn validate_if_due(&mut self) -> Result<()> {
        let (done, every) = (self.done(), self.settings.validate_every.unwrap_or(self.steps.div_ceil(10)));
        let is_due = done.is_multiple_of(every) || done == self.steps;
        if is_due && !self.order.validation.is_empty() && self.history.validation_at(done).is_none() {
            let (examples, rows) = (self.examples(&self.order.validation), self.rows);
            let loss = mean_loss(examples, rows, &mut |batch| {
                Ok(self.trainer.evaluate(&batch.inputs(self.trainer.session().program()))?)
            })?;
            self.history.validation.push((done, loss));
        }
        Ok(())
    }

    fn save(&mut self) -> Result<()> {
        self.history.store(self.trainer.variables())?;
        self.folder.save(self.trainer.variables(), &self.notes, &self.model()?, &self.history)?;
        self.saved = Some(self.done());
        Ok(())
    }

    /// Replaces one more file in the folder, such as a plot, in such a way that a kill leaves no stray part of it.
    pub fn add_file(&self, name: &str, content: &[u8]) -> Result<()> {
        self.folder.add_file(name, content)
    }

    /// The number of updates so far, those before a resumption included.
    pub fn done(&self) -> u64 {
        self.history.losses.len() as u64
    }

    /// The number of updates in the whole run.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// The step of the folder's checkpoint, if it has one of this run.
    pub fn checkpoint(&self) -> Option<u64> {
        self.saved
    }

    /// The number of examples that are held out.
    pub fn validation_count(&self) -> usize {
        self.order.validation.len()
    }

    /// The losses so far.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// The model as it is now.
    pub fn model(&self) -> Result<Learner> {
        Ok(self.model.with_adapter(self.adapter()?))
    }

    /// The share of the held-out examples, if there are any, whose classes a classifier now finds.
    pub fn validation_accuracy(&self, options: Options) -> Result<Option<f64>> {
        if !self.model.is_classifier() || self.order.validation.is_empty() {
            return Ok(None);
        }
        Ok(Evaluation::of(self.model()?, &self.data.part(&self.order.validation), options, &mut |_| {})?.accuracy)
    }

    /// The adapter as it is now. If all weights are trained, it replaces them all.
    pub fn adapter(&self) -> Result<Adapter> {
        Ok(self.adapter.with_variables(self.trainer.variables())?)
    }

    /// The trainer, whose session has the profile and the memory figures.
    pub fn trainer(&self) -> &Trainer {
        &self.trainer
    }
}

impl fmt::Debug for Run<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("done", &self.done()).field("steps", &self.steps).finish_non_exhaustive()
    }
}
