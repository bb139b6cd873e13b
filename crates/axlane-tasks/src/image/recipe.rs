//! The preprocessing steps that both libraries' configuration files come down to. Sizes are `[height, width]`.

use serde_json::Value;

use super::resample::{Filter, Window};
use crate::config::{Config, ConfigError};

/// A mean and a standard deviation for each channel.
pub(super) type Statistics = ([f32; 3], [f32; 3]);

pub(super) const IMAGENET: Statistics = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
pub(super) const IMAGENET_CROP_FRACTION: f64 = 0.875;

#[derive(Clone, Copy, Debug)]
pub(super) enum Resize {
    Keep,
    /// To this size, whatever the aspect ratio.
    Exact([usize; 2]),
    /// To the least size that covers this one and keeps the aspect ratio.
    Cover([usize; 2]),
}

impl Resize {
    /// The resize after which a crop of `size` keeps `fraction` of each side.
    pub(super) fn for_crop(size: [usize; 2], fraction: f64, squash: bool) -> Self {
        let size = size.map(|side| (side as f64 / fraction) as usize);
        if squash { Self::Exact(size) } else { Self::Cover(size) }
    }

    pub(super) fn target(self) -> Option<[usize; 2]> {
        match self {
            Self::Keep => None,
            Self::Exact(size) | Self::Cover(size) => Some(size),
        }
    }

    fn apply(self, [height, width]: [usize; 2]) -> [usize; 2] {
        match self {
            Self::Keep => [height, width],
            Self::Exact(size) => size,
            // torchvision and transformers round the longer side down; timm rounds to nearest for oblong targets.
            Self::Cover([h, w]) if h == w => [height, width].map(|side| h * side / height.min(width)),
            Self::Cover([h, w]) => {
                let ratio = (height as f64 / h as f64).min(width as f64 / w as f64);
                [height, width].map(|side| (side as f64 / ratio).round_ties_even() as usize)
            }
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Recipe {
    pub(super) resize: Resize,
    /// The centre crop, which is the output's size.
    pub(super) size: [usize; 2],
    /// An odd margin's half goes to the even neighbour in torchvision, and down in transformers.
    pub(super) round_margin: bool,
    pub(super) filter: Filter,
    pub(super) channels: usize,
    pub(super) bgr: bool,
    pub(super) rescale: f32,
    pub(super) mean: [f32; 3],
    pub(super) std: [f32; 3],
}

impl Recipe {
    pub(super) fn imagenet() -> Self {
        Self {
            resize: Resize::for_crop([224; 2], IMAGENET_CROP_FRACTION, false),
            size: [224; 2],
            round_margin: true,
            filter: Filter::Bilinear,
            channels: 3,
            bgr: false,
            rescale: 1.0 / 255.0,
            mean: IMAGENET.0,
            std: IMAGENET.1,
        }
    }

    /// Changes the output's size, keeping the share of the picture that is cropped.
    pub(super) fn set_size(&mut self, size: [usize; 2]) {
        let scaled = |old: [usize; 2]| [0, 1].map(|axis| old[axis].saturating_mul(size[axis]) / self.size[axis]);
        self.resize = match self.resize {
            Resize::Keep => Resize::Keep,
            Resize::Exact(old) => Resize::Exact(scaled(old)),
            Resize::Cover(old) => Resize::Cover(scaled(old)),
        };
        self.size = size;
    }

    pub(super) fn windows(&self, picture: [usize; 2]) -> [Window; 2] {
        let resized = self.resize.apply(picture);
        [0, 1].map(|axis| {
            let margin = (resized[axis] as f64 - self.size[axis] as f64) / 2.0;
            let start = if self.round_margin && margin > 0.0 { margin.round_ties_even() } else { margin.trunc() };
            Window { resized: resized[axis], start: start as i64, length: self.size[axis] }
        })
    }
}

/// A mean or deviation: one number for all channels, or one for each.
pub(super) fn per_channel(config: &Config, key: &str) -> Result<Option<[f32; 3]>, ConfigError> {
    config.read(key, "one number or three", |value| {
        let number = |value: &Value| value.as_f64().map(|number| number as f32);
        match value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            [all] => Some([number(all)?; 3]),
            [r, g, b] => Some([number(r)?, number(g)?, number(b)?]),
            _ => None,
        }
    })
}
