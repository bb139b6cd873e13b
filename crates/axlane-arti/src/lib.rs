#![doc = include_str!("../README.md")]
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
