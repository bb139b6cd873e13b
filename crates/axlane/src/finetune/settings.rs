//! What a run is told.

use std::{collections::BTreeSet, path::Path};

use axlane_ir::Program;
use axlane_llm::Model;
use axlane_train::{Adapter, Lora, Optimizer, Schedule, Training};

use super::Result;

/// More examples than this in a step are a mistake, and would take long to find out.
const LARGEST_BATCH: usize = 1 << 20;

/// How the learning rate falls after any warm-up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decay {
    /// It stays.
    #[default]
    Constant,
    /// In a straight line to 0.
    Linear,
    /// Along half a cosine wave to 0.
    Cosine,
}

/// What to do about a run that the folder already holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Existing {
    /// Fail.
    #[default]
    Refuse,
    /// Go on from its checkpoint, if the settings and the data are the same. Without one, start.
    Resume,
    /// Replace it.
    Overwrite,
}

/// The settings of a [`Run`](super::Run). Start from `Settings::default()`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The number of updates. By default, enough for one pass over the data.
    pub steps: Option<u64>,
    /// The examples in each update; 4.
    pub batch: usize,
    /// The examples that go through the model at once. By default, the whole batch.
    pub micro_batch: Option<usize>,
    /// Activations are recomputed to keep them within this many bytes. A budget that cannot be met is an error.
    pub memory_budget: Option<usize>,
    /// The adapter's rank. By default, 8.
    pub rank: Option<usize>,
    /// The adapter's alpha. By default, twice the rank.
    pub alpha: Option<f64>,
    /// The ends of the adapted modules' names. By default, `q_proj` and `v_proj`.
    pub targets: Option<Vec<String>>,
    /// An adapter to start from; by default the model's own, if it has one. Any rank, alpha or targets must agree.
    pub initial_adapter: Option<Adapter>,
    /// The learning rate; 2e-4.
    pub rate: f64,
    /// How it falls.
    pub decay: Decay,
    /// The steps over which it rises from 0 first; none.
    pub warm_up: u64,
    /// AdamW with PyTorch's defaults.
    pub optimizer: Optimizer,
    /// The greatest norm of a step's gradient. By default, there is no clipping.
    pub clip_norm: Option<f64>,
    /// Settles the adapter's first values, the examples that are held out and the order of the others; 0.
    pub seed: u64,
    /// Whether each pass takes the examples in a new order, as by default, or in the file's.
    pub shuffle: bool,
    /// The share of the examples that is held out, and at least one unless it is 0, as by default.
    pub validation: f64,
    /// The steps between two losses on those. By default, a tenth of the run. The first and the last are always taken.
    pub validate_every: Option<u64>,
    /// The steps between two checkpoints; 10.
    pub checkpoint_every: u64,
    /// What to do about an earlier run in the folder.
    pub existing: Existing,
    /// The hub name or path of the model, for the adapter's `base_model_name_or_path`.
    pub base_model: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            steps: None,
            batch: 4,
            micro_batch: None,
            memory_budget: None,
            rank: None,
            alpha: None,
            targets: None,
            initial_adapter: None,
            rate: 2e-4,
            decay: Decay::Constant,
            warm_up: 0,
            optimizer: Optimizer::adamw(),
            clip_norm: None,
            seed: 0,
            shuffle: true,
            validation: 0.0,
            validate_every: None,
            checkpoint_every: 10,
            existing: Existing::Refuse,
            base_model: String::new(),
        }
    }
}

impl Settings {
    pub(super) fn check(&self) -> Result<()> {
        if !(1..=LARGEST_BATCH).contains(&self.batch) || self.micro_batch == Some(0) {
            bail!("a batch and a micro-batch must have 1 to {LARGEST_BATCH} examples");
        }
        if self.checkpoint_every == 0 || self.validate_every == Some(0) {
            bail!("checkpoints and validations must be at least 1 step apart");
        }
        if !(0.0..1.0).contains(&self.validation) {
            bail!("the validation share must be at least 0 and below 1, found {}", self.validation);
        }
        Ok(())
    }

    pub(super) fn rows(&self) -> usize {
        self.micro_batch.unwrap_or(self.batch).min(self.batch)
    }

    /// For this many steps, on examples of at most `longest` tokens.
    pub(super) fn training(&self, steps: u64, longest: usize) -> Training {
        let schedule = match self.decay {
            Decay::Constant => Schedule::constant(self.rate),
            Decay::Linear => Schedule::linear(self.rate, steps),
            Decay::Cosine => Schedule::cosine(self.rate, steps),
        };
        let training = Training::new(self.optimizer, schedule.warm_up(self.warm_up)).clip_norm(self.clip_norm);
        match self.memory_budget {
            Some(bytes) => training.memory_budget(bytes, &[("batch", self.rows()), ("time", longest - 1)]),
            None => training,
        }
    }

    /// With the model's own adapter to start from, unless that is the one which a run in `out` wrote.
    pub(super) fn continuing(&self, model: &Model, out: &Path) -> Self {
        let is_out =
            |folder: &Path| folder.canonicalize().is_ok_and(|real| out.canonicalize().is_ok_and(|out| out == real));
        let own = model.adapter().filter(|_| !model.adapter_folder().is_some_and(is_out));
        Self { initial_adapter: self.initial_adapter.as_ref().or(own).cloned(), ..self.clone() }
    }

    /// The adapter before the first step.
    pub(super) fn adapter(&self, program: &Program) -> Result<Adapter> {
        let mut lora = Lora::new(&["q_proj", "v_proj"], self.rank.unwrap_or(8));
        (lora.alpha, lora.seed) = (self.alpha.unwrap_or(lora.alpha), self.seed);
        lora.targets = self.targets.clone().unwrap_or(lora.targets);
        let adapter = match &self.initial_adapter {
            Some(initial) => self.check_agreement(initial, program, &lora).map(|()| initial.clone())?,
            None => Adapter::new(program, &lora)?,
        };
        Ok(adapter.for_model(&self.base_model, Some("CAUSAL_LM")))
    }

    fn check_agreement(&self, initial: &Adapter, program: &Program, lora: &Lora) -> Result<()> {
        for (module, rank, alpha) in initial.modules() {
            if self.rank.is_some_and(|asked| asked != rank) || self.alpha.is_some_and(|asked| asked != alpha) {
                bail!(
                    "the initial adapter has rank {rank} and alpha {alpha} at {module:?}; leave both unset to use those"
                );
            }
        }
        if self.targets.is_some() {
            let asked = Adapter::new(program, lora)?;
            let [asked, has] = [&asked, initial].map(|adapter| BTreeSet::from_iter(adapter.modules().map(|x| x.0)));
            if let Some(module) = asked.symmetric_difference(&has).next() {
                bail!(
                    "the targets and the initial adapter differ at {module:?}; leave the targets unset to use its own"
                );
            }
        }
        Ok(())
    }
}
