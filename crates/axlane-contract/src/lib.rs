//! Matrix products, tensor contraction and attention on SIMD microkernels.
//!
//! ```
//! use axlane_contract::{Epilogue, Gemm, GemmShape, PackedWeights, Rhs, Strides, WeightSource};
//! use axlane_contract::simd::{Activation, Isa};
//! use axlane_contract::threads::Pool;
//!
//! let (isa, pool) = (Isa::best(), Pool::new(2)?);
//! let weights = [1.0, 0.0, -1.0, 0.0, 2.0, 0.0]; // 2 x 3
//! let weights = PackedWeights::pack(isa, 2, &[WeightSource::f32(&weights, 3, Strides::row_major(3))], &pool)?;
//!
//! let gemm = Gemm::packed(GemmShape::dense(1, 3, 2), &weights, pool.threads())?;
//! let (mut out, mut scratch) = ([0.0; 3], vec![0.0; gemm.scratch_len()]);
//! let epilogue = Epilogue::new().bias(&[0.5; 3]).activation(Activation::RELU);
//! gemm.run(&pool, &[3.0, 4.0], Rhs::Packed(&weights), &epilogue, &mut out, &mut scratch);
//! assert_eq!(out, [3.5, 8.5, 0.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Every operation has two halves. Planning checks sizes, may fail, and takes microseconds. Running allocates nothing:
//! the caller lends `scratch_len()` values, best aligned to 64 bytes. Neither scratch nor outputs need clearing.
//! Results do not depend on the thread count.

mod attention;
mod blocks;
mod bytes;
mod contraction;
mod cross_entropy;
mod dot;
mod encoded;
mod epilogue;
mod error;
mod gemm;
mod integer;
mod layout;
pub mod micro;
mod pack;
mod probe;
mod tasks;
mod weigh;
mod weights;

pub use attention::{
    Attention, AttentionBackward, AttentionSpec, HeadStrides, MaskedRows, Masks, Paged, PagedAttention, PagedSpec,
};
pub use axlane_simd as simd;
pub use axlane_threads as threads;
pub use blocks::{BlockGemm, PackedBlocks};
pub use contraction::{Axis, Contraction};
pub use cross_entropy::{ClassProduct, ClassWeights, CrossEntropy, CrossEntropySpec, PackedClasses};
pub use encoded::EncodedRows;
pub use epilogue::Epilogue;
pub use error::Error;
pub use gemm::{Gemm, GemmShape, Rhs};
pub use integer::{
    ByteType, Coding, GatherRows, IntActivations, IntGemm, IntOutput, IntResults, IntStrip, IntWeightSource,
    PackedIntWeights, Quantization, Requantization, copy_run, quantize_dynamic,
};
pub use layout::Strides;
pub use probe::{measure_fma_gflops, measure_read_bandwidth};
pub use weights::{PackedWeights, WeightSource, WeightType};
