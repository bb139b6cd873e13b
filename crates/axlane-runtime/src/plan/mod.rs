//! A stage for one set of shapes: a list of kernel calls, and a place for every buffer.

mod call;
mod execute;
mod layout;
mod planner;
mod planning;
mod remote;
mod submit;

use std::{ops::Range, sync::Arc};

use axlane_ir::{Constant, DType};
use axlane_simd::Level;
use axlane_tensor::{Lifetime, TensorView};
pub(crate) use call::{Call, Io, elements, elements_mut};
pub(crate) use layout::{Dims, Layout, offset, pick, row_major};
pub(crate) use planner::plan;
pub(crate) use planning::Planning;

use crate::compile::Label;

/// The memory that a buffer lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Region {
    Input(usize),
    Constant(usize),
    /// 0 is the block of intermediates, and the outputs follow.
    Writable(usize),
    /// One of the plan's slots. A step gets the whole of each buffer there.
    Device(usize),
}

/// One operand or result of a step.
pub(crate) struct Access {
    region: Region,
    bytes: Range<usize>,
    pub(crate) shape: Dims,
    pub(crate) moved_bytes: usize,
}

pub(crate) struct Step {
    pub(crate) call: Call,
    pub(crate) label: Arc<Label>,
    pub(crate) reads: Vec<Access>,
    pub(crate) writes: Vec<Access>,
    scratch: Access,
    /// The region of each output that it touches, in order, with its place in `writes` unless it is only read.
    outputs: Vec<(usize, Option<usize>)>,
}

pub(crate) struct Plan {
    /// Unique in this process.
    pub(crate) id: u64,
    pub(crate) level: Level,
    inputs: Vec<(DType, Dims)>,
    /// The values of the stage's symbols.
    pub(crate) symbols: Vec<Option<i64>>,
    constants: Vec<Constant>,
    pub(crate) steps: Vec<Step>,
    /// `None` for one that is written over a donated input.
    outputs: Vec<Option<(DType, Dims)>>,
    block_bytes: usize,
    /// The block and the outputs.
    pub(crate) leased_bytes: usize,
    lifetimes: Vec<Lifetime>,
    remote: remote::Remote,
    pub(crate) device_kind: &'static str,
}

impl Plan {
    /// Whether the plan was made for tensors of these types.
    #[inline]
    pub(crate) fn takes(&self, inputs: &[TensorView<'_>]) -> bool {
        self.inputs.iter().zip(inputs).all(|((dtype, shape), x)| *dtype == x.dtype() && shape.iter().eq(x.shape()))
    }

    pub(crate) fn overwrites(&self, output: usize) -> bool {
        self.outputs[output].is_none()
    }

    /// Whether the output is its donated input, which the plan leaves where it is.
    pub(crate) fn passes_on(&self, output: usize) -> bool {
        self.remote.unchanged.contains(&output)
    }

    pub(crate) fn reads_on_host(&self, input: usize) -> bool {
        !self.remote.unread_on_host.contains(&input)
    }

    pub(crate) fn reads_on_device(&self, donated_input: usize) -> bool {
        self.remote.donated.contains(&donated_input)
    }

    /// For each step, the bytes of intermediates and outputs that hold data during it.
    pub(crate) fn live_bytes(&self) -> Vec<usize> {
        let count = self.steps.len();
        let (mut born, mut dying) = (vec![0; count], vec![0; count]);
        for buffer in self.lifetimes.iter().filter(|buffer| buffer.first < count) {
            born[buffer.first] += buffer.bytes;
            dying[buffer.last.min(count - 1)] += buffer.bytes;
        }
        let during = |carried: &mut usize, (born, dying): (usize, usize)| {
            let live = *carried + born;
            *carried = live - dying;
            Some(live)
        };
        born.into_iter().zip(dying).scan(0, during).collect()
    }
}
