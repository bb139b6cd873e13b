//! The one writer of every file that axlane saves.
//!
//! An [`Output`] replaces a file whole or not at all, follows links, keeps the owner and the permissions, and refuses
//! a file that is [protected](protect) as an input. A pipe, a device or `/dev/stdout` is written to, never replaced.
//!
//! ```
//! use axlane_files::{Output, protect};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("notes");
//! Output::new(&path)?.write(&|file| writeln!(file, "whole"))?;
//!
//! let reading = protect(&path);
//! assert!(Output::new(&path).is_err());
//! drop(reading);
//! assert!(Output::new(&path).is_ok());
//! # Ok::<(), std::io::Error>(())
//! ```

#![forbid(unsafe_code)]

mod draft;
mod inputs;
mod links;
mod output;
#[cfg(feature = "text")]
pub mod text;

pub use inputs::{Protection, protect, protect_model, protect_part, protect_until_exit};
pub use links::target_of;
pub use output::{Fill, Output, Staged};
