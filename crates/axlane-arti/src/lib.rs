//! ARTI's formula programs (`program.json`, as of arti-fit 3.3.0), to and from axlane programs.
//!
//! Each atom that is read becomes one [composite](axlane_ir::Op::Composite), so writing the program back loses nothing.
//! Any other program is translated into atoms, in ARTI's canonical form.
//!
//! ```
//! use axlane_arti::Formula;
//! use axlane_arti::ir::{UnaryFn, lora};
//!
//! let program = lora(64, 64, 8)?.insert_after("lora.hidden", |b, hidden| b.map(UnaryFn::Silu, hidden))?;
//! let formula = Formula::from_program(&program)?;
//!
//! let reloaded = Formula::from_json(formula.to_json().as_bytes())?.to_program()?;
//! assert_eq!(reloaded.instructions().len(), 5);
//! assert_eq!(reloaded.outputs()[0].name, "output_0");
//! assert_eq!(Formula::from_program(&reloaded)?.fingerprint(), formula.fingerprint());
//! # Ok::<(), axlane_arti::ir::Error>(())
//! ```

#![forbid(unsafe_code)]

macro_rules! bail {
    ($($message:tt)*) => { return Err(axlane_ir::Error::new(format_args!($($message)*))) };
}

macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => { if !$condition { bail!($($message)*); } };
}

/// Adds an atom to a graph: `atom!(graph, Concat[a, b], axis = "S")`.
macro_rules! atom {
    ($graph:expr, $kind:ident[$($operand:expr),*] $(, $key:ident = $value:expr)*) => {{
        let attributes = [$((stringify!($key).to_owned(), $crate::export::Setting::attribute(&$value))),*].into();
        let operands = vec![$($operand),*];
        $graph.emit($crate::atom::Atom { kind: $crate::atom::Kind::$kind, attributes }, operands, None)
    }};
}

mod atom;
mod body;
mod document;
mod export;
mod formula;
mod import;
mod json;
mod limits;
mod notes;
mod read;
mod references;
mod types;
mod typing;

pub use axlane_ir as ir;
pub use formula::{Formula, is_imported, is_json, load};

type Result<T> = std::result::Result<T, axlane_ir::Error>;
