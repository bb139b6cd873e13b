//! A fused node as data.

use axlane_ir::{DType, Encoding, Op};

/// One operation, then elementwise steps on its first result. Either part may be missing; with neither, it is a copy
/// of the first term. At least one result has elements.
#[derive(Debug)]
pub struct Work<'a> {
    /// The operation that is not elementwise.
    pub head: Option<Head<'a>>,
    /// The last gives the result.
    pub tail: &'a [Step],
    /// What the steps read. Each broadcasts to the result.
    pub terms: Vec<Operand>,
    /// Dense. One may share its buffer with a term or a scatter's data, whose elements then lie in the same places.
    pub results: Vec<Operand>,
}

/// An operation with every size known.
///
/// Integers stay on the CPU, which checks them and gives the device tables of `u32` in their place:
///
/// - for the indices of a gather, the row that each pick takes, where the indexed axes count as one;
/// - for those of a scatter, two numbers for each pick: its row if it is the first to be applied there, and the next
///   pick to be applied to that row. Of picks that replace a row, only the last is applied;
/// - for an attention's lengths, one for each item of the batch;
/// - for the targets of a cross-entropy, their classes.
///
/// [`NONE`](Self::NONE) stands for no row, no pick and no class.
#[derive(Debug)]
pub struct Head<'a> {
    /// The operation.
    pub op: &'a Op,
    /// Its operands.
    pub operands: Vec<Operand>,
    /// Whether it is an attention whose keys `[pages, G, D, PAGE]` and values `[pages, G, PAGE, E]` lie in pages.
    /// They are then followed by a table `[B, listed]` of pages, the lengths, and perhaps a bias.
    pub is_paged: bool,
}

impl Head<'_> {
    /// An empty place in a table.
    pub const NONE: u32 = u32::MAX;
}

/// An elementwise operation, or a `Dequantize`.
#[derive(Clone, Debug)]
pub struct Step {
    /// The operation.
    pub op: Op,
    /// Its operands.
    pub sources: Vec<Source>,
}

/// Where a step gets an operand.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    /// The head's result.
    Head,
    /// One of the terms.
    Term(usize),
    /// An earlier step's result.
    Step(usize),
    /// A literal.
    Number(f32),
}

/// Elements in a buffer.
#[derive(Clone, Debug)]
pub struct Operand {
    /// A call gets a span for each of the head's operands, the terms and the results. This is the number of the first
    /// of those with the same buffer.
    pub buffer: usize,
    /// The size of that buffer.
    pub bytes: usize,
    /// Whether it holds weights, and so is never written.
    pub is_weights: bool,
    /// The element type.
    pub dtype: DType,
    /// How an `f32` operand is stored, unless that is as it is.
    pub encoding: Option<Encoding>,
    /// The elements before the first.
    pub offset: usize,
    /// The size of each axis.
    pub shape: Vec<usize>,
    /// The elements from one position to the next along each axis.
    pub strides: Vec<usize>,
}
