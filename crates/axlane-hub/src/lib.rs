//! Finds a model and its companion files, on disk or on the Hugging Face hub.
//!
//! ```no_run
//! use axlane_hub::{Hub, ModelSource};
//!
//! let hub = Hub::from_env().on_progress(|progress| eprintln!("{}: {} bytes", progress.file, progress.received));
//! let source = ModelSource::open(&"hf:Xenova/all-MiniLM-L6-v2".parse()?, &hub)?;
//! println!("{:?} and {:?}", source.path(), source.require("tokenizer.json")?);
//! # Ok::<(), axlane_hub::HubError>(())
//! ```

#![forbid(unsafe_code)]

#[cfg(feature = "download")]
mod ask;
mod cache;
#[cfg(feature = "download")]
mod download;
mod error;
#[cfg(feature = "download")]
mod http;
#[cfg(feature = "download")]
mod proxy;
mod repo;
#[cfg(feature = "download")]
mod retry;
mod settings;
mod source;
mod spec;
#[cfg(feature = "download")]
mod store;

pub use error::HubError;
pub use settings::{Hub, Progress};
pub use source::ModelSource;
pub use spec::ModelSpec;
