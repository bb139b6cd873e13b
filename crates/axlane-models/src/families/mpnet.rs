//! The model of "MPNet: Masked and Permuted Pre-training": a RoBERTa whose attention has a bias for each distance.

use axlane_ir::{BinaryFn, Var};
use axlane_tensor::Tensor;

use super::{bert, roberta};
use crate::{
    Body, Family, Head,
    layers::{Module, Padded, Result},
};

pub(super) const FAMILY: Family = Family {
    model_type: "mpnet",
    class: "MPNet",
    base: "mpnet",
    body: Body::Encoder(Head::OF_TEXT, model),
    ..roberta::FAMILY
};

/// Every distance from this one on shares a bucket.
const FARTHEST: i64 = 128;

fn model(root: &Module<'_>, head: Head) -> Result<()> {
    let (b, m, text) = (root.outside(), root.base(), Padded::inputs(root.outside())?);
    let mut x = bert::embeddings(&m, text, None, text.counted_positions(b, 1)?)?;
    let (embed, bias) = (m.width(x, "embed")?, text.bias_with(b, distance_bias(&m.at("encoder"), text)?)?);
    for index in 0..m.settings.layer_count()? {
        let layer = m.at(format!("encoder.layer.{index}"));
        let (block, attention) = (layer.at("attention"), layer.at("attention.attn"));
        let change =
            attention.linear("o", attention.self_attention(["q", "k", "v"], x, true, Some(bias))?, embed, true)?;
        x = bert::feed_forward(&layer, bert::norm(&block, "LayerNorm", block.b.add(change, x)?)?)?;
    }
    roberta::finish(root, head, b.name(x, "last_hidden_state")?)
}

/// `[head, time, key]`.
fn distance_bias(m: &Module<'_>, text: Padded) -> Result<Var> {
    // Each direction has 8 buckets for one distance each, and 8 more for ranges that grow by a constant factor.
    let bucket = |distance: i64| {
        let far = 8 + ((distance.abs() as f32 / 8.0).ln() / (FARTHEST as f32 / 8.0).ln() * 8.0).max(0.0) as i64;
        16 * i64::from(distance > 0) + if distance.abs() < 8 { distance.abs() } else { far.min(15) }
    };
    let (b, buckets) = (m.outside(), Vec::from_iter((-FARTHEST..=FARTHEST).map(bucket)));
    let buckets = b.literal(&["distance"], Tensor::from_slice(&[buckets.len()], &buckets)?)?;
    let rows = ("bucket", m.settings.count("relative_attention_num_buckets", Some(32))?);
    let table = m.embedding(
        "relative_attention_bias",
        buckets,
        rows,
        ("head", m.settings.count("num_attention_heads", None)?),
    )?;
    let places = b.zip(BinaryFn::Max, b.add(text.distances(b)?, FARTHEST as f64)?, 0.0)?;
    b.gather(b.permute(table, &["head", "distance"])?, "distance", b.zip(BinaryFn::Min, places, 2.0 * FARTHEST as f64)?)
}
