//! Fine-tuning of a language model or a classifier, with checkpoints. This is what `axlane finetune` and `axlane evaluate` run.
//!
//! ```
//! use axlane_runtime::Options;
//! use axlane_tasks::finetune::{Dataset, Run, Settings};
//!
//! # let scratch = tempfile::tempdir()?;
//! # let (folder, out) = (scratch.path().join("model"), scratch.path().join("adapter"));
//! # axlane_tasks::llm::testing::TinyModel::new().write(&folder)?;
//! let model = axlane_tasks::llm::load(&folder)?;
//! let data = Dataset::parse("facts", r#"{"prompt": "2 + 2 =", "completion": " 4"}"#, &model, 128)?;
//! let mut settings = Settings::default();
//! settings.steps = Some(3);
//!
//! let mut run = Run::start(&model, &data, &settings, &out, Options::default())?;
//! while let Some(step) = run.step()? {
//!     println!("step {}: loss {:.3}", step.number, step.loss);
//! }
//! assert_eq!(axlane_train::Adapter::load(&out)?, run.adapter()?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

/// Returns [`Error::Finetune`](crate::Error::Finetune) with this message.
macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::Error::Finetune(format!($($message)*))) };
}

mod batch;
mod data;
mod evaluate;
mod folder;
mod history;
mod identity;
mod labelled;
mod learner;
mod order;
mod record;
mod run;
mod settings;
mod turns;

pub use data::Dataset;
pub use evaluate::Evaluation;
pub use history::History;
pub use learner::Learner;
pub use run::{Run, Step};
pub use settings::{Decay, Existing, Settings};

type Result<T> = std::result::Result<T, crate::Error>;
