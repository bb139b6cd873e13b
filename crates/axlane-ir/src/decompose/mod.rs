//! What the composite operations mean, in terms of simpler ones.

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
            Op::Require(_) => operands[0],
            Op::Quantize => quantized::quantize(self, operands)?,
            Op::Dequantize => quantized::dequantize(self, operands)?,
            Op::IntegerContract(labels) => quantized::integer_contract(self, operands, labels)?,
            Op::Softmax { .. } | Op::LogSoftmax(_) | Op::Norm { .. } | Op::Attention { .. } | Op::Rotary => {
                // 16-bit floats round once, at the end.
                let dtype = results[0].dtype;
                let wide = if dtype == DType::F64 { dtype } else { DType::F32 };
                let operands = operands.iter().map(|&x| self.cast(x, wide)).collect::<Result<Vec<_>>>()?;
                let result = neural::decompose(self, op, &operands)?;
                self.cast(result, dtype)?
            }
            _ => return Ok(None),
        };
        Ok(Some(vec![result]))
    }
}
