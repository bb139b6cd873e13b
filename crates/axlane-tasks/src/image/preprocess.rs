use std::fmt;

use super::recipe::{Recipe, Resize};
use super::resample::resize_and_crop;
use super::{Filter, ImageError, Picture, timm, transformers};
use crate::config::{Config, Origin};
use axlane_hub::ModelSource;

const MAX_SIDE: usize = 8192;

/// Overrides of what the model's own files say. `None` leaves a setting to them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ImageOptions {
    /// The output's height and width.
    pub size: Option<[usize; 2]>,
    /// The share of the shorter side that the centre crop keeps: above 0, at most 1.
    pub crop_fraction: Option<f64>,
    /// The resize filter.
    pub filter: Option<Filter>,
    /// What each value from 0 to 255 is first multiplied by.
    pub rescale: Option<f32>,
    /// What is then subtracted from each channel.
    pub mean: Option<[f32; 3]>,
    /// What each channel is then divided by.
    pub std: Option<[f32; 3]>,
}

/// Turns pictures into a model's input. `Display` says how, and where each choice came from.
#[derive(Clone, Debug)]
pub struct Preprocessor {
    recipe: Recipe,
    origin: Origin,
    /// The settings that came from elsewhere than `origin`.
    exceptions: Vec<(&'static str, Origin)>,
}

impl Preprocessor {
    /// Follows the model's `processor_config.json` or `preprocessor_config.json`, or else timm's `config.json`, or else
    /// ImageNet's custom.
    ///
    /// `input` is the model's `[channels, height, width]`, as far as it fixes them. They win over the files.
    pub fn load(source: &ModelSource, input: [Option<usize>; 3], options: &ImageOptions) -> Result<Self, ImageError> {
        let config = match Config::load(source, "processor_config.json")?.section("image_processor")? {
            Some(config) => config,
            None => Config::load(source, "preprocessor_config.json")?,
        };
        let model = Config::load(source, "config.json")?;
        let (recipe, origin) = if config.exists() {
            if options.crop_fraction.is_none() {
                transformers::check_geometry(&config, &model)?;
            }
            let known_size = options.size.or(input[1].zip(input[2]).map(Into::into));
            (transformers::recipe(&config, &model, known_size)?, config.origin)
        } else {
            timm::recipe(&model)?.map_or((Recipe::imagenet(), Origin::Default), |recipe| (recipe, model.origin))
        };
        let mut preprocessor = Self { recipe, origin, exceptions: Vec::new() };
        preprocessor.fit(input, options.size)?;
        preprocessor.override_with(options)?;
        match preprocessor.problem() {
            Some(problem) => Err(ImageError::Setting(format!("{problem}, in: {preprocessor}"))),
            None => Ok(preprocessor),
        }
    }

    /// The `[channels, height, width]` of what [`apply`](Self::apply) returns.
    pub fn shape(&self) -> [usize; 3] {
        [self.recipe.channels, self.recipe.size[0], self.recipe.size[1]]
    }

    /// Resizes, crops and normalises a picture, into one plane for each channel.
    pub fn apply(&self, picture: &Picture) -> Vec<f32> {
        let recipe = &self.recipe;
        let pixels = resize_and_crop(picture, recipe.filter, recipe.windows([picture.height, picture.width]));
        let mut planes = Vec::with_capacity(recipe.channels * pixels.len());
        for plane in 0..recipe.channels {
            let channel = if recipe.bgr { 2 - plane } else { plane };
            planes.extend(pixels.iter().map(|pixel| {
                let value = if recipe.channels == 1 { luma(pixel) } else { pixel[channel].into() };
                (value * recipe.rescale - recipe.mean[channel]) / recipe.std[channel]
            }));
        }
        planes
    }

