//! Joins the IR to the kernel crates. Each chooser looks at one instruction, and may take it with its neighbours.

mod attention;
mod backward;
mod contract;
mod conv;
mod counts;
mod dense;
mod lookup;
mod loss;
mod map;
mod movement;
mod packing;
mod picks;
mod quantized;
mod recurrent;
mod rows;
mod scatter;

pub(crate) use dense::{portable, user};
pub(crate) use map::fused_map;
pub(crate) use movement::copy;
pub(crate) use packing::SharedPackings;

use crate::compile::{Graph, Node};

type Chooser = fn(&Graph<'_>, usize) -> Option<Node>;

/// The first that accepts an instruction gets it. Elementwise chains and portable kernels take what is left.
pub(crate) const TUNED: &[Chooser] = &[
    contract::packed,
    contract::strided,
    attention::fused,
    quantized::packed,
    quantized::dynamic_quantize,
    conv::chain,
    conv::convolution,
    conv::pooling,
    rows::softmax,
    rows::norm,
    rows::rotary,
    rows::reduce,
    backward::softmax,
    backward::norm,
    backward::attention,
    loss::projected_cross_entropy,
    map::half_conversion,
    map::abs_without_map,
    counts::generate,
    counts::to_floats,
    recurrent::packed,
    lookup::rows,
    lookup::along_axis,
    scatter::replace_rows,
    picks::gather,
    picks::scatter_add,
    movement::concat,
    movement::pad,
    movement::backward_slice,
];
