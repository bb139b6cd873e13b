//! Sequences and optional values, which exist only during an import. An optional tensor is a sequence of one or none.
//!
//! A scope knows each by a placeholder value that no instruction reads.

use axlane_ir::{DType, Dim, MAX_RANK, Op, Reduction, Structure, Value};
use axlane_tensor::Tensor;

use super::{Form, Graph, Shapes, Val, form::unwrapped};
use crate::{error::Result, import};

/// A longer list is packed, so that the work of one node stays bounded.
pub(crate) const MOST_LISTED: usize = 256;

#[derive(Clone)]
pub(crate) enum Items<V> {
    /// The length is known at import, and the tensors stay apart.
    Listed(Vec<V>),
    /// The elements and the shapes, as [`Structure::Sequence`] lays them out.
    Packed([V; 2]),
}

impl<V: Copy> Items<V> {
    fn map<W>(&self, convert: impl FnMut(V) -> W) -> Items<W> {
        match self {
            Self::Listed(tensors) => Items::Listed(tensors.iter().copied().map(convert).collect()),
            Self::Packed(parts) => Items::Packed(parts.map(convert)),
        }
    }
}

pub(super) type Held = (Form, Items<Value>, Option<Value>);

#[derive(Clone)]
pub(crate) struct List<'g> {
    pub(crate) graph: &'g Graph,
    pub(crate) form: Form,
    pub(crate) items: Items<Val<'g>>,
    /// A `bool` scalar, if the structure is optional.
    pub(crate) present: Option<Val<'g>>,
}

impl<'g> Val<'g> {
    pub(crate) fn is_list(self) -> bool {
        self.graph.lists.borrow().contains_key(&self.value)
    }

    pub(crate) fn list(self) -> Option<List<'g>> {
        let (graph, lists) = (self.graph, self.graph.lists.borrow());
        let ((form, items, present), val) = (lists.get(&self.value)?, |value| graph.val(value));
        Some(List { graph, form: form.clone(), items: items.map(val), present: present.map(val) })
    }

    pub(crate) fn tensor(self) -> Result<Self> {
        ensure!(!self.is_list(), "expected a tensor, found {:?}", Form::of(self));
        Ok(self)
    }

    pub(crate) fn sequence(self) -> Result<List<'g>> {
        let list = self.list().filter(|list| list.form.structure == Structure::Sequence);
        list.ok_or_else(|| failure!("expected a sequence, found {:?}", Form::of(self)))
    }

    /// What an optional value holds, which fails the run if it is empty. Anything else holds itself.
    pub(crate) fn unwrapped(self) -> Result<Self> {
        let Some((list, present)) = self.list().and_then(|list| Some((list.clone(), list.present?))) else {
            return Ok(self);
        };
        let form = Form { structure: Structure::Sequence, ..list.form.clone() };
        let mut content = List { form, present: None, ..list.clone() };
        if present.known_ints().as_deref() != Some(&[1]) {
            // On the length, since a check of an empty tensor would never run.
            let length =
                self.graph.size(DType::I64, &list.length()?)?.required(present, "the optional value is empty")?;
            let [elements, shapes] = list.packed()?;
            content.items = Items::Packed([elements, shapes.slice(0, 0, length.to_sizes()?.remove(0))?]);
        }
        match unwrapped(list.form.structure) {
            Structure::Tensor => content.at(self.graph.scalar(DType::I64, 0.0)?),
            _ => content.held(),
        }
    }

    /// The same value, in a run that fails unless all of `condition` holds.
    pub(crate) fn required(self, condition: Self, message: &str) -> Result<Self> {
        self.graph.apply(Op::Require(message.into()), &[self, condition])
    }
}

/// A row of the table of shapes.
pub(crate) fn shape_row(sizes: impl IntoIterator<Item = Dim>) -> impl Iterator<Item = Dim> {
    sizes.into_iter().chain(std::iter::repeat(Dim::fixed(-1))).take(MAX_RANK)
}

impl<'g> List<'g> {
    pub(crate) fn of(graph: &'g Graph, dtype: DType, tensors: Vec<Val<'g>>) -> Result<Self> {
        let mut shapes = Shapes::None;
        for tensor in &tensors {
            ensure!(tensor.tensor()?.dtype() == dtype, "a sequence of {dtype} cannot hold {}", tensor.ty());
            shapes = shapes.join(&Shapes::of(*tensor));
        }
        let (form, is_long) =
            (Form { structure: Structure::Sequence, dtype, shapes, is_claimed: false }, tensors.len() > MOST_LISTED);
        let list = Self { graph, form, items: Items::Listed(tensors), present: None };
        Ok(if is_long { Self::from_packed(list.form.clone(), list.packed()?) } else { list })
    }

