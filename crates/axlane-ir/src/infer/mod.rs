//! The typing rules.
//!
//! A rule rejects what is known to be wrong and lets the rest pass. Once a run has given every symbol a value, the same
//! rule, applied to the specialised operation, is the run-time check.

mod backward;
mod composites;
mod control;
mod movement;
mod products;
mod sequential;

use crate::{Axis, DType, Dim, Error, Op, Reduction, Type, UnaryFn, error::Result, op::Domain};

impl Op {
    /// The types of the results for operands of these types.
    pub fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let results = self.result_types(operands).and_then(|results| {
            results.iter().try_for_each(Type::validate)?;
            Ok(results)
        });
        results.map_err(|error| {
            let operands: Vec<_> = operands.iter().take(8).map(|ty| ty.to_string()).collect();
            error.at(format_args!("{}({})", crate::printable(self.name()), operands.join(", ")))
        })
    }

    /// Whether the operation only moves or converts elements, or leaves them to others.
    fn takes_narrow(&self) -> bool {
        self.is_view()
            || matches!(self, Self::Concat(_) | Self::Pad(_) | Self::Gather(_) | Self::Select | Self::Require(_))
            || matches!(self, Self::Scatter { combine: crate::Combine::Replace, .. })
            || matches!(self, Self::Cast(_) | Self::CastLike { .. } | Self::BitCast(_) | Self::Decode { .. })
            || matches!(self, Self::Composite(_) | Self::Custom(_) | Self::If { .. } | Self::Loop { .. })
    }

    fn result_types(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        if let Some(narrow) = operands.iter().find(|operand| operand.dtype.is_narrow()) {
            ensure!(self.takes_narrow(), "{} has no arithmetic, so cast it to a wider type first", narrow.dtype);
        }
        let only = || exactly::<1>(operands).map(|[x]| x);
        let result = match self {
            Self::Constant(constant) => {
                exactly::<0>(operands).map(|_| Type::fixed(constant.dtype(), constant.shape()))?
            }
            Self::Sizes(dims) => {
                ensure!(dims.iter().all(Dim::is_valid), "a size overflows, divides by zero or is too complex to track");
                exactly::<0>(operands).map(|_| Type::fixed(DType::I64, &[dims.len()]))?
            }
            Self::Iota(axis) => exactly::<0>(operands).map(|_| Type::new(DType::I64, [axis.clone()]))?,
            Self::Unary(function) => {
                let x = only()?;
                function.domain().check(x.dtype)?;
                x.with_dtype(if *function == UnaryFn::IsNan { DType::Bool } else { x.dtype })
            }
            Self::Binary(function) => {
                let dtype = common_dtype(&exactly::<2>(operands)?, function.domain())?;
                Type::new(if function.is_comparison() { DType::Bool } else { dtype }, broadcast(operands)?)
            }
            Self::Select => {
                let [condition, a, b] = exactly(operands)?;
                ensure!(condition.dtype == DType::Bool, "the condition must be bool");
                Type::new(common_dtype(&[a, b], Domain::Any)?, broadcast(operands)?)
            }
            Self::Cast(dtype) => only()?.with_dtype(*dtype),
            Self::Reduce { reduction, axes, keep } => reduce(only()?, *reduction, axes, *keep)?,
            Self::CumulativeSum(axis) => along(only()?, *axis, Domain::Number)?,
            Self::ArgSort { axis, .. } => along(only()?, *axis, Domain::Any)?.with_dtype(DType::I64),
            Self::BitCast(dtype) => {
                ensure!(only()?.dtype.bits() == dtype.bits(), "{dtype} has another size");
                only()?.with_dtype(*dtype)
            }
            Self::Recurrent { cell, activations, clip } => sequential::recurrent(operands, *cell, activations, clip.0)?,
            Self::SuppressOverlaps => sequential::suppress_overlaps(exactly(operands)?)?,
            Self::Forest { combine, targets } => sequential::forest(exactly(operands)?, *combine, *targets)?,
            Self::Decode { encoding, len, block, .. } => composites::decode(operands, *encoding, *len, *block)?,
            Self::Contract(labels) => {
                let [lhs, rhs] = exactly(operands)?;
                Type::new(common_dtype(operands, Domain::Number)?, products::contract(labels, lhs, rhs)?)
            }
            Self::Conv { windows, groups } => products::conv(exactly(operands)?, windows, *groups)?,
            Self::Pool { kind, windows } => products::pool(only()?, *kind, windows)?,
            Self::Reshape(axes) => movement::reshape(only()?, axes)?,
            Self::Permute(order) => movement::permute(only()?, order)?,
            Self::Broadcast(axes) => {
                broadcasts_to(only()?, axes).map(|()| Type::new(operands[0].dtype, axes.clone()))?
            }
            Self::Slice { axis, start, length, step } => movement::slice(only()?, *axis, start, length, *step)?,
            Self::Concat(axis) => movement::concat(operands, *axis)?,
            Self::Pad(padding) => movement::pad(exactly(operands)?, padding)?,
            Self::Gather(axis) => movement::gather(operands, *axis)?,
            Self::Scatter { axis, combine } => movement::scatter(operands, *axis, *combine)?,
            Self::Softmax { axis, .. } | Self::LogSoftmax(axis) => along(only()?, *axis, Domain::Float)?,
            Self::Norm { axis, .. } => composites::norm(operands, *axis)?,
            Self::Attention { .. } => composites::attention(operands)?,
            Self::Rotary => composites::rotary(exactly(operands)?)?,
            Self::SoftmaxBackward(axis) | Self::LogSoftmaxBackward(axis) => {
                backward::softmax(exactly(operands)?, *axis)?
            }
            Self::NormBackward { axis, .. } => backward::norm(operands, *axis)?,
            Self::AttentionBackward { .. } => return backward::attention(operands),
            Self::ProjectedCrossEntropy => return backward::projected_cross_entropy(exactly(operands)?),
            Self::DynamicQuantize => return composites::dynamic_quantize(only()?),
            Self::Quantize => composites::quantize(exactly(operands)?)?,
            Self::Dequantize => composites::dequantize(exactly(operands)?)?,
            Self::IntegerContract(labels) => composites::integer_contract(exactly(operands)?, labels)?,
            Self::CastLike { widen } => {
                let [x, like] = exactly(operands)?;
                x.with_dtype(if *widen && like.dtype != DType::F64 { DType::F32 } else { like.dtype })
            }
            Self::Require(_) => {
                let [x, condition] = exactly(operands)?;
                ensure!(condition.dtype == DType::Bool, "the condition must be bool");
                x.clone()
            }
            Self::Barrier => only()?.clone(),
            Self::Composite(composite) => return composites::call(&composite.body, operands),
            Self::Custom(custom) => return Ok(custom.results.clone()),
            Self::ReadSizes(symbols) => {
                let x = only()?;
                Domain::Bits.check(x.dtype)?;
                ensure!(!x.element_count().known_to_differ(&symbols.len().into()), "expected {} values", symbols.len());
                return Ok(Vec::new());
            }
            Self::NonZero(count) => Type::new(DType::I64, [only()?.rank().into(), Dim::from(count.clone())]),
            Self::If { branches, results, .. } => return composites::branch(operands, branches, results),
            Self::Loop { body, carried, results, defines } => {
                return control::repeat(operands, body, *carried, results, defines);
            }
        };
        Ok(vec![result])
    }
}

