//! Loads any model by its name, and does the usual jobs with it. Each format and each task is a feature.
//!
//! ```no_run
//! let session = axlane_tasks::open("model.onnx", Default::default())?;
//! println!("{}", session.program());
//! # Ok::<(), axlane_tasks::Error>(())
//! ```

#![forbid(unsafe_code)]

#[cfg(feature = "checkpoints")]
pub mod checkpoint;
#[cfg(any(feature = "text", feature = "image"))]
pub mod classes;
mod companions;
#[cfg(any(feature = "text", feature = "image"))]
mod config;
mod error;
#[cfg(feature = "finetune")]
pub mod finetune;
#[cfg(feature = "image")]
pub mod image;
#[cfg(feature = "llm")]
pub mod llm;
mod load;
#[cfg(feature = "text")]
pub mod text;

pub use axlane_hub as hub;
pub use companions::save_companions;
#[cfg(any(feature = "text", feature = "image"))]
pub use config::ConfigError;
pub use error::Error;
pub use load::{Loader, load, open};
