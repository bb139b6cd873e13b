//! Sequences and optional values.

use axlane_ir::{Combine, DType, Dim, MAX_RANK, Op, Reduction, Structure};

use crate::{
    error::Result,
    graph::{Form, Items, List, MOST_LISTED, Shapes, Val, shape_row},
    import::{self, Node, declared_form, required},
};

pub(super) fn empty(node: Node) -> Result<Val> {
    List::of(node.graph, node.dtype("dtype")?.unwrap_or(DType::F32), Vec::new())?.held()
}

pub(super) fn construct(node: Node) -> Result<Val> {
    List::of(node.graph, node.input(0)?.dtype(), node.all_inputs()?)?.held()
}

pub(super) fn length(node: Node) -> Result<Val> {
    node.graph.size(DType::I64, &node.input(0)?.sequence()?.length()?)
}

pub(super) fn at(node: Node) -> Result<Val> {
    node.input(0)?.sequence()?.at_of_rank(node.input(1)?, node.declared_rank)
}

pub(super) fn insert(node: Node) -> Result<Val> {
    node.input(0)?.sequence()?.inserting(node.input(1)?, node.optional(2))?.held()
}

pub(super) fn erase(node: Node) -> Result<Val> {
    let position = node.optional(1).map_or_else(|| node.graph.scalar(DType::I64, -1.0), Ok)?;
    node.input(0)?.sequence()?.erasing(position)?.held()
}

pub(super) fn optional(node: Node) -> Result<Val> {
    let declared = node.declared_type("type")?;
    if let Some(content) = node.optional(0) {
        return List::wrapping(content)?.held();
    }
    let form = required("type", declared_form(required("type", declared)?)?)?;
    let structure = match form.structure {
        Structure::Tensor | Structure::OptionalTensor => Structure::OptionalTensor,
        _ => Structure::OptionalSequence,
    };
    let (graph, form) = (node.graph, Form { structure, is_claimed: false, ..form });
    List { graph, form, items: Items::Listed(Vec::new()), present: Some(graph.scalar(DType::Bool, 0.0)?) }.held()
}

pub(super) fn element(node: Node) -> Result<Val> {
    match node.input(0)?.list().filter(|list| list.form.structure == Structure::OptionalTensor) {
        Some(list) => list.assuming_rank(node.declared_rank).held()?.unwrapped(),
        None => node.input(0)?.unwrapped(),
    }
}

pub(super) fn has_element(node: Node) -> Result<Val> {
    let present = node.optional(0).and_then(|x| x.list()?.present);
    present.map_or_else(|| node.graph.scalar(DType::Bool, node.optional(0).is_some().into()), Ok)
}

/// Where a packed sequence holds each row of its tensors, once they are joined along an axis on which they have these
/// `lengths`. A row is all that lies at one position of that axis and of those before it.
fn packed_rows<'a>(lengths: Val<'a>, joined: &[Dim], axis: usize) -> Result<Val<'a>> {
    let (graph, total, outer) = (lengths.graph, &joined[axis], joined[..axis].iter().product::<Dim>());
    let ends = lengths.apply(Op::CumulativeSum(0))?;
    let zeros = graph.scalar(DType::I64, 0.0)?.broadcast(&[total + 1])?;
    let ones = graph.scalar(DType::I64, 1.0)?.broadcast(&lengths.dims())?;
    let owners = zeros.scatter(0, &[ends], ones, Combine::Add)?.apply(Op::CumulativeSum(0))?.slice(0, 0, total)?;
    let (length, start) = (lengths.gather(0, &[owners])?, (ends - lengths)?.gather(0, &[owners])?);
    let first_rows = (start * &(&outer - 1) + graph.iota(total)?)?;
    (graph.iota(outer)?.unsqueeze(1) * length + first_rows)?.flattened()
}

fn as_rows<'a>(x: Val<'a>, joined: &[Dim], axis: usize) -> Result<Val<'a>> {
    x.reshape([joined[..=axis].iter().product::<Dim>(), joined[axis + 1..].iter().product()])
}

pub(super) fn concat(node: Node) -> Result<Val> {
    let (graph, stacks) = (node.graph, node.flag("new_axis", false)?);
    let rank = node.declared_rank.and_then(|rank| rank.checked_sub(stacks.into()));
    let list = node.input(0)?.sequence()?.assuming_rank(rank);
    let known = list.sizes()?;
    let axis = import::axis(node.required_int("axis")?, known.len() + usize::from(stacks))?;
    if let Items::Listed(tensors) = &list.items {
        return if stacks { graph.stack(tensors, axis) } else { graph.concat(tensors, axis) };
    }
    let [elements, shapes] = list.verified()?.packed()?;
    let (table, varies) = (shapes.slice(1, 0, known.len())?, !stacks && known[axis].is_none());
    let mut sizes: Vec<_> = known.iter().flatten().cloned().collect();
    if known.contains(&None) {
        let largest = table.reduce(Reduction::Max, &[0], false)?.max(0.0)?;
        let is_joined = largest.positions(0)?.equal(if varies { axis as f64 } else { -1.0 })?;
        let whole = largest.replace(is_joined, table.reduce(Reduction::Sum, &[0], false))?;
        let message = "the tensors of the sequence differ in a size that they are not joined along";
        let read = whole.required(table.equal(largest)?.or(is_joined)?, message)?.to_sizes()?;
        sizes = known.iter().zip(read).map(|(known, read)| known.clone().unwrap_or(read)).collect();
    }
    if !varies {
        let stacked = elements.reshape([list.length()?].into_iter().chain(sizes))?.move_axis(0, axis)?;
        return if stacks { Ok(stacked) } else { stacked.merge(axis..axis + 2) };
    }
    if sizes[..axis].iter().all(|size| size.is(1)) {
        return elements.reshape(sizes);
    }
    as_rows(elements, &sizes, axis)?.gather(0, &[packed_rows(table.at(1, axis)?, &sizes, axis)?])?.reshape(sizes)
}

