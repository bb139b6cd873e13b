//! `Loop`, `Scan` and `SequenceMap`.

use std::{collections::BTreeMap, sync::Arc};

use axlane_ir::{DType, Dim, Origin, Structure};

use super::{
    Node, axis,
    bodies::{Outer, count_mentions, parameters},
    control::Results,
    ports::form_of,
    repeat::{Exit, Repeat},
    scope::Scope,
};
use crate::{
    error::Result,
    file::proto,
    graph::{Form, List, Shapes, Val},
};

/// A node's body, and where it stands.
pub(super) struct Looping<'s, 'm, 'g> {
    scope: &'s Scope<'m, 'g>,
    origin: &'s Arc<Origin>,
    body: &'m proto::Graph,
    outer: Outer<'m, 'g>,
}

impl<'s, 'm, 'g> Looping<'s, 'm, 'g> {
    pub(super) fn new(scope: &'s Scope<'m, 'g>, origin: &'s Arc<Origin>, body: &'m proto::Graph) -> Self {
        Self { scope, origin, body, outer: scope.outer(&[body]) }
    }

    /// Imports the body into the graph of `counter`.
    fn iterate<'b>(&self, counter: Val<'b>, captured: &[Val<'b>], arguments: &[Val<'b>]) -> Results<'b> {
        let results =
            self.scope.enter_with(counter.graph, self.origin, &self.outer, captured)?.add_body(self.body, arguments);
        counter.graph.set_origin(self.origin);
        results
    }

    /// The outer values, as `values` has them, and then those that the iterations take a part of each.
    fn captured<'a>(&'a self, values: &[Val<'a>], scanned: &[Val<'a>]) -> Vec<(&'a str, Val<'a>)> {
        self.outer.named(values).into_iter().chain(scanned.iter().map(|&x| ("scanned", x))).collect()
    }

    pub(super) fn general<'a>(&'a self, node: Node<'a>) -> Results<'a> {
        let (graph, initial, parameters) = (node.graph, node.inputs_from(2)?, parameters(self.body));
        let (count, outputs) = (initial.len(), &self.body.output);
        ensure!(parameters.len() == 2 + count, "the body has {} inputs, expected {}", parameters.len(), 2 + count);
        ensure!(outputs.len() > count, "the body has {} outputs, expected at least {}", outputs.len(), 1 + count);
        let limit = node.optional(0).map(|limit| scalar(limit, DType::I64, "the trip count")).transpose()?;
        let proceed = node.optional(1).map(|proceed| scalar(proceed, DType::Bool, "the condition")).transpose()?;
        // With a trip count alone, the standard has the body's condition ignored.
        let heeds_body = proceed.is_some() || limit.is_none();

        // A sequence that is only appended to need not be carried, which would copy all of it in each iteration.
        let mut mentions = BTreeMap::new();
        count_mentions(self.body, &mut mentions);
        let grows = |i: usize| {
            initial[i].sequence().is_ok()
                && only_appends(self.body, &mentions, &parameters[2 + i].name, &outputs[1 + i].name)
        };
        let (growing, carried): (Vec<_>, Vec<_>) = (0..count).partition(|&i| grows(i));
        let repeat = Repeat {
            limit: limit.map_or_else(|| graph.size(DType::I64, &i64::MAX.into()), Ok)?,
            proceed,
            initial: carried
                .iter()
                .map(|&i| with_declared_rank(initial[i], parameters[2 + i]))
                .collect::<Result<_>>()?,
            captured: self.captured(&self.outer.values, &[]),
        };
        let results = self.scope.repeat(self.origin, repeat, &mut |entry| {
            let inner = entry.counter.graph;
            let mut arguments = vec![entry.counter; 2 + count];
            arguments[1] = inner.scalar(DType::Bool, 1.0)?;
            for (argument, parameter) in arguments.iter_mut().zip(&parameters).take(2) {
                if super::dimensions(parameter).is_some_and(|sizes| sizes.len() == 1) {
                    *argument = argument.unsqueeze(0)?;
                }
            }
            carried.iter().zip(entry.carried).for_each(|(&i, x)| arguments[2 + i] = x);
            for &i in &growing {
                arguments[2 + i] = List::of(inner, initial[i].dtype(), Vec::new())?.held()?;
            }
            let Some(results) = self.iterate(entry.counter, &entry.captured, &arguments)? else { return Ok(None) };
            let proceed = heeds_body.then(|| scalar(results[0], DType::Bool, "the body's condition")).transpose()?;
            let scanned = results[1 + count..].iter().map(|x| x.tensor());
            let further = growing.iter().map(|&i| Ok(results[1 + i])).chain(scanned).collect::<Result<_>>()?;
            Ok(Some(Exit { proceed, carried: carried.iter().map(|&i| results[1 + i]).collect(), further }))
        })?;
        let Some(mut results) = results.map(Vec::into_iter) else { return Ok(None) };
        let mut last = initial.clone();
        carried.iter().zip(&mut results).for_each(|(&i, x)| last[i] = x);
        for (&i, added) in growing.iter().zip(&mut results) {
            last[i] = initial[i].sequence()?.followed_by(&added.sequence()?)?.held()?;
        }
        for (stacked, output) in results.zip(&outputs[1 + count..]) {
            last.push(declared_if_empty(stacked, output)?);
        }
        Ok(Some(last))
    }

    pub(super) fn scan<'a>(&'a self, node: Node<'a>) -> Results<'a> {
        let given = node.inputs_from(usize::from(node.opset < 9))?;
        given.iter().try_for_each(|x| x.tensor().map(drop))?;
        let count = node.positive("num_scan_inputs", None)?;
        let Some(states) = given.len().checked_sub(count).filter(|&states| states <= self.body.output.len()) else {
            bail!("num_scan_inputs is {count}, which does not fit {} inputs and the body's outputs", given.len());
        };
        let ((initial, inputs), outputs) = (given.split_at(states), self.body.output.len() - states);
        if node.opset < 9 {
            return self.scan_batch(node, initial, inputs);
        }
        let (axes, backwards) =
            (setting(node, "scan_input_axes", count)?, directions(node, "scan_input_directions", count)?);
        let leading = |((x, along), backwards): ((&Val<'a>, i64), bool)| {
            let x = x.move_axis(axis(along, x.rank())?, 0)?;
            if backwards { x.reversed(0) } else { Ok(x) }
        };
        let inputs = inputs.iter().zip(axes).zip(backwards).map(leading).collect::<Result<Vec<_>>>()?;
        let axes = setting(node, "scan_output_axes", outputs)?;
        let backwards = directions(node, "scan_output_directions", outputs)?;
        let Some(mut results) = self.scan_leading(&self.outer.values, initial, &inputs)? else { return Ok(None) };
        for ((x, along), backwards) in results[states..].iter_mut().zip(axes).zip(backwards) {
            *x = if backwards { x.reversed(0)? } else { *x }.move_axis(0, axis(along, x.rank())?)?;
        }
        Ok(Some(results))
    }

    /// Scans the first axis of `inputs`, in a graph that has the outer values as `outer`.
    fn scan_leading<'a>(&'a self, outer: &[Val<'a>], initial: &[Val<'a>], inputs: &[Val<'a>]) -> Results<'a> {
        let (limit, inputs) = common_length(inputs)?;
        let repeat =
            Repeat { limit, proceed: None, initial: initial.to_vec(), captured: self.captured(outer, &inputs) };
        self.scope.repeat(self.origin, repeat, &mut |entry| {
            let ((outer, inputs), mut arguments) = (entry.captured.split_at(outer.len()), entry.carried);
            for x in inputs {
                arguments.push(x.gather(0, &[entry.counter])?);
            }
            let Some(mut carried) = self.iterate(entry.counter, outer, &arguments)? else { return Ok(None) };
            carried.iter().try_for_each(|x| x.tensor().map(drop))?;
            Ok(Some(Exit { proceed: None, further: carried.split_off(initial.len()), carried }))
        })
    }

    /// In opset 8, everything has a leading batch axis, and each row may have a length of its own.
    fn scan_batch<'a>(&'a self, node: Node<'a>, initial: &[Val<'a>], inputs: &[Val<'a>]) -> Results<'a> {
        let (backwards, longest) = (directions(node, "directions", inputs.len())?, inputs[0].size(1)?);
        let lengths = node.optional(0).map(Val::tensor).transpose()?;
        let (limit, batched) = common_length(&[inputs, initial, lengths.as_slice()].concat())?;
        let repeat =
            Repeat { limit, proceed: None, initial: Vec::new(), captured: self.captured(&self.outer.values, &batched) };
        self.scope.repeat(self.origin, repeat, &mut |entry| {
            let (outer, batched) = entry.captured.split_at(self.outer.values.len());
            let mut row = batched.iter().map(|x| x.gather(0, &[entry.counter])).collect::<Result<Vec<_>>>()?;
            let length = row.pop_if(|_| lengths.is_some()).map_or(Ok(longest.clone()), Val::to_dim)?;
            let states = row.split_off(inputs.len());
            for (x, &backwards) in row.iter_mut().zip(&backwards) {
                let steps = x.regroup(0..1, std::slice::from_ref(&longest))?.slice(0, 0, &length)?;
                *x = if backwards { steps.reversed(0)? } else { steps };
            }
            let Some(results) = self.scan_leading(outer, &states, &row)? else { return Ok(None) };
            // Tied to the body's graph alone, as the scan's borrows end here.
            let mut further: Vec<_> = results.iter().map(|x| entry.counter.graph.val(x.value)).collect();
            for x in &mut further[states.len()..] {
                *x = x.pad_axis(0, [0.into(), &longest - x.size(0)?], 0.0)?;
            }
            Ok(Some(Exit { proceed: None, carried: Vec::new(), further }))
        })
    }

    pub(super) fn map<'a>(&'a self, node: Node<'a>) -> Results<'a> {
        let (graph, mut inputs) = (node.graph, node.all_inputs()?);
        let length = inputs[0].sequence()?.length()?;
        let mut limit = graph.size(DType::I64, &length)?;
        for (x, parameter) in inputs.iter_mut().zip(parameters(self.body)).filter(|(x, _)| x.is_list()) {
            let own = x.sequence()?.length()?;
            if own != length {
                limit = limit.required(limit.equal(&own)?, "the sequences differ in length")?;
            }
            *x = with_declared_rank(*x, parameter)?;
        }
        let repeat =
            Repeat { limit, proceed: None, initial: Vec::new(), captured: self.captured(&self.outer.values, &inputs) };
        self.scope.repeat(self.origin, repeat, &mut |entry| {
            let (outer, inputs) = entry.captured.split_at(self.outer.values.len());
            let arguments = inputs.iter().map(|&x| x.list().map_or(Ok(x), |list| list.at(entry.counter)));
            let Some(results) = self.iterate(entry.counter, outer, &arguments.collect::<Result<Vec<_>>>()?)? else {
                return Ok(None);
            };
            let further = results.into_iter().map(|x| List::of(x.graph, x.dtype(), vec![x])?.held());
            Ok(Some(Exit { proceed: None, carried: Vec::new(), further: further.collect::<Result<_>>()? }))
        })
    }
}

fn scalar<'a>(x: Val<'a>, dtype: DType, what: &str) -> Result<Val<'a>> {
    let fits = !x.is_list() && x.dtype() == dtype && !x.count().known_to_differ(&1.into());
    ensure!(fits, "{what} must be one {dtype}, found {:?}", Form::of(x));
    x.to_scalar()
}

