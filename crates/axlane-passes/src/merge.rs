//! Joins projections of one value, such as a layer's queries, keys and values, into one wider product.
//!
//! The weights stay separate literals under a `Concat`, which the runtime packs side by side without copying them first.

use std::collections::{BTreeMap, HashMap};

use axlane_ir::{BinaryFn, Constant, Contraction, Copies, DType, Op, Program, Value};
use axlane_tensor::{Encoding, Tensor};

use crate::{Options, Result, Uses, rewriter::Rewriter};

/// Each member of a group walks the whole group, so this keeps the time linear. Wider products would gain no more.
const MAX_SIBLINGS: usize = 32;

/// `x W` or `x W + bias`, read only by a reshape into heads, so that merging loses no fused activation.
struct Projection {
    /// The position of its last instruction.
    end: usize,
    weights: Constant,
    bias: Option<Constant>,
    width: usize,
}

/// What siblings have in common: the operand, the labels and the weights' encoding.
type Family = (Value, Contraction, Encoding);

pub(crate) fn sibling_projections(program: &Program, options: &Options<'_>) -> Result<Program> {
    let uses = Uses::new(program);
    let mut families = HashMap::<Family, Vec<Projection>>::new();
    for index in (0..program.instructions().len()).filter(|&index| uses.is_needed(index)) {
        if let Some((family, projection)) = find(program, &uses, index, options) {
            families.entry(family).or_default().push(projection);
        }
    }
    let mut members = BTreeMap::new();
    let groups = families.iter().flat_map(|(family, all)| all.chunks(MAX_SIBLINGS).map(move |group| (family, group)));
    for (family, siblings) in groups.filter(|(_, siblings)| siblings.len() > 1) {
        members.extend(siblings.iter().enumerate().map(|(place, sibling)| (sibling.end, (family, siblings, place))));
    }
    Rewriter::sweep_with(program, &uses, options, &[], |rewriter, index, instruction, copies| {
        match members
            .get(&index)
            .and_then(|&(family, siblings, place)| share(rewriter, copies, family, siblings, place))
        {
            Some(columns) => Ok(vec![columns]),
            None => rewriter.push(instruction.op.clone(), &copies.all(&instruction.operands)),
        }
    })
}

fn find(program: &Program, uses: &Uses, index: usize, options: &Options<'_>) -> Option<(Family, Projection)> {
    let instructions = program.instructions();
    let product = &instructions[index];
    let (Op::Contract(labels), &[x, matrix]) = (&product.op, &product.operands[..]) else { return None };
    let weights = program.constant(matrix)?.clone();
    let encoding = weights.encoding()?;
    let (column, rows) = labels.out.split_last()?;
    let is_plain =
        labels.rhs.len() == 2 && !labels.lhs.contains(column) && rows.iter().all(|row| !labels.rhs.contains(row));
    // Blocks run along a row, so only rows can follow one another.
    let can_join = !encoding.is_quantized() || labels.rhs.first() == Some(column);
    if !is_plain || !can_join || program.type_of(x).dtype != DType::F32 || (options.is_pinned)(&product.op) {
        return None;
    }
    let width = program.type_of(product.results[0]).size(rows.len()).as_size()?;
    let (mut end, mut bias) = (index, None);
    let mut next = uses.only_reader(product.results[0])?;
    let adds = |index: usize| instructions[index].op == Op::Binary(BinaryFn::Add);
    if let Some(addend) = adds(next).then(|| program.constant(instructions[next].operands[1])).flatten() {
        bias = Some(addend.reshaped(&[width]).ok().filter(|_| addend.shape().last() == Some(&width))?);
        (end, next) = (next, uses.only_reader(instructions[next].results[0])?);
    }
    // With an adapter's update the weights are joined as they are without, so that both programs share one packing.
    if adds(next) {
        next = uses.only_reader(instructions[next].results[0])?;
    }
    let family = (x, labels.clone(), encoding);
    matches!(instructions[next].op, Op::Reshape(_)).then_some((family, Projection { end, weights, bias, width }))
}

/// One sibling's columns of the merged product, which is built only once because equal instructions are shared.
fn share(
    rewriter: &mut Rewriter<'_>,
    copies: &Copies,
    family: &Family,
    siblings: &[Projection],
    place: usize,
) -> Option<Value> {
    let (x, labels, _) = family;
    let last = labels.out.len() - 1;
    let parts: Vec<_> =
        siblings.iter().map(|s| rewriter.emit(Op::Constant(s.weights.clone()), &[])).collect::<Option<_>>()?;
    let matrix = rewriter.emit(Op::Concat(labels.rhs.iter().position(|&label| label == labels.out[last])?), &parts)?;
    let mut merged = rewriter.emit(Op::Contract(labels.clone()), &[copies.of(*x), matrix])?;
    if siblings.iter().any(|sibling| sibling.bias.is_some()) {
        let mut bytes = Vec::new();
        for Projection { bias, width, .. } in siblings {
            bytes.extend(bias.as_ref().map_or_else(|| vec![0; width * size_of::<f32>()], |bias| bias.bytes().to_vec()));
        }
        let shape = [vec![1; last], vec![bytes.len() / size_of::<f32>()]].concat();
        let bias = rewriter.emit(Op::Constant(Tensor::from_bytes(DType::F32, &shape, &bytes).ok()?.into()), &[])?;
        merged = rewriter.binary(BinaryFn::Add, merged, bias)?;
    }
    let start = siblings[..place].iter().map(|sibling| sibling.width).sum();
    rewriter.emit(Op::Slice { axis: last, start, length: siblings[place].width.into(), step: 1 }, &[merged])
}
