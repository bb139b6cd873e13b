//! Lines that compute losses.

use super::{Builder, Var, axes};
use crate::{Axis, DType, Op, Type, error::Result, print::Name};

impl Builder {
    /// The cross-entropy at each position of the logits `contract(hidden, weights, over)`, which are never all held.
    ///
    /// `weights` has the axis `over` and an axis of classes, and is cast to the element type of `hidden`. The integer
    /// `targets` have the other axes of `hidden`, and so does the result. It is zero where the target is negative; a
    /// target beyond the last class fails the run.
    ///
    /// ```
    /// let b = axlane_ir::Builder::new();
    /// let (hidden, targets) = (b.input("hidden", "f32[B, T, D=8]")?, b.input("targets", "i64[B, T]")?);
    /// let embedding = b.empty_bank("embedding", "bf16[V=100, D=8]")?;
    /// let loss = b.projected_cross_entropy(hidden, embedding, targets, "D")?;
    /// assert_eq!(b.type_of(loss)?.to_string(), "f32[B=B, T=T]");
    /// # Ok::<(), axlane_ir::Error>(())
    /// ```
    pub fn projected_cross_entropy(&self, hidden: Var, weights: Var, targets: Var, over: &str) -> Result<Var> {
        self.line("projected_cross_entropy", [hidden, weights, targets], |asm, [hidden, weights, targets]| {
            let (ty, weight_type) = (asm.type_of(hidden).clone(), asm.type_of(weights).clone());
            let (width, weight_width) = (axes::find(&ty, over)?, axes::find(&weight_type, over)?);
            let is_matrix = weight_type.rank() == 2 && weight_type.dtype.is_float();
            ensure!(
                is_matrix,
                "expected float weights with {} and one axis of classes, found {weight_type}",
                Name(over)
            );
            let target_dtype = asm.type_of(targets).dtype;
            // The largest `u64`s would wrap, and be ignored instead of refused.
            let fits = target_dtype.is_integer() && target_dtype != DType::U64;
            ensure!(fits, "expected targets that fit i64, found {target_dtype}");

            let mut order: Vec<_> = (0..ty.rank()).filter(|&axis| axis != width).collect();
            let positions = Type::new(target_dtype, order.iter().map(|&axis| ty.axes[axis].clone()));
            let rows = Axis::from(positions.element_count());
            let targets = axes::conform(asm, targets, &positions).map_err(|error| error.at("the targets"))?;
            let targets = asm.cast(targets, DType::I64)?;
            let targets = asm.reshape(targets, [rows.clone()])?;
            order.push(width);
            let hidden = asm.permute(hidden, &order)?;
            let hidden = asm.reshape(hidden, [rows, ty.axes[width].clone()])?;
            let weights = asm.permute(weights, &[1 - weight_width, weight_width])?;
            let weights = asm.cast(weights, ty.dtype)?;
            let loss = asm.push(Op::ProjectedCrossEntropy, &[hidden, weights, targets])?[0];
            asm.reshape(loss, positions.axes)
        })
    }
}
