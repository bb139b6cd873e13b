#![doc = include_str!("../README.md")]

#[macro_use]
mod vector;

mod activation;
mod arch;
mod interleaved;
mod level;
pub mod math;

pub use activation::Activation;
pub use level::{Isa, Level, LevelError};
pub use vector::{Arithmetic, Bits, Mask, Simd, SimdOp, Vector, prefetch, stream_fence};
