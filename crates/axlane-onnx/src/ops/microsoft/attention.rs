//! onnxruntime's forms of attention.

use axlane_ir::{Combine, DType, Dim, EmptyRows, Op, Real, Reduction, UnaryFn};

use super::{integer::float_product, plus};
use crate::{
    error::Result,
    graph::Val,
    import::Node,
    ops::attention::{join_heads, repeat_heads, rotate, split_heads, with_scale},
};

/// Refuses inputs and settings that select a variant which is not implemented.
fn refuse(node: Node, inputs: &[(usize, &str)], settings: &[&str]) -> Result<()> {
    if let Some((_, name)) = inputs.iter().find(|&&(index, _)| node.optional(index).is_some()) {
        bail!("the input {name} is not supported");
    }
    for name in settings {
        ensure!(node.int(name, 0)? == 0, "attribute {name:?} is supported only when it is 0");
    }
    Ok(())
}

fn attend<'a>(
    node: Node<'a>,
    [queries, keys, values]: [Val<'a>; 3],
    masks: &[Val<'a>],
    causal: bool,
) -> Result<Val<'a>> {
    let (queries, scale) = with_scale(queries, node.optional_float("scale")?.filter(|&scale| scale != 0.0))?;
    let operands = [&[queries, keys, values], masks].concat();
    join_heads(node.graph.apply(Op::Attention { scale: Real(scale), causal, empty_rows: EmptyRows::Zero }, &operands)?)
}

/// Attention in which a mask gives each row's length, or says for each key, or each pair, whether it is seen.
fn attend_masked<'a>(
    node: Node<'a>,
    heads: [Val<'a>; 3],
    mask: Option<Val<'a>>,
    bias: Option<Val<'a>>,
) -> Result<Val<'a>> {
    let (keys, hidden) = (heads[1], node.float("mask_filter_value", -10000.0)?);
    let penalty = |mask: Val<'a>| {
        let seen = match mask.rank() {
            1 => keys
                .positions(2)?
                .move_axis(2, 3)?
                .less(mask.reshape([keys.size(0)?])?.cast(DType::I64)?.along(0, 4))?,
            2 => mask.greater(0.0)?.regroup(1..1, &[1.into(), 1.into()])?,
            3 => mask.greater(0.0)?.unsqueeze(1)?,
            _ => bail!("the mask {} is not supported", mask.ty()),
        };
        node.graph.scalar(keys.dtype(), 0.0)?.where_else(seen, hidden)
    };
    let bias = mask.map(|mask| plus(penalty(mask)?, bias)).transpose()?.or(bias);
    attend(node, heads, bias.as_slice(), node.flag("unidirectional", false)?)
}

pub(in crate::ops) fn projected_attention(node: Node) -> Result<Vec<Val>> {
    refuse(node, &[(6, "past_sequence_length")], &["rotary_embedding_dim"])?;
    let [x, weights] = node.inputs()?;
    let products = x.contract(weights, ["bsi", "io", "bso"])?;
    attend_projected(node, products, [3, 4, 5].map(|input| node.optional(input)))
}

pub(in crate::ops) fn quantized_attention(node: Node) -> Result<Vec<Val>> {
    attend_projected(node, float_product(node, [3, 4], [6, 7])?, [node.optional(5), node.optional(8), None])
}

/// Attention on `products`, which holds the queries, keys and values side by side, before their bias.
fn attend_projected<'a>(
    node: Node<'a>,
    products: Val<'a>,
    [mask, past, bias]: [Option<Val<'a>>; 3],
) -> Result<Vec<Val<'a>>> {
    refuse(node, &[], &["do_rotary", "past_present_share_buffer"])?;
    let (projected, count) = (plus(products, node.optional(2))?, node.positive("num_heads", None)?);
    let sizes: Vec<Dim> = match node.ints("qkv_hidden_sizes")? {
        Some(sizes @ [_, _, _]) => sizes.iter().map(|&size| size.into()).collect(),
        Some(sizes) => bail!("qkv_hidden_sizes is {sizes:?}, expected three sizes"),
        None => vec![projected.size(2)?.floor_div(3); 3],
    };
    let part = |index: usize| {
        let new = split_heads(projected.slice(2, sizes[..index].iter().sum::<Dim>(), &sizes[index])?, count)?;
        past.filter(|_| index > 0).map_or(Ok(new), |past| node.graph.concat(&[past.at(0, index - 1)?, new], 2))
    };
    let heads = [part(0)?, part(1)?, part(2)?];
    let present = node.wants(1).then(|| node.graph.stack(&heads[1..], 0)).transpose()?;
    Ok([attend_masked(node, heads, mask, bias)?].into_iter().chain(present).collect())
}

