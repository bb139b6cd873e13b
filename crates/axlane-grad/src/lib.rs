//! Reverse-mode differentiation, from program to program.
//!
//! [`gradient`] covers the common case. [`Gradient`] adds supplied cotangents, Jacobians, accumulation and a memory
//! budget. The result is an ordinary program: run it, save it, or differentiate it again.
//!
//! ```
//! use axlane_grad::ir::{Builder, Reduction};
//!
//! let b = Builder::new();
//! let x = b.input("x", "f32[N]")?;
//! b.output("loss", b.reduce(Reduction::Sum, b.mul(x, x)?, "N")?)?;
//!
//! let program = axlane_grad::gradient(&b.finish(), &["x"])?;
//! println!("{program}");
//! let slope = &program.outputs()[1];
//! assert_eq!(slope.name, "x.grad");
//! assert_eq!(program.type_of(slope.value), program.type_of(program.bindings()[0].value));
//! # Ok::<(), axlane_grad::Error>(())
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

pub use axlane_ir::{self as ir, Error};
pub use request::{Gradient, gradient};

type Result<T> = std::result::Result<T, Error>;
