//! The model of "An Image is Worth 16x16 Words".

use axlane_ir::{Sliding, Var, Window};
use serde_json::json;

use super::bert::norm;
use crate::{
    Body, Error, Family, Fields, Head,
    layers::{Module, Result},
};

pub(super) const FAMILY: Family = Family {
    model_type: "vit",
    class: "ViT",
    base: "vit",
    prepare,
    body: Body::Encoder(&[Head::Bare, Head::Image], model),
    tied: ["classifier", ""],
    unused: &["pooler.", "embeddings.mask_token"],
    gguf: None,
};

fn prepare(settings: &mut Fields) -> std::result::Result<(), Error> {
    settings.defaults(json!({
        "hidden_act": "gelu", "layer_norm_eps": 1e-12, "image_size": 224, "patch_size": 16, "num_channels": 3,
        "qkv_bias": true, "pooler_act": "tanh",
    }));
    settings.set("tie_word_embeddings", false);
    Ok(())
}

fn model(root: &Module<'_>, head: Head) -> Result<()> {
    let m = root.base();
    let mut x = embeddings(&m.at("embeddings"))?;
    let (embed, inner) = (m.width(x, "embed")?, m.settings.count("intermediate_size", None)?);
    for index in 0..m.settings.layer_count()? {
        let layer = m.at(format!("encoder.layer.{index}"));
        let (attention, normal) = (layer.at("attention.attention"), norm(&layer, "layernorm_before", x)?);
        let mixed = attention.self_attention(["query", "key", "value"], normal, m.settings.flag("qkv_bias")?, None)?;
        x = layer.b.add(x, layer.linear("attention.output.dense", mixed, embed, true)?)?;
        let normal = norm(&layer, "layernorm_after", x)?;
        x = layer.b.add(x, layer.feed_forward(["intermediate.dense", "output.dense"], normal, inner)?)?;
    }
    let x = m.b.name(norm(&m, "layernorm", x)?, "last_hidden_state")?;
    if head == Head::Image {
        return root.classify("classifier", root.first_token(x)?);
    }
    m.b.output("last_hidden_state", x)?;
    if !m.has("pooler.dense.weight") {
        return Ok(());
    }
    let (m, width) = (m.at("pooler"), m.settings.count("pooler_output_size", Some(embed.1))?);
    m.b.output(
        "pooler_output",
        m.activate("pooler_act", m.linear("dense", m.first_token(x)?, ("embed", width), true)?)?,
    )
}

/// A class token and then a token for each patch, with their positions added.
fn embeddings(m: &Module<'_>) -> Result<Var> {
    let (b, [image, patch]) = (&m.b, ["image_size", "patch_size"].map(|key| sides(m.settings, key)));
    let (channels, embed) =
        (m.settings.count("num_channels", None)?, ("embed", m.settings.count("hidden_size", None)?));
    let ([height, width], [rows, columns]) = (image?, patch?);
    let pixels = b.input("pixel_values", &format!("f32[batch, channel={channels}, height={height}, width={width}]"))?;

    let (projection, apart) =
        (m.at("patch_embeddings.projection"), |size| Window { stride: size, ..Window::new(size) });
    let filters = projection.weight("weight", &[embed, ("channel", channels), ("height", rows), ("width", columns)])?;
    let sliding = Sliding::over(&[], 0).and("height", apart(rows)).and("width", apart(columns));
    let x = projection.b.rename(projection.b.convolve(pixels, filters, "channel", &sliding)?, "channel", "embed")?;
    let x = projection.b.add(x, projection.weight("bias", &[embed])?)?;
    let patches = b.merge(b.permute(x, &["batch", "height", "width", "embed"])?, &["height", "width"], "time")?;

    let class = m.weight("cls_token", &[("batch", 1), ("time", 1), embed])?;
    let class = b.broadcast(class, &[&format!("batch={}", b.size(pixels, "batch")?), "time", "embed"])?;
    let time = ("time", 1 + height / rows * (width / columns));
    b.add(b.concat(&[class, patches], "time")?, m.weight("position_embeddings", &[("batch", 1), time, embed])?)
}

/// One size for both sides, or the height and the width.
fn sides(settings: &Fields, key: &str) -> std::result::Result<[usize; 2], Error> {
    match settings.value(key).is_some_and(|value| value.is_array()) {
        true => Ok(settings
            .get::<[std::num::NonZeroU16; 2]>(key, "two sizes")?
            .expect("it is there")
            .map(|side| side.get().into())),
        false => settings.count(key, None).map(|side| [side; 2]),
    }
}
