//! Fourier transforms: short ones as products with a table, long ones split as Cooley and Tukey do, and long
//! prime ones as Bluestein's convolution.

use std::f64::consts::TAU;

use axlane_ir::{BinaryFn, DType, Dim, UnaryFn};

use super::arrange::{around_axis, spread};
use crate::{
    error::Result,
    graph::Val,
    import::{self, Node},
};

/// Up to this length, one product is faster than two shorter ones and the pass between them.
const SHORT: usize = 128;

/// Beyond this length, a table costs more than three transforms of twice the length or more.
const LONGEST_TABLE: usize = 512;

/// A longer transform starts with a short factor, so that its tables stay small enough to be computed ahead.
const LONGEST_IN_TWO: usize = 4096;
const SHORT_FACTORS: std::ops::RangeInclusive<usize> = 8..=32;

/// Bounds the search for a factor, whatever length a file claims.
const MAX_FACTOR: usize = 1 << 16;

#[derive(Clone, Copy)]
struct Complex<'a> {
    real: Val<'a>,
    /// `None` for zeros.
    imaginary: Option<Val<'a>>,
}

impl<'a> Complex<'a> {
    fn map(self, change: impl Fn(Val<'a>) -> Result<Val<'a>>) -> Result<Self> {
        Ok(Self { real: change(self.real)?, imaginary: self.imaginary.map(change).transpose()? })
    }

    /// Times `cos + i sin`, where `product` multiplies real parts.
    fn rotated(self, [cos, sin]: [Val<'a>; 2], product: fn(Val<'a>, Val<'a>) -> Result<Val<'a>>) -> Result<Self> {
        let (mut real, mut imaginary) = (product(self.real, cos)?, product(self.real, sin)?);
        if let Some(given) = self.imaginary {
            (real, imaginary) = ((real + product(given, sin.negated()?))?, (imaginary + product(given, cos))?);
        }
        Ok(Self { real, imaginary: Some(imaginary) })
    }
}

/// The cosines and sines of `turn * steps / length`, computed in `precision` and given in the type of `like`.
fn rotations<'a>(like: Val<'a>, steps: Val<'a>, length: &Dim, turn: f64, precision: DType) -> Result<[Val<'a>; 2]> {
    let angles = ((steps.cast(precision)? * turn)? / length)?;
    Ok([angles.unary(UnaryFn::Cos)?.cast(like.dtype())?, angles.unary(UnaryFn::Sin)?.cast(like.dtype())?])
}

fn products<'a>(like: Val<'a>, [rows, columns]: [&Dim; 2]) -> Result<Val<'a>> {
    like.graph.iota(rows)?.unsqueeze(1) * like.graph.iota(columns)?
}

/// The rotations for each row times each column. There are only `length` distinct ones.
fn table<'a>(like: Val<'a>, sizes: [&Dim; 2], length: &Dim, turn: f64) -> Result<[Val<'a>; 2]> {
    let steps = products(like, sizes)?.binary(BinaryFn::Mod, length)?;
    let [cos, sin] = rotations(like, like.graph.iota(length)?, length, turn, DType::F64)?;
    Ok([cos.gather(0, &[steps])?, sin.gather(0, &[steps])?])
}

/// As `sums`. Since `2 n k = n n + k k - (k - n)(k - n)`, they are a convolution, which may have any greater length.
fn chirped<'a>(x: Complex<'a>, length: usize, written: &Dim, turn: f64) -> Result<Complex<'a>> {
    let (graph, doubled) = (x.real.graph, Dim::from(2 * length));
    let room = Dim::from((2 * length).next_power_of_two());
    let chirp = |positions: Val<'a>, turn| {
        let steps = (positions * positions)?.binary(BinaryFn::Mod, &doubled)?.along(1, 3)?;
        rotations(x.real, steps, &doubled, turn, DType::F64)
    };
    let positions = graph.iota(&room)?;
    let [real, imaginary] = chirp(positions.min(graph.size(DType::I64, &room) - positions)?, -turn)?;
    let filter = sums(Complex { real, imaginary: Some(imaginary) }, &room, &room, -TAU)?.map(|x| x / &room)?;
    let filter = [filter.real, filter.imaginary.unwrap_or(filter.real)];
    let x = x.rotated(chirp(graph.iota(x.real.size(1)?)?, turn)?, |x, factor| x * factor)?;
    let spectrum = sums(x, &room, &room, -TAU)?.rotated(filter, |x, factor| x * factor)?;
    sums(spectrum, &room, written, TAU)?.rotated(chirp(graph.iota(written)?, turn)?, |x, factor| x * factor)
}

/// Two factors of a long known length: a short one first if it is very long, or else as near as can be.
fn factors(length: &Dim) -> Option<[Dim; 2]> {
    let length = length.as_size().filter(|&length| length > SHORT)?;
    if let Some(short) = SHORT_FACTORS.rev().find(|&factor| length > LONGEST_IN_TWO && length.is_multiple_of(factor)) {
        return Some([short.into(), (length / short).into()]);
    }
    let smaller = (2..=length.isqrt().min(MAX_FACTOR)).rfind(|&factor| length.is_multiple_of(factor))?;
    Some([(length / smaller).into(), smaller.into()])
}

