//! GGUF files: their metadata, and their tensors in the encodings that they are stored in.
//!
//! A [`File`] is read in place: its tensors are [constants](tensor::Constant) that share its bytes. This crate knows
//! nothing of what the keys and the tensors of a model mean.
//!
//! ```
//! use axlane_gguf::{File, Value};
//!
//! // Version 3, no tensors, and one key whose value is a `u32`.
//! let counts = [&b"GGUF"[..], &3u32.to_le_bytes(), &0u64.to_le_bytes(), &1u64.to_le_bytes()].concat();
//! let entry = [&6u64.to_le_bytes()[..], b"answer", &4u32.to_le_bytes(), &42u32.to_le_bytes()].concat();
//!
//! let file = File::from_bytes([counts, entry].concat().into(), "example.gguf".as_ref())?;
//! assert_eq!(file.get("answer"), Some(&Value::U32(42)));
//! assert!(file.tensors().is_empty());
//! # Ok::<(), axlane_gguf::tensor::Error>(())
//! ```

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
