#![doc = include_str!("../README.md")]

mod blocks;
mod bytes;
mod contraction;
#[doc(hidden)]
pub mod dot;
mod encoded;
mod epilogue;
mod error;
mod gemm;
mod integer;
#[doc(hidden)]
pub mod layout;
#[doc(hidden)]
pub mod micro;
#[doc(hidden)]
pub mod pack;
mod probe;
#[doc(hidden)]
pub mod tasks;
mod weights;

pub use axlane_simd as simd;
pub use axlane_tensor as tensor;
pub use axlane_threads as threads;
pub use blocks::{BlockGemm, PackedBlocks};
pub use contraction::{Axis, Contraction};
pub use encoded::EncodedRows;
pub use epilogue::Epilogue;
pub use error::Error;
pub use gemm::{Gemm, GemmShape, Rhs, matmul};
pub use integer::{
    ByteType, Coding, GatherRows, IntActivations, IntGemm, IntOutput, IntResults, IntStrip, IntWeightSource,
    PackedIntWeights, Quantization, Requantization, copy_run, quantize_dynamic,
};
pub use layout::Strides;
pub use probe::{measure_fma_gflops, measure_read_bandwidth};
pub use weights::{PackedWeights, WeightSource, WeightType};