pub(super) fn split(node: Node) -> Result<Val> {
    let (graph, x) = (node.graph, node.input(0)?);
    let (axis, keeps) = (node.axis(x, 0)?, node.flag("keepdims", true)?);
    let size = x.size(axis)?;
    let Some(split) = node.optional(1) else { return unit_pieces(x, axis, keeps)?.held() };
    let is_list = matches!(split.dtype(), DType::I32 | DType::I64) && split.rank() <= 1;
    ensure!(is_list, "split must be an integer or a list of them, found {}", split.ty());
    let split = split.cast(DType::I64)?;
    if split.rank() == 1 {
        const MESSAGE: &str = "the lengths in split must not be negative, and must add up to the size of the axis";
        if let Some(lengths) = split.known_dims() {
            let is_negative = |length: &Dim| length.known_at_most(&Dim::fixed(-1));
            let total = lengths.iter().sum::<Dim>();
            ensure!(!total.known_to_differ(&size) && !lengths.iter().any(is_negative), "{MESSAGE}");
            // The reshape fails a run in which the sizes differ.
            return pieces(x.regroup(axis..axis + 1, &[total])?, axis, split)?.held();
        }
        let fits = split.reduce(Reduction::Sum, &[0], true)?.equal(&size)?;
        let negatives = split.less(0.0)?.cast(DType::I64)?.reduce(Reduction::Sum, &[0], true)?;
        return pieces(x, axis, split.required(fits.and(negatives.equal(0.0))?, MESSAGE)?)?.held();
    }
    let each = match split.known_ints().as_deref() {
        Some(&[1]) => return unit_pieces(x, axis, true)?.held(),
        Some(&[each @ ..=0]) => bail!("split is {each}, expected a positive length"),
        Some(&[each]) => Dim::fixed(each),
        _ => split.required(split.greater(0.0)?, "split must be positive")?.to_sizes()?.remove(0),
    };
    let count = size.ceil_div(&each);
    let lengths = match count.as_size().filter(|&count| count <= MOST_LISTED) {
        Some(count) => graph.sizes(&(0..count).map(|i| (&size - &each * i).at_most(&each)).collect::<Vec<_>>())?,
        None => (graph.size(DType::I64, &size) - (graph.iota(count)? * &each)?)?.min(&each)?,
    };
    pieces(x, axis, lengths)?.held()
}

/// One piece for each position of the axis.
fn unit_pieces(x: Val, axis: usize, keeps: bool) -> Result<List> {
    let (graph, count, mut sizes) = (x.graph, x.size(axis)?, x.dims());
    if let Some(count @ 1..=MOST_LISTED) = count.as_size() {
        let piece = |position: usize| if keeps { x.slice(axis, position, 1) } else { x.at(axis, position) };
        return List::of(graph, x.dtype(), (0..count).map(piece).collect::<Result<_>>()?);
    }
    sizes.splice(axis..=axis, keeps.then(|| 1.into()));
    let table = graph.sizes(&shape_row(sizes.clone()).collect::<Vec<_>>())?.broadcast(&[count, MAX_RANK.into()])?;
    Ok(packed(x.move_axis(axis, 0)?.flattened()?, table, sizes.into_iter().map(Some).collect()))
}

fn pieces<'a>(x: Val<'a>, axis: usize, lengths: Val<'a>) -> Result<List<'a>> {
    let (graph, sizes) = (x.graph, x.dims());
    if let Some(1..=MOST_LISTED) = lengths.count().as_size() {
        let mut end = Dim::fixed(0);
        let piece = |length: Dim| {
            end = &end + &length;
            x.slice(axis, &end - &length, length)
        };
        return List::of(graph, x.dtype(), lengths.to_sizes()?.into_iter().map(piece).collect::<Result<_>>()?);
    }
    let row = graph.sizes(&shape_row(sizes.clone()).collect::<Vec<_>>())?;
    let table = lengths.unsqueeze(1)?.where_else(row.positions(0)?.equal(axis as f64)?, row)?;
    let mut rows = as_rows(x, &sizes, axis)?;
    if !sizes[..axis].iter().all(|size| size.is(1)) {
        rows = rows.scatter(0, &[packed_rows(lengths, &sizes, axis)?], rows, Combine::Replace)?;
    }
    let known = sizes.into_iter().enumerate().map(|(other, size)| (other != axis).then_some(size));
    Ok(packed(rows.flattened()?, table, known.collect()))
}

fn packed<'a>(elements: Val<'a>, table: Val<'a>, sizes: Vec<Option<Dim>>) -> List<'a> {
    let (dtype, shapes) = (elements.dtype(), Shapes::Ranked(sizes));
    List::from_packed(Form { structure: Structure::Sequence, dtype, shapes, is_claimed: false }, [elements, table])
}
