//! Finds a model and its companion files, on disk or on the Hugging Face hub.
//!
//! ```no_run
//! use axlane::hub::{Hub, ModelSource};
//!
//! let hub = Hub::from_env().on_progress(|progress| eprintln!("{}: {} bytes", progress.file, progress.received));
//! let source = ModelSource::open(&"hf:Xenova/all-MiniLM-L6-v2".parse()?, &hub)?;
//! println!("{:?} and {:?}", source.path(), source.require("tokenizer.json")?);
//! # Ok::<(), axlane::hub::HubError>(())
//! ```

#[cfg(feature = "hub")]
mod ask;
mod cache;
#[cfg(feature = "hub")]
mod download;
mod error;
#[cfg(feature = "hub")]
mod http;
#[cfg(feature = "hub")]
mod proxy;
mod repo;
#[cfg(feature = "hub")]
mod retry;
mod settings;
mod source;
mod spec;
#[cfg(feature = "hub")]
mod store;

pub use error::HubError;
pub use settings::{Hub, Progress};
pub use source::ModelSource;
pub use spec::ModelSpec;
