//! The model of "DistilBERT, a distilled version of BERT", which has no token types and no pooler.

use axlane_ir::UnaryFn;
use serde_json::json;

use super::bert::{self, norm};
use crate::{
    Body, Error, Family, Fields, Head,
    layers::{Module, Padded, Result},
};

pub(super) const FAMILY: Family = Family {
    model_type: "distilbert",
    class: "DistilBert",
    base: "distilbert",
    prepare,
    body: Body::Encoder(Head::OF_TEXT, model),
    tied: ["vocab_projector", "embeddings.word_embeddings"],
    unused: &["vocab_", "classifier."],
    gguf: None,
};

fn prepare(settings: &mut Fields) -> std::result::Result<(), Error> {
    settings.alias("hidden_size", "dim");
    settings.alias("intermediate_size", "hidden_dim");
    settings.alias("num_hidden_layers", "n_layers");
    settings.alias("num_attention_heads", "n_heads");
    settings.defaults(json!({"activation": "gelu", "max_position_embeddings": 512, "tie_word_embeddings": true}));
    settings.alias("hidden_act", "activation");
    settings.set("layer_norm_eps", 1e-12);
    Ok(())
}

fn model(root: &Module<'_>, head: Head) -> Result<()> {
    let (b, m, text) = (root.outside(), root.base(), Padded::inputs(root.outside())?);
    let mut x = bert::embeddings(&m, text, None, b.positions(text.ids, "time")?)?;
    let (embed, inner) = (m.width(x, "embed")?, m.settings.count("intermediate_size", None)?);
    for index in 0..m.settings.layer_count()? {
        let layer = m.at(format!("transformer.layer.{index}"));
        let attention = layer.at("attention");
        let mixed = attention.self_attention(["q_lin", "k_lin", "v_lin"], x, true, Some(text.bias))?;
        x = norm(&layer, "sa_layer_norm", layer.b.add(attention.linear("out_lin", mixed, embed, true)?, x)?)?;
        x = norm(
            &layer,
            "output_layer_norm",
            layer.b.add(layer.at("ffn").feed_forward(["lin1", "lin2"], x, inner)?, x)?,
        )?;
    }
    b.name(x, "last_hidden_state")?;
    match head {
        Head::Sequence => root.classify(
            "classifier",
            b.map(UnaryFn::Relu, root.linear("pre_classifier", root.first_token(x)?, embed, true)?)?,
        ),
        Head::Token => root.classify("classifier", x),
        Head::MaskedToken => {
            let x = root.activate("hidden_act", root.linear("vocab_transform", x, embed, true)?)?;
            root.predict_tokens(norm(root, "vocab_layer_norm", x)?, Some("vocab_projector.bias"))
        }
        _ => b.output("last_hidden_state", x),
    }
}
