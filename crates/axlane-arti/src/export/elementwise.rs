//! Elementwise operations, whose operands the IR aligns by position and ARTI by name.

use axlane_ir::{BinaryFn, DType, Instruction, Op, Type, UnaryFn, Value};

use super::{Lowering, graph::Id, no_atom, simplify::number};
use crate::{
    Result,
    atom::Kind,
    types::{Axes, Element, Size},
};

impl Lowering<'_> {
    /// What `x` only permutes, repeats or adds unit axes to; and for each axis of that, its position in `x`.
    pub(super) fn before_alignment(&self, mut x: Value) -> (Value, Vec<Option<usize>>) {
        let mut places: Vec<_> = (0..self.program.type_of(x).rank()).map(Some).collect();
        while let Some(Instruction { op, operands, .. }) = self.program.producer(x).filter(|step| step.op.is_view()) {
            let (from, to) = (self.program.type_of(operands[0]), self.program.type_of(x));
            let long = |ty: &Type| (0..ty.rank()).filter(|&axis| !ty.size(axis).is(1)).collect::<Vec<_>>();
            let pairs: Vec<(usize, usize)> = match op {
                Op::Permute(order) => order.iter().copied().zip(0..).collect(),
                Op::Broadcast(_) => long(from).into_iter().map(|axis| (axis, axis)).collect(),
                Op::Reshape(_) if long(from).len() == long(to).len() => long(from).into_iter().zip(long(to)).collect(),
                _ => break,
            };
            if pairs.iter().any(|&(old, new)| from.size(old) != to.size(new)) {
                break;
            }
            let place = |axis| pairs.iter().find(|&&(old, _)| old == axis).and_then(|&(_, new)| places[new]);
            (x, places) = (operands[0], (0..from.rank()).map(place).collect());
        }
        (x, places)
    }

    /// `x` with some of the `target` axes, in any order: those along which it varies.
    pub(super) fn sparse(&mut self, x: Value, target: &Axes, others: &[Value]) -> Result<Id> {
        if let Some(&Ok(node)) = self.nodes.get(&x)
            && self.graph.ty(node).axes == *target
        {
            return Ok(node);
        }
        let (source, places) = self.before_alignment(x);
        let node = self.node_beside(source, others)?;
        let kept = self.program.type_of(source).sizes().zip(places).filter_map(|(dim, place)| {
            Some(target[place?].clone()).filter(|(_, size)| !dim.is(1) || *size == Size::ONE)
        });
        self.graph.reshape(node, kept.collect())
    }

    /// `x` with exactly the `target` axes.
    pub(super) fn full(&mut self, x: Value, target: &Axes, others: &[Value]) -> Result<Id> {
        self.sparse(x, target, others).and_then(|node| self.graph.broadcast(node, target))
    }

    /// The axes of an elementwise result: those of an operand if possible, which then needs no renaming.
    fn target(&self, operands: &[Value], result: &Type) -> Result<Axes> {
        let node = |x: &Value| self.nodes.get(x)?.as_ref().ok().map(|&node| self.graph.axes(node));
        if let Some(axes) = operands.iter().filter(|&&x| self.program.type_of(x).same_sizes(result)).find_map(node) {
            return Ok(axes);
        }
        self.check_lowered(operands).and_then(|()| self.axes(&result.axes))
    }

    pub(super) fn unary(&mut self, function: UnaryFn, x: Value) -> Result<Id> {
        let (x, mode) = (self.node(x)?, function.name());
        match function {
            UnaryFn::Not => atom!(self.graph, Not[x]),
            _ if Kind::Map1.functions().contains(&function) => atom!(self.graph, Map1[x], mode = mode),
            _ if Kind::Map2.functions().contains(&function) => {
                atom!(self.graph, Map2[x], accumulation_dtype = "float32", mode = mode)
            }
            _ => no_atom(&Op::Unary(function)),
        }
    }

    pub(super) fn binary(&mut self, function: BinaryFn, operands: &[Value], result: &Type) -> Result<Id> {
        let target = self.target(operands, result)?;
        let (a, b) = (self.sparse(operands[0], &target, operands)?, self.sparse(operands[1], &target, operands)?);
        if function == BinaryFn::Mul {
            let rank = |node| self.graph.ty(node).axes.len();
            let (x, factor) = if rank(a) < rank(b) { (b, a) } else { (a, b) };
            return self.graph.broadcast(x, &target).and_then(|x| self.graph.scale(x, factor));
        }
        let (a, b) = (self.graph.broadcast(a, &target)?, self.graph.broadcast(b, &target)?);
        let on_booleans = self.graph.ty(a).element == Element::BOOL;
        match function {
            BinaryFn::Add => atom!(self.graph, Add[a, b], accumulation_dtype = "activation"),
            BinaryFn::And | BinaryFn::Or | BinaryFn::Xor if on_booleans => {
                atom!(self.graph, Logic[a, b], mode = function.name())
            }
            BinaryFn::Equal => atom!(self.graph, Compare[a, b], mode = "eq"),
            BinaryFn::Less => atom!(self.graph, Compare[a, b], mode = "lt"),
            BinaryFn::LessEqual => atom!(self.graph, Compare[a, b], mode = "le"),
            _ => no_atom(&Op::Binary(function)),
        }
    }

    pub(super) fn select(&mut self, operands: &[Value], result: &Type) -> Result<Id> {
        let (target, choices) = (self.target(&[operands[1], operands[2], operands[0]], result)?, &operands[1..]);
        let mask = self.sparse(operands[0], &target, &[])?;
        atom!(self.graph, Select[mask, self.full(choices[0], &target, choices)?, self.full(choices[1], &target, choices)?])
    }

    pub(super) fn cast(&mut self, x: Value, dtype: DType) -> Result<Id> {
        let (from, x) = (self.program.type_of(x).dtype, self.node(x)?);
        ensure!(from.is_float() && dtype.is_float(), "ARTI has no cast from {from} to {dtype}");
        atom!(self.graph, Cast[x], dtype = Element::of(dtype)?.name())
    }

    /// ARTI masks with booleans where the IR selects negative infinity.
    pub(super) fn softmax(&mut self, x: Value, axis: usize) -> Result<Id> {
        let hides = |value| number(self.program, self.before_alignment(value).0) == Some(f64::NEG_INFINITY);
        let (scores, mask) = match self.program.producer(x).map(|step| (&step.op, &step.operands[..])) {
            Some((Op::Select, &[condition, a, b])) if hides(a) || hides(b) => {
                let (inverted, shown) = if hides(b) { (false, a) } else { (true, b) };
                let target = self.target(&[shown, condition], self.program.type_of(x))?;
                let mask = self.sparse(condition, &target, &[])?;
                (self.full(shown, &target, &[])?, if inverted { atom!(self.graph, Not[mask])? } else { mask })
            }
            // Finite scores equal themselves, which gives a mask without a constant.
            _ => self.node(x).and_then(|x| Ok((x, atom!(self.graph, Compare[x, x], mode = "eq")?)))?,
        };
        let axis = self.graph.names(scores).swap_remove(axis);
        atom!(self.graph, MaskedSoftmax[scores, mask], accumulation_dtype = "float32", axis = axis)
    }
}