/// An attribute with one number for each of `count` values, all 0 by default.
fn setting(node: Node, name: &str, count: usize) -> Result<Vec<i64>> {
    let values = node.ints(name)?.map_or_else(|| vec![0; count], <[_]>::to_vec);
    ensure!(values.len() == count, "attribute {name:?} has {} values, expected {count}", values.len());
    Ok(values)
}

fn directions(node: Node, name: &str, count: usize) -> Result<Vec<bool>> {
    let flags = setting(node, name, count)?;
    ensure!(flags.iter().all(|flag| matches!(flag, 0 | 1)), "attribute {name:?} is {flags:?}, expected 0s and 1s");
    Ok(flags.into_iter().map(|flag| flag == 1).collect())
}

/// The size of the tensors' first axis, in a run that fails unless they agree on it.
fn common_length<'a>(tensors: &[Val<'a>]) -> Result<(Val<'a>, Vec<Val<'a>>)> {
    let length = tensors[0].size(0)?;
    let agreeing = |x: &Val<'a>| {
        let own = x.size(0)?;
        ensure!(!own.known_to_differ(&length), "the scanned axes have the sizes {length} and {own}");
        x.regroup(0..1, std::slice::from_ref(&length))
    };
    Ok((tensors[0].graph.size(DType::I64, &length)?, tensors.iter().map(agreeing).collect::<Result<_>>()?))
}

