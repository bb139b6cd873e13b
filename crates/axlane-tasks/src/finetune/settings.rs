//! What a run is told.

use std::{collections::BTreeSet, path::Path};

use axlane_ir::Program;
use axlane_train::{Adapter, Lora, Optimizer, Schedule, Training};

use super::{Dataset, Learner, Result};

/// More examples than this in a step are a mistake, and would take long to find out.
const LARGEST_BATCH: usize = 1 << 20;

/// A small file is gone through until there have been this many steps, but no more than this many times.
const USUAL_STEPS: u64 = 100;
const MOST_PASSES: u64 = 15;
/// A new head takes longer to settle.
const CLASSIFIER_PASSES: u64 = 3;
/// Long examples go through the model in parts of about this many tokens, which bounds the activations.
const PART_TOKENS: usize = 2048;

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
    /// The number of updates. By default, enough for `epochs`.
    pub steps: Option<u64>,
    /// The passes over the data. By default one, or three for a classifier; but for a small file, up to 15 to make 100 steps.
    pub epochs: Option<f64>,
    /// Whether to train all the weights, and save a whole model, in place of an adapter.
    pub all_weights: bool,
    /// The examples in each update; 4.
    pub batch: usize,
    /// The examples that go through the model at once. By default, the whole batch unless examples are over 512 tokens.
    pub micro_batch: Option<usize>,
    /// Activations are recomputed to keep them within this many bytes. A budget that cannot be met is an error.
    pub memory_budget: Option<usize>,
    /// The adapter's rank. By default, 8.
    pub rank: Option<usize>,
    /// The adapter's alpha. By default, twice the rank.
    pub alpha: Option<f64>,
    /// The ends of the adapted modules' names. By default, `all-linear`.
    pub targets: Option<Vec<String>>,
    /// An adapter to start from; by default the model's own, if it has one. Any rank, alpha or targets must agree.
    pub initial_adapter: Option<Adapter>,
    /// The learning rate; 2e-4. See [`Learner::usual_rate`].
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
            epochs: None,
            all_weights: false,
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
        if self.epochs.is_some_and(|epochs| !(epochs > 0.0 && epochs <= 1e6) || self.steps.is_some()) {
            bail!("expected either steps, or a number of epochs above 0 and at most a million");
        }
        Ok(())
    }

    /// The number of updates, for this many examples to train on.
    pub(super) fn step_count(&self, examples: usize, is_classifier: bool) -> u64 {
        let steps = |passes: f64| (examples as f64 * passes / self.batch as f64).ceil() as u64;
        let least = steps(if is_classifier { CLASSIFIER_PASSES as f64 } else { 1.0 });
        self.steps.or(self.epochs.map(steps)).unwrap_or(least.max(USUAL_STEPS.min(steps(MOST_PASSES as f64))))
    }

    /// The examples that go through the model at once, and the most tokens that it reads of one.
    pub(super) fn part(&self, data: &Dataset) -> [usize; 2] {
        let longest = data.examples.iter().map(|example| example.tokens.len()).max().unwrap_or(data.length());
        let usual = if longest > PART_TOKENS / 4 { (PART_TOKENS / longest).max(1) } else { self.batch };
        [self.micro_batch.unwrap_or(usual).min(self.batch), longest - usize::from(data.labels().is_empty())]
    }

    pub(super) fn training(&self, steps: u64, [rows, time]: [usize; 2]) -> Training {
        let schedule = match self.decay {
            Decay::Constant => Schedule::constant(self.rate),
            Decay::Linear => Schedule::linear(self.rate, steps),
            Decay::Cosine => Schedule::cosine(self.rate, steps),
        };
        let training = Training::new(self.optimizer, schedule.warm_up(self.warm_up)).clip_norm(self.clip_norm);
        match self.memory_budget {
            Some(bytes) => training.memory_budget(bytes, &[("batch", rows), ("time", time)]),
            None => training,
        }
    }

    /// With the model's own adapter to start from, unless that is the one which a run in `out` wrote.
    pub(super) fn continuing(&self, model: &Learner, out: &Path) -> Self {
        let model = model.checkpoint();
        let is_out =
            |folder: &Path| folder.canonicalize().is_ok_and(|real| out.canonicalize().is_ok_and(|out| out == real));
        let own = model.adapter().filter(|_| !model.adapter_folder().is_some_and(is_out));
        Self { initial_adapter: self.initial_adapter.as_ref().or(own).cloned(), ..self.clone() }
    }

    /// The adapter before the first step.
    pub(super) fn adapter(&self, model: &Learner, program: &Program, labels: &[String]) -> Result<Adapter> {
        let (mut lora, checkpoint) = (Lora::new(&["all-linear"], self.rank.unwrap_or(8)), model.checkpoint());
        (lora.alpha, lora.seed) = (self.alpha.unwrap_or(lora.alpha), self.seed);
        lora.targets = self.targets.clone().unwrap_or(lora.targets);
        lora.whole = checkpoint.head_weights();
        if self.all_weights {
            if self.initial_adapter.is_some() || self.rank.is_some() || self.alpha.is_some() || self.targets.is_some() {
                bail!("training all weights takes no adapter, rank, alpha or targets; merge an adapter first");
            } else if checkpoint.gguf_path().is_some() {
                bail!("training all weights needs the model's safetensors, not a GGUF file");
            }
            (lora.targets, lora.whole) = (Vec::new(), checkpoint.weights().map(|(name, _)| name.to_owned()).collect());
        }
        let adapter = match &self.initial_adapter {
            Some(initial) if !initial.labels().is_empty() && initial.labels() != labels => {
                bail!(
                    "the initial adapter has the classes {:?}, and the data has others; merge it first",
                    initial.labels()
                )
            }
            Some(initial) if lora.whole.iter().any(|name| !initial.replaced().contains_key(name)) => {
                bail!("the initial adapter has no head for a classifier; merge it first")
            }
            Some(initial) => self.check_agreement(initial, program, &lora).map(|()| initial.clone())?,
            None => Adapter::new(program, &lora)?,
        };
        // PEFT takes a repository's name without a revision.
        let repository = self.base_model.strip_prefix("hf:").and_then(|name| name.split('@').next());
        let task = if model.is_classifier() { "SEQ_CLS" } else { "CAUSAL_LM" };
        Ok(adapter.for_model(repository.unwrap_or(&self.base_model), Some(task)).with_labels(labels.to_vec()))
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
