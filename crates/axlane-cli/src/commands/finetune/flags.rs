//! The settings of a run, as flags.

use std::path::{Path, PathBuf};

use axlane::{
    finetune::{Decay, Existing, Settings},
    train::{Adapter, Optimizer},
};
use clap::{Args, ValueEnum, builder::RangedU64ValueParser};

use crate::{Result, units};

#[derive(Args)]
pub(super) struct Flags {
    /// Go on from the checkpoint in --out, or start if it has none. Give the other flags as before
    #[arg(long)]
    resume: bool,
    /// Replace a run that --out already holds
    #[arg(long, conflicts_with = "resume")]
    overwrite: bool,
    /// Steps between checkpoints
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..))]
    checkpoint_every: u64,

    /// Updates to make [default: enough for --epochs]
    #[arg(long, value_name = "N", help_heading = "Batches")]
    steps: Option<u64>,
    /// Passes over the data [default: 1, or 3 for a classifier; for a small file up to 15, to make 100 steps]
    #[arg(long, value_name = "X", value_parser = positive, conflicts_with = "steps", help_heading = "Batches")]
    epochs: Option<f64>,
    /// Examples in each update
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = count(), help_heading = "Batches")]
    batch: usize,
    /// Settles the adapter's first values and the order of the examples
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Batches")]
    seed: u64,
    /// Take the examples in the file's order, and hold out its last ones
    #[arg(long, help_heading = "Batches")]
    no_shuffle: bool,
    /// Report the loss on the examples of this file, or on this share of the data, such as 0.1, which is held out
    #[arg(long, value_name = "FILE|SHARE", value_parser = validation, help_heading = "Batches")]
    pub(super) validation: Option<Validation>,
    /// Steps between those reports [default: a tenth of the run]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), help_heading = "Batches")]
    validate_every: Option<u64>,

    /// The length of the axis between the two factors [default: 8]
    #[arg(long, value_name = "N", value_parser = count(), help_heading = "The adapter")]
    rank: Option<usize>,
    /// The change is scaled by alpha / rank [default: twice the rank]
    #[arg(long, value_name = "X", value_parser = positive, help_heading = "The adapter")]
    alpha: Option<f64>,
    /// The ends of the names of the modules to adapt, such as q_proj,v_proj [default: all-linear]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', help_heading = "The adapter")]
    targets: Option<Vec<String>>,
    /// Start from this adapter, ours or PEFT's, with its rank, alpha and targets
    #[arg(long, value_name = "DIR", help_heading = "The adapter")]
    init_adapter: Option<PathBuf>,

    /// Train all the weights in place of an adapter, and save a whole model
    #[arg(long, visible_alias = "full", conflicts_with_all = ["rank", "alpha", "targets", "init_adapter"], help_heading = "Learning")]
    all_weights: bool,
    /// The learning rate [default: 2e-4; 1e-3 for a classifier; 5e-5 with --all-weights]
    #[arg(long, value_name = "X", value_parser = not_negative, help_heading = "Learning")]
    pub(super) lr: Option<f64>,
    /// How the rate falls to 0 at the last step
    #[arg(long, value_enum, default_value_t = Fall::Constant, help_heading = "Learning")]
    schedule: Fall,
    /// Steps over which the rate first rises from 0
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Learning")]
    warmup: u64,
    /// The rule of the updates, as PyTorch has it
    #[arg(long, value_enum, default_value_t = Rule::Adamw, help_heading = "Learning")]
    optimizer: Rule,
    /// For sgd [default: 0.9]
    #[arg(long, value_name = "X", value_parser = share, help_heading = "Learning")]
    momentum: Option<f64>,
    /// [default: 0.01 for adamw, and 0 for sgd]
    #[arg(long, value_name = "X", value_parser = not_negative, help_heading = "Learning")]
    weight_decay: Option<f64>,
    /// Scale a step's gradient down to this norm [default: no clipping]
    #[arg(long, value_name = "NORM", value_parser = positive, help_heading = "Learning")]
    clip: Option<f64>,

    /// Examples that go through the model at once; their gradients add up [default: the batch, or fewer long ones]
    #[arg(long, value_name = "N", value_parser = count(), help_heading = "Using less memory")]
    micro_batch: Option<usize>,
    /// Recompute activations to keep them within this size, such as 100MB
    #[arg(long, value_name = "SIZE", value_parser = units::bytes, help_heading = "Using less memory")]
    memory_budget: Option<usize>,
}

