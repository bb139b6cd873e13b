#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod file;
mod header;
mod quantize;
mod types;
mod value;
mod write;

pub use axlane_tensor as tensor;
pub use axlane_threads as threads;
pub use file::{File, is_gguf, shard_names};
pub use quantize::{EncodeError, encode};
pub use value::{Array, Texts, Value};
pub use write::{Entry, write};

/// What every file starts with.
const MAGIC: [u8; 4] = *b"GGUF";
/// What the offsets of tensors are multiples of, unless `general.alignment` says otherwise.
const DEFAULT_ALIGNMENT: usize = 32;
