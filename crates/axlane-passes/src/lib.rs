#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod allowance;
mod canonical;
mod captures;
mod finite;
mod merge;
mod narrow;
mod packing;
mod polynomial;
mod quantized;
mod rewriter;
mod rules;
mod select;
mod uses;
mod weights;

use allowance::Allowance;
pub use axlane_ir as ir;
use axlane_ir::{Error, Op, Program};
pub use canonical::{canonical_for, canonicalize};
pub use finite::{FiniteCheck, watch_for_non_finite};
pub use packing::{Packing, pack_tokens};
pub use quantized::QuantizedConv;
use rewriter::Rewriter;
pub use select::select;
pub use uses::Uses;

type Result<T> = std::result::Result<T, Error>;

/// What a program is lowered for, after the passes that suit every back end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// Its kernels pack weights, so projections of one value are merged into one product.
    #[default]
    Cpu,
    /// Its kernels read weights as they are stored.
    Device,
}

/// What [`optimize`] may do.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Options<'a> {
    /// Operations that must stay as they are, and that no rewrite may introduce: those with a user's kernel.
    pub is_pinned: &'a dyn Fn(&Op) -> bool,
    /// Where the program is to run.
    pub target: Target,
    /// Shared by the sweeps of one program.
    allowance: Option<&'a Allowance>,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self { is_pinned: &|_| false, target: Target::Cpu, allowance: None }
    }
}

/// A program with the same inputs and outputs that is cheaper to run.
///
/// Stored banks become literals, composites are inlined, and the names of intermediates are dropped. Each instruction
/// keeps the origin of the one whose result it gives. Floats may round differently. The bodies of `If` and `Loop` take
/// in the constants that they capture, and are otherwise left alone.
pub fn optimize(program: &Program, options: &Options<'_>) -> Result<Program> {
    let allowance = Allowance::of(program);
    let options = &Options { allowance: Some(&allowance), ..*options };
    lower(simplify(program, options)?, options)
}

fn simplify(program: &Program, options: &Options<'_>) -> Result<Program> {
    let simplified = Rewriter::sweep(program, options, rules::ALL)?;
    narrow::to_read_rows(weights::fold(&simplified, options)?, options)
}

fn lower(program: Program, options: &Options<'_>) -> Result<Program> {
    let merged = match options.target {
        Target::Cpu => merge::sibling_projections(&program, options)?,
        Target::Device => program,
    };
    let lowered = Rewriter::sweep(&merged, options, rules::LOWERING)?;
    Rewriter::sweep(&captures::sink_constants(lowered, options)?, options, &[])
}
