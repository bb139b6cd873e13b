#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod draft;
mod inputs;
mod links;
mod output;
mod printable;
#[cfg(feature = "text")]
pub mod text;

pub use inputs::{Protection, protect, protect_model, protect_part, protect_until_exit};
pub use links::target_of;
pub use output::{Fill, Output, Staged, write};
pub use printable::{acts_on_display, printable};
