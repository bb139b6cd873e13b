//! Atoms that pick or place elements by index. Unlike the IR's, ARTI's indices do not wrap.

use axlane_ir::{Axis, BinaryFn::*, Combine, DType, Dim, Op, Value, Window};

use super::Body;
use crate::{
    Result,
    atom::{Atom, Kind},
};

/// The geometry of a window atom.
pub(crate) fn window(atom: &Atom) -> Result<Window> {
    Ok(Window {
        stride: atom.integer("stride", 1)? as usize,
        dilation: atom.integer("dilation", 1)? as usize,
        padding: atom.integer_pair("padding", 0)?.map(Dim::fixed),
        ..Window::new(atom.integer("kernel_size", 1)?)
    })
}

/// Indices along one axis, which may differ along others: the batch axes.
struct Picking {
    /// The data's axes, with the batch axes moved to just before the indexed one.
    order: Vec<usize>,
    /// The place of the first batch axis in that order, or of the indexed one.
    first: usize,
    /// Each batch axis's own positions, and then the indices.
    indices: Vec<Value>,
}

impl Body<'_> {
    /// `index` runs along `picks`, and its other axes are axes of `data`.
    fn picking(&mut self, data: &[Axis], axis: usize, index: Value, picks: &Axis) -> Result<Picking> {
        let own = self.axes(index);
        let is_batch = |at: &usize| *at != axis && own.iter().any(|other| other.name == data[*at].name);
        let (batch, mut order): (Vec<_>, Vec<_>) = (0..data.len()).partition(is_batch);
        let first = order.iter().take_while(|&&at| at != axis).count();
        order.splice(first..first, batch.iter().copied());
        let target: Vec<_> = batch.iter().map(|&at| data[at].clone()).chain([picks.clone()]).collect();
        let positions = |at: usize| self.asm.positions(target[at].size.clone(), at, target.len());
        let mut indices = (0..batch.len()).map(positions).collect::<Result<Vec<_>>>()?;
        indices.push(self.align(index, &target)?);
        Ok(Picking { order, first, indices })
    }

    fn restore(&mut self, x: Value, order: &[usize]) -> Result<Value> {
        let mut inverse: Vec<_> = (0..order.len()).collect();
        inverse.sort_by_key(|&place| order[place]);
        self.asm.permute(x, &inverse)
    }

    fn take(&mut self, x: Value, picking: &Picking) -> Result<Value> {
        let data = self.asm.permute(x, &picking.order)?;
        let picked = self.asm.apply(Op::Gather(picking.first), &[&[data], &picking.indices[..]].concat())?;
        self.restore(picked, &picking.order)
    }

    fn put(&mut self, x: Value, updates: Value, picking: &Picking, combine: Combine) -> Result<Value> {
        let arranged = [self.asm.permute(x, &picking.order)?, self.asm.permute(updates, &picking.order)?];
        let op = Op::Scatter { axis: picking.first, combine };
        let result = self.asm.apply(op, &[&arranged[..], &picking.indices[..]].concat())?;
        self.restore(result, &picking.order)
    }

    /// `index`, after checking that it lies in `0..size`.
    fn in_range(&mut self, index: Value, size: &Dim, axis: &str) -> Result<Value> {
        let (zero, end) = (self.asm.scalar(DType::I64, 0.0)?, self.asm.size_scalar(size.clone())?);
        let (from_zero, below_end) = (self.asm.binary(LessEqual, zero, index)?, self.asm.binary(Less, index, end)?);
        let fits = self.asm.binary(And, from_zero, below_end)?;
        let message = format!("an index into axis {axis} is out of range: expected at least 0 and less than {size}");
        self.asm.apply(Op::Require(message), &[index, fits])
    }

    /// The picking of a gather or a scatter.
    fn checked_picking(&mut self, x: Value, index: Value) -> Result<Picking> {
        let (axis, data) = (self.axis()?, self.axes(x));
        let picks = self.axes(index).swap_remove(self.declared[1].position(self.atom.axis("index_axis")?)?);
        let index = self.in_range(index, &data[axis].size, self.atom.axis("axis")?)?;
        self.picking(&data, axis, index, &picks)
    }

    pub(super) fn gather(&mut self, x: Value, index: Value) -> Result<Value> {
        let picking = self.checked_picking(x, index)?;
        self.take(x, &picking)
    }

    pub(super) fn scatter(&mut self, x: Value, index: Value, updates: Value) -> Result<Value> {
        let mut picking = self.checked_picking(x, index)?;
        if self.atom.kind == Kind::ScatterAdd {
            return self.put(x, updates, &picking, Combine::Add);
        }
        let (data, last) = (self.axes(x), picking.indices.len() - 1);
        let indexed: Vec<_> = picking.order[picking.first..][..=last].iter().map(|&at| data[at].clone()).collect();
        let picks = [&indexed[..last], &self.axes(picking.indices[last])[last..]].concat();
        let (zero, one) = (self.asm.scalar(DType::I64, 0.0)?, self.asm.scalar(DType::I64, 1.0)?);
        let operands = [self.asm.broadcast(zero, indexed)?, self.asm.broadcast(one, picks)?];
        let count = Op::Scatter { axis: 0, combine: Combine::Add };
        let visits = self.asm.apply(count, &[&operands[..], &picking.indices[..]].concat())?;
        let distinct = self.asm.binary(LessEqual, visits, one)?;
        let message = format!("an index is repeated along axis {}", self.atom.axis("index_axis")?);
        picking.indices[last] = self.asm.apply(Op::Require(message), &[picking.indices[last], distinct])?;
        self.put(x, updates, &picking, Combine::Replace)
    }

    pub(super) fn lookup(&mut self, table: Value, index: Value) -> Result<Value> {
        let name = self.atom.axis("table_axis")?;
        let axis = self.declared[0].position(name)?;
        let index = self.in_range(index, &self.axes(table)[axis].size, name)?;
        let rows = self.asm.apply(Op::Gather(axis), &[table, index])?;
        self.align(rows, self.result)
    }

    pub(super) fn window(&mut self, x: Value) -> Result<Value> {
        let (axis, window, axes) = (self.axis()?, window(self.atom)?, self.axes(x));
        let count = window.positions(&axes[axis].size);
        let mut padded = x;
        if window.padding.iter().any(|margin| !margin.is(0)) {
            let mut padding = vec![[Dim::fixed(0), Dim::fixed(0)]; axes.len()];
            padding[axis] = window.padding.clone();
            let zero = self.number(0.0, x)?;
            padded = self.asm.apply(Op::Pad(padding), &[x, zero])?;
        }
        let mut offsets = |size: Dim, axis, step: usize| {
            let (positions, step) = (self.asm.positions(size, axis, 2)?, self.asm.size_scalar(step.into())?);
            self.asm.binary(Mul, positions, step)
        };
        // With no room for a window, there is still one, whose taps are out of range.
        let (starts, taps) = (offsets(count.at_least(1), 0, window.stride)?, offsets(window.size, 1, window.dilation)?);
        let index = self.asm.binary(Add, starts, taps)?;
        self.asm.apply(Op::Gather(axis), &[padded, index])
    }

    pub(super) fn segment(&mut self, x: Value, groups: Value, mask: Value) -> Result<Value> {
        let (axis, axes, count) = (self.axis()?, self.axes(x), Dim::fixed(self.atom.integer("num_segments", 1)?));
        let mentioned = [self.axes(groups), self.axes(mask)].concat();
        let mut varying = axes.clone();
        varying.retain(|axis| mentioned.iter().any(|other| other.name == axis.name));
        let (groups, shown) = (self.align(groups, &varying)?, self.align(mask, &varying)?);
        // Hidden entries go to group 0, with values that change nothing there.
        let zero = self.asm.scalar(DType::I64, 0.0)?;
        let groups = self.asm.select(shown, groups, zero)?;
        let groups = self.in_range(groups, &count, self.atom.axis("segment_axis")?)?;
        let (picking, mask) = (self.picking(&axes, axis, groups, &axes[axis])?, self.align(mask, &axes)?);

        let mut grouped = axes.clone();
        grouped[axis].size = count;
        let combined = |body: &mut Self, terms: Value, combine: Combine| {
            let neutral = if combine == Combine::Max { f64::NEG_INFINITY } else { 0.0 };
            let wide = body.widen(terms)?;
            let (start, shown) = (body.number(neutral, wide)?, body.masked(mask, wide, neutral)?);
            let (start, shown) =
                (body.asm.broadcast(start, grouped.clone())?, body.asm.broadcast(shown, axes.clone())?);
            let totals = body.put(start, shown, &picking, combine)?;
            body.cast_like(totals, terms)
        };
        let one = self.number(1.0, x)?;
        match self.atom.mode()? {
            "sum" => combined(self, x, Combine::Add),
            "mean" => {
                let (sums, sizes) = (combined(self, x, Combine::Add)?, combined(self, one, Combine::Add)?);
                let divisors = self.asm.binary(Max, sizes, one)?;
                self.asm.binary(Div, sums, divisors)
            }
            "amax" => {
                let (peaks, sizes) = (combined(self, x, Combine::Max)?, combined(self, one, Combine::Add)?);
                let has_entries = self.asm.binary(LessEqual, one, sizes)?;
                self.masked(has_entries, peaks, 0.0)
            }
            _ => {
                let peaks = combined(self, x, Combine::Max).and_then(|peaks| self.take(peaks, &picking))?;
                let powers = self.exp_of_difference(x, peaks)?;
                let sums = combined(self, powers, Combine::Add).and_then(|sums| self.take(sums, &picking))?;
                let weights = self.asm.binary(Div, powers, sums)?;
                self.masked(mask, weights, 0.0)
            }
        }
    }
}
