//! The plain reference evaluator: the constant folder, the portable fallback and the oracle of tests.
//!
//! It runs every operation in every element type. A primitive computes floats in `f64` and rounds once; a composite
//! runs as its decomposition.
//!
//! ```
//! use axlane_eval::ir::{Assembler, DType, Dim, Type, UnaryFn};
//! use axlane_eval::tensor::TensorView;
//!
//! let mut asm = Assembler::new();
//! let x = asm.input("x", Type::new(DType::F32, [Dim::symbol("N")]))?;
//! let magnitude = asm.unary(UnaryFn::Abs, x)?;
//! asm.output("y", magnitude)?;
//!
//! let outputs = axlane_eval::evaluate(&asm.finish(), &[("x", TensorView::from_slice(&[2], &[-1.5f32, 2.0])?)])?;
//! assert_eq!(outputs[0].as_slice::<f32>()?, [1.5, 2.0]);
//! # Ok::<(), axlane_eval::ir::Error>(())
//! ```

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
