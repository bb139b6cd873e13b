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
mod tables;
mod wide;

pub(crate) use attention::wanted_order;
pub(crate) use dense::{flops, portable, user};
pub(crate) use map::{fused_map, gather_chain};
pub(crate) use movement::copy;
pub(crate) use packing::{SharedPackings, Weights};
pub(crate) use paged::operands as paged_operands;
pub(crate) use tables::{Table, tables};
pub(crate) use wide::wide_chain;

use crate::compile::{Graph, Node};

type Chooser = fn(&Graph<'_>, usize) -> Option<Node>;

/// These go first: a device would expand the bytes of the one, and copy every picked matrix for the other.
pub(crate) const BEFORE_A_DEVICE: &[Chooser] = &[conv::integer, experts::product];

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
