//! Contractions as matrix products.

use axlane_ir::{Contraction, DType, Dim, Op};

use crate::{error::Result, graph::Val, ops::matmul_labels};

/// Whether MatMul means these labels as they stand.
pub(in crate::export) fn is_matmul(labels: &Contraction) -> bool {
    let pattern = |labels: &Contraction| {
        let all = [&labels.lhs[..], &labels.rhs, &labels.out].concat();
        all.iter().map(|label| all.iter().position(|other| other == label)).collect::<Vec<_>>()
    };
    // onnxruntime's rewrites mishandle vectors, so those become matrices.
    let ranks = [labels.lhs.len(), labels.rhs.len()];
    ranks[0].min(ranks[1]) >= 2 && matmul_labels(ranks[0], ranks[1]).is_ok_and(|own| pattern(&own) == pattern(labels))
}

pub(super) fn contract<'a>(labels: &Contraction, lhs: Val<'a>, rhs: Val<'a>) -> Result<Option<Val<'a>>> {
    if is_matmul(labels) {
        return Ok(None);
    }
    if labels.summed().next().is_none() {
        let singly = || labels.out.iter().map(std::slice::from_ref).collect::<Vec<_>>();
        return (grouped(lhs, &labels.lhs, &singly()) * grouped(rhs, &labels.rhs, &singly())?).map(Some);
    }
    // The operand whose own axes end the result goes on the right.
    let ends_result =
        |own: &[u8], other: &[u8]| labels.out.last().is_some_and(|last| own.contains(last) && !other.contains(last));
    let product = |labels, a, b| lhs.graph.apply(Op::Contract(labels), &[a, b]);
    if ends_result(&labels.lhs, &labels.rhs)
        && labels.rhs.iter().any(|label| labels.out.contains(label) && !labels.lhs.contains(label))
    {
        let swapped = Contraction { lhs: labels.rhs.clone(), rhs: labels.lhs.clone(), out: labels.out.clone() };
        return arranged(&swapped, rhs, lhs, &product).map(Some);
    }
    arranged(labels, lhs, rhs, &product).map(Some)
}

pub(super) fn integer_contract<'a>(labels: &Contraction, operands: &[Val<'a>]) -> Result<Option<Val<'a>>> {
    let &[lhs, rhs, lhs_zero, rhs_zero] = operands else { return Ok(None) };
    // Without VNNI, onnxruntime's products of `u8` by `i8` saturate.
    if [lhs.dtype(), rhs.dtype()] == [DType::U8, DType::I8] {
        let unsigned = |x: Val<'a>| x.cast(DType::U8)? + 128.0;
        let operands = [lhs, unsigned(rhs)?, lhs_zero, unsigned(rhs_zero)?];
        return lhs.graph.apply(Op::IntegerContract(labels.clone()), &operands).map(Some);
    }
    if is_matmul(labels) || !(lhs_zero.count().is(1) && rhs_zero.count().is(1)) {
        return Ok(None);
    }
    let [lhs_zero, rhs_zero] = [lhs_zero.to_scalar()?, rhs_zero.to_scalar()?];
    arranged(labels, lhs, rhs, &|labels, a, b| {
        lhs.graph.apply(Op::IntegerContract(labels), &[a, b, lhs_zero, rhs_zero])
    })
    .map(Some)
}

fn position(labels: &[u8], label: &u8) -> Option<usize> {
    labels.iter().position(|other| other == label)
}

/// `x` with one axis for each group, which merges those of the group's labels that `x` has.
fn grouped<'a>(x: Val<'a>, own: &[u8], groups: &[&[u8]]) -> Result<Val<'a>> {
    let (dims, axes) =
        (x.dims(), |group: &[u8]| group.iter().filter_map(|label| position(own, label)).collect::<Vec<_>>());
    let sizes = groups.iter().map(|group| axes(group).into_iter().map(|axis| &dims[axis]).product::<Dim>());
    x.permute(&axes(&groups.concat()))?.reshape(sizes)
}

type Product<'p, 'a> = &'p dyn Fn(Contraction, Val<'a>, Val<'a>) -> Result<Val<'a>>;

fn arranged<'a>(labels: &Contraction, lhs: Val<'a>, rhs: Val<'a>, product: Product<'_, 'a>) -> Result<Val<'a>> {
    let kept = |sides: [bool; 2]| {
        let is_on = |label: &u8| [labels.lhs.contains(label), labels.rhs.contains(label)] == sides;
        labels.out.iter().copied().filter(is_on).collect::<Vec<_>>()
    };
    let (batch, rows, columns) = (kept([true, true]), kept([true, false]), kept([false, true]));
    let summed: Vec<_> = labels.summed().collect();
    let shared: Vec<_> = batch.chunks(1).collect();
    // Against one matrix, the rows need not be merged.
    let own_rows = if batch.is_empty() && !rows.is_empty() { rows.chunks(1).collect() } else { vec![&rows[..]] };
    let left = grouped(lhs, &labels.lhs, &[&shared[..], &own_rows, &[&summed]].concat())?;
    let right = grouped(rhs, &labels.rhs, &[&shared[..], &[&summed, &columns]].concat())?;
    let merged = product(matmul_labels(left.rank(), right.rank())?, left, right)?;

    let mut sizes = merged.dims()[..batch.len()].to_vec();
    for (x, own, group) in [(lhs, &labels.lhs, &rows), (rhs, &labels.rhs, &columns)] {
        sizes.extend(group.iter().filter_map(|label| position(own, label)).map(|axis| x.dims().swap_remove(axis)));
    }
    let present = [&batch[..], &rows, &columns].concat();
    merged.reshape(sizes)?.permute(&labels.out.iter().filter_map(|label| position(&present, label)).collect::<Vec<_>>())
}
