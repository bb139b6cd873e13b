//! Reads transformers' settings for an image processor. What a key means, and its default, depend on the class.

use serde_json::Value;

use super::Filter;
use super::recipe::{IMAGENET, IMAGENET_CROP_FRACTION, Recipe, Resize, Statistics, per_channel};
use crate::config::{Config, ConfigError, as_count};

const HALVES: Statistics = ([0.5; 3], [0.5; 3]);
const CLIP: Statistics = ([0.481_454_66, 0.457_827_5, 0.408_210_73], [0.268_629_54, 0.261_302_6, 0.275_777_1]);
const UNCHANGED: Statistics = ([0.0; 3], [1.0; 3]);

/// Classes that arrange a picture in ways of their own.
const OTHER_CLASSES: [&str; 6] = ["donut", "imagegpt", "perceiver", "pplcnet", "siglip2", "textnet"];

/// Settings that make more of a picture's geometry than a resize and a centre crop.
const OTHER_STEPS: [&str; 8] = [
    "do_align_long_axis",
    "do_image_splitting",
    "do_pad",
    "do_pan_and_scan",
    "do_thumbnail",
    "keep_aspect_ratio",
    "size/longest_edge",
    "size_divisor",
];

/// A class's defaults.
struct Defaults {
    /// Its kind also says whether a bare number is a square or a shorter side.
    resize: Resize,
    crop: Option<usize>,
    crop_fraction: Option<f64>,
    filter: Filter,
    statistics: Statistics,
}

fn defaults(class: &str) -> Defaults {
    use Filter::{Bicubic, Bilinear};
    let (square, shorter) = (|side| Resize::Exact([side; 2]), |side| Resize::Cover([side; 2]));
    let (resize, crop, crop_fraction, filter, statistics) = match class {
        "beit" | "data2vecvision" | "siglip" => (square(224), None, None, Bicubic, HALVES),
        "bit" | "clip" | "chineseclip" | "dinov2" | "focalnet" | "hiera" | "metaclip2" => {
            (shorter(224), Some(224), None, Bicubic, CLIP)
        }
        "convnext" | "convnextv2" | "cvt" | "regnet" | "resnet" => {
            (shorter(384), None, Some(IMAGENET_CROP_FRACTION), Bicubic, HALVES)
        }
        "deit" => (square(256), Some(224), None, Bicubic, HALVES),
        "dinov3vit" => (square(224), None, None, Bilinear, IMAGENET),
        "efficientnet" => (square(346), None, None, Bicubic, HALVES),
        "levit" => (shorter(224), Some(224), Some(IMAGENET_CROP_FRACTION), Bicubic, IMAGENET),
        "mobilenetv1" | "mobilenetv2" => (shorter(256), Some(224), None, Bilinear, HALVES),
        "mobilevit" | "mobilevitv2" => (shorter(224), Some(256), None, Bicubic, UNCHANGED),
        "poolformer" => (shorter(224), Some(224), Some(0.9), Bicubic, IMAGENET),
        "pvt" | "pvtv2" => (square(224), None, None, Bicubic, IMAGENET),
        "segformer" => (square(512), None, None, Bilinear, IMAGENET),
        _ => (square(224), None, None, Bilinear, HALVES),
    };
    Defaults { resize, crop, crop_fraction, filter, statistics }
}

/// The class's name in lower case, less its suffix; or else the model's type, which implies one.
fn class(config: &Config, model: &Config) -> Result<String, ConfigError> {
    let stated = config.text("image_processor_type")?.or(config.text("feature_extractor_type")?);
    let name = stated.or(model.text("model_type")?).unwrap_or_default().to_lowercase().replace('_', "");
    let end = name.find("imageprocessor").or(name.find("featureextractor")).unwrap_or(name.len());
    Ok(name[..end].to_owned())
}

/// Refuses a processor that does more to a picture's geometry than is done here.
pub(super) fn check_geometry(config: &Config, model: &Config) -> Result<(), ConfigError> {
    let class = class(config, model)?;
    let is_set = |key: &&str| config.get(key).is_some_and(|value| *value != false);
    let step = OTHER_STEPS.into_iter().find(is_set).map(|key| format!("`{key}`"));
    match step.or(OTHER_CLASSES.contains(&&*class).then(|| format!("the {class} processor"))) {
        Some(other) => Err(config.invalid(format!("{other} is not supported; choose a crop to ignore it"))),
        None => Ok(()),
    }
}

