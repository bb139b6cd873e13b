#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

/// Reverse-mode differentiation, from program to program.
#[cfg(feature = "grad")]
pub mod grad {
    pub use axlane_grad::{Error, Gradient, gradient};
    pub use axlane_passes::canonical_for as canonical;
}

#[cfg(feature = "arti")]
pub use axlane_arti as arti;
#[cfg(any(feature = "text", feature = "llm"))]
pub use axlane_data as data;
pub use axlane_eval as eval;
#[cfg(feature = "checkpoints")]
pub use axlane_gguf as gguf;
#[cfg(feature = "gpu")]
pub use axlane_gpu as gpu;
pub use axlane_ir::{self as ir, Program};
#[cfg(feature = "onnx")]
pub use axlane_onnx as onnx;
pub use axlane_profile as profile;
pub use axlane_runtime::{self as runtime, Options, Registry, Session};
#[cfg(feature = "schedule")]
pub use axlane_schedule as schedule;
pub use axlane_simd as simd;
pub use axlane_tasks::*;
pub use axlane_tensor::{self as tensor, DType, Tensor, TensorView};
pub use axlane_threads as threads;
#[cfg(feature = "train")]
pub use axlane_train as train;
