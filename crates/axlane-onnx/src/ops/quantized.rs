//! Linear quantisation, and products of quantised tensors.

use axlane_ir::{DType, Encoding, Op};

use super::{narrow, products::matmul_labels};
use crate::{
    error::Result,
    graph::Val,
    import::{self, Node, required},
};

pub(super) fn zero_point(node: Node, index: usize, dtype: DType) -> Result<Val> {
    node.optional(index).map_or_else(|| node.graph.scalar(dtype, 0.0), Ok)
}

/// A scale or zero point for a whole tensor, or for each position of one axis of a tensor of `rank`.
fn per_axis(parameter: Val, axis: i64, rank: usize) -> Result<Val> {
    match parameter.rank() {
        _ if parameter.count().is(1) => parameter.to_scalar(),
        1 => parameter.along(import::axis(axis, rank)?, rank),
        _ => parameter.along(rank.saturating_sub(parameter.rank()), rank),
    }
}

/// From the data, a scale and a zero point, which broadcast.
type Conversion = for<'a> fn([Val<'a>; 3]) -> Result<Val<'a>>;

/// Quantises or dequantises with the node's granularity: per tensor, per axis or per block.
fn convert<'a>(node: Node<'a>, conversion: Conversion, x: Val<'a>, parameters: [Val<'a>; 2]) -> Result<Val<'a>> {
    let (axis, block) = (node.int("axis", 1)?, node.int("block_size", 0)?);
    ensure!(block >= 0, "block_size is {block}");
    if block == 0 {
        let [scale, zero] = parameters.map(|parameter| per_axis(parameter, axis, x.rank()));
        return conversion([x, scale?, zero?]);
    }
    let axis = import::axis(axis, x.rank())?;
    let (size, blocks) = (x.size(axis)?, parameters[0].size(axis)?);
    let whole =
        x.pad_axis(axis, [0.into(), &blocks * block - &size], 0.0)?.regroup(axis..axis + 1, &[blocks, block.into()])?;
    let [scale, zero] =
        parameters.map(|parameter| if parameter.rank() == 0 { Ok(parameter) } else { parameter.unsqueeze(axis + 1) });
    conversion([whole, scale?, zero?])?.merge(axis..axis + 2)?.slice(axis, 0, size)
}

pub(super) fn quantize(node: Node) -> Result<Val> {
    let (x, scale) = (node.input(0)?, narrow::computable(node.input(1)?)?);
    node.ignore(&["saturate"]);
    let declared = node.dtype("output_dtype")?;
    let zero = zero_point(node, 2, declared.unwrap_or(DType::U8))?;
    ensure!(declared.is_none_or(|dtype| dtype == zero.dtype()), "output_dtype is not the zero point's type");
    let precision =
        node.dtype("precision")?.unwrap_or(if scale.dtype().is_float() { scale.dtype() } else { DType::F64 });
    let (x, parameters, dtype) =
        (x.cast(precision)?, [scale.cast(precision)?, narrow::computable(zero)?], zero.dtype());
    if dtype.is_narrow() && dtype.is_float() {
        let steps = convert(node, |[x, scale, zero]| (x / scale)? + zero.cast(x.dtype()), x, parameters)?;
        return narrow::cast(node, steps, dtype);
    }
    let codes = convert(node, |operands| operands[0].graph.apply(Op::Quantize, &operands), x, parameters)?;
    if dtype.is_narrow() { narrow::saturated(codes, dtype) } else { Ok(codes) }
}

pub(super) fn dequantize(node: Node) -> Result<Val> {
    let (x, scale) = (node.input(0)?, narrow::computable(node.input(1)?)?);
    let dtype = node.dtype("output_dtype")?.unwrap_or(scale.dtype());
    if let Some(values) = decoded_blocks(node, x, scale)? {
        return values.cast(dtype);
    }
    let scale = if dtype == scale.dtype() { scale } else { scale.widened()? };
    let conversion: Conversion = match x.dtype().is_narrow() && x.dtype().is_float() {
        true => |[x, scale, zero]| (x - zero)? * scale.cast(x.dtype()),
        false => |operands| operands[0].graph.apply(Op::Dequantize, &operands),
    };
    let x = narrow::computable(x)?;
    convert(node, conversion, x, [scale, narrow::computable(zero_point(node, 2, x.dtype())?)?])?.cast(dtype)
}

