//! Lines that combine elements along axes.

use super::{Builder, Over, Var, axes};
use crate::{
    Assembler, Contraction, DType, EmptyRows, NormKind, Op, Real, Reduction, Type, Value, error::Result, print::Name,
};

impl Builder {
    /// The sum of `a * b` over some axes. Other axes that both have are batch axes.
    ///
    /// Unless `over` gives an order, the result has the remaining axes of `a`, then those that only `b` has.
    pub fn contract(&self, a: Var, b: Var, over: impl Into<Over>) -> Result<Var> {
        let over = over.into();
        self.line("contract", [a, b], |asm, [a, b]| {
            let op = Op::Contract(labels(asm.type_of(a), asm.type_of(b), &over)?);
            // Checked before widening, which would hide a difference in element types.
            let dtype = op.infer(&[asm.type_of(a), asm.type_of(b)])?[0].dtype;
            let operands = [over.widen(asm, a)?, over.widen(asm, b)?];
            let product = asm.apply(op, &operands)?;
            asm.cast(product, dtype)
        })
    }

    /// The contraction over the last axis of `a`, which `b` must have too. Python's `a @ b`.
    pub fn matmul(&self, a: Var, b: Var) -> Result<Var> {
        let ty = self.type_of(a)?;
        let Some(&last) = axes::names(&ty)?.last() else { bail!("matmul: {ty} has no axis to sum over") };
        self.contract(a, b, last)
    }

    /// `x` combined along some axes, which the result lacks.
    pub fn reduce(&self, reduction: Reduction, x: Var, over: impl Into<Over>) -> Result<Var> {
        let finds_position = matches!(reduction, Reduction::ArgMax | Reduction::ArgMin);
        self.along(reduction.name(), x, &over.into(), finds_position.then_some(DType::I64), &|asm, x, over| {
            let mut axes = over.positions(asm, x)?;
            axes.sort_unstable();
            asm.apply(Op::Reduce { reduction, axes, keep: false }, &[x])
        })
    }

    /// The running sum along one axis.
    pub fn cumulative_sum(&self, x: Var, over: impl Into<Over>) -> Result<Var> {
        self.along("cumulative_sum", x, &over.into(), None, &|asm, x, over| {
            asm.apply(Op::CumulativeSum(over.only_position(asm, x)?), &[x])
        })
    }

    /// `e^x` over its sum along one axis.
    pub fn softmax(&self, x: Var, over: impl Into<Over>) -> Result<Var> {
        self.along("softmax", x, &over.into(), None, &|asm, x, over| {
            asm.apply(Op::Softmax { axis: over.only_position(asm, x)?, empty_rows: EmptyRows::Nan }, &[x])
        })
    }

    /// The softmax of the elements where `mask` is true. The others are 0, and so is a row with none.
    pub fn masked_softmax(&self, x: Var, mask: Var, over: impl Into<Over>) -> Result<Var> {
        self.along("masked_softmax", x, &over.into(), None, &|asm, x, over| {
            let (axis, ty) = (over.only_position(asm, x)?, asm.type_of(x).clone());
            let (mask, hidden) = (axes::align(asm, self.own(mask)?, &ty)?, asm.scalar(ty.dtype, f64::NEG_INFINITY)?);
            let shown = asm.apply(Op::Select, &[mask, x, hidden])?;
            asm.apply(Op::Softmax { axis, empty_rows: EmptyRows::Zero }, &[shown])
        })
    }

    /// The logarithm of the softmax along one axis.
    pub fn log_softmax(&self, x: Var, over: impl Into<Over>) -> Result<Var> {
        self.along("log_softmax", x, &over.into(), None, &|asm, x, over| {
            asm.apply(Op::LogSoftmax(over.only_position(asm, x)?), &[x])
        })
    }

    /// `x` normalised over some axes. A learned scale and bias are further lines.
    pub fn norm(&self, kind: NormKind, x: Var, over: impl Into<Over>, epsilon: f64) -> Result<Var> {
        self.along("norm", x, &over.into(), None, &|asm, x, over| {
            let (normalised, rank) = (over.positions(asm, x)?, asm.type_of(x).rank());
            ensure!(!normalised.is_empty(), "expected at least one axis");
            let mut order: Vec<_> = (0..rank).collect();
            order.sort_by_key(|axis| normalised.contains(axis));
            let rows = asm.permute(x, &order)?;
            let normal =
                asm.apply(Op::Norm { kind, axis: rank - normalised.len(), epsilon: Real(epsilon) }, &[rows])?;
            asm.permute(normal, &axes::inverse(&order))
        })
    }

    /// One line that computes in the accumulation type. The result has the type `gives`, or else that of `x`.
    fn along(
        &self,
        operator: &str,
        x: Var,
        over: &Over,
        gives: Option<DType>,
        add: &dyn Fn(&mut Assembler, Value, &Over) -> Result<Value>,
    ) -> Result<Var> {
        self.line(operator, [x], |asm, [x]| {
            let wide = over.widen(asm, x)?;
            let result = add(asm, wide, over)?;
            over.finish(asm, result, gives.unwrap_or(asm.type_of(x).dtype))
        })
    }
}

fn labels(a: &Type, b: &Type, over: &Over) -> Result<Contraction> {
    const LETTERS: &[u8; 64] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+-";
    let [summed_in_a, summed_in_b] = [0, 1].map(|side| over.pairs.iter().map(|pair| &pair[side]).collect::<Vec<_>>());
    let (summed_in_a, summed_in_b) = (axes::find_all(a, &summed_in_a)?, axes::find_all(b, &summed_in_b)?);

    let lhs = LETTERS[..a.rank()].to_vec();
    let mut kept: Vec<_> = axes::names(a)?.into_iter().zip(lhs.clone()).collect();
    kept.retain(|(_, label)| summed_in_a.iter().all(|&axis| lhs[axis] != *label));
    let mut rhs = Vec::new();
    for (axis, name) in axes::names(b)?.into_iter().enumerate() {
        let paired = summed_in_b.iter().position(|&summed| summed == axis).map(|pair| lhs[summed_in_a[pair]]);
        let shared = kept.iter().find(|(other, _)| *other == name).map(|&(_, label)| label);
        rhs.push(paired.or(shared).unwrap_or_else(|| {
            kept.push((name, LETTERS[a.rank() + axis]));
            LETTERS[a.rank() + axis]
        }));
    }
    let names: Vec<_> = kept.iter().map(|&(name, _)| name).collect();
    let mut out = Vec::new();
    for name in over.output.as_ref().map_or(names.clone(), |order| order.iter().map(String::as_str).collect()) {
        let Some(at) = kept.iter().position(|(other, _)| *other == name) else {
            bail!("axis {} is not among the result's axes {names:?}, or is listed twice", Name(name));
        };
        out.push(kept.remove(at).1);
    }
    if let Some((name, _)) = kept.first() {
        bail!("axis {} is neither summed over nor in the output", Name(name));
    }
    Ok(Contraction { lhs, rhs, out })
}
