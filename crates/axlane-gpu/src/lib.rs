#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod adapter;
mod batch;
mod device;
mod finish;
mod kernels;
mod limits;
mod shader;
mod storage;
mod team;

pub use adapter::{Gpu, Restrictions};
pub use axlane_runtime as runtime;

type Result<T> = std::result::Result<T, axlane_ir::Error>;
