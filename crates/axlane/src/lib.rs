//! A CPU tensor runtime in pure Rust.
//!
//! ```
//! use axlane::hub::ModelSpec;
//!
//! let spec: ModelSpec = "hf:Xenova/all-MiniLM-L6-v2".parse()?;
//! assert!(matches!(spec, ModelSpec::Hub { file: None, .. }));
//! # Ok::<(), axlane::hub::HubError>(())
//! ```
//!
//! | Feature | What it adds |
//! |---|---|
//! | `hub` | Downloads. Without it, `hf:` models are read from the cache only. |
//! | `text` | Tokenizing, batching and pooling |
//! | `image` | Decoding and preprocessing pictures; class labels |

#![forbid(unsafe_code)]

#[cfg(any(feature = "text", feature = "image"))]
mod config;
pub mod hub;
#[cfg(feature = "image")]
pub mod image;
#[cfg(feature = "text")]
pub mod text;

#[cfg(any(feature = "text", feature = "image"))]
pub use config::ConfigError;
