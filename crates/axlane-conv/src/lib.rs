#![doc = include_str!("../README.md")]

mod algorithm;
mod chain;
mod cost;
mod depthwise;
mod direct;
mod epilogue;
mod error;
mod filter;
mod geometry;
mod integer;
mod packed;
mod panels;
mod plan;
mod pooling;
pub mod reference;
mod tiling;
mod whole;
mod winograd;

pub use algorithm::{Algorithm, Winograd};
pub use axlane_simd as simd;
pub use axlane_tensor as tensor;
pub use axlane_threads as threads;
pub use chain::{ChainPlan, Stage};
pub use epilogue::Epilogue;
pub use error::Error;
pub use filter::Filter;
pub use geometry::{Geometry, Window};
pub use integer::{IntConvPlan, IntFilter, IntImages, PackedIntFilter};
pub use packed::{FilterKey, PackedFilter};
pub use plan::ConvPlan;
pub use pooling::{PoolingGeometry, PoolingPlan, Reduction};
pub use tiling::{Axis, Parallel, Tiling};
pub use whole::convolve;
