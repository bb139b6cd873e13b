#![doc = include_str!("../README.md")]

mod compute;
#[cfg(feature = "conv")]
pub mod conv;
mod error;
mod formula;
mod leaves;
mod loops;
mod lower;
mod nest;
mod print;
mod schedule;
mod timing;
mod walk;

pub use axlane_simd as simd;
pub use axlane_threads as threads;
pub use compute::Compute;
pub use error::Error;
pub use nest::Nest;
pub use schedule::Schedule;
pub use timing::Timing;
