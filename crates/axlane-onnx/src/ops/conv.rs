//! Convolution.

use axlane_ir::{Combine, Dim, Op, UnaryFn, Window};

use crate::{
    error::Result,
    graph::{Graph, Val},
    import::Node,
};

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

pub(super) fn image_scaler(node: Node) -> Result<Val> {
    let x = node.input(0)?;
    let bias = node
        .floats("bias")?
        .map(|bias| node.graph.literal(axlane_tensor::Tensor::from_slice(&[bias.len()], bias)?)?.cast(x.dtype()));
    with_bias((x * node.float("scale", 1.0)?)?, bias.transpose()?)
}

pub(super) fn with_bias<'a>(x: Val<'a>, bias: Option<Val<'a>>) -> Result<Val<'a>> {
    bias.map_or(Ok(x), |bias| x + per_channel(bias, x))
}

pub(super) fn conv(node: Node) -> Result<Val> {
    with_bias(convolve(node, node.input(0)?, node.input(1)?)?, node.optional(2))
}

pub(super) fn causal_conv(node: Node) -> Result<Vec<Val>> {
    let [x, filters] = node.inputs()?;
    let ([_, channels, length], [_, _, taps]) = (x.shape()?, filters.shape()?);
    let Some(groups) = channels.as_size() else { bail!("the number of channels in {} must be known", x.ty()) };
    let window = Window { dilation: node.positive("dilation", Some(1))?, ..Window::new(taps) };
    let history = window.span() - 1;
    let extended = match node.optional(3) {
        Some(past) => node.graph.concat(&[past, x], 2)?,
        None => x.pad_axis(2, [history.clone(), 0.into()], 0.0)?,
    };
    let convolve = || node.graph.apply(Op::Conv { windows: vec![window], groups }, &[extended, filters]);
    let mut y = with_bias(if length.is(0) { x } else { convolve()? }, node.optional(2))?;
    if node.choice("activation", &["none", "silu", "swish"])? != "none" {
        y = y.unary(UnaryFn::Silu)?;
    }
    Ok(vec![y, extended.slice(2, length, history)?])
}

/// The positions of the full result that a transposed convolution keeps: the first, and how many.
fn kept_ranges(node: Node, windows: &[Window], lengths: &[Dim]) -> Result<Vec<[Dim; 2]>> {
    let (count, mode) = (windows.len(), auto_pad(node)?);
    let (extra, shape) = (node.ints("output_padding")?, node.ints("output_shape")?);
    ensure!(extra.is_none_or(|extra| extra.len() == count), "attribute \"output_padding\" must have {count} values");
    let shape = shape.map(|shape| if shape.len() == count + 2 { &shape[2..] } else { shape });
    ensure!(shape.is_none_or(|shape| shape.len() == count), "attribute \"output_shape\" must have {count} values");
    let range = |i: usize| {
        let (window, [before, after]) = (&windows[i], &windows[i].padding);
        let full = (&lengths[i] - 1) * window.stride + window.span() + extra.map_or(0, |extra| extra[i]);
        let length = match (shape, mode) {
            (Some(shape), _) => shape[i].into(),
            (None, "NOTSET") => return [before.clone(), full - before - after],
            (None, "VALID") => full.clone(),
            (None, _) => &lengths[i] * window.stride,
        };
        [halves(&(full - &length).at_least(0), mode)[0].clone(), length]
    };
    Ok((0..count).map(range).collect())
}

pub(super) fn conv_transpose(node: Node) -> Result<Val> {
    let [x, filters] = node.inputs()?;
    let (mut windows, groups) =
        (explicit_windows(node, &filter_sizes(node, filters)?)?, node.positive("group", Some(1))?);
    ensure!(
        x.rank() == windows.len() + 2,
        "expected batch, channels and {} spatial axes, found {}",
        windows.len(),
        x.ty()
    );
    let mut lengths = x.dims().split_off(2);
    for (i, [start, length]) in kept_ranges(node, &windows, &lengths)?.into_iter().enumerate() {
        (windows[i].padding[0], lengths[i]) = (start, length);
    }
    let operands = [x, filters, node.graph.scalar(x.dtype(), 0.0)?].map(|operand| operand.value);
    with_bias(node.graph.build(|asm| asm.transposed_conv(operands, &windows, groups, &lengths))?, node.optional(2))
}

/// Where each tap of each window lies.
pub(super) struct TapGrid<'a> {
    pub(super) taps: Vec<Dim>,
    pub(super) places: Vec<Dim>,
    /// For each spatial axis, positions that broadcast to `[taps..., places...]`. Those in the padding lie outside.
    pub(super) positions: Vec<Val<'a>>,
}

pub(super) fn tap_positions<'a>(graph: &'a Graph, windows: &[Window], lengths: &[Dim]) -> Result<TapGrid<'a>> {
    let rank = windows.len();
    let places: Vec<_> = windows.iter().zip(lengths).map(|(window, length)| window.positions(length)).collect();
    let of_axis = |(i, window): (usize, &Window)| {
        let within = (graph.iota(&window.size)? * window.dilation as f64)?.along(i, 2 * rank)?;
        (within + (graph.iota(&places[i])? * window.stride as f64)?.along(rank + i, 2 * rank))? - &window.padding[0]
    };
    let positions = windows.iter().enumerate().map(of_axis).collect::<Result<_>>()?;
    Ok(TapGrid { taps: windows.iter().map(|window| window.size.clone()).collect(), places, positions })
}

pub(super) fn col2im(node: Node) -> Result<Val> {
    let [columns, image, block] = node.inputs()?;
    let ([batch, depth, _], image, block) = (columns.shape()?, image.to_dims()?, block.to_dims()?);
    ensure!(image.len() == block.len(), "the image has {} axes, but the block has {}", image.len(), block.len());
    let windows = explicit_windows(node, &block)?;
    let grid = tap_positions(node.graph, &windows, &image)?;
    let leading = [batch, depth.floor_div(block.iter().product::<Dim>())];
    let padded = windows.iter().zip(&image).map(|(window, size)| window.padding.iter().sum::<Dim>() + size);
    let canvas = node
        .graph
        .scalar(columns.dtype(), 0.0)?
        .broadcast(&leading.iter().cloned().chain(padded).collect::<Vec<_>>())?;
    let targets = grid.positions.iter().zip(&windows).map(|(&position, window)| position + &window.padding[0]);
    let updates = columns.reshape([&leading[..], &grid.taps, &grid.places].concat())?;
    let mut sums = canvas.scatter(2, &targets.collect::<Result<Vec<_>>>()?, updates, Combine::Add)?;
    for (axis, (window, size)) in (2..).zip(windows.iter().zip(image)) {
        sums = sums.slice(axis, &window.padding[0], size)?;
    }
    Ok(sums)
}
