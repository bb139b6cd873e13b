//! The operators: one function for each, by family, and the table that finds them.

mod activations;
mod arrange;
mod attention;
mod classical;
mod conv;
mod einsum;
mod elementwise;
mod fourier;
mod indexing;
mod losses;
mod microsoft;
mod narrow;
mod norms;
mod optimizers;
mod packing;
mod pool;
mod products;
mod quantized;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod sampling;
mod selection;
mod sequences;
mod signal;
mod slicing;
mod sources;
mod table;

use std::{collections::HashMap, fmt, ops::RangeInclusive, sync::LazyLock};

pub(crate) use microsoft::BYTE_ACCURACY;
pub(crate) use products::matmul_labels;
pub(crate) use quantized::{DECODERS_DOMAIN, decoder_of};
pub(crate) use random::any_random;
pub(crate) use recurrent::step as recurrent_step;

use crate::{error::Result, graph::Val, import::Node};

/// The newest version of the standard's domain whose changes the importers follow.
const NEWEST_OPSET: i64 = 29;
/// The same for `ai.onnx.ml`.
const NEWEST_ML_OPSET: i64 = 5;

/// The string that an encoder gives by default for a key that it lacks.
pub(crate) const UNUSED: &str = "_Unused";

pub(crate) enum Import {
    One(fn(Node) -> Result<Val>),
    Many(fn(Node) -> Result<Vec<Val>>),
    /// Its inputs may be sequences and optional values.
    Lists(fn(Node) -> Result<Val>),
    // These need the enclosing scope, which imports them.
    If,
    Loop,
    Scan,
    SequenceMap,
}

/// An operator that can be imported.
pub struct Operator {
    name: &'static str,
    first_opset: i64,
    most_inputs: usize,
    pub(crate) import: Import,
    notes: &'static str,
}

impl Operator {
    /// Its name, after its domain and a dot unless that is the standard's.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The versions of its domain in which it is accepted.
    pub fn opsets(&self) -> RangeInclusive<i64> {
        self.first_opset..=match self.name.rsplit_once('.') {
            None => NEWEST_OPSET,
            Some(("ai.onnx.ml", _)) => NEWEST_ML_OPSET,
            Some(_) => self.first_opset,
        }
    }

    /// Its limits, as Markdown; empty if it has none.
    pub fn notes(&self) -> &'static str {
        self.notes
    }

    pub(crate) fn run<'a>(&self, node: Node<'a>, input_count: usize) -> Result<Vec<Val<'a>>> {
        ensure!(input_count <= self.most_inputs, "it has {input_count} inputs, expected at most {}", self.most_inputs);
        if !matches!(self.import, Import::Lists(_)) {
            for (index, input) in (0..input_count).filter_map(|index| Some((index, node.optional(index)?))) {
                input.tensor().map_err(|cause| cause.at(format_args!("input {index}")))?;
            }
        }
        match self.import {
            Import::One(import) | Import::Lists(import) => Ok(vec![import(node)?]),
            Import::Many(import) => import(node),
            Import::If | Import::Loop | Import::Scan | Import::SequenceMap => bail!("it needs a scope for its bodies"),
        }
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.name, self.opsets())
    }
}

/// Every built-in operator, sorted by name.
pub fn operators() -> &'static [Operator] {
    table::OPERATORS
}

pub(crate) fn find(qualified_name: &str) -> Option<&'static Operator> {
    static BY_NAME: LazyLock<HashMap<&str, &Operator>> =
        LazyLock::new(|| operators().iter().map(|operator| (operator.name, operator)).collect());
    BY_NAME.get(qualified_name).copied()
}