pub(in crate::ops) fn multi_head_attention(node: Node) -> Result<Vec<Val>> {
    refuse(node, &[(8, "past_sequence_length"), (9, "cache_indirection")], &[])?;
    let (inputs, count) = (node.inputs::<3>()?, node.positive("num_heads", None)?);
    let part = |index: usize| {
        let x = inputs[index];
        // Keys and values that are split into heads already have had their bias.
        if index > 0 && x.rank() == 4 {
            return Ok(x);
        }
        let bias = node.optional(3).map(|bias| bias.slice(0, inputs[0].size(2)? * index, x.size(2)?)).transpose()?;
        let new = split_heads(plus(x, bias)?, count)?;
        node.optional(5 + index).filter(|_| index > 0).map_or(Ok(new), |past| node.graph.concat(&[past, new], 2))
    };
    let heads = [part(0)?, part(1)?, part(2)?];
    Ok(vec![attend_masked(node, heads, node.optional(4), node.optional(5))?, heads[1], heads[2]])
}

fn rotate_at<'a>(x: Val<'a>, [cos, sin]: [Val<'a>; 2], places: Val<'a>, interleaved: bool) -> Result<Val<'a>> {
    rotate(x, [cos.gather(0, &[places])?, sin.gather(0, &[places])?], interleaved)
}

pub(in crate::ops) fn rotary_embedding(node: Node) -> Result<Val> {
    refuse(node, &[], &["is_packed_batching"])?;
    ensure!(node.float("scale", 1.0)? == 1.0, "attribute \"scale\" is supported only when it is 1");
    let [input, places, cos, sin] = node.inputs()?;
    let (width, declared) = (cos.size(1)? * 2, node.int("rotary_embedding_dim", 0)?);
    ensure!(declared == 0 || !width.known_to_differ(&declared.into()), "the tables must cover half of {declared}");
    let x = match node.int("num_heads", 0)? {
        _ if input.rank() == 4 => input,
        0 => input.regroup(2..3, &[input.size(2)?.floor_div(&width), width])?.move_axis(2, 1)?,
        _ => split_heads(input, node.positive("num_heads", None)?)?,
    };
    // One position is that of the first token.
    let places =
        if places.rank() < 2 { (places.to_scalar() + node.graph.iota(x.size(2)?)?)?.unsqueeze(0)? } else { places };
    let turned = rotate_at(x, [cos, sin], places, node.flag("interleaved", false)?)?;
    if input.rank() == 4 { Ok(turned) } else { join_heads(turned) }
}

