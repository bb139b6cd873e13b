//! Reading images at fractional positions.

use axlane_ir::{BinaryFn, DType, Dim, Reduction};

use super::{conv, resize::cubic};
use crate::{error::Result, graph::Val, import::Node};

/// A neighbour along one axis: its position, as a float, and its weight.
#[derive(Clone, Copy)]
struct Tap<'a> {
    position: Val<'a>,
    weight: Val<'a>,
}

fn linear_taps(centre: Val) -> Result<Vec<Tap>> {
    let below = centre.floor()?;
    let past = (centre - below)?;
    Ok(vec![Tap { position: below, weight: (1.0 - past)? }, Tap { position: (below + 1.0)?, weight: past }])
}

impl<'a> Tap<'a> {
    fn zero_outside(self, size: &Dim) -> Result<Self> {
        let inside = self.position.greater_equal(0.0)?.and(self.position.less(size))?;
        Ok(Self { weight: self.weight.where_else(inside, 0.0)?, ..self })
    }
}

/// Combines the weighted neighbours in `image[batch, axes..., channels]`, for each choice of one tap on every axis.
/// The result has the taps' axes, then the channels. Positions outside the image read its edge.
fn sample<'a>(image: Val<'a>, batch: Val<'a>, taps: &[Vec<Tap<'a>>], combine: BinaryFn) -> Result<Val<'a>> {
    let mut corners = vec![(vec![batch], image.graph.scalar(image.dtype(), 1.0)?)];
    for (taps, size) in taps.iter().zip(&image.dims()[1..]) {
        let mut finer = Vec::new();
        for tap in taps {
            let index = tap.position.clamp(0.0, &(size - 1))?.cast(DType::I64)?;
            for (indices, weight) in &corners {
                finer.push(([indices, &[index][..]].concat(), (*weight * tap.weight)?));
            }
        }
        corners = finer;
    }
    let term =
        |(indices, weight): &(Vec<Val<'a>>, Val<'a>)| image.gather(0, indices) * weight.unsqueeze(weight.rank())?;
    corners[1..].iter().try_fold(term(&corners[0])?, |total, corner| total.binary(combine, term(corner)))
}

fn spatial_rank(x: Val) -> Result<usize> {
    ensure!((3..=5).contains(&x.rank()), "expected batch, channels and 1 to 3 spatial axes, found {}", x.ty());
    Ok(x.rank() - 2)
}

pub(super) fn grid_sample<'a>(node: Node<'a>) -> Result<Val<'a>> {
    let [input, grid] = node.inputs()?;
    let (rank, image) = (spatial_rank(input)?, input.to_float()?);
    ensure!(
        grid.rank() == rank + 2 && !grid.size(rank + 1)?.known_to_differ(&rank.into()),
        "the grid {} does not suit {}",
        grid.ty(),
        input.ty()
    );
    let mode = node.choice("mode", &["linear", "bilinear", "nearest", "cubic", "bicubic"])?;
    let (padding, aligned) =
        (node.choice("padding_mode", &["zeros", "border", "reflection"])?, node.flag("align_corners", false)?);
    let mut all_taps = Vec::new();
    for (axis, size) in input.dims()[2..].iter().enumerate() {
        let from_start = (grid.at(rank + 1, rank - 1 - axis)?.cast(image.dtype())? + 1.0)?;
        let centre = (if aligned { from_start * &(size - 1) } else { (from_start * size)? - 1.0 }? / 2.0)?;
        let cubic_tap = |offset: f64| {
            let position = (centre.floor()? + offset)?;
            Ok(Tap { position, weight: cubic((position - centre)?.abs()?, -0.75)? })
        };
        let taps = match mode {
            "nearest" => vec![Tap { position: centre.round()?, weight: node.graph.scalar(image.dtype(), 1.0)? }],
            "cubic" | "bicubic" => [-1.0, 0.0, 1.0, 2.0].into_iter().map(cubic_tap).collect::<Result<_>>()?,
            _ if padding == "zeros" => linear_taps(centre)?,
            // Moving the centre gives what moving its neighbours would, and PyTorch's gradient at the edges.
            _ => {
                let mirrored =
                    if padding == "border" { centre } else { super::slicing::mirrored(centre, size, !aligned)? };
                let inside = mirrored.replace(mirrored.greater_equal(&(size - 1))?, &(size - 1))?.max(0.0)?;
                all_taps.push(linear_taps(inside)?);
                continue;
            }
        };
        let padded = |tap: Tap<'a>| match padding {
            "zeros" => tap.zero_outside(size),
            "border" => Ok(tap),
            _ => Ok(Tap { position: super::slicing::mirrored(tap.position, size, !aligned)?, ..tap }),
        };
        all_taps.push(taps.into_iter().map(padded).collect::<Result<_>>()?);
    }
    let batch = node.graph.iota(input.size(0)?)?.along(0, rank + 1)?;
    sample(image.move_axis(1, rank + 1)?, batch, &all_taps, BinaryFn::Add)?.move_axis(rank + 1, 1)?.cast(input.dtype())
}

