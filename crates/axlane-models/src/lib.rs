//! Checkpoints as programs.
//!
//! A [`Checkpoint`] is a folder of `config.json` and safetensors, or a GGUF file. Its [`Family`] writes it as a program,
//! in the vocabulary of [`layers`].
//!
//! ```no_run
//! let checkpoint = axlane_models::Checkpoint::open("models/bert".as_ref())?;
//! let program = checkpoint.program()?;
//! println!("{:?}", program.node("encoder.layer.0.attention")?.outputs);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod checkpoint;
mod config;
mod decoder;
mod error;
mod families;
mod family;
mod fields;
mod files;
pub mod gguf;
pub mod layers;
mod save;
mod store;

pub use axlane_ir as ir;
pub use checkpoint::Checkpoint;
pub use config::Config;
pub use decoder::Purpose;
pub use error::Error;
pub use families::FAMILIES;
pub use family::{Body, Family, Head};
pub use fields::Fields;
pub use files::{Files, Finder};
pub use save::StagedFolder;
