//! Convolution.

use axlane_ir::{Dim, Op, Window};

use crate::{error::Result, graph::Val, import::Node};

/// Windows of these sizes with the node's strides, dilations and explicit padding.
pub(super) fn explicit_windows(node: Node, sizes: &[Dim]) -> Result<Vec<Window>> {
    let count = sizes.len();
    let (strides, dilations, pads) =
        (node.steps("strides", count)?, node.steps("dilations", count)?, node.ints("pads")?);
    ensure!(pads.is_none_or(|pads| pads.len() == 2 * count), "attribute \"pads\" must have {} values", 2 * count);
    let window = |i: usize| Window {
        stride: strides[i],
        dilation: dilations[i],
        padding: [i, count + i].map(|position| pads.map_or(0, |pads| pads[position]).into()),
        ..Window::new(&sizes[i])
    };
    Ok((0..count).map(window).collect())
}

pub(super) fn auto_pad(node: Node) -> Result<&'static str> {
    node.choice("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""])
        .map(|mode| if mode.is_empty() { "NOTSET" } else { mode })
}

/// `total` padding in two parts, the odd one at the end for `SAME_UPPER` and at the start otherwise.
fn halves(total: &Dim, mode: &str) -> [Dim; 2] {
    let (less, more) = (total.floor_div(2), total - total.floor_div(2));
    if mode == "SAME_UPPER" { [less, more] } else { [more, less] }
}

/// The windows that slide over `x`, `auto_pad` included.
pub(super) fn windows(node: Node, x: Val, sizes: &[Dim]) -> Result<Vec<Window>> {
    ensure!(x.rank() == sizes.len() + 2, "expected batch, channels and {} spatial axes, found {}", sizes.len(), x.ty());
    let (mut windows, mode) = (explicit_windows(node, sizes)?, auto_pad(node)?);
    for (window, length) in windows.iter_mut().zip(&x.dims()[2..]).filter(|_| mode != "NOTSET") {
        let needed = (length.ceil_div(window.stride) - 1) * window.stride + window.span() - length;
        window.padding = halves(&if mode == "VALID" { 0.into() } else { needed.at_least(0) }, mode);
    }
    Ok(windows)
}

/// The spatial sizes of `filters`, which `kernel_shape` may repeat.
pub(super) fn filter_sizes(node: Node, filters: Val) -> Result<Vec<Dim>> {
    filters.size(2)?;
    let sizes = filters.dims().split_off(2);
    if let Some(declared) = node.ints("kernel_shape")? {
        let agrees =
            declared.len() == sizes.len() && sizes.iter().zip(declared).all(|(a, &b)| !a.known_to_differ(&b.into()));
        ensure!(agrees, "kernel_shape is {declared:?}, but the filters are {}", filters.ty());
    }
    Ok(sizes)
}

pub(super) fn convolve<'a>(node: Node<'a>, x: Val<'a>, filters: Val<'a>) -> Result<Val<'a>> {
    let windows = windows(node, x, &filter_sizes(node, filters)?)?;
    node.graph.apply(Op::Conv { windows, groups: node.positive("group", Some(1))? }, &[x, filters])
}

/// A vector with one value for each channel of `x`, shaped to broadcast with it.
pub(super) fn per_channel<'a>(vector: Val<'a>, x: Val) -> Result<Val<'a>> {
    let ([count], channels) = (vector.shape()?, x.size(1)?);
    ensure!(!count.known_to_differ(&channels), "expected one value for each of {channels} channels, found {count}");
    vector.along(1, x.rank())
}

pub(super) fn with_bias<'a>(x: Val<'a>, bias: Option<Val<'a>>) -> Result<Val<'a>> {
    bias.map_or(Ok(x), |bias| x + per_channel(bias, x))
}

pub(super) fn conv(node: Node) -> Result<Val> {
    with_bias(convolve(node, node.input(0)?, node.input(1)?)?, node.optional(2))
}