pub(super) fn affine_grid(node: Node) -> Result<Val> {
    let (theta, sizes, aligned) = (node.input(0)?, node.input(1)?.to_dims()?, node.flag("align_corners", false)?);
    ensure!(matches!(sizes.len(), 4 | 5), "expected 4 or 5 sizes, found {}", sizes.len());
    let rank = sizes.len() - 2;
    let column = |index: usize| theta.widened()?.at(2, index)?.regroup(1..1, &vec![1.into(); rank]);
    let mut grid = column(rank)?;
    for (axis, size) in sizes[2..].iter().enumerate() {
        let doubled = (node.graph.iota(size)?.cast(grid.dtype())? * 2.0)?;
        let from_start = if aligned { doubled / &(size - 1).at_least(1) } else { (doubled + 1.0)? / size };
        grid = (grid + (from_start? - 1.0)?.along(axis + 1, rank + 2)? * column(rank - 1 - axis))?;
    }
    grid.cast(theta.dtype())
}

pub(super) fn roi_align(node: Node) -> Result<Val> {
    let [input, regions, batch] = node.inputs()?;
    let (image, [_, _, height, width]) = (input.widened()?, input.shape()?);
    let transforms =
        if node.opset < 16 { ["output_half_pixel", "half_pixel"] } else { ["half_pixel", "output_half_pixel"] };
    let half_pixel = node.choice("coordinate_transformation_mode", &transforms)? == "half_pixel";
    let (is_mean, ratio) = (node.choice("mode", &["avg", "max"])? == "avg", node.int("sampling_ratio", 0)?);
    let corners = ((regions.widened()? * node.float("spatial_scale", 1.0)?)? - if half_pixel { 0.5 } else { 0.0 })?;
    // The axes are region, row, column, sample row and sample column.
    let (mut all_taps, mut in_use, mut count) =
        (Vec::new(), node.graph.scalar(DType::Bool, 1.0)?, node.graph.scalar(image.dtype(), 1.0)?);
    for (axis, (size, name)) in [(height, "output_height"), (width, "output_width")].into_iter().enumerate() {
        let (start, bins) = (corners.at(1, 1 - axis)?.along(0, 5)?, node.positive(name, Some(1))?);
        let extent = (corners.at(1, 3 - axis)?.along(0, 5) - start)?;
        let bin = (if half_pixel { extent } else { extent.max(1.0)? } / bins as f64)?;
        let samples = if ratio > 0 { node.graph.scalar(image.dtype(), ratio as f64)? } else { bin.ceil()?.max(0.0)? };
        let most =
            samples.flattened()?.reduce(Reduction::Max, &[0], false)?.max(1.0)?.cast(DType::I64)?.to_sizes()?.remove(0);
        let steps = |count: Dim, axis| node.graph.iota(count)?.cast(image.dtype())?.along(axis, 5);
        let within = steps(most, axis + 3)?;
        let centre = (start + (steps(bins.into(), axis + 1)? + (within + 0.5)? / samples.max(1.0)) * bin)?;
        let on_image = centre.greater_equal(-1.0)?.and(centre.less_equal(&size))?;
        let taps = linear_taps(centre.clamp(0.0, &(size - 1))?)?.into_iter();
        all_taps.push(
            taps.map(|tap| Ok(Tap { weight: tap.weight.where_else(on_image, 0.0)?, ..tap })).collect::<Result<_>>()?,
        );
        (in_use, count) = (in_use.and(within.less(samples))?, (count * samples)?);
    }
    let samples = sample(
        image.move_axis(1, 3)?,
        batch.along(0, 5)?,
        &all_taps,
        if is_mean { BinaryFn::Add } else { BinaryFn::Max },
    )?;
    let (in_use, count) = (in_use.along(0, 6)?, count.along(0, 6)?);
    let pooled = if is_mean {
        samples.where_else(in_use, 0.0)?.reduce(Reduction::Sum, &[3, 4], true)? / count.max(1.0)
    } else {
        samples
            .where_else(in_use, f64::NEG_INFINITY)?
            .reduce(Reduction::Max, &[3, 4], true)?
            .replace(count.equal(0.0)?, 0.0)
    };
    pooled?.merge(3..6)?.move_axis(3, 1)?.cast(input.dtype())
}

