#![doc = include_str!("../README.md")]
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