/// A matrix of small integers in blocks, in the form that keeps stored ones as small as they are.
fn decoded_blocks<'a>(node: Node<'a>, codes: Val<'a>, scales: Val<'a>) -> Result<Option<Val<'a>>> {
    let (encoding, block) = (Encoding::of_codes(codes.dtype()), usize::try_from(node.int("block_size", 0)?));
    let is_matrix = |x: Val| x.rank() == 2;
    let (Some(encoding), Ok(block @ 1..), true) = (encoding, block, is_matrix(codes) && is_matrix(scales)) else {
        return Ok(None);
    };
    let axis = node.axis(codes, 1)?;
    let is_usual = node.optional(2).is_none_or(|zeros| is_matrix(zeros) && zeros.dtype() == codes.dtype());
    let Some(len) = codes.size(axis)?.as_size().filter(|_| is_usual && scales.dtype() != DType::F64) else {
        return Ok(None);
    };
    let scales = scales.cast(DType::F32)?;
    let implied = (!codes.dtype().is_signed() && node.optional(2).is_none())
        .then(|| scales.zeros_like()?.cast(codes.dtype()))
        .transpose()?;
    let operands = [codes, scales].into_iter().chain(node.optional(2)).chain(implied).map(|x| x.move_axis(axis, 1));
    let decode = Op::Decode { encoding, len, block, byte_activations: false };
    node.graph.apply(decode, &operands.collect::<Result<Vec<_>>>()?)?.move_axis(1, axis).map(Some)
}

/// Whether GGUF has this encoding, and it is one of blocks.
fn is_in_blocks(encoding: &Encoding) -> bool {
    encoding.is_quantized() && !encoding.is_bare()
}

pub(super) fn dequantize_packed(node: Node) -> Result<Val> {
    let formats: Vec<_> =
        Encoding::ALL.iter().copied().filter(is_in_blocks).map(|known| (format!("gguf:{known}"), known)).collect();
    let names: Vec<_> = formats.iter().map(|format| format.0.as_str()).collect();
    let format = required("format", node.text("format")?)?;
    let Some(&(_, encoding)) = formats.iter().find(|known| known.0 == format) else {
        bail!("the format {format:?} is not supported, only {}", names.join(", "));
    };
    let shape = required("shape", node.ints("shape")?)?;
    let sizes = shape.iter().map(|&size| usize::try_from(size).ok()).collect::<Option<Vec<_>>>();
    let Some((&len, rows)) = sizes.as_ref().and_then(|sizes| sizes.split_last()) else {
        bail!("the shape {shape:?} must have an axis, and no negative size");
    };
    let Some(row_bytes) = encoding.byte_count(len) else { bail!("rows of {len} are not whole blocks of {format}") };
    let (bytes, dtype) = (node.input(0)?, node.dtype("output_dtype")?.unwrap_or(DType::F32));
    ensure!(
        bytes.rank() == 1 && dtype.is_float() && !dtype.is_narrow(),
        "expected a vector of bytes, and a float type to give"
    );
    let codes = bytes.reshape(rows.iter().copied().chain([row_bytes]))?;
    codes.apply(Op::Decode { encoding, len, block: 0, byte_activations: false })?.cast(dtype)
}

/// The domain of the functions that an export decodes GGUF's blocks with. Each is named after its encoding.
pub(crate) const DECODERS_DOMAIN: &str = "axlane";

