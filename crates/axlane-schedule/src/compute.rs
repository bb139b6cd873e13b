//! What to compute, apart from how.

use std::fmt;

use crate::error::{Error, invalid};
use crate::formula::{Access, Formula};

/// The most axes in a declaration.
const MAX_AXES: usize = 16;
/// Bounds every count of elements or iterations, so that offsets cannot overflow.
pub(crate) const MAX_COUNT: usize = isize::MAX as usize >> 8;

/// A position or a distance in each of three arrays, in elements: the two factors, then the output.
pub(crate) type Offsets = [isize; 3];
pub(crate) const OUTPUT: usize = 2;

/// `from`, moved by `count` times `step`.
#[inline(always)]
pub(crate) fn advance(from: Offsets, step: Offsets, count: usize) -> Offsets {
    let count = count as isize;
    [from[0] + step[0] * count, from[1] + step[1] * count, from[2] + step[2] * count]
}

/// The product of some sizes, unless it or a part of it is too large.
pub(crate) fn volume(sizes: impl IntoIterator<Item = usize> + Clone) -> Option<usize> {
    let bound = sizes.clone().into_iter().try_fold(1, |product: usize, size| product.checked_mul(size.max(1)))?;
    (bound <= MAX_COUNT).then(|| sizes.into_iter().product())
}

#[derive(Clone, Debug)]
pub(crate) struct Axis {
    pub(crate) name: String,
    pub(crate) extent: usize,
    pub(crate) summed: bool,
    /// All zero for an axis that never advances.
    pub(crate) strides: Offsets,
}

/// A sum of products of two row-major `f32` arrays, whose indices are affine in the axes.
///
/// ```
/// use axlane_schedule::Compute;
///
/// let formula = "out[x] = sum over r of signal[2 * x + r] * taps[1 - r]";
/// let filter = Compute::new(formula, &[("signal", &[4]), ("taps", &[2])], &[("x", 2), ("r", 2)])?;
/// assert_eq!(filter.reference(&[&[1.0, 2.0, 3.0, 4.0], &[1.0, 10.0]])?, [12.0, 34.0]);
/// # Ok::<(), axlane_schedule::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Compute {
    pub(crate) formula: Formula,
    /// The output's axes, then those of the sum.
    pub(crate) axes: Vec<Axis>,
    inputs: Vec<(String, Vec<usize>)>,
    /// For each factor, its input, and the element that it reads when every axis is 0.
    pub(crate) sources: [(usize, isize); 2],
}

impl Compute {
    /// Declares `out[AXES] = sum over AXES of a[INDICES] * b[INDICES]`. The `sum over ... of` may be left out.
    ///
    /// `inputs` gives each array's shape, in the order in which runs take them. `extents` gives the size of each axis;
    /// one that is by itself the index of some dimension may be left to take that dimension's size.
    ///
    /// # Errors
    /// If the formula is malformed, a name is unknown, unused or repeated, or an index can leave its array.
    pub fn new(formula: &str, inputs: &[(&str, &[usize])], extents: &[(&str, usize)]) -> Result<Self, Error> {
        let formula = Formula::parse(formula)?;
        check_names(&formula, inputs, extents)?;
        let mut sources = [(0, 0); 2];
        for (source, access) in sources.iter_mut().zip(&formula.factors) {
            source.0 = input_of(access, inputs)?;
        }
        let shapes = sources.map(|(input, _)| inputs[input].1);
        let mut axes = Vec::new();
        for (position, name) in formula.kept.iter().chain(&formula.summed).enumerate() {
            let given = extents.iter().find(|extent| extent.0 == name);
            let extent = given.map_or_else(|| infer_extent(name, &formula, shapes), |extent| Ok(extent.1))?;
            axes.push(Axis { name: name.clone(), extent, summed: position >= formula.kept.len(), strides: [0; 3] });
        }
        let Some(iterations) = volume(axes.iter().map(|axis| axis.extent)) else {
            return invalid("the axes' extents multiply to too many iterations".into());
        };
        if iterations > 0 {
            for (factor, access) in formula.factors.iter().enumerate() {
                sources[factor].1 = flatten(access, shapes[factor], factor, &mut axes)?;
            }
            let mut stride = 1;
            for axis in axes.iter_mut().rev().filter(|axis| !axis.summed && axis.extent > 1) {
                axis.strides[OUTPUT] = stride;
                stride *= axis.extent as isize;
            }
        }
        let inputs = inputs.iter().map(|&(name, shape)| (name.to_owned(), shape.to_vec())).collect();
        Ok(Self { formula, axes, inputs, sources })
    }

