#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

#[macro_use]
mod error;

mod copy;
mod descent;
mod lora;
mod optimizer;
mod resident;
mod schedule;
mod trainer;
mod variables;

pub use axlane_runtime as runtime;
pub use error::Error;
pub use lora::{Adapter, Lora};
pub use optimizer::Optimizer;
pub use schedule::Schedule;
pub use trainer::{Trainer, Training, Update};
pub use variables::{Snapshot, Variable, Variables};
