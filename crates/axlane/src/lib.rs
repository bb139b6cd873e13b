//! A CPU tensor runtime in pure Rust: load a model, or write one, and run it.
//!
//! ```
//! use axlane::{Options, Session, TensorView, ir::Builder};
//!
//! let b = Builder::new();
//! b.output("y", b.mul(b.input("x", "f32[N]")?, 2.0)?)?;
//!
//! // For a model in a file or on the hub: axlane::open("model.onnx", options), or axlane::open("hf:OWNER/NAME", options).
//! let session = Session::new(b.finish(), Options::default().threads(2))?;
//! let outputs = session.run(&[("x", TensorView::from_slice(&[2], &[0.5f32, -3.0])?)])?;
//! assert_eq!(outputs[0].as_slice::<f32>()?, [1.0, -6.0]);
//! # Ok::<(), axlane::Error>(())
//! ```
//!
//! | Feature | What it adds |
//! |---|---|
//! | `onnx` | Reading and writing ONNX models |
//! | `arti` | Reading and writing ARTI's `program.json` |
//! | `json` | Saving and reading axlane's own format |
//! | `npy`, `safetensors` | Reading and writing tensors in those formats |
//! | `grad` | Differentiation |
//! | `hub` | Downloads. Without it, `hf:` models are read from the cache only. |
//! | `schedule` | Compute declarations and loop schedules. Not a default. |
//! | `train` | Variables, optimisers and LoRA. |
//! | `text` | Embedding, reranking and classifying texts, and reading them from files |
//! | `image` | Classifying pictures: decoding, preprocessing and labels |
//! | `checkpoints` | The model families, from safetensors and GGUF |
//! | `llm` | Text generation, quantising and fine-tuning |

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
