//! Quantised weights, written in the encodings that they have.

use axlane_ir::{Constant, DType, Dim, Encoding, Instruction, Op, Program, Type};

use super::{
    elements::tensor_header,
    formulas::gguf_decoder,
    nodes::reshape,
    writer::{Wire, Writer, int, ints, stored_tensor, word},
};
use crate::{
    error::Result,
    file::proto,
    ops::{BYTE_ACCURACY, DECODERS_DOMAIN},
};

const BLOCKED_OPSET: i64 = 21;
const PACKED_OPSET: i64 = 29;

/// The `Decode` that one of onnxruntime's operators computes together with `reader`, and which operand it gives.
pub(super) fn absorbed<'a>(program: &'a Program, reader: &Instruction) -> Option<(&'a Instruction, usize)> {
    let position = usize::from(matches!(reader.op, Op::Contract(_)));
    let decode = program.producer(*reader.operands.get(position)?)?;
    let &Op::Decode { encoding, len, block, .. } = &decode.op else { return None };
    let ty = |index: usize| decode.operands.get(index).map(|&operand| program.type_of(operand));
    let [(1..), bytes] = ty(0)?.shape().filter(|_| ty(0).is_some_and(|codes| codes.dtype == DType::U8))?[..] else {
        return None;
    };
    let (blocks, held) = (len.div_ceil(block.max(1)), bytes * encoding.block_len());
    let packs_zeros =
        |zeros: &Type| zeros.dtype == DType::U8 && zeros.size(1).is(blocks.div_ceil(encoding.block_len()) as i64);
    let is_unsigned = encoding.usual_zero_point() > 0;
    let suits = match &reader.op {
        Op::Gather(0) => {
            let has_i64_index = matches!(reader.operands[..], [_, index] if program.type_of(index).dtype == DType::I64);
            has_i64_index && is_unsigned && held == len && ty(2).is_none_or(packs_zeros) && ty(3).is_none()
        }
        Op::Contract(labels) => {
            let (&[row, depth], (last, leading)) = (&labels.rhs[..], labels.lhs.split_last()?) else { return None };
            let by_rows = *last == depth && !leading.contains(&row) && labels.out == [leading, &[row]].concat();
            let has_operator = match encoding {
                Encoding::Nf4 | Encoding::Fp4 => held == len && ty(2).is_none(),
                // onnxruntime has float zero points for 4 bits only, and with `g_idx` it ignores packed ones.
                Encoding::Uint4 if ty(2).is_some_and(|zeros| zeros.dtype == DType::F32) => true,
                _ => is_unsigned && ty(2).is_none_or(packs_zeros) && ty(3).is_none(),
            };
            by_rows && has_operator && held == blocks * block
        }
        _ => false,
    };
    (suits && len > 0 && block.is_power_of_two() && (16..=256).contains(&block)).then_some((decode, position))
}

impl Writer {
    /// Writes `reader` of `other` and of the `decode` that it has [`absorbed`].
    pub(super) fn with_decode(&self, reader: &Op, other: &Wire, decode: &Op, operands: &[Wire]) -> Result<String> {
        let &Op::Decode { encoding, len, block, byte_activations } = decode else { bail!("expected a decode") };
        let (codes, rows) = (&operands[0], operands[0].ty.size(0));
        let [bits, block_size] =
            [("bits", 8 / encoding.block_len()), ("block_size", block)].map(|(name, n)| int(name, n as i64));
        let mut inputs: Vec<_> = [other].into_iter().chain(operands).map(|wire| wire.name.clone()).collect();
        let sizes = [int("K", len as i64), int("N", rows.as_fixed().unwrap_or(0)), block_size.clone()];
        let (operator, settings) = match (reader, encoding) {
            (Op::Gather(_), _) => {
                inputs.swap(0, 1);
                ("GatherBlockQuantized", vec![bits, block_size])
            }
            (_, Encoding::Nf4 | Encoding::Fp4) => {
                for (input, wire) in inputs[1..].iter_mut().zip(operands) {
                    *input = reshape(self, wire, &Type::new(wire.ty.dtype, [wire.ty.element_count()]))?;
                }
                ("MatMulBnb4", [&sizes[..], &[int("quant_type", (encoding == Encoding::Nf4).into())]].concat())
            }
            _ => {
                let blobs = [rows.clone(), len.div_ceil(block).into(), (block / encoding.block_len()).into()];
                inputs[1] = reshape(self, codes, &Type::new(DType::U8, blobs))?;
                if let Some(blocks) = inputs.get_mut(4) {
                    *blocks = self.cast(blocks, DType::I32)?;
                }
                let accuracy = int("accuracy_level", if byte_activations { BYTE_ACCURACY } else { 0 });
                ("MatMulNBits", [&sizes[..], &[bits, accuracy]].concat())
            }
        };
        let inputs: Vec<_> = inputs.iter().map(String::as_str).collect();
        Ok(self.node_with(&format!("com.microsoft.{operator}"), &inputs, settings))
    }