/// `known_size` stands in where the file lets the output's size follow the picture's.
pub(super) fn recipe(config: &Config, model: &Config, known_size: Option<[usize; 2]>) -> Result<Recipe, ConfigError> {
    let class = class(config, model)?;
    let defaults = defaults(&class);
    let (resize, crop) = geometry(config, &class, &defaults)?;
    let (resize, size) = match (resize, crop, known_size) {
        (_, Some(size), _) | (Resize::Exact(size), ..) => (resize, size),
        (_, None, Some(size)) => (Resize::Cover(size), size),
        (_, None, None) => return Err(config.invalid("neither this file nor the model fixes a size; choose one")),
    };

    let is_on = |key: &str, default: bool| config.flag(key).map(|flag| flag.unwrap_or(default));
    let (mut mean, mut std) = UNCHANGED;
    let stated_std = per_channel(config, "image_std")?.unwrap_or(defaults.statistics.1);
    if is_on("do_normalize", true)? && !class.starts_with("mobilevit") {
        (mean, std) = (per_channel(config, "image_mean")?.unwrap_or(defaults.statistics.0), stated_std);
    }
    let rescales = is_on("do_rescale", true)?;
    // EfficientNet may subtract 1 after rescaling, and divides by the deviation a second time.
    if rescales && is_on("rescale_offset", false)? {
        mean = mean.map(|mean| mean + 1.0);
    }
    if is_on("include_top", class == "efficientnet")? {
        std = [0, 1, 2].map(|channel| std[channel] * stated_std[channel]);
    }
    let filter = config.read("resample", "0, 1, 2 or 3", |code| Filter::ALL.get(code.as_u64()? as usize).copied())?;
    Ok(Recipe {
        resize,
        size,
        round_margin: false,
        filter: filter.unwrap_or(defaults.filter),
        channels: 3,
        bgr: is_on("do_flip_channel_order", class.starts_with("mobilevit"))?,
        rescale: if rescales { config.positive("rescale_factor")?.unwrap_or(1.0 / 255.0) as f32 } else { 1.0 },
        mean,
        std,
    })
}

fn geometry(config: &Config, class: &str, defaults: &Defaults) -> Result<(Resize, Option<[usize; 2]>), ConfigError> {
    let crop_size = config.read("crop_size", "a number, or a height and a width", as_size)?;
    let crops = config.flag("do_center_crop")?.unwrap_or(defaults.crop.is_some());
    let crop = crop_size.or(defaults.crop.map(|side| [side; 2])).filter(|_| crops);
    if config.flag("do_resize")? == Some(false) {
        return Ok((Resize::Keep, crop));
    }
    let shorter_side = config.count("size/shortest_edge")?;
    let is_square = config.flag("default_to_square")?.unwrap_or(matches!(defaults.resize, Resize::Exact(_)));
    let resize = match (shorter_side, config.get("size").and_then(as_count), is_square) {
        (Some(side), ..) | (None, Some(side), false) => Resize::Cover([side; 2]),
        _ => (config.read("size", "a number, a shortest_edge, or a height and a width", as_size)?)
            .map_or(defaults.resize, Resize::Exact),
    };
    // Of the classes that crop to a size of their own, only PoolFormer reads this.
    let stated = config.positive("crop_pct")?.filter(|_| defaults.crop.is_none() || class == "poolformer");
    let fraction = stated.or(defaults.crop_fraction);
    Ok(match (resize, fraction) {
        // ConvNeXT's rule: the size is the crop's, and from 384 up the picture is squashed instead.
        (Resize::Cover(size), Some(_)) if defaults.crop.is_none() && size[0] >= 384 => (Resize::Exact(size), crop),
        (Resize::Cover(size), Some(fraction)) => (Resize::for_crop(size, fraction, false), crop.or(Some(size))),
        // To PoolFormer a square size is that of the shorter side.
        (Resize::Exact(size), Some(fraction)) if class == "poolformer" => {
            (Resize::for_crop(size, fraction, size[0] != size[1]), crop.or(Some(size)))
        }
        _ => (resize, crop),
    })
}

fn as_size(value: &Value) -> Option<[usize; 2]> {
    match value {
        Value::Object(_) => Some([as_count(&value["height"])?, as_count(&value["width"])?]),
        Value::Array(sides) if sides.len() == 2 => Some([as_count(&sides[0])?, as_count(&sides[1])?]),
        side => Some([as_count(side)?; 2]),
    }
}
