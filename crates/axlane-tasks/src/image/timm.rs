//! Reads the `pretrained_cfg` of timm's `config.json`.

use super::Filter;
use super::recipe::{IMAGENET, IMAGENET_CROP_FRACTION, Recipe, Resize, per_channel};
use crate::config::{Config, ConfigError, as_count};

pub(super) fn recipe(config: &Config) -> Result<Option<Recipe>, ConfigError> {
    // Older files have the same keys at the top.
    let prefix = match (config.get("pretrained_cfg"), config.get("architecture").and(config.get("input_size"))) {
        (Some(_), _) => "pretrained_cfg/",
        (None, Some(_)) => "",
        (None, None) => return Ok(None),
    };
    let key = |name: &str| format!("{prefix}{name}");
    let input = config.read(&key("input_size"), "[channels, height, width]", |value| {
        value.as_array()?.iter().map(as_count).collect::<Option<Vec<_>>>()?.try_into().ok()
    })?;
    let [channels, height, width] = input.unwrap_or([3, 224, 224]);
    let squash = config.read(&key("crop_mode"), "center or squash", |value| match value.as_str()? {
        "center" => Some(false),
        "squash" => Some(true),
        _ => None,
    })?;
    let filter =
        config.read(&key("interpolation"), "nearest, bilinear, bicubic or lanczos", |v| v.as_str()?.parse().ok())?;
    let fraction = config.positive(&key("crop_pct"))?.unwrap_or(IMAGENET_CROP_FRACTION);
    Ok(Some(Recipe {
        resize: Resize::for_crop([height, width], fraction, squash == Some(true)),
        size: [height, width],
        filter: filter.unwrap_or(Filter::Bicubic),
        channels,
        mean: per_channel(config, &key("mean"))?.unwrap_or(IMAGENET.0),
        std: per_channel(config, &key("std"))?.unwrap_or(IMAGENET.1),
        ..Recipe::imagenet()
    }))
}
