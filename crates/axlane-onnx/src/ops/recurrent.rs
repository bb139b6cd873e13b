//! Recurrences, written out one step at a time.

use axlane_ir::{DType, Dim, UnaryFn};

use super::attention::{repeat_heads, split_heads, with_scale};
use crate::{error::Result, graph::Val, import::Node};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cell {
    Plain,
    Gru,
    Lstm,
}

/// One direction of a recurrent layer. Its tensors have no axis for the direction.
struct Layer<'a> {
    cell: Cell,
    hidden: Dim,
    recurrence: Val<'a>,
    recurrence_bias: Option<Val<'a>>,
    peepholes: Option<Val<'a>>,
    activations: Vec<UnaryFn>,
    clip: Option<f64>,
    /// `linear_before_reset` of a GRU, or `input_forget` of an LSTM.
    variant: bool,
}

impl<'a> Layer<'a> {
    fn activate(&self, which: usize, x: Result<Val<'a>>) -> Result<Val<'a>> {
        let x = x?;
        self.clip.map_or(Ok(x), |clip| x.clamp(-clip, clip))?.unary(self.activations[which])
    }

    /// The part of `h`'s projection that feeds `count` gates from gate `first`.
    fn project(&self, h: Val<'a>, first: usize, count: usize) -> Result<Val<'a>> {
        let rows = |x: Val<'a>| x.slice(0, &self.hidden * first, &self.hidden * count);
        let product = h.contract(rows(self.recurrence)?, ["bh", "gh", "bg"])?;
        self.recurrence_bias.map_or(Ok(product), |bias| product + rows(bias))
    }

    /// The next hidden and cell states, from the input's projection.
    fn step(&self, x: Val<'a>, [h, c]: [Val<'a>; 2]) -> Result<[Val<'a>; 2]> {
        let gate = |all: Val<'a>, index: usize| all.slice(all.rank() - 1, &self.hidden * index, &self.hidden);
        match self.cell {
            Cell::Plain => Ok([self.activate(0, x + self.project(h, 0, 1))?, c]),
            Cell::Gru => {
                let gates = self.activate(0, x.slice(1, 0, &self.hidden * 2)? + self.project(h, 0, 2))?;
                let (update, reset) = (gate(gates, 0)?, gate(gates, 1)?);
                let recalled =
                    if self.variant { reset * self.project(h, 2, 1) } else { self.project((reset * h)?, 2, 1) };
                let candidate = self.activate(1, gate(x, 2)? + recalled)?;
                Ok([((1.0 - update) * candidate + (update * h)?)?, c])
            }
            Cell::Lstm => {
                // The gates are stored in the order input, output, forget, cell.
                let sums = (x + self.project(h, 0, 4))?;
                let open = |index, c: Val<'a>| {
                    let sum = gate(sums, index)?;
                    self.activate(0, self.peepholes.map_or(Ok(sum), |peepholes| sum + c * gate(peepholes, index)))
                };
                let input = open(0, c)?;
                let forget = if self.variant { 1.0 - input } else { open(2, c) };
                let c = (forget * c + (input * self.activate(1, gate(sums, 3)))?)?;
                Ok([(open(1, c) * c.unary(self.activations[2])?)?, c])
            }
        }
    }
}

fn activations(node: Node, cell: Cell, directions: usize) -> Result<Vec<Vec<UnaryFn>>> {
    let defaults: &[_] = match cell {
        Cell::Plain => &[UnaryFn::Tanh],
        Cell::Gru => &[UnaryFn::Sigmoid, UnaryFn::Tanh],
        Cell::Lstm => &[UnaryFn::Sigmoid, UnaryFn::Tanh, UnaryFn::Tanh],
    };
    let Some(names) = node.texts("activations")? else { return Ok(vec![defaults.to_vec(); directions]) };
    ensure!(names.len() >= directions * defaults.len(), "expected {} activations", directions * defaults.len());
    let function = |name: &String| match name.to_ascii_lowercase().as_str() {
        lower @ ("relu" | "tanh" | "sigmoid" | "softplus") => UnaryFn::from_name(lower),
        _ => None,
    };
    let supported = |name| function(name).ok_or_else(|| failure!("the activation {name:?} is not supported"));
    // None of those that are supported has parameters.
    node.ignore(&["activation_alpha", "activation_beta"]);
    names.chunks(defaults.len()).map(|names| names.iter().map(supported).collect()).collect()
}

