//! Element types, aligned storage, tensors, borrowed views and arenas.
//!
//! Every tensor is dense and row-major. A [`Tensor`] owns or leases its storage, a [`TensorView`] borrows someone
//! else's, and a [`Constant`] shares read-only bytes that may still lie in a mapped file. The `npy` and
//! `safetensors` features read and write those formats.
//!
//! ```
//! use axlane_tensor::{Arena, DType, TensorView};
//!
//! let borrowed = TensorView::from_slice(&[2, 2], &[1.0f32, -2.0, 3.0, -4.0])?;
//!
//! let arena = Arena::for_outputs();
//! let mut output = arena.tensor(DType::F32, borrowed.shape())?;
//! output.as_mut_slice::<f32>()?.copy_from_slice(borrowed.as_slice()?);
//! let address = output.bytes().as_ptr();
//!
//! drop(output);
//! assert_eq!(arena.tensor(DType::F32, &[4])?.bytes().as_ptr(), address);
//! # Ok::<(), axlane_tensor::Error>(())
//! ```

#[cfg(target_endian = "big")]
compile_error!("model files are little-endian, and axlane reads them in place");

mod arena;
#[cfg(feature = "atomic")]
pub mod atomic;
mod codes;
mod constant;
mod convert;
mod dtype;
mod encoding;
mod error;
mod lifetimes;
mod mapping;
pub mod narrow;
#[cfg(feature = "npy")]
pub mod npy;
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
