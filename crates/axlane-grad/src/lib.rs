//! Reverse-mode differentiation, from program to program.
//!
//! [`gradient`] covers the common case. [`Gradient`] adds supplied cotangents, Jacobians, accumulation and a memory
//! budget. The result is an ordinary program: run it, save it, or differentiate it again.
//!
//! ```
//! use axlane_ir::{Assembler, BinaryFn, DType, Op, Reduction, Type};
//! use axlane_tensor::TensorView;
//!
//! let mut asm = Assembler::new();
//! let x = asm.input("x", Type::fixed(DType::F32, &[2]))?;
//! let squares = asm.binary(BinaryFn::Mul, x, x)?;
//! let loss = asm.apply(Op::Reduce { reduction: Reduction::Sum, axes: vec![0], keep: false }, &[squares])?;
//! asm.output("loss", loss)?;
//!
//! let program = axlane_grad::gradient(&asm.finish(), &["x"])?;
//! let outputs = axlane_eval::evaluate(&program, &[("x", TensorView::from_slice(&[2], &[3.0f32, -1.0])?)])?;
//! assert_eq!(program.outputs()[1].name, "x.grad");
//! assert_eq!(outputs[1].as_slice::<f32>()?, [6.0, -2.0]);
//! # Ok::<(), axlane_ir::Error>(())
//! ```

#![forbid(unsafe_code)]

macro_rules! bail {
    ($($message:tt)*) => { return Err(axlane_ir::Error::new(format_args!($($message)*))) };
}

mod activity;
mod backward;
mod batch;
mod budget;
mod formula;
mod forward;
mod memory;
mod request;
mod rules;
mod tape;
mod writer;

pub use axlane_ir::Error;
pub use request::{Gradient, gradient};

type Result<T> = std::result::Result<T, Error>;