#[derive(Clone)]
pub(super) enum Validation {
    Share(f64),
    File(PathBuf),
}

#[derive(Clone, Copy, ValueEnum)]
enum Fall {
    Constant,
    Linear,
    Cosine,
}

#[derive(Clone, Copy, ValueEnum)]
enum Rule {
    Adamw,
    Sgd,
}

fn count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=1 << 20)
}

fn number(text: &str, is_allowed: fn(f64) -> bool, expected: &str) -> std::result::Result<f64, String> {
    text.parse().ok().filter(|&x: &f64| x.is_finite() && is_allowed(x)).ok_or_else(|| format!("expected {expected}"))
}

fn share(text: &str) -> std::result::Result<f64, String> {
    number(text, |x| (0.0..1.0).contains(&x), "a number that is at least 0 and below 1")
}

fn validation(text: &str) -> std::result::Result<Validation, String> {
    match text.trim_end_matches('%').replace(',', ".").parse::<f64>() {
        Ok(_) => share(text).map(Validation::Share),
        Err(_) => Ok(Validation::File(text.into())),
    }
}

fn positive(text: &str) -> std::result::Result<f64, String> {
    number(text, |x| x > 0.0, "a number above 0")
}

fn not_negative(text: &str) -> std::result::Result<f64, String> {
    number(text, |x| x >= 0.0, "a number that is not negative")
}

impl Flags {
    /// For a run that writes to `out`.
    pub(super) fn settings(&self, out: &Path) -> Result<Settings> {
        let mut settings = Settings::default();
        if let Some(folder) = &self.init_adapter {
            settings.initial_adapter = Some(Adapter::load(folder)?);
            if out.canonicalize().ok() == Some(folder.canonicalize()?) {
                bail!("--out must differ from --init-adapter, which --resume would need again");
            }
            for name in [Adapter::CONFIG_FILE, Adapter::WEIGHTS_FILE] {
                axlane::tensor::files::protect(&folder.join(name));
            }
        }
        let optimizer = match (self.optimizer, self.momentum) {
            (Rule::Adamw, None) => Optimizer::adamw(),
            (Rule::Adamw, Some(_)) => bail!("--momentum needs --optimizer sgd"),
            (Rule::Sgd, momentum) => Optimizer::sgd(momentum.unwrap_or(0.9)),
        };
        settings.optimizer = self.weight_decay.map_or(optimizer, |decay| optimizer.weight_decay(decay));
        settings.decay = match self.schedule {
            Fall::Constant => Decay::Constant,
            Fall::Linear => Decay::Linear,
            Fall::Cosine => Decay::Cosine,
        };
        settings.existing = match (self.resume, self.overwrite) {
            (true, _) => Existing::Resume,
            (_, true) => Existing::Overwrite,
            _ => Existing::Refuse,
        };
        settings.targets = self.targets.as_ref().map(|names| names.iter().map(|name| name.trim().into()).collect());
        (settings.rank, settings.alpha) = (self.rank, self.alpha);
        (settings.steps, settings.batch, settings.checkpoint_every) = (self.steps, self.batch, self.checkpoint_every);
        (settings.seed, settings.shuffle) = (self.seed, !self.no_shuffle);
        if let Some(Validation::Share(share)) = self.validation {
            settings.validation = share;
        }
        (settings.epochs, settings.all_weights, settings.validate_every) =
            (self.epochs, self.all_weights, self.validate_every);
        (settings.warm_up, settings.clip_norm) = (self.warmup, self.clip);
        (settings.micro_batch, settings.memory_budget) = (self.micro_batch, self.memory_budget);
        Ok(settings)
    }
}
