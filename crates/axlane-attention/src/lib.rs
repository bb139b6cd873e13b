#![doc = include_str!("../README.md")]

mod attention;
mod cross_entropy;
mod weigh;

pub use attention::{
    Attention, AttentionBackward, AttentionSpec, HeadStrides, MaskedRows, Masks, Paged, PagedAttention, PagedSpec,
};
pub use axlane_contract::{EncodedRows, Error, WeightType, simd, threads};
pub use cross_entropy::{ClassProduct, ClassWeights, CrossEntropy, CrossEntropySpec, PackedClasses};
