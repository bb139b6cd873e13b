#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

macro_rules! bail {
    ($($message:tt)*) => { return Err(axlane_ir::Error::new(format_args!($($message)*))) };
}

mod activity;
mod backward;
mod batch;
mod budget;
mod formula;
mod forward;
mod memory;
mod request;
mod rules;
mod tape;
mod writer;

pub use axlane_ir::{self as ir, Error};
pub use request::{Gradient, gradient};

type Result<T> = std::result::Result<T, Error>;
