//! The vocabulary that a [`Family`](crate::Family) is written in.
//!
//! A text's hidden states are `[batch, time, embed]`, and attention's operands are `[batch, head, time, dim]`.

mod encoder;
mod feed_forward;
mod module;
mod rope;
mod sequence;

pub use encoder::Padded;
pub(crate) use encoder::{labels, numbered_labels};
pub use feed_forward::Experts;
pub(crate) use module::Source;
pub use module::{Axis, Module};
pub(crate) use rope::Scaling;
pub use rope::{Rope, Turns};
pub use sequence::{CacheNames, Sequence};

/// The result of writing a line.
pub type Result<T> = std::result::Result<T, axlane_ir::Error>;