pub(super) fn layer<'a>(node: Node<'a>, cell: Cell) -> Result<Vec<Val<'a>>> {
    let ([input, weights, recurrence], graph) = (node.inputs()?, node.graph);
    let batch_first = node.flag("layout", false)?;
    let swapped = |x: Val<'a>| if batch_first { x.move_axis(0, 1) } else { Ok(x) };
    let x = swapped(input.widened()?)?;
    let ([length, batch, _], [_, gates, hidden]) = (x.shape()?, recurrence.shape()?);
    let declared = node.optional_int("hidden_size")?;
    ensure!(declared.is_none_or(|size| !hidden.known_to_differ(&size.into())), "hidden_size is not {hidden}");
    let backwards: &[bool] = match node.choice("direction", &["forward", "reverse", "bidirectional"])? {
        "forward" => &[false],
        "reverse" => &[true],
        _ => &[false, true],
    };
    let variant = match cell {
        Cell::Plain => false,
        Cell::Gru => node.int("linear_before_reset", 0)? != 0,
        Cell::Lstm => node.flag("input_forget", false)?,
    };
    let zeros = graph.scalar(x.dtype(), 0.0)?.broadcast(&[batch, hidden.clone()])?;
    let mut results = [Vec::new(), Vec::new(), Vec::new()];
    for (direction, (&backward, activations)) in
        backwards.iter().zip(activations(node, cell, backwards.len())?).enumerate()
    {
        let own = |all: Val<'a>| all.widened()?.at(0, direction);
        let bias = |half: usize| node.optional(3).map(|bias| own(bias)?.slice(0, &gates * half, &gates)).transpose();
        let layer = Layer {
            cell,
            hidden: hidden.clone(),
            recurrence: own(recurrence)?,
            recurrence_bias: bias(1)?,
            peepholes: node.optional(7).map(|peepholes| own(peepholes)?.flattened()).transpose()?,
            activations,
            clip: node.optional_float("clip")?,
            variant,
        };
        let projected = x.contract(own(weights)?, ["tbi", "gi", "tbg"])?;
        let projected = bias(0)?.map_or(Ok(projected), |bias| projected + bias)?;
        let initial = |index| node.optional(index).map_or(Ok(zeros), |state| own(swapped(state)?));
        let (mut state, steps) = ([initial(5)?, initial(6)?], graph.unroll(&length)?);
        let mut outputs = vec![zeros; steps];
        for time in (0..steps).map(|step| if backward { steps - 1 - step } else { step }) {
            let next = layer.step(projected.at(0, time)?, state)?;
            let within = node.optional(4).map(|lengths| lengths.along(0, 2)?.greater(time as f64)).transpose()?;
            let or_else = |new: Val<'a>, old| within.map_or(Ok(new), |within| new.where_else(within, old));
            outputs[time] = or_else(next[0], zeros)?;
            state = [or_else(next[0], state[0])?, or_else(next[1], state[1])?];
        }
        results[0].push(graph.stack(&outputs, 0)?);
        (1..3).for_each(|part| results[part].push(state[part - 1]));
    }
    let all = graph.stack(&results[0], 1)?;
    let mut outputs = vec![if batch_first { all.move_axis(2, 0)? } else { all }];
    for last in &results[1..if cell == Cell::Lstm { 3 } else { 2 }] {
        outputs.push(swapped(graph.stack(last, 0)?)?);
    }
    outputs.into_iter().map(|output| output.cast(input.dtype())).collect()
}

pub(super) fn linear_attention<'a>(node: Node<'a>) -> Result<Vec<Val<'a>>> {
    let ([input, keys, values], graph) = (node.inputs()?, node.graph);
    node.ignore(&["chunk_size"]);
    let (query_heads, key_heads) = (node.positive("q_num_heads", None)?, node.positive("kv_num_heads", None)?);
    let heads = if node.int("v_num_heads", 0)? == 0 { key_heads } else { node.positive("v_num_heads", None)? };
    let readers = Dim::from(query_heads.max(heads));
    let split = |x: Val<'a>, heads| split_heads(x.cast(DType::F32)?, heads);
    let scale = node.optional_float("scale")?.filter(|&scale| scale != 0.0);
    let (queries, scale) = with_scale(repeat_heads(split(input, query_heads)?, 1, &readers)?, scale)?;
    let (keys, values) = (repeat_heads(split(keys, key_heads)?, 1, &heads.into())?, split(values, heads)?);
    let rule = node.choice("update_rule", &["gated_delta", "linear", "gated", "delta"])?;
    let (decay, rate) = (node.optional(4), node.optional(5));
    ensure!(
        decay.is_some() == rule.contains("gated"),
        "the rule {rule:?} does not go with the presence or absence of decay"
    );
    ensure!(
        rate.is_some() == rule.contains("delta"),
        "the rule {rule:?} does not go with the presence or absence of beta"
    );
    let decay = decay.map(|decay| split(decay, heads)?.exp()).transpose()?;
    let [batch, _, length, key_width] = keys.shape()?;
    let start = node.optional(3).map_or_else(|| graph.scalar(input.dtype(), 0.0), Ok)?;
    let mut state = start.cast(DType::F32)?.broadcast(&[batch, heads.into(), key_width, values.size(3)?])?;
    let no_steps = |like: Val<'a>| like.unsqueeze(1)?.slice(1, 0, 0);
    let read = |state: Val<'a>| repeat_heads(state, 1, &readers);
    let (mut outputs, mut states) = (vec![no_steps(read(state)?.at(2, 0)?)?], vec![no_steps(state)?]);
    for time in 0..graph.unroll(&length)? {
        let (key, mut value) = (keys.at(2, time)?, values.at(2, time)?);
        if let Some(decay) = decay {
            state = (state * decay.at(2, time)?.unsqueeze(3))?;
        }
        if let Some(rate) = rate {
            let surprise = value - key.contract(state, ["bhk", "bhkv", "bhv"]);
            value = (surprise * rate.cast(DType::F32)?.at(1, time)?.unsqueeze(2)?)?;
        }
        state = (state + key.unsqueeze(3)? * value.unsqueeze(2))?;
        states.push(state.unsqueeze(1)?);
        outputs.push(queries.slice(2, time, 1)?.contract(read(state)?, ["bhtk", "bhkv", "bthv"])?);
    }
    let output = (graph.concat(&outputs, 1)? * scale)?.merge(2..4)?.cast(input.dtype())?;
    Ok(vec![output, state.cast(start.dtype())?, graph.concat(&states, 1)?.cast(start.dtype())?])
}
