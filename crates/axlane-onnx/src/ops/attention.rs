//! Attention and rotary embedding.

use axlane_ir::{DType, Dim, EmptyRows, Op, Real, UnaryFn};

use crate::{error::Result, graph::Val, import::Node};

/// `[batch, length, heads * width]` as `[batch, heads, length, width]`.
pub(super) fn split_heads(x: Val, heads: usize) -> Result<Val> {
    let [_, _, hidden] = x.shape()?;
    x.regroup(2..3, &[heads.into(), hidden.floor_div(heads)])?.move_axis(2, 1)
}

pub(super) fn join_heads(x: Val) -> Result<Val> {
    x.move_axis(1, 2)?.merge(2..4)
}

/// `x` with each position of `axis` repeated, up to `count` positions.
pub(super) fn repeat_heads<'a>(x: Val<'a>, axis: usize, count: &Dim) -> Result<Val<'a>> {
    let own = x.size(axis)?;
    if own == *count { Ok(x) } else { super::arrange::repeat_each(x, axis, count.floor_div(own)) }
}

/// An input as `[batch, heads, length, width]`, whether or not its heads are merged into its last axis.
fn with_heads<'a>(node: Node<'a>, x: Val<'a>, attribute: &str) -> Result<Val<'a>> {
    if x.rank() == 3 {
        return split_heads(x, node.positive(attribute, None)?);
    }
    let ([_, heads, _, _], declared) = (x.shape()?, node.int(attribute, 0)?);
    ensure!(
        declared == 0 || !heads.known_to_differ(&declared.into()),
        "{attribute} is {declared}, but found {}",
        x.ty()
    );
    Ok(x)
}

/// The queries and the factor of their scores, which by default is one over the root of their width.
pub(super) fn with_scale(queries: Val, scale: Option<f64>) -> Result<(Val, f64)> {
    let width = queries.size(3)?;
    match scale.or(width.as_size().map(|width| (width as f64).sqrt().recip())) {
        Some(scale) => Ok((queries, scale)),
        None => Ok(((queries / queries.graph.size(queries.dtype(), &width)?.sqrt())?, 1.0)),
    }
}

pub(super) fn flex_attention<'a>(node: Node<'a>) -> Result<Val<'a>> {
    let [input, keys, values] = node.inputs()?;
    let dtype = node.dtype("softmax_precision")?.unwrap_or(input.widened()?.dtype());
    let (queries, scale) = with_scale(input.cast(dtype)?, node.optional_float("scale")?)?;
    let (keys, values, empty_rows) = (keys.cast(dtype)?, values.cast(dtype)?, EmptyRows::Nan);
    if !node.has("score_mod") && !node.has("prob_mod") {
        return node
            .graph
            .apply(Op::Attention { scale: Real(scale), causal: false, empty_rows }, &[queries, keys, values])?
            .cast(input.dtype());
    }
    let modified = |name, x: Val<'a>| match if node.has(name) { node.inline(name, &[x])? } else { vec![x] }[..] {
        [only] => only.tensor()?.broadcast(&x.dims()),
        _ => bail!("{name} must give one tensor"),
    };
    let heads = queries.size(1)?;
    let scores = (queries.contract(repeat_heads(keys, 1, &heads)?, ["bhqd", "bhkd", "bhqk"])? * scale)?;
    let weights = modified("prob_mod", modified("score_mod", scores)?.apply(Op::Softmax { axis: 3, empty_rows })?)?;
    weights.contract(repeat_heads(values, 1, &heads)?, ["bhqk", "bhkd", "bhqd"])?.cast(input.dtype())
}

pub(super) fn attention(node: Node) -> Result<Vec<Val>> {
    let [input, keys, values] = node.inputs()?;
    let queries = with_heads(node, input, "q_num_heads")?;
    let [keys, values] = [(keys, 4), (values, 5)].map(|(new, past)| {
        let new = with_heads(node, new, "kv_num_heads")?;
        node.optional(past).map_or(Ok(new), |past| node.graph.concat(&[past, new], 2))
    });
    let (keys, values) = (keys?, values?);
    let (queries, scale) = with_scale(queries, node.optional_float("scale")?)?;
    let (cap, stage) = (node.float("softcap", 0.0)?, node.int("qk_matmul_output_mode", 0)?);
    ensure!((0..=3).contains(&stage), "qk_matmul_output_mode is {stage}, expected 0 to 3");
    let is_plain = cap <= 0.0 && !node.wants(3) && values.dtype() == queries.dtype();
    // The softmax is computed in at least `f32` whatever this says.
    let is_precise = node.dtype("softmax_precision")? == Some(DType::F64) && queries.dtype() != DType::F64;
    let is_fused = is_plain && !is_precise;
    let (bias, causal) = masks(node, queries, &keys.size(2)?, is_fused)?;
    let empty_rows = EmptyRows::Zero;
    let (mut mixed, mut scores) = (queries, None);
    if is_fused {
        let operands: Vec<_> = [queries, keys, values].into_iter().chain(bias).collect();
        mixed = node.graph.apply(Op::Attention { scale: Real(scale), causal, empty_rows }, &operands)?;
    } else {
        let wide = if is_precise { DType::F64 } else { queries.widened()?.dtype() };
        let per_query_head = |x| repeat_heads(x, 1, &queries.size(1)?)?.cast(wide);
        let products = (mixed.cast(wide)?.contract(per_query_head(keys)?, ["bhqd", "bhkd", "bhqk"])? * scale)?;
        let capped = if cap > 0.0 { ((products / cap)?.unary(UnaryFn::Tanh)? * cap)? } else { products };
        let biased = bias.map_or(Ok(capped), |bias| capped + bias.cast(wide))?;
        let weights = biased.apply(Op::Softmax { axis: 3, empty_rows })?;
        mixed = weights.contract(per_query_head(values)?, ["bhqk", "bhke", "bhqe"])?.cast(input.dtype())?;
        scores = Some([products, capped, biased, weights][stage as usize].cast(input.dtype())?);
    }
    Ok([if input.rank() == 3 { join_heads(mixed)? } else { mixed }, keys, values].into_iter().chain(scores).collect())
}