pub(in crate::ops) fn grouped_query_attention<'a>(node: Node<'a>) -> Result<Vec<Val<'a>>> {
    let lacking =
        [(12, "k_scale"), (13, "v_scale"), (14, "q_norm_weight"), (15, "k_norm_weight"), (16, "query_seqlens")];
    refuse(node, &lacking, &["qk_output", "sliding_window_cache", "kv_cache_bit_width"])?;
    ensure!(node.flag("causal", true)?, "attribute \"causal\" is supported only when it is 1");
    for name in ["k_quant_type", "v_quant_type"] {
        node.choice(name, &["NONE"])?;
    }
    // They belong to the norms' weights.
    node.ignore(&["qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"]);
    let (graph, input) = (node.graph, node.input(0)?);
    let (heads, groups) = (node.positive("num_heads", None)?, node.positive("kv_num_heads", None)?);
    let [mut queries, mut keys, values] = match node.optional(1) {
        Some(keys) => [split_heads(input, heads)?, split_heads(keys, groups)?, split_heads(node.input(2)?, groups)?],
        None => {
            let all = split_heads(input, heads + 2 * groups)?;
            [all.slice(1, 0, heads)?, all.slice(1, heads, groups)?, all.slice(1, heads + groups, groups)?]
        }
    };
    // Each row's new tokens end at its own length, except in a first prompt, which is padded on the right.
    let ([batch, _, new, _], lengths) =
        (queries.shape()?, (node.input(5)?.cast(DType::I64)?.flattened()?.unsqueeze(1)? + 1.0)?);
    let places = ((lengths - &new)?.max(0.0) + graph.iota(&new)?)?;
    let interleaved = node.flag("rotary_interleaved", false)?;
    if node.flag("do_rotary", false)? {
        let turned =
            |x| rotate_at(x, [node.input(7)?, node.input(8)?], node.optional(9).unwrap_or(places), interleaved);
        (queries, keys) = (turned(queries)?, turned(keys)?);
    }
    // All layers are given one value. Taken as it is, it is read once, or not at all if it comes from a shape.
    let total = match node.input(6)? {
        total if total.count().is(1) => total.to_dim()?,
        totals => totals.flattened()?.reduce(Reduction::Max, &[0], false)?.to_dim()?,
    };
    let appended = |new: Val<'a>, past: usize| {
        let past = node.optional(past).map_or_else(|| new.slice(2, 0, 0), Ok)?;
        let cache = past.pad_axis(2, [0.into(), (&total - past.size(2)?).at_least(0)], 0.0)?;
        let indices = [graph.iota(&batch)?.along(0, 3)?, graph.iota(groups)?.along(1, 3)?, places.unsqueeze(1)?];
        cache.scatter(0, &indices, new, Combine::Replace)
    };
    let (keys, values) = (appended(keys, 3)?, appended(values, 4)?);
    let age = (places.unsqueeze(1)?.unsqueeze(3) - graph.iota(keys.size(2)?)?)?;
    let seen = match node.int("local_window_size", -1)? {
        ..0 => age.greater_equal(0.0)?,
        window => age.greater_equal(0.0)?.and(age.less(&Dim::fixed(window)))?,
    };
    // A bias covers the tokens so far, which a cache may have room beyond.
    let spare = |bias: Val<'a>| bias.pad_axis(3, [0.into(), keys.size(2)? - bias.size(3)?], 0.0);
    let bias = node.optional(10).map_or_else(|| graph.scalar(input.dtype(), 0.0), spare)?;
    let masks = [bias.where_else(seen, f64::NEG_INFINITY)?, lengths.flattened()?.along(0, 4)?];
    Ok(vec![attend_softened(node, [queries, keys, values], masks)?, keys, values])
}

/// Attention whose scores may be capped, and may compete with one more for each head that has no value.
fn attend_softened<'a>(
    node: Node<'a>,
    heads @ [queries, keys, values]: [Val<'a>; 3],
    masks @ [bias, lengths]: [Val<'a>; 2],
) -> Result<Val<'a>> {
    let (cap, is_smooth) = (node.float("softcap", 0.0)?, node.int("smooth_softmax", 0)? == 1);
    let sink = node.optional(11).map(|sinks| sinks.widened()?.along(1, 4));
    let sink = sink.or_else(|| is_smooth.then(|| node.graph.scalar(DType::F32, 0.0))).transpose()?;
    if cap <= 0.0 && sink.is_none() {
        return attend(node, heads, &masks, false);
    }
    let (wide, scale) = with_scale(queries.widened()?, node.optional_float("scale")?.filter(|&scale| scale != 0.0))?;
    // The slots that a row has not written may hold anything.
    let is_written = keys.positions(2)?.less(lengths)?;
    let per_query_head = |x: Val<'a>| repeat_heads(x.where_else(is_written, 0.0)?, 1, &queries.size(1)?)?.widened();
    let products = (wide.contract(per_query_head(keys)?, ["bhqd", "bhkd", "bhqk"])? * scale)?;
    let capped = if cap > 0.0 { ((products / cap)?.unary(UnaryFn::Tanh)? * cap)? } else { products };
    let mut scores = vec![(capped + bias.widened())?];
    scores.extend(sink.map(|sink| sink.broadcast(&[&wide.dims()[..3], &[1.into()]].concat())).transpose()?);
    let weights = node.graph.concat(&scores, 3)?.apply(Op::Softmax { axis: 3, empty_rows: EmptyRows::Zero })?;
    let mixed = weights.slice(3, 0, keys.size(2)?)?.contract(per_query_head(values)?, ["bhqk", "bhke", "bhqe"])?;
    join_heads(mixed.cast(queries.dtype())?)
}
