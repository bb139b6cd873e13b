use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use axlane::{
    DType, Loader, Session,
    hub::ModelSource,
    image::{self, Filter, ImageOptions, Labels, Picture, Prediction},
    text::{self, TextOptions},
    train::Adapter,
};
use serde_json::{Value, json};

use crate::{
    Result,
    data::TextFile,
    model::{self, ComputeFlags},
    terminal,
};

#[derive(clap::Args)]
pub(crate) struct Classify {
    /// A PNG or JPEG file; or for a model of texts, those. Without any, they are read from --file or standard input
    #[arg(id = "texts", value_name = "IMAGE|TEXT")]
    inputs: Vec<OsString>,
    #[arg(short, long, help = model::HELP, default_value = image::DEFAULT_MODEL)]
    model: OsString,
    /// An adapter to apply, with any classes of its own: a folder that `axlane finetune` or PEFT wrote
    #[arg(long, value_name = "DIR")]
    adapter: Option<PathBuf>,
    /// The most tokens kept of a text
    #[arg(long, value_name = "N")]
    max_length: Option<usize>,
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
    file: TextFile,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    compute: ComputeFlags,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Preparing a picture otherwise than the model's own files say")]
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
        let options = self.compute.options()?;
        // A mistake should not wait for the download.
        if self.model == image::DEFAULT_MODEL {
            let advice = |error| format!("{error}\nTo classify texts, name a model for them with --model");
            self.picture_path().and_then(|path| Ok(Picture::open(path)?)).map_err(advice)?;
        }
        let labels = self.labels.as_deref().map(Labels::open).transpose()?;
        let loader = Loader::default().adapter(self.adapter.as_deref().map(Adapter::load).transpose()?);
        let source = loader.clone().hub(model::hub()).find(&self.model)?;
        let program = loader.read(&source)?;
        let reads_tokens =
            program.inputs().any(|input| matches!(program.type_of(input.value).dtype, DType::I32 | DType::I64));
        let session = model::session(program, options)?;
        if reads_tokens { self.texts(session, &source, labels) } else { self.picture(session, &source, labels) }
    }

    fn picture_path(&self) -> Result<&Path> {
        match &self.inputs[..] {
            [path] if self.file.file.is_none() && self.max_length.is_none() => Ok(path.as_ref()),
            _ => bail!(
                "{} classifies pictures: expected one PNG or JPEG file, and no flag for texts",
                self.model.display()
            ),
        }
    }

    fn picture(&self, session: Session, source: &ModelSource, labels: Option<Labels>) -> Result {
        let (picture, flags, mut options) =
            (Picture::open(self.picture_path()?)?, &self.overrides, ImageOptions::default());
        (options.size, options.crop_fraction, options.filter) = (flags.size, flags.crop, flags.filter);
        (options.rescale, options.mean, options.std) = (flags.rescale, flags.mean, flags.std);
        let classifier = image::Classifier::new(session, source, &options, labels)?;
        let (preprocessor, labels) = (classifier.preprocessor(), classifier.labels());
        terminal::note(&format!("{source}: {preprocessor}; {labels}"));

        let best = classifier.classify(&picture, self.top as usize)?;
        if self.json {
            return terminal::print_json(&json!({
                "model": source.to_string(), "image": self.picture_path()?.to_string_lossy(),
                "settings": preprocessor.to_string(), "classes": as_json(&best, labels),
            }));
        }
        terminal::print(&as_table("", &best, labels))
    }

    fn texts(&self, session: Session, source: &ModelSource, labels: Option<Labels>) -> Result {
        if self.overrides != Overrides::default() {
            bail!("{source} classifies texts, so the flags that prepare a picture do not apply");
        }
        let text = |input: &OsString| input.clone().into_string().map_err(|input| format!("{input:?} is not UTF-8"));
        let given = self.inputs.iter().map(text).collect::<std::result::Result<Vec<_>, _>>()?;
        if let Some(name) = given.iter().find(|text| Path::new(text).extension().is_some() && Path::new(text).is_file())
        {
            bail!("{source} classifies texts, and {name} is a file; to read texts from it, give it as --file");
        }
        let texts = self.file.texts(&given, r#"classify -m MODEL "What a fine day.""#)?;
        let (texts, mut options) = (Vec::from_iter(texts.iter().map(String::as_str)), TextOptions::default());
        options.max_length = self.max_length;
        let classifier = text::Classifier::new(session, source, &options, labels)?;
        terminal::note(&format!("{source}: {classifier}"));
        let scored = terminal::counting("Classifying", texts.len(), |done| {
            classifier.classify(&texts, self.top as usize, done)
        })?;
        terminal::note_cut(scored.truncated);

        let (mut results, labels) = (texts.iter().zip(&scored.results), classifier.labels());
        let record = |(text, best): (_, &Vec<_>)| json!({"text": text, "classes": as_json(best, labels)});
        if self.json {
            let results = Vec::from_iter(results.map(record));
            terminal::print_json(
                &json!({"model": source.to_string(), "settings": classifier.to_string(), "results": results}),
            )
        } else if given.is_empty() {
            results.try_for_each(|result| terminal::print(&record(result).to_string()))
        } else {
            results.try_for_each(|(text, best)| {
                terminal::print(&format!("{}\n{}", terminal::shortened(text, 100), as_table("  ", best, labels)))
            })
        }
    }
}

fn as_json(best: &[Prediction], labels: &Labels) -> Value {
    best.iter()
        .map(|x| json!({"class": x.class, "label": labels.name(x.class), "probability": x.probability}))
        .collect()
}

fn as_table(indent: &str, best: &[Prediction], labels: &Labels) -> String {
    terminal::table(
        indent,
        "><",
        best.iter().map(|x| vec![format!("{:.2}%", 100.0 * x.probability), labels.name(x.class)]),
    )
}