    pub(crate) fn from_packed(form: Form, parts: [Val<'g>; 2]) -> Self {
        Self { graph: parts[0].graph, form, items: Items::Packed(parts), present: None }
    }

    /// An optional value that holds `x`, or `x` itself if it is one.
    pub(crate) fn wrapping(x: Val<'g>) -> Result<Self> {
        let (structure, list) = match x.list() {
            Some(list) if list.present.is_some() => return Ok(list),
            Some(list) => (Structure::OptionalSequence, list),
            None => (Structure::OptionalTensor, Self::of(x.graph, x.dtype(), vec![x])?),
        };
        Ok(Self { form: Form { structure, ..list.form }, present: Some(x.graph.scalar(DType::Bool, 1.0)?), ..list })
    }

    /// Its placeholder.
    pub(crate) fn held(self) -> Result<Val<'g>> {
        let placeholder = self.graph.literal(Tensor::zeros(self.form.dtype, &[0])?)?;
        let held = (self.form, self.items.map(|x| x.value), self.present.map(|x| x.value));
        self.graph.lists.borrow_mut().insert(placeholder.value, held);
        Ok(placeholder)
    }

    pub(crate) fn length(&self) -> Result<Dim> {
        match &self.items {
            Items::Listed(tensors) => Ok(tensors.len().into()),
            Items::Packed([_, shapes]) => shapes.size(0),
        }
    }

    /// The elements and the table of shapes.
    pub(crate) fn packed(&self) -> Result<[Val<'g>; 2]> {
        let (graph, tensors) = match &self.items {
            Items::Listed(tensors) => (self.graph, tensors),
            Items::Packed(parts) => return Ok(*parts),
        };
        let elements = match &tensors.iter().map(|x| x.flattened()).collect::<Result<Vec<_>>>()?[..] {
            [] => graph.literal(Tensor::zeros(self.form.dtype, &[0])?)?,
            vectors => graph.concat(vectors, 0)?,
        };
        let rows: Vec<_> = tensors.iter().flat_map(|x| shape_row(x.dims())).collect();
        Ok([elements, graph.sizes(&rows)?.reshape([tensors.len(), MAX_RANK])?])
    }

    /// The same list, in a run that fails unless its tensors have the shapes that were declared.
    pub(crate) fn verified(&self) -> Result<Self> {
        let (Shapes::Ranked(sizes), true) = (&self.form.shapes, self.form.is_claimed) else { return Ok(self.clone()) };
        let [elements, shapes] = self.packed()?;
        let bound = |open: i64| {
            let row = shape_row(sizes.iter().map(|size| size.clone().unwrap_or(open.into())));
            self.graph.sizes(&row.collect::<Vec<_>>())
        };
        let fits = shapes.greater_equal(bound(0))?.and(shapes.less_equal(bound(i64::MAX)))?;
        let message = format!("a tensor of the {:?} does not have that shape", self.form);
        // Where all sizes are known, nothing reads the table.
        let elements = if sizes.contains(&None) { elements } else { elements.required(fits, &message)? };
        let items = Items::Packed([elements, shapes.required(fits, &message)?]);
        Ok(Self { form: Form { is_claimed: false, ..self.form.clone() }, items, ..self.clone() })
    }

    /// What is known of the size of each axis of its tensors.
    pub(crate) fn sizes(&self) -> Result<&[Option<Dim>]> {
        match &self.form.shapes {
            Shapes::Ranked(sizes) => Ok(sizes),
            _ => bail!("the tensors of the sequence must have one rank that is known or declared"),
        }
    }

