#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod batches;
mod compile;
mod context;
mod describe;
pub mod device;
mod error;
mod footprint;
mod held;
mod kept;
mod kernels;
mod literal;
mod memory;
mod names;
mod observe;
mod options;
mod plan;
mod random;
mod registry;
mod request;
mod run;
mod session;
mod stages;
pub mod tuning;
mod variant;

pub use axlane_ir::{self as ir, TypeRule};
pub use axlane_tensor as tensor;
pub use error::Error;
pub use kept::Kept;
pub use options::Options;
pub use registry::{KernelCall, KernelResult, Registry};
pub use run::{Donated, RunOptions};
pub use session::Session;