/// Whether the body does nothing with the sequence `input` but append to it and return it as `output`.
fn only_appends(body: &proto::Graph, mentions: &BTreeMap<&str, usize>, input: &str, output: &str) -> bool {
    let (mut name, is_read_once) = (input, |name: &str| mentions.get(name) == Some(&1));
    for node in body.node.iter().filter(|node| node.domain.is_empty()) {
        let appends = match (node.op_type.as_str(), &node.input[..]) {
            ("Identity", [read]) | ("SequenceInsert", [read, _]) => read == name,
            ("SequenceInsert", [read, _, position]) => read == name && position.is_empty(),
            _ => false,
        };
        if let ([next], true) = (&node.output[..], appends && is_read_once(name)) {
            name = next;
        }
    }
    name == output && is_read_once(name)
}

/// Gives a sequence whose rank is not known the one that the body declares for it or its tensors.
fn with_declared_rank<'a>(x: Val<'a>, parameter: &proto::ValueInfo) -> Result<Val<'a>> {
    let (Some(mut list), Some(declared)) = (x.list(), form_of(parameter)?) else { return Ok(x) };
    // For a sequence, an empty shape is a common way to declare none.
    let is_meant = |sizes: &[_]| !sizes.is_empty() || declared.structure == Structure::Tensor;
    match (&list.form.shapes, &declared.shapes) {
        (Shapes::None, Shapes::Ranked(sizes)) if is_meant(sizes) => list.form.shapes = declared.shapes,
        (Shapes::Unknown, Shapes::Ranked(sizes)) if is_meant(sizes) => {
            (list.form.shapes, list.form.is_claimed) = (declared.shapes, true);
        }
        _ => return Ok(x),
    }
    list.held()
}

/// After no iteration, only the body's declaration can tell the sizes that its data decide.
fn declared_if_empty<'a>(stacked: Val<'a>, output: &proto::ValueInfo) -> Result<Val<'a>> {
    let mut sizes = stacked.dims();
    let (trips, declared) = (sizes[0].clone(), super::dimensions(output).unwrap_or_default());
    if declared.len() + 1 == sizes.len() {
        for (size, dim) in sizes[1..].iter_mut().zip(declared).filter(|(size, _)| size.as_fixed().is_none()) {
            if let Some(fixed @ 0..) = dim.dim_value {
                *size = trips.if_zero(Dim::fixed(fixed), &*size);
            }
        }
    }
    stacked.reshape(sizes)
}
