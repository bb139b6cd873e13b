//! Reductions and contractions. ARTI's run over one axis each.

use axlane_ir::{Contraction, Reduction, Value};

use super::{
    Lowering, distinct,
    graph::{Graph, Id},
};
use crate::{
    Result,
    types::{Axes, Size},
};

impl Graph {
    /// Integers must not pass through `f32`.
    fn accumulation(&self, x: Id) -> &'static str {
        if self.ty(x).element.is_float() { "float32" } else { "activation" }
    }

    pub(super) fn reduce(&mut self, x: Id, mode: &str, axes: &[String]) -> Result<Id> {
        axes.iter().try_fold(x, |x, axis| match mode {
            "sum" if !self.ty(x).element.is_float() => {
                atom!(self, OrderedSum[x], accumulation_dtype = "activation", axis = *axis, mode = mode)
            }
            _ => atom!(self, Reduce[x], accumulation_dtype = "float32", axis = *axis, mode = mode),
        })
    }

    fn contract_pair(&mut self, a: Id, b: Id, pair: [String; 2], out: Vec<String>) -> Result<Id> {
        let (accumulation, pairs) = (self.accumulation(a), vec![Vec::from(pair)]);
        atom!(self, Contract[a, b], accumulation_dtype = accumulation, output_axes = out, reduce_axes = pairs)
    }

    /// The sum of products over any number of axes, which have the same names in both operands.
    pub(super) fn contract(&mut self, a: Id, b: Id, summed: &[String], out: Vec<String>) -> Result<Id> {
        let count = summed.iter().try_fold(1i64, |count, name| count.checked_mul(self.ty(a).size(name)?.fixed()?));
        let Some(count) = count.filter(|_| summed.len() != 1) else {
            // Symbolic sizes have no product, so all axes but one are batch axes first.
            let partial =
                self.contract_pair(a, b, [summed[0].clone(), summed[0].clone()], [&out, &summed[1..]].concat())?;
            return self.reduce(partial, "sum", &summed[1..]);
        };
        let name = distinct("K", &|name| out.iter().any(|other| other == name));
        let mut merged = |x: Id| {
            let mut kept: Axes = self.axes(x).into_iter().filter(|(name, _)| !summed.contains(name)).collect();
            let x = self.permute(x, kept.iter().map(|(name, _)| name).chain(summed).cloned().collect())?;
            kept.push((name.clone(), Size::Fixed(count)));
            self.reshape(x, kept)
        };
        let (a, b) = (merged(a)?, merged(b)?);
        self.contract_pair(a, b, [name.clone(), name], out)
    }
}

impl Lowering<'_> {
    pub(super) fn reduce(&mut self, x: Value, reduction: Reduction, axes: &[usize], keep: bool) -> Result<Id> {
        let x = self.node(x)?;
        let mode = match reduction {
            Reduction::Sum => "sum",
            Reduction::Mean => "mean",
            Reduction::Max => "amax",
            _ => bail!("ARTI has no atom for {}", reduction.name()),
        };
        let mut kept = self.graph.axes(x);
        let reduced = self.graph.reduce(x, mode, &axes.iter().map(|&axis| kept[axis].0.clone()).collect::<Vec<_>>())?;
        axes.iter().for_each(|&axis| kept[axis].1 = Size::ONE);
        if keep { self.graph.reshape(reduced, kept) } else { Ok(reduced) }
    }

    pub(super) fn contract(&mut self, labels: &Contraction, operands: &[Value]) -> Result<Id> {
        let (a, b) = (self.node_beside(operands[0], operands)?, self.node_beside(operands[1], operands)?);
        let (first, own) = (self.graph.axes(a), self.graph.axes(b));
        let in_first = |label: &u8| labels.lhs.iter().position(|other| other == label).map(|axis| &first[axis]);
        let lone_sum = labels.summed().count() == 1;
        let (mut second, mut pair) = (Axes::new(), None);
        for (label, (name, size)) in labels.rhs.iter().zip(&own) {
            let is_taken = |name: &str| first.iter().chain(&second).any(|(other, _)| other == name);
            let is_pair = lone_sum && !labels.out.contains(label);
            let name = match in_first(label) {
                // The summed axes may keep two names, if each is in one operand only.
                Some((p, _)) if is_pair && !is_taken(name) && own.iter().all(|(other, _)| other != p) => name.clone(),
                Some((shared, _)) => shared.clone(),
                None => distinct(name, &is_taken),
            };
            pair = pair.or(in_first(label).filter(|_| is_pair).map(|(p, _)| [p.clone(), name.clone()]));
            second.push((name, size.clone()));
        }
        let name_of = |label: &u8| {
            let in_second = || labels.rhs.iter().position(|other| other == label).map(|axis| &second[axis]);
            in_first(label).or_else(in_second).map(|(name, _)| name.clone()).unwrap_or_default()
        };
        let out: Vec<_> = labels.out.iter().map(name_of).collect();
        let summed: Vec<_> = labels.summed().map(|label| name_of(&label)).collect();
        // A batch axis of size 1 repeats, as an axis that the operand lacks does.
        let unstretched = |axes: &Axes, other: &Axes| {
            let repeats = |(name, size): &&(String, Size)| {
                *size == Size::ONE
                    && out.contains(name)
                    && other.iter().any(|axis| axis.0 == *name && axis.1 != Size::ONE)
            };
            axes.iter().filter(|axis| !repeats(axis)).cloned().collect()
        };
        let (a, b) = (
            self.graph.reshape(a, unstretched(&first, &second))?,
            self.graph.reshape(b, unstretched(&second, &first))?,
        );
        match pair {
            Some(pair) => self.graph.contract_pair(a, b, pair, out),
            None => self.graph.contract(a, b, &summed, out),
        }
    }
}