    /// The name and shape of each input.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (&str, &[usize])> {
        self.inputs.iter().map(|(name, shape)| (name.as_str(), shape.as_slice()))
    }

    /// The extents of the output's axes.
    pub fn output_shape(&self) -> Vec<usize> {
        self.axes.iter().filter(|axis| !axis.summed).map(|axis| axis.extent).collect()
    }

    /// The number of elements in the output.
    pub fn output_len(&self) -> usize {
        self.output_shape().iter().product()
    }

    /// The multiplications and additions of one run.
    pub fn flops(&self) -> u64 {
        2 * self.axes.iter().map(|axis| axis.extent as u64).product::<u64>()
    }

    /// The output, by plain loops that sum in `f64`.
    ///
    /// # Errors
    /// If the inputs do not have the declared sizes, or the output does not fit in memory.
    pub fn reference(&self, inputs: &[&[f32]]) -> Result<Vec<f32>, Error> {
        fn visit(axes: &[Axis], at: Offsets, body: &mut dyn FnMut(Offsets)) {
            match axes {
                [] => body(at),
                [axis, rest @ ..] => (0..axis.extent).for_each(|i| visit(rest, advance(at, axis.strides, i), body)),
            }
        }
        let [a, b] = self.factors(inputs)?;
        let (kept, summed) = self.axes.split_at(self.formula.kept.len());
        let mut output = Vec::new();
        let len = self.output_len();
        output.try_reserve_exact(len).map_err(|_| axlane_tensor::Error::OutOfMemory(len * size_of::<f32>()))?;
        if self.flops() == 0 {
            output.resize(len, 0.0);
            return Ok(output);
        }
        visit(kept, [self.sources[0].1, self.sources[1].1, 0], &mut |at| {
            let mut sum = 0.0;
            visit(summed, at, &mut |at| sum += f64::from(a[at[0] as usize]) * f64::from(b[at[1] as usize]));
            output.push(sum as f32);
        });
        Ok(output)
    }

    /// Checks the inputs' sizes, and gives the array of each factor.
    pub(crate) fn factors<'a>(&self, inputs: &[&'a [f32]]) -> Result<[&'a [f32]; 2], Error> {
        if inputs.len() != self.inputs.len() {
            return Err(Error::Arrays(format!("expected {} inputs, got {}", self.inputs.len(), inputs.len())));
        }
        self.inputs().zip(inputs).try_for_each(|((name, shape), values)| check_len(name, shape, values.len()))?;
        Ok(self.sources.map(|(input, _)| inputs[input]))
    }
}

impl fmt::Display for Compute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.formula.fmt(f)
    }
}

pub(crate) fn check_len(name: &str, shape: &[usize], len: usize) -> Result<(), Error> {
    match shape.iter().product::<usize>() {
        expected if expected == len => Ok(()),
        expected => Err(Error::Arrays(format!("`{name}` has {len} elements, but its shape {shape:?} has {expected}"))),
    }
}

fn check_names(formula: &Formula, inputs: &[(&str, &[usize])], extents: &[(&str, usize)]) -> Result<(), Error> {
    let axes: Vec<&str> = formula.kept.iter().chain(&formula.summed).map(String::as_str).collect();
    if !(1..=MAX_AXES).contains(&axes.len()) {
        return invalid(format!("there are {} axes; expected 1 to {MAX_AXES}", axes.len()));
    }
    let arrays: Vec<&str> = inputs.iter().map(|input| input.0).chain([formula.output.as_str()]).collect();
    let sized: Vec<&str> = extents.iter().map(|extent| extent.0).collect();
    for names in [&axes, &arrays, &sized] {
        if let Some(repeat) = (1..names.len()).find(|&i| names[..i].contains(&names[i])) {
            return invalid(format!("`{}` is named twice", names[repeat]));
        }
    }
    let terms = formula.factors.iter().flat_map(|access| &access.indices).flat_map(|index| &index.terms);
    if let Some(name) = terms.map(|term| term.0.as_str()).chain(sized).find(|name| !axes.contains(name)) {
        return invalid(format!("{name:?} is an axis of neither the output nor the sum"));
    }
    match inputs.iter().find(|input| formula.factors.iter().all(|access| access.input != input.0)) {
        Some((name, _)) => invalid(format!("the formula does not read the input {name:?}")),
        None => Ok(()),
    }
}

fn input_of(access: &Access, inputs: &[(&str, &[usize])]) -> Result<usize, Error> {
    let Some(input) = inputs.iter().position(|input| input.0 == access.input) else {
        return invalid(format!("`{}` has no shape among the inputs", access.input));
    };
    match inputs[input].1 {
        shape if shape.len() != access.indices.len() => {
            invalid(format!("{access} needs {} indices for its shape {shape:?}", shape.len()))
        }
        shape if volume(shape.iter().copied()).is_none() => invalid(format!("the shape {shape:?} is too large")),
        _ => Ok(input),
    }
}

fn infer_extent(axis: &str, formula: &Formula, shapes: [&[usize]; 2]) -> Result<usize, Error> {
    let dimensions = formula.factors.iter().zip(shapes).flat_map(|(access, shape)| access.indices.iter().zip(shape));
    let mut sizes = dimensions.filter(|(index, _)| index.to_string() == axis).map(|(_, &size)| size);
    let Some(extent) = sizes.next() else { return invalid(format!("axis `{axis}` needs an extent")) };
    match sizes.find(|&size| size != extent) {
        Some(other) => invalid(format!("axis `{axis}` indexes dimensions of {extent} and {other}: give its extent")),
        None => Ok(extent),
    }
}

/// Checks that an access stays within `shape`, sets the axes' strides for it, and gives its first offset.
fn flatten(access: &Access, shape: &[usize], factor: usize, axes: &mut [Axis]) -> Result<isize, Error> {
    let (mut start, mut stride) = (0, 1);
    for (index, &size) in access.indices.iter().zip(shape).rev() {
        let multiple = |axis: &Axis| index.terms.iter().find(|term| term.0 == axis.name).map_or(0, |term| term.1);
        let (mut low, mut high) = (index.constant, index.constant);
        for reach in axes.iter().map(|axis| multiple(axis).saturating_mul(axis.extent as i128 - 1)) {
            (low, high) = (low.saturating_add(reach.min(0)), high.saturating_add(reach.max(0)));
        }
        if low < 0 || high >= size as i128 {
            return invalid(format!("in {access}, `{index}` runs from {low} to {high} in a dimension of size {size}"));
        }
        for axis in axes.iter_mut().filter(|axis| axis.extent > 1) {
            axis.strides[factor] += multiple(axis) as isize * stride;
        }
        start += index.constant as isize * stride;
        stride *= size as isize;
    }
    Ok(start)
}