    /// The node for a `Decode` by itself, if there is one.
    pub(super) fn decode(&self, op: &Op, operands: &[Wire], result: &Type) -> Result<Option<String>> {
        let &Op::Decode { encoding, len, block, byte_activations } = op else { return Ok(None) };
        let codes = &operands[0];
        if block > 0 {
            let fits = |(wire, like): (&Wire, &Type)| wire.ty.dtype == codes.ty.dtype && wire.ty.same_sizes(like);
            let has_zeros = operands.len() == 3 || encoding.usual_zero_point() == 0;
            let is_linear = encoding.code_type() == Some(codes.ty.dtype)
                && operands.len() < 4
                && operands.iter().step_by(2).zip([result, &operands[1].ty]).all(fits);
            let names: Vec<_> = operands.iter().map(|wire| wire.name.as_str()).collect();
            let settings = vec![int("axis", result.rank() as i64 - 1), int("block_size", block as i64)];
            let suits = is_linear && has_zeros && self.opset >= BLOCKED_OPSET;
            return Ok(suits.then(|| self.node_with("DequantizeLinear", &names, settings)));
        }
        if let Some(shape) = result.shape().filter(|_| self.opset >= PACKED_OPSET) {
            let bytes = reshape(self, codes, &Type::new(DType::U8, [codes.ty.element_count()]))?;
            let shape: Vec<_> = shape.iter().map(|&size| size as i64).collect();
            let settings = vec![word("format", &format!("gguf:{encoding}")), ints("shape", &shape)];
            return Ok(Some(self.node_with("DequantizePacked", &[&bytes], settings)));
        }
        let rows: Dim = result.sizes().take(result.rank() - 1).product();
        let blocks = rows * (len / encoding.block_len());
        let bytes = reshape(self, codes, &Type::new(DType::U8, [blocks.clone(), encoding.block_bytes().into()]))?;
        self.state.borrow_mut().decoders.insert(encoding);
        let settings = vec![int("byte_activations", byte_activations.into())];
        let values = self.node_with(&format!("{DECODERS_DOMAIN}.{encoding}"), &[&bytes], settings);
        reshape(self, &Wire::new(values, &Type::new(DType::F32, [blocks, encoding.block_len().into()])), result)
            .map(Some)
    }

    /// Adds an initializer, and gives the name of its values. Those of an encoded one come from a node.
    pub(super) fn weight(&self, name: &str, notes: Vec<proto::Entry>, constant: &Constant) -> Result<String> {
        let (shape, encoding) = (constant.shape(), constant.simple_encoding());
        let len = shape.last().map_or(1, |&len| len);
        let stored = match encoding {
            None => constant.clone(),
            Some(Encoding::F16) => Constant::new(DType::F16, shape, constant.stored_in_order())?,
            Some(Encoding::Bf16) => Constant::new(DType::BF16, shape, constant.stored_in_order())?,
            Some(encoding) => {
                let sizes =
                    [&shape[..shape.len().saturating_sub(1)], &[encoding.byte_count(len).unwrap_or(0)]].concat();
                Constant::new(DType::U8, &sizes, constant.stored_in_order())?
            }
        };
        self.add_weight(proto::Tensor { metadata_props: notes, ..tensor_header(name, &stored)? }, &stored)?;
        let op = match encoding {
            None => return Ok(name.to_owned()),
            Some(encoding) if !encoding.is_quantized() => return self.cast(name, DType::F32),
            Some(encoding) => Op::Decode { encoding, len, block: 0, byte_activations: true },
        };
        let codes = Wire::new(name.to_owned(), &Type::fixed(DType::U8, stored.shape()));
        Ok(self.operation(&op, &[codes], &[&Type::fixed(DType::F32, shape)])?.remove(0))
    }
}

/// A function of standard operators from blocks of `encoding` to their values, for runtimes that know no better way.
pub(super) fn decoder(encoding: Encoding, opset: i64) -> Result<proto::Function> {
    let body = gguf_decoder(encoding)?;
    let (writer, input) = (Writer::new(&body, opset), &body.bindings()[0]);
    let values = writer.inline(&body, &[Wire::new(input.name.clone(), body.type_of(input.value))])?.remove(0);
    let written = writer.finish();
    // A function has no initializers.
    let literal = |(header, bytes): (proto::Tensor, axlane_tensor::SharedBytes)| proto::Node {
        output: vec![header.name.clone()],
        op_type: "Constant".into(),
        attribute: vec![stored_tensor("value", header, &bytes)],
        ..Default::default()
    };
    Ok(proto::Function {
        name: encoding.name().into(),
        domain: DECODERS_DOMAIN.into(),
        input: vec![input.name.clone()],
        output: vec![values.name],
        attribute: vec!["byte_activations".into()],
        node: written.weights.into_iter().map(literal).chain(written.nodes).collect(),
        opset_import: vec![proto::OperatorSet { domain: String::new(), version: opset }],
        ..Default::default()
    })
}
