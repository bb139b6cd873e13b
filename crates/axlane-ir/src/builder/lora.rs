//! A low-rank adapter.

use super::Builder;
use crate::{Program, error::Result};

/// The program `base + gain * B(A x)`, in `f32`, with the one output `y`.
///
/// The inputs are `x[B, S, Din]`, `base[B, S, Dout]` and the scalar `lora.gain`. The banks are `lora.A[R, Din]` and
/// `lora.B[Dout, R]`, and hold no tensors yet. The value between the two contractions is named `lora.hidden`.
///
/// ```
/// use axlane_ir::{UnaryFn, lora};
///
/// let before = lora(1024, 1024, 32)?;
/// let after = before.insert_after("lora.hidden", |b, hidden| b.map(UnaryFn::Silu, hidden))?;
/// assert_eq!((before.instructions().len(), after.instructions().len()), (4, 5));
/// assert!(after.same_bindings(&before));
/// # Ok::<(), axlane_ir::Error>(())
/// ```
pub fn lora(input_size: usize, output_size: usize, rank: usize) -> Result<Program> {
    for (what, size) in [("input size", input_size), ("output size", output_size), ("rank", rank)] {
        ensure!(size > 0, "a LoRA's {what} must be at least 1");
    }
    let b = Builder::new();
    let x = b.input("x", &format!("f32[B, S, Din={input_size}]"))?;
    let base = b.input("base", &format!("f32[B, S, Dout={output_size}]"))?;
    let gain = b.input("lora.gain", "f32[]")?;
    let down = b.empty_bank("lora.A", &format!("f32[R={rank}, Din={input_size}]"))?;
    let up = b.empty_bank("lora.B", &format!("f32[Dout={output_size}, R={rank}]"))?;

    let hidden = b.name(b.contract(x, down, "Din")?, "lora.hidden")?;
    let change = b.scale(b.contract(hidden, up, "R")?, gain)?;
    b.output("y", b.add(base, change)?)?;
    Ok(b.finish())
}
