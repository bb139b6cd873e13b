//! Weights that are quantised in blocks, several codes to a byte.

use axlane_ir::{DType, Dim, Encoding, Op};

use super::plus;
use crate::{
    error::Result,
    graph::Val,
    import::{self, Node},
    ops::products::{matmul_labels, transpose_labels},
};

/// The `accuracy_level` that lets activations be rounded to bytes.
pub(crate) const BYTE_ACCURACY: i64 = 4;

fn unsigned(node: Node) -> Result<Encoding> {
    Ok(match node.int("bits", 4)? {
        2 => Encoding::Uint2,
        4 => Encoding::Uint4,
        8 => Encoding::Uint8,
        bits => bail!("bits is {bits}, expected 2, 4 or 8"),
    })
}

fn packed(codes: Val) -> Result<Val> {
    ensure!(codes.dtype() == DType::U8, "expected codes packed in u8, found {}", codes.ty());
    Ok(codes)
}

/// `x` times the rows of `weights`, or else its columns.
fn product<'a>(x: Val<'a>, weights: Val<'a>, by_rows: bool) -> Result<Val<'a>> {
    let mut labels = matmul_labels(x.rank(), 2)?;
    if by_rows {
        transpose_labels(&mut labels.rhs);
    }
    x.graph.apply(Op::Contract(labels), &[x.widened()?, weights])
}

pub(in crate::ops) fn matmul_n_bits<'a>(node: Node<'a>) -> Result<Val<'a>> {
    let [x, codes, scales] = node.inputs()?;
    ensure!(node.int("weight_prepacked", 0)? == 0, "weights that are packed for a GPU are not supported");
    let (len, width) = (node.positive("K", None)?, node.positive("N", None)?);
    let (encoding, block) = (unsigned(node)?, node.positive("block_size", None)?);
    let byte_activations = node.int("accuracy_level", 0)? == BYTE_ACCURACY;
    let sums = if codes.count().is(0) {
        // That stands for a projection which is left out.
        let rows = &x.dims()[..import::axis(-1, x.rank())?];
        node.graph.scalar(DType::F32, 0.0)?.broadcast(&[rows, &[width.into()]].concat())?
    } else {
        let per_block = |floats: Val<'a>| floats.reshape([width, len.div_ceil(block)])?.cast(DType::F32);
        let rows = |bytes: Val<'a>| packed(bytes)?.reshape([Dim::from(width), bytes.count().floor_div(width)]);
        let mut operands = vec![rows(codes)?, per_block(scales)?];
        match node.optional(3) {
            Some(zeros) => operands.push(if zeros.dtype().is_float() { per_block(zeros)? } else { rows(zeros)? }),
            None if node.optional(4).is_some() => {
                operands.push((operands[1].zeros_like()? + f64::from(encoding.usual_zero_point()))?);
            }
            None => {}
        }
        operands
            .extend(node.optional(4).map(|blocks| blocks.flattened()?.slice(0, 0, len)?.cast(DType::I64)).transpose()?);
        product(x, node.graph.apply(Op::Decode { encoding, len, block, byte_activations }, &operands)?, true)?
    };
    plus(sums, node.optional(5).map(Val::widened).transpose()?)?.cast(x.dtype())
}

/// Blocks run through the whole matrix, and so may span its rows.
pub(in crate::ops) fn matmul_bnb4(node: Node) -> Result<Val> {
    let [x, codes, scales] = node.inputs()?;
    node.ignore(&["training_mode"]);
    let encoding = match node.required_int("quant_type")? {
        0 => Encoding::Fp4,
        1 => Encoding::Nf4,
        other => bail!("quant_type is {other}, expected 0 or 1"),
    };
    let (depth, width) = (node.positive("K", None)?, node.positive("N", None)?);
    let (Some(count), whole) = (depth.checked_mul(width), node.positive("block_size", None)?) else {
        bail!("a matrix of {width} by {depth} is too large");
    };
    ensure!(whole.is_power_of_two(), "block_size is {whole}, expected a power of 2");
    // Rows that start inside a byte are decoded as one. Others get blocks that are short enough to start with them.
    let (rows, len) = if depth % 2 == 0 { (width, depth) } else { (1, count) };
    let block = if rows == 1 { whole } else { whole.min(1 << len.trailing_zeros()) };
    let mut scales = scales.reshape([count.div_ceil(whole)])?;
    if block < whole {
        let places = (node.graph.iota(count / block)? / &Dim::from(whole / block))?;
        scales = scales.gather(0, &[places])?;
    }
    let operands = [
        packed(codes)?.reshape([rows, len.div_ceil(2)])?,
        scales.reshape([rows, len.div_ceil(block)])?.cast(DType::F32)?,
    ];
    let weights = node.graph.apply(Op::Decode { encoding, len, block, byte_activations: false }, &operands)?;
    product(x, weights.reshape([width, depth])?, node.flag("transB", true)?)?.cast(x.dtype())
}

pub(in crate::ops) fn gather_blocks<'a>(node: Node<'a>) -> Result<Val<'a>> {
    let [table, indices, scales] = node.inputs()?;
    let axis = |name, default| import::axis(node.int(name, default)?, table.rank());
    let (along, across) = (axis("gather_axis", 0)?, axis("quantize_axis", 1)?);
    ensure!(along < across && across + 1 == table.rank(), "quantize_axis must be the last, and gather_axis another");
    let (by_bits, is_packed) = (unsigned(node)?, table.dtype() == DType::U8);
    let encoding = if is_packed { Some(by_bits) } else { Encoding::of_codes(table.dtype()) };
    let Some((encoding, stored)) = encoding.zip(table.size(across)?.as_size()) else {
        bail!("expected integers of at most 8 bits in rows of a fixed length, found {}", table.ty());
    };
    let mut operands = vec![table, scales.cast(DType::F32)?];
    match node.optional(3) {
        None if !is_packed && !table.dtype().is_signed() => operands.push(operands[1].zeros_like()?),
        zeros => operands.extend(zeros),
    }
    let len = if is_packed { stored.saturating_mul(encoding.block_len()) } else { stored };
    let decode = Op::Decode { encoding, len, block: node.positive("block_size", Some(128))?, byte_activations: false };
    let pick = |all: Val<'a>| all.gather(along, &[indices.cast(DType::I64)?]);
    // A session reads the rows of a stored matrix where they are. Of anything else, only the picked rows become floats.
    let values = match table.rank() == 2 && table.is_stored() {
        true => pick(node.graph.apply(decode, &operands)?)?,
        false => node.graph.apply(decode, &operands.into_iter().map(pick).collect::<Result<Vec<_>>>()?)?,
    };
    values.cast(scales.dtype())
}
