//! Joins the IR to the kernel crates. Each chooser looks at one instruction, and may take it with its neighbours.

mod attention;
mod backward;
mod blend;
mod blocks;
mod contract;
mod conv;
mod counts;
mod dense;
mod experts;
mod forest;
mod hash;
mod lines;
mod lookup;
mod loss;
mod map;
mod movement;
mod packing;
mod paged;
mod picks;
mod quantized;
mod quantized_batches;
mod recurrent;
mod requantize;
mod rows;
mod wide;

pub(crate) use dense::{portable, user};
pub(crate) use map::fused_map;
pub(crate) use movement::copy;
pub(crate) use packing::SharedPackings;
pub(crate) use wide::wide_chain;

use crate::compile::{Graph, Node};

type Chooser = fn(&Graph<'_>, usize) -> Option<Node>;

/// The first that accepts an instruction gets it. Views, elementwise chains and portable kernels take what is left.
pub(crate) const TUNED: &[Chooser] = &[
    contract::packed,
    blocks::product,
    experts::product,
    contract::strided,
    paged::attention,
    attention::fused,
    quantized::packed,
    quantized_batches::product,
    quantized::dynamic_quantize,
    conv::integer,
    conv::chain,
    conv::convolution,
    conv::pooling,
    rows::softmax,
    rows::norm,
    rows::rotary,
    rows::reduce,
    lines::sort,
    lines::search_or_sum,
    lines::suppress_overlaps,
    forest::walk,
    backward::softmax,
    backward::norm,
    backward::attention,
    loss::projected_cross_entropy,
    map::half_conversion,
    map::integer_conversion,
    map::abs_without_map,
    hash::positions,
    counts::generate,
    recurrent::packed,
    lookup::rows,
    blend::weighted_picks,
    picks::gather,
    picks::scatter_replace,
    picks::scatter_add,
    movement::concat,
    movement::pad,
    movement::backward_slice,
];