/// The encoding that a node decodes, if it calls such a function.
pub(crate) fn decoder_of(domain: &str, operator: &str) -> Option<Encoding> {
    (domain == DECODERS_DOMAIN).then(|| Encoding::from_name(operator))?.filter(is_in_blocks)
}

pub(super) fn dynamic_quantize(node: Node) -> Result<Vec<Val>> {
    node.graph.push(Op::DynamicQuantize, &[node.input(0)?])
}

/// The `i32` product; zero points are for a whole tensor, or for each row of `lhs` and column of `rhs`.
pub(super) fn integer_product<'a>([lhs, rhs]: [Val<'a>; 2], [lhs_zero, rhs_zero]: [Val<'a>; 2]) -> Result<Val<'a>> {
    let operands = [lhs, rhs, per_axis(lhs_zero, -2, lhs.rank())?, per_axis(rhs_zero, -1, rhs.rank())?];
    lhs.graph.apply(Op::IntegerContract(matmul_labels(lhs.rank(), rhs.rank())?), &operands)
}

pub(super) fn matmul_integer(node: Node) -> Result<Val> {
    let [lhs, rhs] = node.inputs()?;
    integer_product([lhs, rhs], [zero_point(node, 2, lhs.dtype())?, zero_point(node, 3, rhs.dtype())?])
}

fn quantized<'a>(real: Val<'a>, [scale, zero]: [Val<'a>; 2]) -> Result<Val<'a>> {
    real.graph.apply(Op::Quantize, &[real, scale.widened()?.to_scalar()?, zero.to_scalar()?])
}

pub(super) fn qlinear_matmul(node: Node) -> Result<Val> {
    let [lhs, lhs_scale, lhs_zero, rhs, rhs_scale, rhs_zero, scale, zero] = node.inputs()?;
    let sums = integer_product([lhs, rhs], [lhs_zero, rhs_zero])?;
    let step = (per_axis(lhs_scale.widened()?, -2, sums.rank()) * per_axis(rhs_scale.widened()?, -1, sums.rank())?)?;
    quantized((sums.cast(DType::F32) * step)?, [scale, zero])
}

/// The convolution of dequantised bytes, each given with its scale and zero point. The filters' may be one for each.
fn dequantized_conv<'a>(node: Node<'a>, x: [Val<'a>; 3], filters: [Val<'a>; 3]) -> Result<Val<'a>> {
    let dequantized = |[x, scale, zero]: [Val<'a>; 3]| {
        ensure!(x.dtype() == zero.dtype() && matches!(x.dtype(), DType::I8 | DType::U8), "expected 8-bit integers");
        node.graph.apply(Op::Dequantize, &[x, per_axis(scale, 0, x.rank())?, per_axis(zero, 0, x.rank())?])
    };
    super::conv::convolve(node, dequantized([x[0], x[1].to_scalar()?, x[2].to_scalar()?])?, dequantized(filters)?)
}

pub(super) fn conv_integer(node: Node) -> Result<Val> {
    // The sums are exact in `f64`, and the optimiser gives them to the integer kernels.
    let ([x, filters], one) = (node.inputs()?, node.graph.scalar(DType::F64, 1.0)?);
    let [x_zero, filter_zero] = [zero_point(node, 2, x.dtype())?, zero_point(node, 3, filters.dtype())?];
    dequantized_conv(node, [x, one, x_zero], [filters, one, filter_zero])?.cast(DType::I32)
}

pub(super) fn qlinear_conv(node: Node) -> Result<Val> {
    let [x, x_scale, x_zero, filters, filter_scale, filter_zero, scale, zero] = node.inputs()?;
    let (x_scale, filter_scale) = (x_scale.widened()?.to_scalar()?, filter_scale.widened()?);
    let product = dequantized_conv(node, [x, x_scale, x_zero], [filters, filter_scale, filter_zero])?;
    let bias = node.optional(8).map(|steps| steps.cast(DType::F32) * (x_scale * filter_scale)?).transpose()?;
    quantized(super::conv::with_bias(product, bias)?, [scale, zero])
}
