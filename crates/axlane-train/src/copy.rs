//! Putting other tensors in a program's banks.

use axlane_ir::{Assembler, Binding, BindingKind, Constant, Copies, DType, Encoding, Op, Program, Value};
use axlane_tensor::Tensor;

use crate::error::Result;

pub(crate) fn is_bank(binding: &Binding) -> bool {
    matches!(binding.kind, BindingKind::Bank(_))
}

fn is_narrow(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

/// Whether nothing computes with the value in its own type.
fn is_only_widened(program: &Program, value: Value) -> bool {
    let mut readers = program.instructions().iter().filter(|step| step.operands.contains(&value));
    program.outputs().iter().all(|output| output.value != value)
        && readers.all(|step| match step.op {
            Op::Cast(DType::F32) => true,
            Op::Gather(_) | Op::Reshape(_) | Op::Permute(_) => is_only_widened(program, step.results[0]),
            _ => false,
        })
}

/// Plain `f32` for floats of fewer bits, and anything else as it is.
pub(crate) fn widened(tensor: &Constant) -> Result<Constant> {
    if !is_narrow(tensor.dtype()) && !tensor.encoding().is_some_and(Encoding::is_quantized) {
        return Ok(tensor.clone());
    }
    let row = tensor.shape().last().copied().unwrap_or(1);
    let (mut plain, rows) =
        (Tensor::zeros(DType::F32, tensor.shape())?, tensor.widened().unwrap_or_else(|| tensor.clone()));
    for (index, values) in plain.as_mut_slice()?.chunks_exact_mut(row.max(1)).enumerate() {
        rows.decode_row(index, 0, values);
    }
    Ok(plain.into())
}

/// With a `tensor`, the copy is a bank that holds it. One of `f32` may stand in for 16-bit floats.
pub(crate) fn copy_binding(
    asm: &mut Assembler,
    copies: &mut Copies,
    binding: &Binding,
    tensor: Option<Constant>,
) -> Result<()> {
    let mut ty = copies.original().type_of(binding.value).clone();
    let narrow =
        Some(ty.dtype).filter(|_| is_narrow(ty.dtype) && tensor.as_ref().is_some_and(|x| x.dtype() == DType::F32));
    ty.dtype = narrow.map_or(ty.dtype, |_| DType::F32);
    let kind = tensor.map_or_else(|| binding.kind.clone(), |tensor| BindingKind::Bank(Some(tensor)));
    let mut copy = asm.binding(&binding.name, ty, kind, binding.metadata.clone())?;
    if let Some(dtype) = narrow.filter(|_| !is_only_widened(copies.original(), binding.value)) {
        copy = asm.cast(copy, dtype)?;
    }
    copies.set(binding.value, copy);
    Ok(())
}
