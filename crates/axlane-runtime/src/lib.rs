//! Sessions: kernel choice, planning and execution of axlane programs.
//!
//! A [`Session`] does its work in three steps, and caches the first two:
//!
//! 1. **Compile**, once for each set of outputs: optimise the program, and give groups of instructions to kernels.
//! 2. **Plan**, once for each set of input shapes: check sizes, choose layouts, and place buffers in one block.
//! 3. **Run**: lease that block and the outputs, and call the kernels.
//!
//! ```
//! use axlane_runtime::ir::{Assembler, DType, Dim, Type, UnaryFn};
//! use axlane_runtime::{Options, Session};
//! use axlane_runtime::tensor::TensorView;
//!
//! let mut asm = Assembler::new();
//! let x = asm.input("x", Type::new(DType::F32, [Dim::symbol("N")]))?;
//! let y = asm.unary(UnaryFn::Abs, x)?;
//! asm.output("y", y)?;
//!
//! let session = Session::new(asm.finish(), Options::default().threads(2))?;
//! let outputs = session.run(&[("x", TensorView::from_slice(&[2], &[-1.5f32, 2.0])?)])?;
//! assert_eq!(outputs[0].as_slice::<f32>()?, [1.5, 2.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod batches;
mod compile;
mod context;
mod describe;
mod error;
mod footprint;
mod held;
mod kernels;
mod memory;
mod names;
mod observe;
mod options;
mod plan;
mod random;
mod registry;
mod request;
mod run;
mod session;
mod stages;
pub mod tuning;
mod variant;

pub use axlane_ir::{self as ir, TypeRule};
pub use axlane_tensor as tensor;
pub use error::Error;
pub use options::Options;
pub use registry::{KernelCall, KernelResult, Registry};
pub use run::{Donated, RunOptions};
pub use session::Session;
