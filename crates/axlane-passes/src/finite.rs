//! Finding the first value that holds a NaN or an infinity.

use axlane_ir::{DType, Op, Program, Reduction, UnaryFn};
use axlane_tensor::{Tensor, TensorView};

use crate::{Result, select::copy};

/// Reads the extra output that [`watch_for_non_finite`] adds.
#[derive(Clone, Debug)]
pub struct FiniteCheck {
    watched: Vec<String>,
}

impl FiniteCheck {
    /// The first binding or instruction with a non-finite element, if any had one.
    pub fn first_offender(&self, report: TensorView<'_>) -> Option<&str> {
        // An empty tensor's peak is negative infinity.
        let position = report.to_f64_vec().iter().position(|&peak| peak.is_nan() || peak == f64::INFINITY)?;
        self.watched.get(position).map(String::as_str)
    }
}

/// `program` with a last output that holds the largest magnitude of each float binding and result.
///
/// Values inside a composite, a branch or a loop are not watched.
pub fn watch_for_non_finite(program: &Program) -> Result<(Program, FiniteCheck)> {
    let (mut asm, copies) = copy(program, &[])?;
    let bindings = program.bindings().iter().map(|binding| (binding.value, format!("binding {:?}", binding.name)));
    let computed = program.instructions().iter().filter(|instruction| !matches!(instruction.op, Op::Constant(_)));
    let results =
        computed.flat_map(|instruction| instruction.results.iter().map(|&value| (value, instruction.describe())));
    asm.set_origin(None);
    let (mut peaks, mut watched) = (vec![asm.literal(Tensor::zeros(DType::F64, &[0])?)?], Vec::new());
    for (value, description) in bindings.chain(results).filter(|&(value, _)| program.type_of(value).dtype.is_float()) {
        let dtype = program.type_of(value).dtype;
        let mut x = asm.cast(copies.of(value), if dtype.is_narrow() { DType::F32 } else { dtype })?;
        // A 16-bit output may overflow only as it is rounded.
        if dtype.size() == 2 && program.outputs().iter().any(|output| output.value == value) {
            x = asm.apply(Op::Cast(dtype), &[x])?;
        }
        let magnitudes = asm.unary(UnaryFn::Abs, x)?;
        let axes = (0..program.type_of(value).rank()).collect();
        let peak = asm.apply(Op::Reduce { reduction: Reduction::Max, axes, keep: false }, &[magnitudes])?;
        let peak = asm.cast(peak, DType::F64)?;
        peaks.push(asm.reshape(peak, [1])?);
        watched.push(description);
    }
    for output in program.outputs() {
        asm.output(&output.name, copies.of(output.value))?;
    }
    let report = asm.apply(Op::Concat(0), &peaks)?;
    asm.output("\0largest magnitudes", report)?;
    Ok((asm.finish(), FiniteCheck { watched }))
}
