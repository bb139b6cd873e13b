#![doc = include_str!("../README.md")]

#[cfg(target_endian = "big")]
compile_error!("model files are little-endian, and axlane reads them in place");

mod arena;
mod codes;
mod constant;
mod convert;
mod dtype;
mod encoding;
mod error;
mod lifetimes;
mod mapping;
pub mod narrow;
#[cfg(feature = "ndarray")]
mod ndarray;
#[cfg(feature = "npy")]
pub mod npy;
mod print;
#[cfg(feature = "safetensors")]
pub mod safetensors;
mod shape;
mod shared;
mod storage;
mod tensor;
mod view;

pub use arena::{Arena, ArenaStats, Lease, Retention};
pub use axlane_files as files;
pub use constant::{Constant, Scales};
pub use dtype::{DType, Element};
pub use encoding::{Encoding, Group, Levels};
pub use error::Error;
pub use half::{bf16, f16};
pub use lifetimes::{Lifetime, lay_out};
pub use shape::{byte_count, element_count};
pub use shared::SharedBytes;
pub use storage::{ALIGNMENT, Storage};
pub use tensor::Tensor;
pub use view::{TensorView, TensorViewMut};
