//! Convolution and pooling of channels-last (NHWC) images, of `f32` or of [bytes](IntConvPlan).
//!
//! ```
//! use axlane_conv::{Algorithm, ConvPlan, Epilogue, Filter, Geometry, PackedFilter, Window, Winograd};
//! use axlane_conv::simd::{Activation, Isa};
//! use axlane_conv::threads::Pool;
//!
//! let (isa, pool) = (Isa::best(), Pool::new(2)?);
//! let window = [Window::UNIT, Window::new(3, 1, 1)]; // 1-D: three taps, stride 1, padding 1
//! let geometry = Geometry { batch: 1, input: [1, 4], in_channels: 1, out_channels: 1, groups: 1, window };
//!
//! let algorithm = Algorithm::choose(&geometry, isa, Winograd::On)?;
//! let plan = ConvPlan::new(&geometry, algorithm, isa, pool.threads())?;
//! let filter = PackedFilter::new(plan.filter_key(), Filter::new(&[-1.0, 0.0, 1.0]), &pool)?;
//!
//! let (mut output, mut scratch) = ([0.0; 4], vec![0.0; plan.scratch_len()]);
//! let epilogue = Epilogue::new(Some(&[0.5]), None, Activation::RELU);
//! plan.run(&pool, &[1.0, 2.0, 4.0, 8.0], &filter, epilogue, &mut output, &mut scratch)?;
//! assert_eq!(output, [2.5, 3.5, 6.5, 0.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Planning checks sizes and takes microseconds. A [`PackedFilter`] serves every plan that has its [`FilterKey`],
//! whatever the batch, image size and thread count. Running allocates nothing, and neither the output nor the scratch
//! needs clearing. For one [`Algorithm`] and SIMD level, no thread count or [`Tiling`] changes a bit of the result.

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
mod winograd;

pub use algorithm::{Algorithm, Winograd};
pub use axlane_simd as simd;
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
