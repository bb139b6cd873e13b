#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

#[macro_use]
mod error;

mod assembler;
mod builder;
mod copies;
mod decompose;
mod dim;
mod edit;
mod infer;
#[cfg(feature = "json")]
mod json;
mod labels;
mod marks;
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
pub use axlane_tensor::{Constant, DType, Encoding, files::printable};
pub use builder::{Builder, Comparison, Operand, Over, Sliding, Var, lora};
pub use copies::Copies;
pub use dim::{Dim, DimForm, Symbol};
pub use edit::{Diff, Node};
pub use error::Error;
// The JSON reader, for this project's other formats. It is no part of the public interface.
#[cfg(feature = "json")]
#[doc(hidden)]
pub use json::node as json_reader;
pub use marks::Mark;
pub use op::{
    Attribute, BinaryFn, Cell, Combine, Composite, Contraction, Custom, EmptyRows, NormKind, Op, PoolKind, Real,
    Reduction, TypeRule, UnaryFn, Window,
};
pub use ports::{Datum, Port, Structure};
pub use program::{Binding, BindingKind, Instruction, Metadata, Origin, Output, Program, Source, Value};
pub use revision::{Assumption, Assumptions};
pub use sizes::Sizes;
pub use types::{Axis, MAX_RANK, Type};
pub use vocabulary::Vocabulary;
