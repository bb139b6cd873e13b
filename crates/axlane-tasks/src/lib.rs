#![doc = include_str!("../README.md")]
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
