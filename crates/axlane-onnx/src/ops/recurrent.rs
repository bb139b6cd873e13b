//! Recurrent layers, and linear attention.

use axlane_ir::{Cell, DType, Dim, Op, Real, UnaryFn};

use super::{
    activations::named,
    attention::{repeat_heads, split_heads, with_scale},
    indexing::reversed_within,
};
use crate::{
    error::Result,
    graph::Val,
    import::{Exit, Node, Repeat},
};

/// Those that the standard allows, each with the number of its parameters.
const ACTIVATIONS: [(&str, usize); 11] = [
    ("Relu", 0),
    ("Tanh", 0),
    ("Sigmoid", 0),
    ("Softplus", 0),
    ("Softsign", 0),
    ("LeakyRelu", 1),
    ("ThresholdedRelu", 1),
    ("Elu", 1),
    ("Affine", 2),
    ("ScaledTanh", 2),
    ("HardSigmoid", 2),
];

#[derive(Clone, Copy)]
struct Activation {
    name: &'static str,
    alpha: Option<f32>,
    beta: Option<f32>,
}

/// Those of all directions. Each takes the next of the parameters that it needs.
fn activations(node: Node, cell: Cell, directions: usize) -> Result<Vec<Activation>> {
    let usual =
        || cell.default_activations().repeat(directions).iter().map(|function| function.name().to_owned()).collect();
    let (names, count) =
        (node.texts("activations")?.unwrap_or_else(usual), directions * cell.default_activations().len());
    ensure!(names.len() >= count, "expected {count} activations");
    let list = |name| Result::Ok(node.floats(name)?.unwrap_or_default().iter().copied());
    let (mut alphas, mut betas) = (list("activation_alpha")?, list("activation_beta")?);
    let activation = |given: &String| {
        let found = ACTIVATIONS.iter().find(|known| known.0.eq_ignore_ascii_case(given));
        let &(name, parameters) = found.ok_or_else(|| failure!("the activation {given:?} is not supported"))?;
        Ok(Activation {
            name,
            alpha: (parameters > 0).then(|| alphas.next()).flatten(),
            beta: (parameters > 1).then(|| betas.next()).flatten(),
        })
    };
    names.iter().map(activation).collect()
}

/// What [`Op::Recurrent`] gives. For activations that it lacks, its steps are a loop.
fn recur<'a>(
    node: Node<'a>,
    cell: Cell,
    activations: &[Activation],
    clip: f64,
    operands: &[Val<'a>],
) -> Result<Val<'a>> {
    let plain = |own: &Activation| {
        ACTIVATIONS[..4].contains(&(own.name, 0)).then(|| UnaryFn::from_name(&own.name.to_ascii_lowercase()))?
    };
    if let Some(activations) = activations.iter().map(plain).collect() {
        return node.graph.apply(Op::Recurrent { cell, activations, clip: Real(clip) }, operands);
    }
    let (limit, captured) =
        (node.graph.size(DType::I64, &operands[0].size(0)?)?, operands.iter().map(|&x| ("operand", x)).collect());
    let results = node.repeat(Repeat { limit, proceed: None, initial: vec![operands[3]], captured }, &mut |entry| {
        let mut inputs = [vec![entry.counter], entry.captured].concat();
        inputs[4] = entry.carried[0];
        let function = |which: usize, x| {
            let Activation { name, alpha, beta } = activations[which];
            named(name, x, &|setting, usual| {
                Ok((if setting == "alpha" { alpha } else { beta }).unwrap_or(usual).into())
            })
        };
        let next = step(cell, &function, clip, &inputs)?;
        Ok(Some(Exit { proceed: None, carried: vec![next], further: vec![next] }))
    })?;
    results[1].move_axis(0, 1)
}

/// The next state, from the time and the operands of an [`Op::Recurrent`]. `function` applies the cell's `f`, `g` or `k`.
pub(crate) fn step<'a>(
    cell: Cell,
    function: &dyn Fn(usize, Val<'a>) -> Result<Val<'a>>,
    clip: f64,
    inputs: &[Val<'a>],
) -> Result<Val<'a>> {
    let (x, weights, bias, state) = (inputs[1].gather(0, &[inputs[0]])?, inputs[2], inputs[3], inputs[4]);
    let (h, hidden) = (state.at(0, 0)?, weights.size(1)?);
    let part = |all: Val<'a>, axis: usize, gate: usize| all.slice(axis, &hidden * gate, &hidden);
    let project = |h: Val<'a>, gate| h.contract(part(weights, 0, gate)?, ["bh", "gh", "bg"]) + part(bias, 0, gate)?;
    let sum = |gate| part(x, 1, gate) + project(h, gate)?;
    let activate =
        |which: usize, sum: Val<'a>| function(which, if clip.is_finite() { sum.clamp(-clip, clip)? } else { sum });
    let parts = match cell {
        Cell::Plain => vec![activate(0, sum(0)?)?],
        Cell::Gru | Cell::GruResetAfter => {
            let (update, reset) = (activate(0, sum(0)?)?, activate(0, sum(1)?)?);
            let past = if cell == Cell::Gru { project((reset * h)?, 2) } else { reset * project(h, 2) }?;
            vec![((1.0 - update) * activate(1, (part(x, 1, 2) + past)?)? + (update * h)?)?]
        }
        Cell::Lstm | Cell::CoupledLstm => {
            let open = |gate: usize, c: Val<'a>| match inputs.get(5) {
                Some(&peepholes) => activate(0, (sum(gate)? + part(peepholes, 0, gate) * c)?),
                None => activate(0, sum(gate)?),
            };
            let old = state.at(0, 1)?;
            let input = open(0, old)?;
            let forget = if cell == Cell::Lstm { open(2, old) } else { 1.0 - input }?;
            let c = (forget * old + (input * activate(1, sum(3)?))?)?;
            vec![(open(1, c)? * function(2, c))?, c]
        }
        other => bail!("the cell {other:?} has no counterpart in ONNX"),
    };
    h.graph.stack(&parts, 0)
}