fn exactly<'a, const N: usize>(operands: &[&'a Type]) -> Result<[&'a Type; N]> {
    operands.try_into().map_err(|_| Error::new(format_args!("expected {N} operands, found {}", operands.len())))
}

fn common_dtype(operands: &[&Type], domain: Domain) -> Result<DType> {
    let Some(first) = operands.first() else { bail!("expected at least one operand") };
    if let Some(other) = operands.iter().find(|other| other.dtype != first.dtype) {
        bail!("expected one element type, found {} and {}", first.dtype, other.dtype);
    }
    domain.check(first.dtype).map(|()| first.dtype)
}

fn check_axis(x: &Type, axis: usize) -> Result<()> {
    ensure!(axis < x.rank(), "axis {axis} is out of range for rank {}", x.rank());
    Ok(())
}

fn along(x: &Type, axis: usize, domain: Domain) -> Result<Type> {
    check_axis(x, axis)?;
    domain.check(x.dtype).map(|()| x.clone())
}

fn is_negative(dim: &Dim) -> bool {
    !dim.is_valid() || dim.known_at_most(&Dim::fixed(-1))
}

/// One axis from two that must be equal: the better known size, and the first name.
fn unify(a: &Axis, b: &Axis, position: usize) -> Result<Axis> {
    ensure!(!a.size.known_to_differ(&b.size), "{} has the sizes {} and {}", a.label(position), a.size, b.size);
    let size = if b.size.as_fixed().is_some() { &b.size } else { &a.size };
    Ok(Axis { name: a.name.clone().or_else(|| b.name.clone()), size: size.clone() })
}

fn broadcast_axis(a: &Axis, b: &Axis, position: usize) -> Result<Axis> {
    let size = a.size.broadcast(&b.size);
    ensure!(size.is_valid(), "{} has the sizes {} and {}, which do not broadcast", a.label(position), a.size, b.size);
    Ok(Axis { name: a.name.clone().or_else(|| b.name.clone()), size })
}

fn broadcast(operands: &[&Type]) -> Result<Vec<Axis>> {
    let mut tensors = operands.iter().filter(|operand| operand.rank() > 0);
    let mut axes = tensors.next().map_or_else(Vec::new, |first| first.axes.clone());
    for other in tensors {
        ensure!(other.rank() == axes.len(), "expected scalars or one rank, found {} and {}", axes.len(), other.rank());
        for (position, axis) in axes.iter_mut().enumerate() {
            *axis = broadcast_axis(axis, &other.axes[position], position)?;
        }
    }
    Ok(axes)
}

fn broadcasts_to(x: &Type, target: &[Axis]) -> Result<()> {
    ensure!(x.rank() == 0 || x.rank() == target.len(), "expected a scalar or rank {}, found {x}", target.len());
    for (position, (size, axis)) in x.sizes().zip(target).enumerate() {
        let fits = !size.known_to_differ(&axis.size) || !size.known_to_differ(&Dim::fixed(1));
        ensure!(fits, "{} has the size {size}, expected 1 or {}", axis.label(position), axis.size);
    }
    Ok(())
}

fn reduce(x: &Type, reduction: Reduction, axes: &[usize], keep: bool) -> Result<Type> {
    reduction.domain().check(x.dtype)?;
    ensure!(axes.is_sorted_by(|a, b| a < b), "the axes {axes:?} must be distinct and in increasing order");
    axes.iter().try_for_each(|&axis| check_axis(x, axis))?;
    let finds_position = matches!(reduction, Reduction::ArgMax | Reduction::ArgMin);
    ensure!(!finds_position || (axes.len() == 1 && !x.size(axes[0]).is(0)), "expected exactly one non-empty axis");
    let remaining = x.axes.iter().enumerate().filter_map(|(position, axis)| match axes.contains(&position) {
        true => keep.then(|| axis.resized(1)),
        false => Some(axis.clone()),
    });
    Ok(Type::new(if finds_position { DType::I64 } else { x.dtype }, remaining))
}
