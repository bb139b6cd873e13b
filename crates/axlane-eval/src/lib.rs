#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

macro_rules! bail {
    ($($message:tt)*) => { return Err(axlane_ir::Error::new(format_args!($($message)*))) };
}

/// Calls a generic function in the domain that elements of this type compute in.
macro_rules! in_domain {
    ($dtype:expr, $function:ident($($argument:expr),*)) => {
        if $dtype.is_float() { $function::<f64>($($argument),*) } else { $function::<i128>($($argument),*) }
    };
}

mod boxes;
mod control;
mod elementwise;
mod fold;
mod indexing;
mod lines;
mod movement;
mod number;
mod operation;
mod program;
mod recurrent;
mod scalar;
#[cfg(feature = "testing")]
pub mod testing;
mod trees;
mod walk;
mod window;

pub use axlane_ir as ir;
pub use axlane_tensor as tensor;
pub use control::{Bodies, evaluate_control};
pub use operation::{evaluate_into, evaluate_op};
pub use program::evaluate;

type Result<T> = std::result::Result<T, axlane_ir::Error>;
