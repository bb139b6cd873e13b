//! Named variables, optimisers, LoRA and checkpoints.

#![forbid(unsafe_code)]

#[macro_use]
mod error;

mod copy;
mod lora;
mod variables;

pub use error::Error;
pub use lora::{Adapter, Lora};
pub use variables::{Snapshot, Variable, Variables};
