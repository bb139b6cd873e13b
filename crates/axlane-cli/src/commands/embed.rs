use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use axlane::{
    TensorView,
    tensor::{self, files, npy},
    text::{DEFAULT_MODEL, Embedder, Embeddings, Pooling, TextOptions, cosine_similarity},
};
use clap::Args;
use serde_json::json;

use crate::{
    Result,
    data::TextFile,
    inputs::has_extension,
    model::{self, ComputeFlags},
    terminal::{self, plural, table},
};

/// How many of a vector's values, and of a text's columns, people are shown.
const SHOWN: (usize, usize) = (4, 48);

#[derive(Args)]
pub(crate) struct Embed {
    /// The texts. Without any, they are read from --file or standard input, and vectors are printed as JSON Lines
    #[arg(value_name = "TEXT")]
    texts: Vec<String>,
    /// Save the vectors in the input's order, to a .npy or .jsonl file
    #[arg(short, long, value_name = "FILE", value_parser = vectors_file, conflicts_with = "json")]
    output: Option<PathBuf>,
    /// Print the whole vectors and the similarities as JSON
    #[arg(long)]
    json: bool,
    #[arg(short, long, help = model::HELP, default_value = DEFAULT_MODEL)]
    model: OsString,
    #[command(flatten)]
    file: TextFile,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    compute: ComputeFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Overriding the model's own files")]
struct Overrides {
    /// mean, cls, max or last
    #[arg(long)]
    pooling: Option<Pooling>,
    /// Scale each vector to length 1
    #[arg(long, overrides_with = "no_normalize")]
    normalize: bool,
    /// Leave each vector's length as it is
    #[arg(long)]
    no_normalize: bool,
    /// The most tokens kept of a text
    #[arg(long, value_name = "N")]
    max_length: Option<usize>,
    /// What is put before every text; "" turns the model's default prompt off
    #[arg(long, value_name = "TEXT")]
    prompt: Option<String>,
    /// One of the model's own prompts, such as query
    #[arg(long, value_name = "NAME", conflicts_with = "prompt")]
    prompt_name: Option<String>,
    /// The most values kept of each vector
    #[arg(long, value_name = "N")]
    dimensions: Option<usize>,
    /// The tokenizer.json to use
    #[arg(long, value_name = "FILE")]
    tokenizer: Option<PathBuf>,
}

fn vectors_file(text: &str) -> std::result::Result<PathBuf, &'static str> {
    let is_known = ["npy", "jsonl", "ndjson"].iter().any(|extension| has_extension(text.as_ref(), extension));
    is_known.then(|| text.into()).ok_or("expected a name that ends in .npy or .jsonl")
}

impl Embed {
    pub(crate) fn execute(self) -> Result {
        let texts = self.file.texts(&self.texts, r#"embed "A cat sleeps." "A kitten naps.""#)?;
        let texts = Vec::from_iter(texts.iter().map(String::as_str));
        if let Some(folder) =
            self.output.as_deref().map(files::target_of).transpose()?.as_deref().and_then(Path::parent)
            && !folder.is_dir()
        {
            bail!("cannot write the vectors: there is no folder {}", folder.display());
        }
        let embedder = self.embedder()?;
        let Embeddings { vectors, truncated, .. } =
            terminal::counting("Embedding", texts.len(), |progress| embedder.embed_with_progress(&texts, progress))?;
        terminal::note_cut(truncated);

        let mut records = texts.iter().zip(&vectors).map(|(text, vector)| record(text, vector));
        match &self.output {
            Some(path) if has_extension(path, "npy") => {
                let shape = [vectors.len(), vectors[0].len()];
                Ok(npy::save(path, TensorView::from_slice(&shape, &vectors.concat())?)?)
            }
            Some(path) => {
                let written = files::write(path, &|file| records.clone().try_for_each(|line| writeln!(file, "{line}")));
                Ok(written.map_err(tensor::Error::writing(path))?)
            }
            None if self.texts.is_empty() => records.try_for_each(|line| terminal::print(&line)),
            None if self.json => terminal::print_json(&json!({
                "model": self.model.to_string_lossy(), "settings": embedder.to_string(),
                "texts": texts, "vectors": vectors, "similarities": similarities(&vectors)?,
            })),
            None => terminal::print(&describe(&texts, &vectors)?),
        }
    }

    fn embedder(&self) -> Result<Embedder> {
        let (source, session) = model::open(&self.model, self.compute.options()?)?;
        let (flags, mut options) = (&self.overrides, TextOptions::default());
        options.pooling = flags.pooling;
        options.normalize = (flags.normalize || flags.no_normalize).then_some(flags.normalize);
        options.max_length = flags.max_length;
        options.dimensions = flags.dimensions;
        (options.prompt, options.prompt_name) = (flags.prompt.clone(), flags.prompt_name.clone());
        options.tokenizer = flags.tokenizer.clone();
        flags.tokenizer.as_deref().map(axlane::tensor::files::protect);
        let embedder = Embedder::new(session, &source, &options)?;
        terminal::note(&format!("{source}: {embedder}"));
        Ok(embedder)
    }
}

/// One line of JSON, with the shortest digits that give each `f32` back.
fn record(text: &str, vector: &[f32]) -> String {
    let vector = serde_json::to_string(vector).expect("numbers can be written");
    format!("{{\"text\":{},\"vector\":{vector}}}", json!(text))
}

fn similarities(vectors: &[Vec<f32>]) -> Result<Vec<Vec<f32>>> {
    vectors.iter().map(|a| vectors.iter().map(|b| Ok(cosine_similarity(a, b)?)).collect()).collect()
}

fn describe(texts: &[&str], vectors: &[Vec<f32>]) -> Result<String> {
    let label = |index: usize| vec![(index + 1).to_string(), terminal::shortened(texts[index], SHOWN.1)];
    let starts = vectors.iter().enumerate().map(|(index, vector)| {
        let values = Vec::from_iter(vector.iter().take(SHOWN.0).map(|value| format!("{value:7.4}"))).join(", ");
        [label(index), vec![format!("[{values}{}]", if vector.len() > SHOWN.0 { ", ..." } else { "" })]].concat()
    });
    let mut text = format!("Vectors of {}\n{}", plural(vectors[0].len(), "value"), table("  ", "><<", starts));
    if texts.len() > 1 {
        let heading = [String::new(), String::new()].into_iter().chain((1..=texts.len()).map(|n| n.to_string()));
        let rows = similarities(vectors)?.into_iter().enumerate().map(|(index, row)| {
            label(index).into_iter().chain(row.into_iter().map(|value| format!("{value:.3}"))).collect()
        });
        let alignment = format!("><{}", ">".repeat(texts.len()));
        text +=
            &format!("\nCosine similarity\n{}", table("  ", &alignment, [heading.collect()].into_iter().chain(rows)));
    }
    Ok(text)
}
