#![doc = include_str!("../README.md")]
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
