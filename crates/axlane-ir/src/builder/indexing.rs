//! Lines that make and use positions.

use super::{Builder, Var, axes};
use crate::{Assembler, Combine, Op, Type, Value, error::Result};

/// The operands of a gather or a scatter, arranged so that the indexed axes are adjacent.
struct Picking {
    data: Value,
    /// The axes of the original data, in the order that `data` has them.
    order: Vec<usize>,
    axis: usize,
    indices: Vec<Value>,
}

impl Picking {
    fn new(asm: &mut Assembler, x: Value, axis: usize, indices: Value) -> Result<Self> {
        let (ty, index_type) = (asm.type_of(x).clone(), asm.type_of(indices).clone());
        let mut batch = Vec::new();
        for (name, size) in axes::names(&index_type)?.into_iter().zip(index_type.sizes()) {
            let Some(at) = axes::position(&ty.axes, name).filter(|&at| at != axis) else { continue };
            let fits = size.is(1) || !size.known_to_differ(ty.size(at));
            ensure!(fits, "{} has the sizes {} and {size}", ty.axes[at].label(at), ty.size(at));
            batch.push(at);
        }
        // A batch axis is indexed too, by its own positions.
        let mut order: Vec<_> = (0..ty.rank()).collect();
        order.sort_by_key(|at| if batch.contains(at) { (axis, 0) } else { (*at, 1) });
        let indexed = |at: &&usize| batch.contains(at);
        let mut all = Vec::new();
        for &at in order.iter().filter(indexed) {
            let positions = asm.apply(Op::Iota(ty.axes[at].clone()), &[])?;
            all.push(axes::align(asm, positions, &index_type)?);
        }
        all.push(indices);
        let axis = order.iter().take_while(|&at| *at != axis && !batch.contains(at)).count();
        Ok(Self { data: asm.permute(x, &order)?, order, axis, indices: all })
    }

    fn operands(&self, updates: Option<Value>) -> Vec<Value> {
        [self.data].into_iter().chain(updates).chain(self.indices.iter().copied()).collect()
    }

    fn picked_type(&self, asm: &Assembler) -> Result<Type> {
        let types: Vec<_> = self.operands(None).into_iter().map(|x| asm.type_of(x)).collect();
        Ok(Op::Gather(self.axis).infer(&types)?.remove(0))
    }
}

impl Builder {
    /// The `i64` vector 0, 1, ... along one axis of `x`.
    pub fn positions(&self, x: Var, axis: &str) -> Result<Var> {
        self.line("positions", [x], |asm, [x]| {
            let ty = asm.type_of(x);
            asm.apply(Op::Iota(ty.axes[axes::find(ty, axis)?].clone()), &[])
        })
    }

    /// The `i64` positions that sort `x` along one axis, stably.
    pub fn arg_sort(&self, x: Var, axis: &str, descending: bool) -> Result<Var> {
        self.line("arg_sort", [x], |asm, [x]| {
            asm.apply(Op::ArgSort { axis: axes::find(asm.type_of(x), axis)?, descending }, &[x])
        })
    }

    /// The elements of `x` at `indices` along one axis. Negative indices count from the end.
    ///
    /// Other axes of `x` that the indices also have are batch axes. Their remaining axes take the place of `axis`.
    pub fn gather(&self, x: Var, axis: &str, indices: Var) -> Result<Var> {
        self.line("gather", [x, indices], |asm, [x, indices]| {
            let (ty, index_type) = (asm.type_of(x).clone(), asm.type_of(indices).clone());
            let (at, mut order) = (axes::find(&ty, axis)?, axes::names(&ty)?);
            let picking = Picking::new(asm, x, at, indices)?;
            let picked = asm.apply(Op::Gather(picking.axis), &picking.operands(None))?;
            let mut new = axes::names(&index_type)?;
            new.retain(|name| *name == axis || !order.contains(name));
            order.splice(at..=at, new);
            axes::reorder(asm, picked, &order)
        })
    }

    /// A copy of `x` with `updates` put where [`gather`](Self::gather) would read them. They align and repeat by name.
    pub fn scatter(&self, x: Var, axis: &str, indices: Var, updates: Var, combine: Combine) -> Result<Var> {
        self.line("scatter", [x, indices, updates], |asm, [x, indices, updates]| {
            let picking = Picking::new(asm, x, axes::find(asm.type_of(x), axis)?, indices)?;
            let picked = picking.picked_type(asm)?;
            let updates = axes::align(asm, updates, &picked)?;
            let updates = asm.broadcast(updates, picked.axes)?;
            let result = asm.apply(Op::Scatter { axis: picking.axis, combine }, &picking.operands(Some(updates)))?;
            asm.permute(result, &axes::inverse(&picking.order))
        })
    }
}
