//! The model of "RoBERTa: A Robustly Optimized BERT Pretraining Approach", which XLM-R shares.

use axlane_ir::{DType, UnaryFn, Var};

use super::bert;
use crate::{
    Body, Family, Head,
    layers::{Module, Padded, Result},
};

pub(super) const FAMILY: Family = Family {
    model_type: "roberta",
    class: "Roberta",
    base: "roberta",
    body: Body::Encoder(Head::OF_TEXT, model),
    tied: ["lm_head.decoder", "embeddings.word_embeddings"],
    unused: &["lm_head.", "pooler.", "classifier."],
    ..bert::FAMILY
};

pub(super) const MULTILINGUAL: Family = Family { model_type: "xlm-roberta", class: "XLMRoberta", ..FAMILY };

fn model(root: &Module<'_>, head: Head) -> Result<()> {
    let (b, m, text) = (root.outside(), root.base(), Padded::inputs(root.outside())?);
    let positions = text.counted_positions(b, m.settings.get("pad_token_id", "a token's number")?.unwrap_or(1))?;
    // Its tokenizers give no types, so every token has the first.
    let x = bert::embeddings(&m, text, Some(b.scalar(DType::I64, 0.0)?), positions)?;
    finish(root, head, bert::encoder(&m, text, x)?)
}

pub(super) fn finish(root: &Module<'_>, head: Head, x: Var) -> Result<()> {
    let embed = root.width(x, "embed")?;
    match head {
        Head::Sequence => {
            let m = root.at("classifier");
            m.classify("out_proj", m.b.map(UnaryFn::Tanh, m.linear("dense", m.first_token(x)?, embed, true)?)?)
        }
        Head::Token => root.classify("classifier", x),
        Head::MaskedToken => {
            let m = root.at("lm_head");
            let x = m.b.map(UnaryFn::Gelu, m.linear("dense", x, embed, true)?)?;
            root.predict_tokens(bert::norm(&m, "layer_norm", x)?, Some("lm_head.bias"))
        }
        _ => bert::bare(&root.base(), x),
    }
}