/// The first `written` sums of the transform along axis 1 of `x[_, _, _]`. Missing samples are zeros.
fn sums<'a>(x: Complex<'a>, length: &Dim, written: &Dim, turn: f64) -> Result<Complex<'a>> {
    let [before, read, after] = x.real.shape()?;
    let Some([coarse, fine]) = factors(length) else {
        if let Some(length) = length.as_size().filter(|length| (LONGEST_TABLE..1 << 30).contains(length)) {
            return chirped(x, length, written, turn);
        } else if length.as_size().is_none() {
            x.real.graph.assume_not_negative(&(Dim::from(LONGEST_TABLE) - length));
        }
        return x.rotated(table(x.real, [&read, written], length, turn)?, |x, table| {
            x.contract(table, ["anb", "nk", "akb"])
        });
    };
    // Sample `fine * m + n` reaches frequency `j + coarse * k` by a transform from `m` to `j`, then one from `n` to `k`.
    let x =
        x.map(|x| x.pad_axis(1, [0.into(), length - &read], 0.0)?.reshape([&before, &coarse, &(&fine * &after)]))?;
    let mut x = sums(x, &coarse, &coarse, turn)?;
    // The rotation by `j * n` is one for each digit of `n`, from two small tables.
    let [high, low] = factors(&fine).unwrap_or([1.into(), fine.clone()]);
    x = x.map(|x| x.reshape([&before, &coarse, &high, &low, &after]))?;
    for (digits, worth, shape) in [(&high, &low, [&high, &1.into()]), (&low, &1.into(), [&1.into(), &low])] {
        if !digits.is(1) {
            let steps = (products(x.real, [&coarse, digits])? * worth)?;
            let steps = steps.reshape([&coarse, shape[0], shape[1], &1.into()])?;
            x = x.rotated(rotations(x.real, steps, length, turn, x.real.dtype())?, |x, factor| x * factor)?;
        }
    }
    let x = x.map(|x| x.reshape([&before, &coarse, &fine, &after]))?;
    let rows = written.ceil_div(&coarse);
    let x = sums(x.map(|x| x.merge(0..2))?, &fine, &rows, turn)?;
    x.map(|x| x.reshape([&before, &coarse, &rows, &after])?.permute(&[0, 2, 1, 3])?.merge(1..3)?.slice(1, 0, written))
}

/// The transform of `length` along axis 1 of `x[_, _, _, parts]`, whose last axis holds real and imaginary parts.
fn transform<'a>(x: Val<'a>, length: &Dim, inverse: bool, one_sided: bool) -> Result<Val<'a>> {
    let ([_, given, _, parts], graph) = (x.shape()?, x.graph);
    ensure!(parts.is(1) || parts.is(2), "the last axis has size {parts}, expected 1 (real) or 2 (complex)");
    let half = length.floor_div(2) + 1;
    let (read, written) = match (one_sided, inverse) {
        (false, _) => (length, length),
        (true, false) => (length, &half),
        (true, true) => (&half, length),
    };
    let mut samples = x.slice(1, 0, given.at_most(read))?.widened()?;
    if inverse && one_sided {
        // Each frequency stands for its mirror image too, unless it is its own.
        let frequency = samples.positions(1)?;
        samples = samples.where_else(frequency.equal(0.0)?.or((frequency * 2.0)?.equal(length))?, samples * 2.0)?;
    }
    let samples = Complex { real: samples.at(3, 0)?, imaginary: parts.is(2).then(|| samples.at(3, 1)).transpose()? };
    let Complex { real, imaginary } = sums(samples, length, written, if inverse { TAU } else { -TAU })?;
    let parts: Vec<_> = [real].into_iter().chain(imaginary.filter(|_| !(inverse && one_sided))).collect();
    let spectrum = graph.stack(&parts, 3)?;
    if inverse { (spectrum / length)? } else { spectrum }.cast(x.dtype())
}

pub(super) fn dft(node: Node) -> Result<Val> {
    let (x, graph) = (node.input(0)?, node.graph);
    let (inverse, one_sided) = (node.flag("inverse", false)?, node.flag("onesided", false)?);
    let axis = match node.optional(2) {
        Some(axis) => axis.to_scalar()?,
        None => graph.size(DType::I64, &if node.opset < 20 { node.int("axis", 1)? } else { -2 }.into())?,
    };
    let (last, mut dims) = (import::axis(-1, x.rank())?, x.dims());
    let [before, given, after] = around_axis(x, axis)?;
    let length = match node.optional(1) {
        Some(length) => length.to_dim()?,
        None if inverse && one_sided => (&given - 1) * 2,
        None => given.clone(),
    };
    let spectrum = transform(
        x.reshape([&before, &given, &after.floor_div(&dims[last]), &dims[last]])?,
        &length,
        inverse,
        one_sided,
    )?;
    dims[last] = spectrum.size(3)?;
    spectrum.reshape(spread(axis.flattened()?, graph.size(DType::I64, &spectrum.size(1)?)?, &dims)?.to_sizes()?)
}

pub(super) fn stft(node: Node) -> Result<Val> {
    let ([signal, step], graph) = (node.inputs()?, node.graph);
    let signal = if signal.rank() == 2 { signal.unsqueeze(2)? } else { signal };
    let ([batch, samples, _], step, window) = (signal.shape()?, step.to_dim()?, node.optional(2));
    let length = match (window, node.optional(3)) {
        (Some(window), _) => window.size(0)?,
        (None, Some(length)) => length.to_dim()?,
        (None, None) => samples.clone(),
    };
    let count = (samples - &length).floor_div(&step) + 1;
    let mut frames = signal.gather(1, &[((graph.iota(&count)? * &step)?.unsqueeze(1) + graph.iota(&length)?)?])?;
    if let Some(window) = window {
        frames = (frames * window.along(2, 4))?;
    }
    let spectra = transform(frames.merge(0..2)?.unsqueeze(2)?, &length, false, node.flag("onesided", true)?)?;
    spectra.squeeze(2)?.regroup(0..1, &[batch, count])
}