    fn fit(
        &mut self,
        [channels, height, width]: [Option<usize>; 3],
        asked: Option<[usize; 2]>,
    ) -> Result<(), ImageError> {
        let wanted = asked.unwrap_or(self.recipe.size);
        let size = [height.unwrap_or(wanted[0]), width.unwrap_or(wanted[1])];
        if asked.is_some() && size != wanted {
            return Err(ImageError::Setting(format!("the model takes {}, not {}", shown(size), shown(wanted))));
        }
        if size != self.recipe.size {
            self.recipe.set_size(size);
            self.exceptions.push(("size", if asked.is_some() { Origin::Override } else { Origin::ModelInput }));
        }
        self.recipe.channels = channels.unwrap_or(self.recipe.channels);
        Ok(())
    }

    fn override_with(&mut self, options: &ImageOptions) -> Result<(), ImageError> {
        let recipe = &mut self.recipe;
        if let Some(fraction) = options.crop_fraction {
            if !(fraction > 0.0 && fraction <= 1.0) {
                return Err(ImageError::Setting(format!(
                    "the crop fraction is {fraction}; expected above 0, at most 1"
                )));
            }
            recipe.resize = Resize::for_crop(recipe.size, fraction, false);
        }
        recipe.filter = options.filter.unwrap_or(recipe.filter);
        recipe.rescale = options.rescale.unwrap_or(recipe.rescale);
        recipe.mean = options.mean.unwrap_or(recipe.mean);
        recipe.std = options.std.unwrap_or(recipe.std);
        let given = [
            ("crop", options.crop_fraction.is_some()),
            ("filter", options.filter.is_some()),
            ("scale", options.rescale.is_some()),
            ("mean", options.mean.is_some()),
            ("std", options.std.is_some()),
        ];
        self.exceptions.extend(given.into_iter().filter(|pair| pair.1).map(|pair| (pair.0, Origin::Override)));
        Ok(())
    }

    fn problem(&self) -> Option<String> {
        let Recipe { resize, size, channels, rescale, mean, std, .. } = self.recipe;
        if ![1, 3].contains(&channels) {
            Some(format!(
                "expected an input of [batch, 1 or 3 channels, height, width], but it has {channels} channels"
            ))
        } else if !size.iter().chain(resize.target().iter().flatten()).all(|side| (1..=MAX_SIDE).contains(side)) {
            Some(format!("each side must be from 1 to {MAX_SIDE} pixels"))
        } else if !mean.iter().chain(&std).chain([&rescale]).all(|value| value.is_finite()) || std.contains(&0.0) {
            Some("the scale, mean and std must be finite, and the std not zero".to_owned())
        } else {
            None
        }
    }
}

impl fmt::Display for Preprocessor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Recipe { resize, size, filter, channels, bgr, rescale, mean, std, .. } = self.recipe;
        match resize {
            Resize::Keep => f.write_str("no resize")?,
            Resize::Exact(to) => write!(f, "{filter} resize to {}", shown(to))?,
            Resize::Cover([h, w]) if h == w => write!(f, "{filter} resize of the shorter side to {h}")?,
            Resize::Cover(to) => write!(f, "{filter} resize to cover {}", shown(to))?,
        }
        if !matches!(resize, Resize::Exact(to) if to == size) {
            write!(f, ", centre crop to {}", shown(size))?;
        }
        f.write_str(match (channels, bgr) {
            (1, _) => ", grey",
            (_, true) => ", BGR",
            _ => "",
        })?;
        let scale = if rescale == 1.0 / 255.0 { "1/255".to_owned() } else { rescale.to_string() };
        let used = channels.min(3);
        write!(f, ", scale {scale}, mean {:?}, std {:?} ({}", &mean[..used], &std[..used], self.origin)?;
        self.exceptions.iter().try_for_each(|(setting, origin)| write!(f, "; {setting} {origin}"))?;
        f.write_str(")")
    }
}

fn shown([height, width]: [usize; 2]) -> String {
    format!("{height}x{width}")
}

/// Grey by ITU-R BT.601, as in Pillow.
fn luma(&[r, g, b]: &[u8; 3]) -> f32 {
    (0.299 * f32::from(r) + 0.587 * f32::from(g) + 0.114 * f32::from(b)).round()
}
