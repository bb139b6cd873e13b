//! The quantised forms that optimising leaves for integer kernels.

use axlane_ir::{DType, Op, Program, Value};

/// Any deeper, and a sum of products of bytes could overflow 32 bits.
pub(crate) const MAX_DEPTH: usize = 1 << 15;

/// A convolution of dequantised bytes: of images with one scale and zero point, by stored filters with one each at most.
///
/// It is over one or two axes. In `f64` both scales are 1, so that it gives the sums.
#[derive(Clone, Copy, Debug)]
pub struct QuantizedConv {
    /// The codes, the scale and the zero point.
    pub images: [Value; 3],
    /// The same, as constants.
    pub filters: [Value; 3],
}

impl QuantizedConv {
    /// `None` unless `op(operands)` is one.
    pub fn find(program: &Program, op: &Op, operands: &[Value]) -> Option<Self> {
        let Op::Conv { windows, .. } = op else { return None };
        let found = Self::of_any_filters(program, op, operands)?;
        let is_one =
            |scale: Value| program.constant(scale).is_some_and(|scale| scale.bytes()[..] == 1f64.to_le_bytes());
        let is_scaled_right = match program.type_of(operands[0]).dtype {
            DType::F32 => true,
            dtype => dtype == DType::F64 && is_one(found.images[1]) && is_one(found.filters[1]),
        };
        let is_stored = found.filters.iter().all(|&part| program.constant(part).is_some_and(|x| x.element_count() > 0));
        (is_scaled_right && is_stored && matches!(windows.len(), 1 | 2)).then_some(found)
    }

    /// The same over any number of axes, with computed filters, and in any float type.
    pub(crate) fn of_any_filters(program: &Program, op: &Op, operands: &[Value]) -> Option<Self> {
        let Op::Conv { windows, .. } = op else { return None };
        let parts = |x: Value| -> Option<[Value; 3]> {
            let parts: [Value; 3] =
                program.producer(x).filter(|step| step.op == Op::Dequantize)?.operands[..].try_into().ok()?;
            matches!(program.type_of(parts[0]).dtype, DType::U8 | DType::I8).then_some(parts)
        };
        let (images, filters) = (parts(operands[0])?, parts(operands[1])?);
        let depth = program.type_of(filters[0]).shape()?.into_iter().skip(1).try_fold(1, usize::checked_mul)?;
        let fits = images[1..].iter().all(|&part| program.type_of(part).rank() == 0)
            && filters[1..].iter().all(|&part| program.type_of(part).sizes().skip(1).all(|size| size.is(1)))
            && program.type_of(filters[0]).same_sizes(program.type_of(operands[1]))
            && (1..=MAX_DEPTH).contains(&depth)
            && windows.iter().all(|window| !window.round_up);
        fits.then_some(Self { images, filters })
    }
}
