//! Lines that rename, rearrange, cut and join axes.

use super::{Builder, Operand, Var, axes};
use crate::{Assembler, Axis, Dim, Op, Type, Value, error::Result};

fn reshape(asm: &mut Assembler, x: Value, axes: Vec<Axis>) -> Result<Value> {
    axes::check_distinct(&axes)?;
    asm.reshape(x, axes)
}

/// Where a line takes new axes, each is `name=size`, or the name alone of an axis that the operand has.
impl Builder {
    /// `x` with these names for all its axes, in order. Values of an ONNX model have none until then.
    pub fn with_axes(&self, x: Var, names: &[&str]) -> Result<Var> {
        self.line("with_axes", [x], |asm, [x]| asm.reshape(x, axes::named(asm.type_of(x), names)?.axes))
    }

    /// `x` with another name for one axis.
    pub fn rename(&self, x: Var, from: &str, to: &str) -> Result<Var> {
        self.line("rename", [x], |asm, [x]| {
            let mut renamed = asm.type_of(x).axes.clone();
            renamed[axes::find(asm.type_of(x), from)?].name = Some(to.into());
            reshape(asm, x, renamed)
        })
    }

    /// `x` with its axes in this order.
    pub fn permute(&self, x: Var, order: &[&str]) -> Result<Var> {
        self.line("permute", [x], |asm, [x]| axes::reorder(asm, x, order))
    }

    /// The same row-major elements under other axes, such as `["B", "H=8", "E=64"]`.
    pub fn reshape(&self, x: Var, new_axes: &[&str]) -> Result<Var> {
        self.line("reshape", [x], |asm, [x]| asm.reshape(x, axes::parse_axes(asm, x, new_axes)?))
    }

    /// `x` with `parts`, outermost first, in the place of one axis.
    pub fn split(&self, x: Var, axis: &str, parts: &[&str]) -> Result<Var> {
        self.line("split", [x], |asm, [x]| {
            let (mut split, at) = (asm.type_of(x).axes.clone(), axes::find(asm.type_of(x), axis)?);
            let parts = axes::parse_axes(asm, x, parts)?;
            let (whole, product) = (&split[at], parts.iter().map(|part| &part.size).product());
            ensure!(!whole.size.known_to_differ(&product), "axis {whole} cannot be split into {parts:?}");
            split.splice(at..=at, parts);
            reshape(asm, x, split)
        })
    }

    /// `x` with `parts`, outermost first, as one axis in the place of the earliest.
    pub fn merge(&self, x: Var, parts: &[&str], axis: &str) -> Result<Var> {
        self.line("merge", [x], |asm, [x]| {
            let parts = axes::find_all(asm.type_of(x), parts)?;
            let Some(&at) = parts.iter().min() else { bail!("expected at least one axis") };
            let mut order: Vec<_> = (0..asm.type_of(x).rank()).filter(|axis| !parts.contains(axis)).collect();
            order.splice(at..at, parts.iter().copied());
            let x = asm.permute(x, &order)?;
            let mut merged = asm.type_of(x).axes.clone();
            let size: Dim = merged.drain(at..at + parts.len()).map(|part| part.size).product();
            merged.insert(at, Axis::named(axis, size));
            reshape(asm, x, merged)
        })
    }

    /// `x` repeated to these axes, which include all of its own.
    pub fn broadcast(&self, x: Var, new_axes: &[&str]) -> Result<Var> {
        self.line("broadcast", [x], |asm, [x]| {
            let target = Type::new(asm.type_of(x).dtype, axes::parse_axes(asm, x, new_axes)?);
            let x = axes::align(asm, x, &target)?;
            asm.broadcast(x, target.axes)
        })
    }

    /// The positions from `start` up to `stop`, which is left out, in steps that may be negative. All must exist.
    pub fn slice(&self, x: Var, axis: &str, start: impl Into<Dim>, stop: impl Into<Dim>, step: i64) -> Result<Var> {
        let (start, stop) = (start.into(), stop.into());
        self.line("slice", [x], |asm, [x]| {
            let axis = axes::find(asm.type_of(x), axis)?;
            ensure!(step != 0, "the step must not be zero");
            let length = ((&stop - &start) * step.signum()).ceil_div(Dim::from(step) * step.signum());
            [&start, &stop].into_iter().try_for_each(|size| axes::check_known(asm, size))?;
            asm.apply(Op::Slice { axis, start, length, step }, &[x])
        })
    }

    /// `parts` joined along one axis. They have the same axes in any order, and the result has the first's.
    pub fn concat(&self, parts: &[Var], axis: &str) -> Result<Var> {
        self.line("concat", [], |asm, []| {
            let mut parts = self.own_all(parts)?;
            let Some(first) = parts.first().map(|&first| asm.type_of(first).clone()) else {
                bail!("expected at least one value");
            };
            for part in &mut parts {
                *part = axes::reorder(asm, *part, &axes::names(&first)?)?;
            }
            asm.apply(Op::Concat(axes::find(&first, axis)?), &parts)
        })
    }

    /// `x` with copies of a scalar before and after it along one axis.
    pub fn pad(&self, x: Var, axis: &str, margins: [impl Into<Dim>; 2], fill: impl Into<Operand>) -> Result<Var> {
        let margins = margins.map(Into::into);
        self.pair("pad", [x.into(), fill.into()], &|asm, [x, fill]| {
            margins.iter().try_for_each(|size| axes::check_known(asm, size))?;
            let mut padding = vec![[Dim::fixed(0), Dim::fixed(0)]; asm.type_of(x).rank()];
            padding[axes::find(asm.type_of(x), axis)?] = margins.clone();
            asm.apply(Op::Pad(padding), &[x, fill])
        })
    }
}
