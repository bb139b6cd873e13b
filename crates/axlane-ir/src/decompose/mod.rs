//! What the composite operations mean, in terms of simpler ones.

mod backward;
mod neural;
mod quantized;

use crate::{Assembler, DType, Op, Value, error::Result};

impl Assembler {
    /// Adds instructions that compute what `op` does, and gives its results; `None` if `op` is a primitive.
    ///
    /// The instructions may be composites themselves.
    pub fn decompose(&mut self, op: &Op, operands: &[Value]) -> Result<Option<Vec<Value>>> {
        let results = op.infer(&operands.iter().map(|&operand| self.type_of(operand)).collect::<Vec<_>>())?;
        let result = match op {
            Op::Composite(composite) => return self.inline(&composite.body, operands).map(Some),
            Op::DynamicQuantize => return quantized::dynamic_quantize(self, operands[0]).map(Some),
            Op::CastLike { .. } => self.cast(operands[0], results[0].dtype)?,
            Op::Require(_) | Op::Barrier => operands[0],
            Op::Quantize => quantized::quantize(self, operands)?,
            Op::Dequantize => quantized::dequantize(self, operands)?,
            &Op::Decode { encoding, len, block: block @ 1.., .. } => {
                quantized::decode(self, operands, encoding, len, block)?
            }
            Op::IntegerContract(labels) => quantized::integer_contract(self, operands, labels)?,
            Op::Softmax { .. } | Op::LogSoftmax(_) | Op::Norm { .. } | Op::Attention { .. } | Op::Rotary => {
                let operands = self.widened(operands)?;
                let result = neural::decompose(self, op, &operands)?;
                self.cast(result, results[0].dtype)?
            }
            Op::SoftmaxBackward(_)
            | Op::LogSoftmaxBackward(_)
            | Op::NormBackward { .. }
            | Op::AttentionBackward { .. }
            | Op::ProjectedCrossEntropy => {
                let operands = self.widened(operands)?;
                let wide = backward::decompose(self, op, &operands)?;
                return wide.into_iter().zip(&results).map(|(x, ty)| self.cast(x, ty.dtype).map(Some)).collect();
            }
            Op::Constant(_)
            | Op::Sizes(_)
            | Op::Iota(_)
            | Op::Unary(_)
            | Op::Binary(_)
            | Op::Select
            | Op::Cast(_)
            | Op::Reduce { .. }
            | Op::CumulativeSum(_)
            | Op::Contract(_)
            | Op::Conv { .. }
            | Op::Pool { .. }
            | Op::Reshape(_)
            | Op::Permute(_)
            | Op::Broadcast(_)
            | Op::Slice { .. }
            | Op::Concat(_)
            | Op::Pad(_)
            | Op::Gather(_)
            | Op::Scatter { .. }
            | Op::ArgSort { .. }
            | Op::BitCast(_)
            | Op::Recurrent { .. }
            | Op::SuppressOverlaps
            | Op::Forest { .. }
            | Op::Decode { .. }
            | crate::executed!() => return Ok(None),
        };
        Ok(Some(vec![result]))
    }

    /// The operands with their floats in at least `f32`, so that 16-bit floats round once, at the end.
    fn widened(&mut self, operands: &[Value]) -> Result<Vec<Value>> {
        let widen = |&x: &Value| match self.type_of(x).dtype {
            dtype if dtype.is_float() && dtype != DType::F64 => self.cast(x, DType::F32),
            _ => Ok(x),
        };
        operands.iter().map(widen).collect()
    }
}
