//! What a kernel may see and ask for while it is being planned.

use axlane_ir::Op;
use axlane_simd::Isa;

use super::{
    Dims, Layout,
    planner::{Located, Planner},
    remote::Side,
    row_major,
};
use crate::{compile::Node, context::Context, error::Result};

/// Inputs arrive with any strides, and a kernel asks for those that it needs. Outputs are dense, and row-major unless it
/// chooses another order. At least one output has elements.
pub(crate) struct Planning<'a, 'p> {
    planner: &'a mut Planner<'p>,
    node: &'a Node,
    /// The node's first operation, with every size known.
    pub(crate) op: &'a Op,
    /// All its operations, likewise.
    pub(crate) ops: &'a [Op],
    inputs: Vec<Located>,
    pub(crate) outputs: Vec<Layout>,
    /// Whether an output leaves the stage, and so would be copied if it were not row-major.
    is_returned: bool,
    overwritten: Option<usize>,
}

impl<'a, 'p> Planning<'a, 'p> {
    pub(super) fn new(
        planner: &'a mut Planner<'p>,
        node: &'a Node,
        ops: &'a [Op],
        inputs: Vec<Located>,
        outputs: Vec<Layout>,
        is_returned: bool,
    ) -> Self {
        Self { planner, node, op: &ops[0], ops, inputs, outputs, is_returned, overwritten: None }
    }

    pub(super) fn finish(self) -> (Vec<Located>, Vec<Layout>, Option<usize>) {
        (self.inputs, self.outputs, self.overwritten)
    }

    pub(crate) fn context(&self) -> &'p Context {
        self.planner.context
    }

    pub(crate) fn isa(&self) -> Isa {
        self.context().isa
    }

    pub(crate) fn threads(&self) -> usize {
        self.context().pool.threads()
    }

    pub(crate) fn input(&self, index: usize) -> &Layout {
        &self.inputs[index].layout
    }

    pub(crate) fn inputs(&self) -> impl ExactSizeIterator<Item = &Layout> {
        self.inputs.iter().map(|input| &input.layout)
    }

    pub(crate) fn output(&self) -> &Layout {
        &self.outputs[0]
    }

    /// Makes an input dense in `order`, by a copy if it is not already.
    pub(crate) fn require(&mut self, index: usize, order: &[usize]) -> Result<()> {
        self.inputs[index] =
            self.planner.rearranged(self.node.inputs[index], order, Some(Side::Host), &self.node.label)?;
        Ok(())
    }

    pub(crate) fn require_row_major(&mut self, index: usize) -> Result<()> {
        self.require(index, &row_major(self.input(index).rank()))
    }

    pub(crate) fn require_all_row_major(&mut self) -> Result<()> {
        (0..self.inputs.len()).try_for_each(|index| self.require_row_major(index))
    }

    /// Asks to write the output over this input, which only a spent one allows. If granted, the output starts with
    /// the input's elements, and the call is given no bytes for the input.
    pub(crate) fn overwrite(&mut self, index: usize) -> bool {
        let is_granted = self.planner.may_overwrite(self.node, index, &self.inputs[index], self.output());
        self.overwritten = self.overwritten.or(is_granted.then_some(index));
        is_granted
    }

    /// Chooses the order of the first output.
    pub(crate) fn write_in(&mut self, order: &[usize]) {
        self.outputs[0] = Layout::dense(self.output().dtype, &self.output().shape, order);
    }

    /// Orders the output like the largest input, so that a channels-last network stays channels-last.
    pub(crate) fn write_like_inputs(&mut self) -> Dims {
        let rank = self.output().rank();
        let stored = |input: &&Layout| (input.span_bytes() / input.dtype.size()).min(input.count());
        let candidates = self.inputs().filter(|input| input.rank() == rank && !self.is_returned);
        // Among equals, one that is not row-major was chosen by a kernel, and so probably suits the next.
        let order = candidates
            .map(|input| (stored(&input), input.order()))
            .max()
            .map_or_else(|| row_major(rank), |(_, order)| order);
        self.write_in(&order);
        order
    }
}
