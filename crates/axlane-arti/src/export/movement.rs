//! Operations that only move elements.

use axlane_ir::{Combine, DType, Instruction, Op, Type, Value};

use super::{Lowering, distinct, graph::Id, no_atom};
use crate::{
    Result,
    types::{Axes, Size},
};

/// The indices of a gather or a scatter, as ARTI takes them.
struct Picking {
    /// The data's axis that is indexed.
    axis: String,
    /// Has batch axes of the data, and the `index_axis`.
    index: Id,
    index_axis: String,
    /// The axes of what the IR picks.
    picked: Axes,
    /// The same, with the `index_axis` in place of those that it stands for.
    flat: Axes,
}

impl Lowering<'_> {
    pub(super) fn movement(&mut self, op: &Op, operands: &[Value], result: &Type) -> Result<Id> {
        match op {
            Op::Iota(_) => {
                let axes = self.axes(&result.axes)?;
                let line = self.graph.number(DType::Bool, 0.0, None).and_then(|x| self.graph.broadcast(x, &axes))?;
                atom!(self.graph, AxisIndex[line], axis = axes[0].0)
            }
            Op::Reshape(axes) => self.node(operands[0]).and_then(|x| self.graph.reshape(x, self.axes(axes)?)),
            Op::Broadcast(axes) => self.full(operands[0], &self.axes(axes)?, &[]),
            Op::Permute(order) => {
                let x = self.node(operands[0])?;
                let names = self.graph.names(x);
                self.graph.permute(x, order.iter().map(|&axis| names[axis].clone()).collect())
            }
            Op::Slice { axis, start, length, step } => {
                let x = self.node(operands[0])?;
                let Some((start, length)) = start.as_fixed().zip(length.as_fixed()) else {
                    let is_whole = start.is(0) && length == self.program.type_of(operands[0]).size(*axis);
                    ensure!(is_whole, "ARTI's slices have fixed bounds, unlike {op}");
                    return Ok(x);
                };
                let (name, size) = self.graph.axes(x).swap_remove(*axis);
                ensure!(length > 0, "ARTI has no empty axes");
                if size.fixed().is_some() {
                    let stop = start + (length - 1) * step + 1;
                    return atom!(self.graph, Slice[x], axis = name, start = start, step = *step, stop = stop);
                }
                // ARTI slices only axes of fixed size, but gathers from any.
                let positions: Vec<_> = (0..length).map(|index| start + index * step).collect();
                let index_axis = distinct("I", &|name| self.graph.ty(x).size(name).is_some());
                let positions = axlane_tensor::Tensor::from_slice(&[positions.len()], &positions)?.into();
                let index = self.graph.constant(positions, vec![(index_axis.clone(), Size::Fixed(length))], None)?;
                atom!(self.graph, Gather2[x, index], axis = name, index_axis = index_axis)
            }
            Op::Concat(axis) => {
                let first = self.node_beside(operands[0], operands)?;
                let names = self.graph.names(first);
                operands[1..].iter().try_fold(first, |joined, &next| {
                    let next = self.node_beside(next, operands).and_then(|next| self.graph.rename(next, &names))?;
                    atom!(self.graph, Concat[joined, next], axis = names[*axis])
                })
            }
            Op::Gather(first) => self.gather(operands[0], *first, &operands[1..], result),
            Op::Scatter { axis, combine } => self.scatter(operands, *axis, *combine),
            _ => no_atom(op),
        }
    }

    /// The axes of the indices, for the axes of `x` from `first` on; and the one of those that is not a batch axis.
    ///
    /// A batch axis is one that is indexed by its own positions.
    fn index_axes(&self, x: Value, node: Id, first: usize, indices: &[Value], picked: &Type) -> Result<(Axes, usize)> {
        let (data, own) = (self.program.type_of(x), self.graph.axes(node));
        let mut axes = self.axes(&picked.axes[first..first + picked.rank() + indices.len() - data.rank()])?;
        for position in 0..axes.len() {
            let is_taken = |name: &str| own.iter().chain(&axes[..position]).any(|(other, _)| other == name);
            axes[position].0 = distinct(&axes[position].0, &is_taken);
        }
        let mut indexed = Vec::new();
        for (axis, &index) in (first..).zip(indices) {
            let (source, places) = self.before_alignment(index);
            let is_last_chance = indexed.is_empty() && axis + 1 == first + indices.len();
            match (self.program.producer(source), &places[..]) {
                (Some(Instruction { op: Op::Iota(line), .. }), &[Some(place)])
                    if line.size == *data.size(axis)
                        && !is_last_chance
                        && !own.contains(&axes[place])
                        && axes[place].1 == own[axis].1 =>
                {
                    axes[place] = own[axis].clone();
                }
                _ => indexed.push(axis),
            }
        }
        let [axis] = indexed[..] else { bail!("ARTI indexes one axis at a time, found {}", indexed.len()) };
        Ok((axes, axis))
    }

    fn picking(&mut self, x: Value, node: Id, first: usize, indices: &[Value], picked: &Type) -> Result<Picking> {
        let ((axes, axis), own) = (self.index_axes(x, node, first, indices, picked)?, self.graph.axes(node));
        let picked = [&own[..first], &axes, &own[first + indices.len()..]].concat();
        let (mut batch, picks): (Axes, Axes) = axes.iter().cloned().partition(|axis| own.contains(axis));
        let order = batch.iter().chain(&picks).map(|(name, _)| name.clone()).collect();
        let index = self.full(indices[axis - first], &axes, &[]).and_then(|index| self.graph.permute(index, order))?;
        let count = picks.iter().try_fold(1i64, |count, (_, size)| count.checked_mul(size.fixed()?));
        let merged = match (&picks[..], count) {
            ([only], _) => only.clone(),
            (_, Some(count)) => (distinct("I", &|name| self.graph.ty(node).size(name).is_some()), Size::Fixed(count)),
            _ => bail!("ARTI indexes along one axis, and cannot merge several of symbolic size"),
        };
        let mut flat = own.clone();
        flat.splice(axis..=axis, picks);
        batch.push(merged.clone());
        Ok(Picking {
            axis: own[axis].0.clone(),
            index: self.graph.reshape(index, batch)?,
            index_axis: merged.0,
            picked,
            flat,
        })
    }

    fn gather(&mut self, x: Value, first: usize, indices: &[Value], result: &Type) -> Result<Id> {
        let node = self.node(x)?;
        self.check_lowered(indices)?;
        if let &[index] = indices
            && result.dtype.is_float()
            && self.program.type_of(index).rank() != 1
        {
            let (axes, mut picked) = (self.index_axes(x, node, first, indices, result)?.0, self.graph.names(node));
            let index = self.full(index, &axes, &[])?;
            let table_axis: String = picked.splice(first..=first, self.graph.names(index)).collect();
            return atom!(self.graph, Lookup[node, index], output_axes = picked, table_axis = table_axis);
        }
        let Picking { axis, index, index_axis, picked, flat } = self.picking(x, node, first, indices, result)?;
        let gathered = atom!(self.graph, Gather2[node, index], axis = axis, index_axis = index_axis)?;
        let unmerged = self.graph.reshape(gathered, flat)?;
        self.graph.permute(unmerged, picked.into_iter().map(|(name, _)| name).collect())
    }

    fn scatter(&mut self, operands: &[Value], first: usize, combine: Combine) -> Result<Id> {
        let (data, updates, both) = (operands[0], operands[1], &operands[..2]);
        self.check_lowered(operands)?;
        let (x, indices) = (self.node_beside(data, both)?, &operands[2..]);
        let Picking { axis, index, index_axis, picked, flat } =
            self.picking(data, x, first, indices, self.program.type_of(updates))?;
        let updates = self.full(updates, &picked, both)?;
        let updates = self.graph.permute(updates, flat.into_iter().map(|(name, _)| name).collect())?;
        let mut merged = self.graph.axes(x);
        merged[self.graph.ty(x).position(&axis)?] =
            self.graph.axes(index).swap_remove(self.graph.ty(index).position(&index_axis)?);
        let updates = self.graph.reshape(updates, merged)?;
        match combine {
            Combine::Replace => {
                atom!(self.graph, Scatter[x, index, updates], axis = axis, index_axis = index_axis, mode = "replace")
            }
            Combine::Add => atom!(
                self.graph,
                ScatterAdd[x, index, updates],
                accumulation_dtype = "float32",
                axis = axis,
                index_axis = index_axis,
                mode = "add"
            ),
            _ => bail!("ARTI has no scatter that combines by {combine:?}"),
        }
    }
}
