use std::{ffi::OsString, path::PathBuf};

use axlane::image::{Classifier, Filter, ImageOptions, Labels, Picture};
use serde_json::json;

use crate::{
    Result,
    model::{self, ComputeFlags},
    terminal,
};

#[derive(clap::Args)]
pub(crate) struct Classify {
    /// A PNG or JPEG file
    image: PathBuf,
    #[arg(short, long, help = model::HELP)]
    model: OsString,
    /// The classes' names, one a line or as JSON [default: those in the model's config.json]
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// How many classes to show
    #[arg(long, default_value_t = 5, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    compute: ComputeFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Overriding the model's own files")]
struct Overrides {
    /// The size of the model's input: one side, or HEIGHTxWIDTH
    #[arg(long, value_parser = height_and_width)]
    size: Option<[usize; 2]>,
    /// The share of the shorter side that the centre crop keeps
    #[arg(long, value_name = "SHARE")]
    crop: Option<f64>,
    /// nearest, bilinear, bicubic or lanczos
    #[arg(long)]
    filter: Option<Filter>,
    /// What each value from 0 to 255 is first multiplied by
    #[arg(long, value_name = "X")]
    rescale: Option<f32>,
    /// What is then subtracted: one number, or one for each channel
    #[arg(long, value_name = "R,G,B", value_parser = per_channel, allow_hyphen_values = true)]
    mean: Option<[f32; 3]>,
    /// What each channel is then divided by
    #[arg(long, value_name = "R,G,B", value_parser = per_channel)]
    std: Option<[f32; 3]>,
}

fn height_and_width(text: &str) -> std::result::Result<[usize; 2], &'static str> {
    one_or_each(text, 'x').ok_or("expected a size such as 224 or 240x320")
}

fn per_channel(text: &str) -> std::result::Result<[f32; 3], &'static str> {
    one_or_each(text, ',').ok_or("expected one number, or three with commas between them")
}

fn one_or_each<T: Copy + std::str::FromStr, const N: usize>(text: &str, separator: char) -> Option<[T; N]> {
    let values: Vec<T> = text.split(separator).map(|part| part.trim().parse().ok()).collect::<Option<_>>()?;
    if let [only] = values[..] { Some([only; N]) } else { values.try_into().ok() }
}

impl Classify {
    pub(crate) fn execute(self) -> Result {
        let picture = Picture::open(&self.image)?;
        let labels = self.labels.as_deref().map(Labels::open).transpose()?;
        let (source, session) = model::open(&self.model, self.compute.options()?)?;
        let (flags, mut options) = (self.overrides, ImageOptions::default());
        (options.size, options.crop_fraction, options.filter) = (flags.size, flags.crop, flags.filter);
        (options.rescale, options.mean, options.std) = (flags.rescale, flags.mean, flags.std);
        let classifier = Classifier::new(session, &source, &options, labels)?;
        let (preprocessor, labels) = (classifier.preprocessor(), classifier.labels());
        terminal::note(&format!("{source}: {preprocessor}; {labels}"));

        let best = classifier.classify(&picture, self.top as usize)?;
        if self.json {
            let classes = best.iter().map(
                |best| json!({"class": best.class, "label": labels.name(best.class), "probability": best.probability}),
            );
            return terminal::print_json(&json!({
                "model": source.to_string(), "image": self.image.to_string_lossy(),
                "settings": preprocessor.to_string(), "classes": Vec::from_iter(classes),
            }));
        }
        let rows = best.iter().map(|best| vec![format!("{:.2}%", 100.0 * best.probability), labels.name(best.class)]);
        terminal::print(&terminal::table("", "><", rows))
    }
}