pub(super) fn gru(node: Node) -> Result<Vec<Val>> {
    let cell = if node.int("linear_before_reset", 0)? == 0 { Cell::Gru } else { Cell::GruResetAfter };
    layer(node, cell, node.inputs()?)
}

fn lstm_cell(node: Node) -> Result<Cell> {
    Ok(if node.flag("input_forget", false)? { Cell::CoupledLstm } else { Cell::Lstm })
}

pub(super) fn lstm(node: Node) -> Result<Vec<Val>> {
    layer(node, lstm_cell(node)?, node.inputs()?)
}

/// Its matrices are transposed bytes, with a scale and a zero point for each direction, or for each of their gates.
pub(super) fn quantized_lstm<'a>(node: Node<'a>) -> Result<Vec<Val<'a>>> {
    let matrices = |index: usize| {
        let parameter = |x: Val<'a>| if x.rank() == 1 { x.along(0, 3) } else { x.unsqueeze(1) };
        let (scale, zero) = (parameter(node.input(6 + 2 * index)?)?, parameter(node.input(7 + 2 * index)?)?);
        node.graph.apply(Op::Dequantize, &[node.input(index)?, scale, zero])?.permute(&[0, 2, 1])
    };
    layer(node, lstm_cell(node)?, [node.input(0)?, matrices(1)?, matrices(2)?])
}

pub(super) fn rnn(node: Node) -> Result<Vec<Val>> {
    layer(node, Cell::Plain, node.inputs()?)
}

fn layer<'a>(node: Node<'a>, cell: Cell, [input, weights, recurrence]: [Val<'a>; 3]) -> Result<Vec<Val<'a>>> {
    let (batch_first, graph) = (node.flag("layout", false)?, node.graph);
    let swapped = |x: Val<'a>| if batch_first { x.move_axis(0, 1) } else { Ok(x) };
    let x = swapped(input.widened()?)?;
    let ([steps, batch, _], [_, gates, hidden]) = (x.shape()?, recurrence.shape()?);
    let declared = node.optional_int("hidden_size")?;
    ensure!(declared.is_none_or(|size| !hidden.known_to_differ(&size.into())), "hidden_size is not {hidden}");
    let backwards: &[bool] = match node.choice("direction", &["forward", "reverse", "bidirectional"])? {
        "forward" => &[false],
        "reverse" => &[true],
        _ => &[false, true],
    };
    let (clip, activations) = (node.float("clip", f32::INFINITY)?, activations(node, cell, backwards.len())?);
    let lengths = node.optional(4).map(|lengths| lengths.cast(DType::I64)).transpose()?;
    let zeros = |dims: &[Dim]| graph.scalar(x.dtype(), 0.0)?.broadcast(dims);
    let (mut sequences, mut finals) = (Vec::new(), Vec::new());
    for (direction, (&backward, activations)) in
        backwards.iter().zip(activations.chunks(cell.default_activations().len())).enumerate()
    {
        let own = |all: Val<'a>| all.widened()?.at(0, direction);
        let turned = |x: Val<'a>| match lengths {
            _ if !backward => Ok(x),
            Some(lengths) => reversed_within(x, lengths, 0),
            None => x.reversed(0),
        };
        let biases = node.optional(3).map_or_else(|| zeros(&[&gates * 2]), own)?;
        let projected = (turned(x)?.contract(own(weights)?, ["tbi", "gi", "tbg"])? + biases.slice(0, 0, &gates))?;
        let initial = |part: usize| match node.optional(5 + part) {
            Some(state) => own(swapped(state)?),
            None => zeros(&[batch.clone(), hidden.clone()]),
        };
        let state = graph.stack(&(0..cell.state_parts()).map(initial).collect::<Result<Vec<_>>>()?, 0)?;
        let mut operands = vec![projected, own(recurrence)?, biases.slice(0, &gates, &gates)?, state];
        operands.extend(node.optional(7).map(own).transpose()?);
        let states = recur(node, cell, activations, clip, &operands)?;
        let mut sequence = turned(states.at(0, 0)?)?;
        finals.push(match lengths {
            Some(lengths) => {
                sequence = sequence.where_else(sequence.positions(0)?.less(lengths.along(1, 3))?, 0.0)?;
                graph.concat(&[state.unsqueeze(1)?, states], 1)?.gather(1, &[lengths, graph.iota(&batch)?])?
            }
            None => states.at(1, &steps - 1)?,
        });
        sequences.push(sequence);
    }
    let (all, finals) = (graph.stack(&sequences, 1)?, graph.stack(&finals, 1)?);
    let outputs = [if batch_first { all.move_axis(2, 0) } else { Ok(all) }].into_iter();
    let outputs = outputs.chain((0..cell.state_parts()).map(|part| swapped(finals.at(0, part)?)));
    outputs.map(|output| output?.cast(input.dtype())).collect()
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
