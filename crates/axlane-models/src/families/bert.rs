//! The model of "BERT: Pre-training of Deep Bidirectional Transformers for Language Understanding".

use axlane_ir::{UnaryFn, Var};
use serde_json::json;

use crate::{
    Body, Error, Family, Fields, Head,
    layers::{Module, Padded, Result},
};

pub(super) const FAMILY: Family = Family {
    model_type: "bert",
    class: "Bert",
    base: "bert",
    prepare,
    body: Body::Encoder(Head::OF_TEXT, model),
    tied: ["cls.predictions.decoder", "embeddings.word_embeddings"],
    unused: &["cls.", "pooler.", "classifier."],
    gguf: None,
};

fn prepare(settings: &mut Fields) -> std::result::Result<(), Error> {
    settings.defaults(json!({
        "hidden_act": "gelu", "layer_norm_eps": 1e-12, "max_position_embeddings": 512, "type_vocab_size": 2,
        "tie_word_embeddings": true,
    }));
    settings.only("is_decoder", false)?;
    settings.only("position_embedding_type", "absolute")
}

fn model(root: &Module<'_>, head: Head) -> Result<()> {
    let (b, m, text) = (root.outside(), root.base(), Padded::inputs(root.outside())?);
    let types = b.input("token_type_ids", "i64[batch, time]")?;
    let x = encoder(&m, text, embeddings(&m, text, Some(types), b.positions(text.ids, "time")?)?)?;
    match head {
        Head::Sequence => root.classify("classifier", pooler(&m, x)?),
        Head::Token => root.classify("classifier", x),
        Head::MaskedToken => {
            let m = root.at("cls.predictions.transform");
            let x = m.activate("hidden_act", m.linear("dense", x, m.width(x, "embed")?, true)?)?;
            root.predict_tokens(norm(&m, "LayerNorm", x)?, Some("cls.predictions.bias"))
        }
        _ => bare(&m, x),
    }
}

pub(super) fn embeddings(base: &Module<'_>, text: Padded, types: Option<Var>, positions: Var) -> Result<Var> {
    let (m, size) = (base.at("embeddings"), |key| base.settings.count(key, None));
    let embed = ("embed", size("hidden_size")?);
    let mut x = m.embedding("word_embeddings", text.ids, ("vocab", size("vocab_size")?), embed)?;
    if let Some(types) = types {
        x = m.b.add(x, m.embedding("token_type_embeddings", types, ("type", size("type_vocab_size")?), embed)?)?;
    }
    x = m.b.add(
        x,
        m.embedding("position_embeddings", positions, ("position", size("max_position_embeddings")?), embed)?,
    )?;
    norm(&m, "LayerNorm", x)
}

pub(super) fn encoder(base: &Module<'_>, text: Padded, mut x: Var) -> Result<Var> {
    for index in 0..base.settings.layer_count()? {
        let layer = base.at(format!("encoder.layer.{index}"));
        let mixed = layer.at("attention.self").self_attention(["query", "key", "value"], x, true, Some(text.bias))?;
        x = feed_forward(&layer, output(&layer.at("attention.output"), mixed, x)?)?;
    }
    base.b.name(x, "last_hidden_state")
}

pub(super) fn feed_forward(layer: &Module<'_>, x: Var) -> Result<Var> {
    let (m, inner) = (layer.at("intermediate"), layer.settings.count("intermediate_size", None)?);
    output(&layer.at("output"), m.activate("hidden_act", m.linear("dense", x, ("inner", inner), true)?)?, x)
}

fn output(m: &Module<'_>, hidden: Var, residual: Var) -> Result<Var> {
    norm(m, "LayerNorm", m.b.add(m.linear("dense", hidden, m.width(residual, "embed")?, true)?, residual)?)
}

fn pooler(base: &Module<'_>, x: Var) -> Result<Var> {
    let m = base.at("pooler");
    m.b.map(UnaryFn::Tanh, m.linear("dense", m.first_token(x)?, m.width(x, "embed")?, true)?)
}

/// The outputs of a model without a head.
pub(super) fn bare(base: &Module<'_>, x: Var) -> Result<()> {
    base.b.output("last_hidden_state", x)?;
    if base.has("pooler.dense.weight") { base.b.output("pooler_output", pooler(base, x)?) } else { Ok(()) }
}

pub(super) fn norm(m: &Module<'_>, name: &str, x: Var) -> Result<Var> {
    m.layer_norm(name, x, m.settings.positive("layer_norm_eps", None)?, true)
}