/// What is added to the scores, and whether the causal mask is left to the fused operation.
fn masks<'a>(node: Node<'a>, queries: Val<'a>, key_count: &Dim, is_fused: bool) -> Result<(Option<Val<'a>>, bool)> {
    let graph = node.graph;
    let (mut bias, mut conditions) = (None, Vec::new());
    if let Some(mask) = node.optional(3) {
        // Keys past the end of a short mask are hidden.
        let mask = mask.along(4usize.saturating_sub(mask.rank()), 4)?;
        let missing =
            [0.into(), if node.opset < 24 && mask.size(3)?.is(1) { 0.into() } else { key_count - mask.size(3)? }];
        match mask.dtype() {
            DType::Bool => conditions.push(mask.pad_axis(3, missing, 0.0)?),
            _ => bias = Some(mask.cast(queries.dtype())?.pad_axis(3, missing, f64::NEG_INFINITY)?),
        }
    }
    let (key, query_count) = (graph.iota(key_count)?.along(3, 4)?, queries.size(2)?);
    let past = node.optional(4).map_or(Ok(0.into()), |past| past.size(2))?;
    let mut own_place = (queries.positions(2)? + &past)?;
    if let Some(lengths) = node.optional(6) {
        ensure!(node.optional(4).is_none(), "nonpad_kv_seqlen cannot be combined with past_key");
        let lengths = lengths.along(0, 4)?;
        conditions.push(key.less(lengths)?);
        own_place = (own_place + (lengths - &query_count))?;
    }
    let is_causal = node.flag("is_causal", false)?;
    let left_to_fused = is_causal && is_fused && node.optional(6).is_none() && past + query_count == *key_count;
    if is_causal && !left_to_fused {
        conditions.push(key.less_equal(own_place)?);
    }
    for (side, distance) in [("left_window_size", own_place - key), ("right_window_size", key - own_place)] {
        match node.int(side, -1)? {
            -1 => {}
            reach @ 0.. => conditions.push(distance?.less_equal(&Dim::fixed(reach))?),
            reach => bail!("{side} is {reach}, expected -1 or more"),
        }
    }
    for seen in conditions {
        bias = Some(bias.map_or_else(|| graph.scalar(queries.dtype(), 0.0), Ok)?.where_else(seen, f64::NEG_INFINITY)?);
    }
    Ok((bias, left_to_fused))
}

/// Rotates the start of the last axis of `x[batch, heads, length, width]` by tables `[batch, length, pairs]`.
pub(super) fn rotate<'a>(x: Val<'a>, [cos, sin]: [Val<'a>; 2], interleaved: bool) -> Result<Val<'a>> {
    let ([_, _, pairs], graph) = (cos.shape()?, x.graph);
    let (cos, sin, width) = (cos.unsqueeze(1)?, sin.unsqueeze(1)?, &pairs * 2);
    let turning = x.slice(3, 0, &width)?;
    let turned = if interleaved {
        let paired = turning.regroup(3..4, &[pairs, 2.into()])?;
        let (real, imaginary) = (paired.at(4, 0)?, paired.at(4, 1)?);
        let parts =
            [(real * cos - (imaginary * sin)?)?.unsqueeze(4)?, (real * sin + (imaginary * cos)?)?.unsqueeze(4)?];
        graph.concat(&parts, 4)?.merge(3..5)?
    } else {
        graph.apply(Op::Rotary, &[turning, graph.concat(&[cos, cos], 3)?, graph.concat(&[sin, sin], 3)?])?
    };
    let rest = x.size(3)? - &width;
    if rest.is(0) { Ok(turned) } else { graph.concat(&[turned, x.slice(3, width, rest)?], 3) }
}

pub(super) fn rotary_embedding(node: Node) -> Result<Val> {
    let [input, cos, sin] = node.inputs()?;
    let x = with_heads(node, input, "num_heads")?;
    let [cos, sin] = [cos, sin].map(|table| node.optional(3).map_or(Ok(table), |places| table.gather(0, &[places])));
    let (cos, declared) = (cos?, node.int("rotary_embedding_dim", 0)?);
    let width = if declared == 0 { x.size(3)? } else { declared.into() };
    ensure!(!(cos.size(2)? * 2).known_to_differ(&width), "the tables {} must cover half of {width}", cos.ty());
    let turned = rotate(x, [cos, sin?], node.flag("interleaved", false)?)?;
    if input.rank() == 3 { join_heads(turned) } else { Ok(turned) }
}