    /// The tensors and the place among `extra` more than them, if both are known at import.
    fn listed_place(&self, position: Val, extra: usize) -> Result<Option<(&[Val<'g>], usize)>> {
        let is_index = matches!(position.tensor()?.dtype(), DType::I32 | DType::I64);
        ensure!(is_index, "the position must be an i32 or an i64, found {}", position.ty());
        let (Items::Listed(tensors), Some(known)) = (&self.items, position.to_scalar()?.known_ints()) else {
            return Ok(None);
        };
        let place = if extra == 1 && known[0] == tensors.len() as i64 {
            Ok(tensors.len())
        } else {
            import::axis(known[0], tensors.len())
        };
        let outside = |_| failure!("position {} is out of range for a sequence of {}", known[0], tensors.len());
        Ok(Some((tensors, place.map_err(outside)?)))
    }

    /// `position` counted from the start, in a run that fails unless it is below `extra` more than the length.
    fn place(&self, position: Val<'g>, extra: usize) -> Result<Val<'g>> {
        let (position, length) = (position.to_scalar()?.cast(DType::I64)?, self.length()?);
        let place = position.replace(position.less(0.0)?, position + &length)?;
        let fits = place.greater_equal(0.0)?.and(place.less(&(length + extra as i64)))?;
        place.required(fits, "the position is out of range for the sequence")
    }

    /// The number of elements in the tensors before `place`, as a vector of one.
    fn start(table: Val<'g>, place: Val<'g>) -> Result<Val<'g>> {
        let counts = table.abs()?.reduce(Reduction::Product, &[1], false)?;
        counts.where_else(counts.positions(0)?.less(place)?, 0.0)?.reduce(Reduction::Sum, &[0], true)
    }

    pub(crate) fn at(&self, position: Val<'g>) -> Result<Val<'g>> {
        if let Some((tensors, place)) = self.listed_place(position, 0)? {
            return Ok(tensors[place]);
        }
        let (sizes, [elements, shapes]) = (self.sizes()?, self.verified()?.packed()?);
        if let Some(each) = sizes.iter().cloned().collect::<Option<Vec<_>>>() {
            return elements.reshape([self.length()?].into_iter().chain(each))?.gather(0, &[position.to_scalar()?]);
        }
        let (table, place) = (shapes.slice(1, 0, sizes.len())?, self.place(position, 0)?);
        let read = self.graph.concat(&[Self::start(table, place)?, table.gather(0, &[place])?], 0)?.to_sizes()?;
        let own: Vec<_> = sizes.iter().zip(&read[1..]).map(|(known, read)| known.as_ref().unwrap_or(read)).collect();
        elements.slice(0, &read[0], own.iter().copied().product::<Dim>())?.reshape(own)
    }

    /// As `at`. Where the list does not tell the rank, a run fails unless the tensor has this one.
    pub(crate) fn at_of_rank(&self, position: Val<'g>, rank: Option<usize>) -> Result<Val<'g>> {
        let (Shapes::Unknown, Some(rank), None) = (&self.form.shapes, rank, self.listed_place(position, 0)?) else {
            return self.at(position);
        };
        let ([elements, shapes], place) = (self.packed()?, self.place(position, 0)?);
        let row = shapes.gather(0, &[place])?;
        let fits = row.greater_equal(0.0)?.equal(row.positions(0)?.less(rank as f64))?;
        let read = self.graph.concat(&[Self::start(shapes, place)?, row.slice(0, 0, rank)?], 0)?;
        let read = read.required(fits, &format!("the tensor does not have the declared rank {rank}"))?.to_sizes()?;
        elements.slice(0, &read[0], read[1..].iter().product::<Dim>())?.reshape(&read[1..])
    }

    /// The same list, with a claim that its tensors have this rank unless theirs is known.
    pub(crate) fn assuming_rank(mut self, rank: Option<usize>) -> Self {
        if let (Shapes::Unknown, Items::Packed(_), Some(rank)) = (&self.form.shapes, &self.items, rank) {
            (self.form.shapes, self.form.is_claimed) = (Shapes::Ranked(vec![None; rank]), true);
        }
        self
    }

    /// The tensors before `place`, and those from it on.
    fn cut(&self, place: Val<'g>) -> Result<[Self; 2]> {
        let [elements, shapes] = self.packed()?;
        let cuts = self.graph.concat(&[Self::start(shapes, place)?, place.unsqueeze(0)?], 0)?.to_sizes()?;
        let before = |x: Val<'g>, cut: &Dim| x.slice(0, 0, cut);
        let after = |x: Val<'g>, cut: &Dim| x.slice(0, cut, x.size(0)? - cut);
        let halves = [
            [before(elements, &cuts[0])?, before(shapes, &cuts[1])?],
            [after(elements, &cuts[0])?, after(shapes, &cuts[1])?],
        ];
        Ok(halves.map(|parts| Self::from_packed(self.form.clone(), parts)))
    }

    pub(crate) fn followed_by(&self, other: &Self) -> Result<Self> {
        let Some(form) = self.form.join(&other.form) else {
            bail!("a sequence of {} cannot hold {}", self.form.dtype, other.form.dtype);
        };
        match (&self.items, &other.items) {
            (Items::Listed(a), Items::Listed(b)) => Self::of(self.graph, form.dtype, [&a[..], b].concat()),
            (Items::Listed(none), _) if none.is_empty() => Ok(other.clone()),
            _ => {
                let (a, b) = (self.packed()?, other.packed()?);
                let joined = |part: usize| self.graph.concat(&[a[part], b[part]], 0);
                Ok(Self::from_packed(form, [joined(0)?, joined(1)?]))
            }
        }
    }

    /// With `tensor` at `position`, or else at the end.
    pub(crate) fn inserting(&self, tensor: Val<'g>, position: Option<Val<'g>>) -> Result<Self> {
        let one = Self::of(self.graph, self.form.dtype, vec![tensor])?;
        let Some(position) = position else { return self.followed_by(&one) };
        if let Some((tensors, place)) = self.listed_place(position, 1)? {
            return Self::of(self.graph, self.form.dtype, [&tensors[..place], &[tensor], &tensors[place..]].concat());
        }
        let [before, after] = self.cut(self.place(position, 1)?)?;
        before.followed_by(&one)?.followed_by(&after)
    }

    pub(crate) fn erasing(&self, position: Val<'g>) -> Result<Self> {
        if let Some((tensors, place)) = self.listed_place(position, 0)? {
            return Self::of(self.graph, self.form.dtype, [&tensors[..place], &tensors[place + 1..]].concat());
        }
        let place = self.place(position, 0)?;
        self.cut(place)?[0].followed_by(&self.cut((place + 1.0)?)?[1])
    }
}
