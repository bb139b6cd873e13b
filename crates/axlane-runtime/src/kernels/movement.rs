//! Operations that are strided copies.

use axlane_elementwise::{Placement, StridedCopy};
use axlane_ir::Op;
use axlane_simd::Isa;
use smallvec::SmallVec;

use crate::{
    compile::{Graph, Node},
    error::{Explain, Result},
    plan::{Call, Layout},
};

fn signed(strides: &[usize]) -> SmallVec<[isize; 6]> {
    strides.iter().map(|&stride| stride as isize).collect()
}

/// Plans to put all of `source` into `target`, `offset` elements in.
pub(super) fn place(source: &Layout, target: &Layout, offset: usize, isa: Isa) -> Result<StridedCopy> {
    let (from, to) = (signed(&source.strides), signed(&target.strides));
    StridedCopy::new(source.dtype.size(), &source.shape, Placement::new(0, &from), Placement::new(offset, &to), isa)
        .explain()
}

/// Runs copies from the numbered inputs into the output, in order.
fn call(copies: Vec<(usize, StridedCopy)>) -> Call {
    Call::infallible(&copies[0].1.kernel_name(), move |io| {
        copies.iter().for_each(|(input, copy)| copy.run(io.inputs[*input], io.outputs[0], io.pool));
    })
}

pub(crate) fn copy(source: &Layout, target: &Layout, isa: Isa) -> Result<Call> {
    Ok(call(vec![(0, place(source, target, 0, isa)?)]))
}

pub(super) fn concat(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let Op::Concat(axis) = graph.instruction(index).op else { return None };
    Some(graph.single(index, move |planning| {
        planning.write_like_inputs();
        let (mut copies, mut offset) = (Vec::new(), 0);
        for (input, part) in planning.inputs().enumerate().filter(|(_, part)| part.count() > 0) {
            copies.push((input, place(part, planning.output(), offset, planning.isa())?));
            offset += part.shape[axis] * planning.output().strides[axis];
        }
        Ok(call(copies))
    }))
}

pub(super) fn pad(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let Op::Pad(_) = graph.instruction(index).op else { return None };
    Some(graph.single(index, |planning| {
        planning.write_like_inputs();
        let (Op::Pad(padding), x, out) = (planning.op, planning.input(0), planning.output()) else { unreachable!() };
        let mut copies = Vec::new();
        // Peels the border off axis by axis, which leaves the place of `x`.
        let mut rest = Layout { strides: planning.input(1).broadcast_strides(out.rank()), ..out.clone() };
        let mut offset = 0;
        for (axis, sides) in padding.iter().enumerate() {
            let [before, after] = sides.each_ref().map(|amount| amount.as_size().unwrap_or(0));
            for (start, width) in [(0, before), (before + x.shape[axis], after)] {
                rest.shape[axis] = width;
                if rest.count() > 0 {
                    copies.push((1, place(&rest, out, offset + start * out.strides[axis], planning.isa())?));
                }
            }
            rest.shape[axis] = x.shape[axis];
            offset += before * out.strides[axis];
        }
        if x.count() > 0 {
            copies.push((0, place(x, out, offset, planning.isa())?));
        }
        Ok(call(copies))
    }))
}

pub(super) fn backward_slice(graph: &Graph<'_>, index: usize) -> Option<Node> {
    let Op::Slice { axis, step: step @ ..0, .. } = graph.instruction(index).op else { return None };
    Some(graph.single(index, move |planning| {
        let (Op::Slice { start, .. }, x, out) = (planning.op, planning.input(0), planning.output()) else {
            unreachable!()
        };
        let (mut from, to) = (signed(&x.strides), signed(&out.strides));
        from[axis] *= if out.shape[axis] > 1 { step as isize } else { 1 };
        let source = Placement::new(start.as_size().unwrap_or(0) * x.strides[axis], &from);
        let copy = StridedCopy::new(x.dtype.size(), &out.shape, source, Placement::new(0, &to), planning.isa());
        Ok(call(vec![(0, copy.explain()?)]))
    }))
}
