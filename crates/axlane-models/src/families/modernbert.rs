//! The encoder of "Smarter, Better, Faster, Longer": rotary positions, gated blocks, and mostly local attention.

use axlane_ir::{Comparison, DType, Reduction, UnaryFn, Var};
use serde_json::json;

use crate::{
    Body, Error, Family, Fields, Head,
    layers::{Module, Padded, Result, Rope, Turns},
};

pub(super) const FAMILY: Family = Family {
    model_type: "modernbert",
    class: "ModernBert",
    base: "model",
    prepare,
    body: Body::Encoder(Head::OF_TEXT, model),
    tied: ["decoder", "embeddings.tok_embeddings"],
    unused: &["decoder.", "head.", "classifier."],
    gguf: None,
};

fn prepare(settings: &mut Fields) -> std::result::Result<(), Error> {
    settings.defaults(json!({
        "max_position_embeddings": 8192, "hidden_activation": "gelu", "classifier_activation": "gelu", "norm_eps": 1e-5,
        "local_attention": 128, "decoder_bias": true, "classifier_pooling": "cls", "tie_word_embeddings": true,
    }));
    settings.rope_by_kind([("global_rope_theta", 160_000.0, true), ("local_rope_theta", 10_000.0, true)])?;
    settings.alias("sliding_window", "local_attention");
    let period = settings.count("global_attn_every_n_layers", Some(3))?;
    settings.slide(true, &|layer| !layer.is_multiple_of(period))
}

fn model(root: &Module<'_>, head: Head) -> Result<()> {
    let (b, text) = (root.outside(), Padded::inputs(root.outside())?);
    let x = b.name(encoder(&root.base(), text)?, "last_hidden_state")?;
    match head {
        Head::Sequence => root.classify("classifier", transform(root, pooled(root, text, x)?)?),
        Head::Token => root.classify("classifier", transform(root, x)?),
        Head::MaskedToken => {
            root.predict_tokens(transform(root, x)?, root.settings.flag("decoder_bias")?.then_some("decoder.bias"))
        }
        _ => b.output("last_hidden_state", x),
    }
}

fn encoder(m: &Module<'_>, text: Padded) -> Result<Var> {
    let (b, size) = (m.outside(), |key| m.settings.count(key, None));
    let (embed, positions) = (("embed", size("hidden_size")?), b.positions(text.ids, "time")?);
    let length = &mut || b.add(b.reduce(Reduction::Max, positions, "time")?, 1.0);
    let [global, local] =
        Rope::by_kind(m.settings, m.head_sizes(embed.1)?.1)?.map(|rope| rope.at(b, positions, length));
    let is_near = b.compare(
        Comparison::LessEqual,
        b.map(UnaryFn::Abs, b.cast(text.distances(b)?, DType::F32)?)?,
        (size("local_attention")? / 2) as f64,
    )?;
    let near = text.bias_with(b, b.select(is_near, b.scalar(DType::F32, 0.0)?, f64::NEG_INFINITY)?)?;
    let (kinds, table) = ([(global?, text.bias), (local?, near)], m.at("embeddings"));
    let mut x =
        norm(&table, "norm", table.embedding("tok_embeddings", text.ids, ("vocab", size("vocab_size")?), embed)?)?;
    for (index, slides) in m.settings.sliding_layers()?.into_iter().enumerate() {
        let layer = m.at(format!("layers.{index}"));
        let normal = if index == 0 { x } else { norm(&layer, "attn_norm", x)? };
        x = layer.b.add(x, attention(&layer.at("attn"), kinds[usize::from(slides)], normal)?)?;
        x = layer.b.add(x, feed_forward(&layer.at("mlp"), norm(&layer, "mlp_norm", x)?)?)?;
    }
    norm(m, "final_norm", x)
}

fn attention(m: &Module<'_>, (turns, bias): (Turns, Var), x: Var) -> Result<Var> {
    let (embed, has_bias) = (m.width(x, "embed")?, m.settings.flag("attention_bias")?);
    let (joined, heads) = (m.linear("Wqkv", x, ("heads", 3 * embed.1), has_bias)?, m.head_sizes(embed.1)?.0);
    let [q, k, v] = m.chunks(joined, [embed.1; 3])?.map(|x| m.split_heads(x, heads));
    m.linear("Wo", m.attend([turns.apply(&m.b, q?)?, turns.apply(&m.b, k?)?, v?], Some(bias))?, embed, has_bias)
}

fn feed_forward(m: &Module<'_>, x: Var) -> Result<Var> {
    let (inner, has_bias) = (m.settings.count("intermediate_size", None)?, m.settings.flag("mlp_bias")?);
    let [gate, up] = m.chunks(m.linear("Wi", x, ("inner", 2 * inner), has_bias)?, [inner; 2])?;
    m.linear("Wo", m.b.mul(m.activate("hidden_activation", gate)?, up)?, m.width(x, "embed")?, has_bias)
}

fn pooled(root: &Module<'_>, text: Padded, x: Var) -> Result<Var> {
    let (b, mask) = (&root.b, root.b.cast(text.mask, DType::F32)?);
    match root.settings.text("classifier_pooling")?.as_deref() {
        Some("cls") => root.first_token(x),
        Some("mean") => {
            b.div(b.reduce(Reduction::Sum, b.mul(x, mask)?, "time")?, b.reduce(Reduction::Sum, mask, "time")?)
        }
        _ => Err(root.settings.refuse("classifier_pooling", "expected cls or mean").into()),
    }
}

fn transform(root: &Module<'_>, x: Var) -> Result<Var> {
    let m = root.at("head");
    let x = m.linear("dense", x, m.width(x, "embed")?, m.settings.flag("classifier_bias")?)?;
    norm(&m, "norm", m.activate("classifier_activation", x)?)
}

fn norm(m: &Module<'_>, name: &str, x: Var) -> Result<Var> {
    m.layer_norm(name, x, m.settings.positive("norm_eps", None)?, m.settings.flag("norm_bias")?)
}