pub(super) fn deform_conv(node: Node) -> Result<Val> {
    let [input, filters, offsets] = node.inputs()?;
    let (rank, image) = (spatial_rank(input)?, input.widened()?);
    let windows = conv::windows(node, input, &conv::filter_sizes(node, filters)?)?;
    let (groups, offset_groups) =
        (node.positive("group", Some(1))?, Dim::from(node.positive("offset_group", Some(1))?));
    let ([batch, channels], sizes) = ([input.size(0)?, input.size(1)?], input.dims().split_off(2));
    let grid = conv::tap_positions(node.graph, &windows, &sizes)?;
    let (taps, places) = (grid.taps.iter().product::<Dim>(), grid.places.iter().product::<Dim>());
    // Each group of offsets is an image of its own. The axes are image, tap and place.
    let images = &batch * &offset_groups;
    let offsets = offsets.widened()?.reshape([&images, &taps, &rank.into(), &places])?;
    let mut all_taps = Vec::new();
    for (axis, size) in sizes.iter().enumerate() {
        let regular =
            grid.positions[axis].broadcast(&[&grid.taps[..], &grid.places].concat())?.reshape([&taps, &places])?;
        let neighbours = linear_taps((offsets.at(2, axis)? + regular.cast(image.dtype()))?)?;
        all_taps.push(neighbours.into_iter().map(|tap| tap.zero_outside(size)).collect::<Result<_>>()?);
    }
    let image = image.regroup(0..2, &[images.clone(), channels.floor_div(&offset_groups)])?.move_axis(1, rank + 1)?;
    let mut columns =
        sample(image, node.graph.iota(&images)?.along(0, 3)?, &all_taps, BinaryFn::Add)?.move_axis(3, 1)?;
    if let Some(mask) = node.optional(4) {
        columns = (columns * mask.widened()?.reshape([&images, &1.into(), &taps, &places]))?;
    }
    let depth = channels.floor_div(groups) * taps;
    let filters = filters.widened()?.reshape([groups.into(), filters.size(0)?.floor_div(groups), depth.clone()])?;
    let products =
        filters.contract(columns.reshape([batch, groups.into(), depth, places])?, ["gok", "bgkp", "bgop"])?;
    conv::with_bias(products.regroup(3..4, &grid.places)?.merge(1..3)?.cast(input.dtype())?, node.optional(3))
}
