//! Building a `Loop` instruction from a function that adds one iteration to a graph.

use std::sync::Arc;

use axlane_ir::{DType, Dim, Op, Origin, Structure, Symbol, Type};

use super::{
    bodies::{Captures, finished},
    control::Results,
    scope::Scope,
};
use crate::{
    error::Result,
    graph::{Form, Graph, Val},
};

pub(crate) struct Repeat<'a> {
    /// An `i64` scalar.
    pub(crate) limit: Val<'a>,
    /// A `bool` scalar; true by default.
    pub(crate) proceed: Option<Val<'a>>,
    pub(crate) initial: Vec<Val<'a>>,
    pub(crate) captured: Vec<(&'a str, Val<'a>)>,
}

/// What an iteration starts with.
pub(crate) struct Entry<'b> {
    pub(crate) counter: Val<'b>,
    pub(crate) carried: Vec<Val<'b>>,
    pub(crate) captured: Vec<Val<'b>>,
}

/// What an iteration ends with.
pub(crate) struct Exit<'b> {
    /// A `bool` scalar; true by default.
    pub(crate) proceed: Option<Val<'b>>,
    pub(crate) carried: Vec<Val<'b>>,
    /// Over the iterations, tensors are stacked and sequences are joined.
    pub(crate) further: Vec<Val<'b>>,
}

/// Gives `None` if a failure that has been reported stands in its way.
pub(crate) type Body<'a> = dyn for<'b> FnMut(Entry<'b>) -> Result<Option<Exit<'b>>> + 'a;

fn surely_holds(condition: Option<Val>) -> bool {
    condition.is_none_or(|condition| condition.known_ints().as_deref() == Some(&[1]))
}

fn or_true<'a>(graph: &'a Graph, condition: Option<Val<'a>>) -> Result<Val<'a>> {
    condition.map_or_else(|| graph.scalar(DType::Bool, 1.0), Ok)
}

impl Scope<'_, '_> {
    /// The last carried values, then the further ones.
    ///
    /// The body is first imported as if the carried values kept their sizes, and again without each that does not.
    pub(super) fn repeat<'a>(&self, origin: &Arc<Origin>, repeat: Repeat<'a>, body: &mut Body<'_>) -> Results<'a> {
        let (graph, mark) = (repeat.limit.graph, self.importer.mark());
        let captures = Captures::new(graph, repeat.captured.iter().copied())?;
        let mut forms: Vec<_> = repeat.initial.iter().map(|&x| Form::of(x)).collect();
        let mut is_first = true;
        loop {
            if !std::mem::take(&mut is_first) && !self.importer.start_over(&mark, self.depth > 0)? {
                return Ok(None);
            }
            let (inner, mut defines) = (graph.repeated(), Vec::new());
            let types: Vec<_> = forms.iter().flat_map(|form| form.types(graph, &mut defines)).collect();
            inner.set_origin(origin);
            let exit = match entry(&inner, &forms, &types, &captures).and_then(&mut *body) {
                Ok(Some(exit)) if !self.importer.has_failed_since(&mark) => exit,
                // Sizes that do not hold in every iteration may be the cause.
                failure => {
                    let open: Vec<_> = forms.iter().map(|form| form.clone().forgetting(&|_| true)).collect();
                    if std::mem::replace(&mut forms, open) == forms {
                        return failure.map(|_| None);
                    }
                    continue;
                }
            };
            let is_inner = inner.inner_sizes(&defines);
            let widen = |(form, &next): (&Form, &Val)| {
                let next = Form::of(next).forgetting(&is_inner);
                form.join(&next).ok_or_else(|| {
                    failure!("a carried value goes from {form:?} to {next:?}, but must keep its element type and rank")
                })
            };
            let widened = forms.iter().zip(&exit.carried).map(widen).collect::<Result<Vec<_>>>()?;
            if std::mem::replace(&mut forms, widened) == forms {
                inner.set_origin(origin);
                return Settled { inner: &inner, forms, types, defines }.close(&repeat, &captures, &exit).map(Some);
            }
        }
    }
}

fn entry<'b>(inner: &'b Graph, forms: &[Form], types: &[Type], captures: &Captures) -> Result<Entry<'b>> {
    let counter = inner.build(|asm| asm.input("iteration", Type::fixed(DType::I64, &[])))?;
    let declare = |(index, ty): (usize, &Type)| inner.build(|asm| asm.input(&format!("carried_{index}"), ty.clone()));
    let mut parts = types.iter().enumerate().map(declare).collect::<Result<Vec<_>>>()?.into_iter();
    let carried = forms.iter().map(|form| form.assemble(&mut parts)).collect::<Result<_>>()?;
    let captured = captures.declare(inner)?;
    inner.vary_random_state(counter)?;
    Ok(Entry { counter, carried, captured })
}

/// A body whose carried values end in the forms that they start with.
struct Settled<'b> {
    inner: &'b Graph,
    forms: Vec<Form>,
    /// Of the parts of the carried values.
    types: Vec<Type>,
    defines: Vec<Symbol>,
}

impl<'b> Settled<'b> {
    fn close<'a>(self, repeat: &Repeat<'a>, captures: &Captures<'a>, exit: &Exit<'b>) -> Result<Vec<Val<'a>>> {
        let Self { inner, mut forms, types: mut results, mut defines } = self;
        let (graph, carried) = (repeat.limit.graph, results.len());
        let mut operands = vec![repeat.limit, or_true(graph, repeat.proceed)?];
        let mut outputs = vec![or_true(inner, exit.proceed)?];
        for ((form, &first), &next) in forms.iter().zip(&repeat.initial).zip(&exit.carried) {
            operands.extend(form.parts(first)?);
            outputs.extend(form.parts(next)?);
        }
        operands.extend(captures.operands());
        for &x in &exit.further {
            outputs.extend(if x.is_list() { x.sequence()?.packed()?.to_vec() } else { vec![x.unsqueeze(0)?] });
        }

        let is_inner = inner.inner_sizes(&defines);
        forms.extend(exit.further.iter().map(|&x| Form::of(x).forgetting(&is_inner)));
        let runs_to_limit = surely_holds(repeat.proceed) && surely_holds(exit.proceed);
        let limit = repeat.limit.known_dims().filter(|_| runs_to_limit).map(|limit| limit[0].at_least(0));
        // A huge limit stands for none.
        let known_trips = limit.filter(|limit| limit.as_fixed().is_none_or(|limit| limit < i32::MAX.into()));
        let mut trips = known_trips.clone();
        for part in &outputs[1 + carried..] {
            let size = |(axis, size): (usize, Dim)| match (axis, &known_trips) {
                _ if is_inner(&size) => graph.open_size(&mut defines),
                (1.., _) => size,
                (0, Some(trips)) => size * trips,
                (0, None) if size.is(1) => trips.get_or_insert_with(|| graph.open_size(&mut defines)).clone(),
                (0, None) => graph.open_size(&mut defines),
            };
            results.push(Type::new(part.dtype(), part.dims().into_iter().enumerate().map(size)));
        }

        let op = Op::Loop { body: Arc::new(finished(inner, &outputs)?), carried, results, defines };
        let mut parts = graph.push(op, &operands)?.into_iter();
        let mut values = forms.iter().map(|form| form.assemble(&mut parts)).collect::<Result<Vec<_>>>()?;
        for (last, next) in values.iter_mut().zip(&exit.carried) {
            // The loop gives what its body does, even if it started with an optional value.
            if next.list().is_none_or(|list| list.form.structure == Structure::Sequence) {
                *last = last.unwrapped()?;
            }
        }
        Ok(values)
    }
}
