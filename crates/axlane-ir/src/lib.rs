//! The axlane program: one form for imported, hand-written and differentiated models.
//!
//! A [`Program`] is a list of [`Instruction`]s in single-assignment form. Every value has a [`Type`]: an element type
//! and axes, each with an optional name and a symbolic size ([`Dim`]). Programs are immutable and always well typed,
//! because the [`Assembler`] checks each instruction as it is added. The [`Builder`] does the same by axis name, and
//! [`Program::insert_after`] and its neighbours make edited copies. The `json` feature saves and loads programs.
//!
//! ```
//! use axlane_ir::{Assembler, Axis, BinaryFn, DType, Dim, Type, UnaryFn};
//!
//! let mut asm = Assembler::new();
//! let x = asm.input("x", Type::new(DType::F32, [Axis::named("batch", Dim::symbol("B")), Axis::named("width", 4)]))?;
//! let magnitude = asm.unary(UnaryFn::Abs, x)?;
//! let doubled = asm.with_scalar(BinaryFn::Mul, magnitude, 2.0)?;
//! asm.output("y", doubled)?;
//!
//! let program = asm.finish();
//! assert_eq!(program.type_of(doubled).to_string(), "f32[batch=B, width=4]");
//! # Ok::<(), axlane_ir::Error>(())
//! ```

#![forbid(unsafe_code)]

#[macro_use]
mod error;

mod assembler;
mod builder;
mod decompose;
mod dim;
mod edit;
mod infer;
#[cfg(feature = "json")]
mod json;
mod labels;
mod op;
mod parse;
mod ports;
mod print;
mod program;
mod revision;
mod sizes;
mod types;
mod vocabulary;

pub use assembler::{
    Assembler,
    pages::{PAGE, Pages},
    random::random_word,
};
pub use axlane_tensor::{Constant, DType, Encoding};
pub use builder::{Builder, Comparison, Operand, Over, Sliding, Var, lora};
pub use dim::{Dim, DimForm, Symbol};
pub use edit::{Diff, Node};
pub use error::Error;
// The JSON reader, for this project's other formats. It is no part of the public interface.
#[cfg(feature = "json")]
#[doc(hidden)]
pub use json::node as json_reader;
pub use op::{
    Attribute, BinaryFn, Cell, Combine, Composite, Contraction, Custom, EmptyRows, NormKind, Op, PoolKind, Real,
    Reduction, TypeRule, UnaryFn, Window,
};
pub use ports::{Datum, Port, Structure};
pub use print::printable;
pub use program::{Binding, BindingKind, Instruction, Metadata, Origin, Output, Program, Source, Value};
pub use revision::{Assumption, Assumptions};
pub use sizes::Sizes;
pub use types::{Axis, MAX_RANK, Type};
pub use vocabulary::Vocabulary;
