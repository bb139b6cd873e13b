use std::{ffi::OsString, path::PathBuf};

use axlane::{
    llm::{Export, FileType},
    threads::{Pool, default_threads},
};
use indicatif::DecimalBytes;
use serde_json::{Map, json};

use crate::{
    Result, model,
    terminal::{self, note},
};

#[derive(clap::Args)]
pub(crate) struct Quantize {
    #[arg(help = model::LANGUAGE_MODEL_HELP)]
    model: OsString,
    /// The GGUF file to write
    out: PathBuf,
    /// Q8_0, Q4_0, Q4_K_M, Q5_K_M or Q6_K
    #[arg(long = "type", value_name = "TYPE")]
    file_type: FileType,
    /// Threads to use [default: the physical cores available]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Print what was written as JSON
    #[arg(long)]
    json: bool,
}

impl Quantize {
    pub(crate) fn execute(self) -> Result {
        let pool = Pool::new(self.threads.unwrap_or_else(default_threads))?;
        let export = Export::new(&model::language_model(&self.model)?, self.file_type)?;
        export.differences().iter().for_each(|difference| note(&format!("warning: {difference}")));

        let (weights, encodings) = (export.element_count(), export.encodings());
        let bar = terminal::progress_bar("quantising", Some(weights as u64), "{percent}%");
        let saved = export.save(&self.out, &pool, &|values| bar.inc(values as u64));
        bar.finish_and_clear();
        saved?;

        let bytes: usize = encodings.values().map(|totals| totals.1).sum();
        let (bits, name) = (8.0 * bytes as f64 / weights as f64, |encoding: &str| encoding.to_uppercase());
        if self.json {
            let totals = encodings.iter().map(|(encoding, (tensors, bytes))| {
                (name(encoding.name()), json!({"tensors": tensors, "bytes": bytes}))
            });
            return terminal::print_json(&json!({
                "model": self.model.to_string_lossy(), "out": self.out.to_string_lossy(), "type": self.file_type.to_string(),
                "weights": weights, "weight_bytes": bytes, "bits_per_weight": bits,
                "encodings": Map::from_iter(totals), "differences": export.differences(),
            }));
        }
        let counts = encodings.iter().map(|(encoding, (tensors, _))| format!("{tensors} {}", name(encoding.name())));
        note(&format!(
            "Wrote {}: {} of weights at {bits:.2} bits each, in tensors of {}",
            self.out.display(),
            DecimalBytes(bytes as u64),
            Vec::from_iter(counts).join(", ")
        ));
        Ok(())
    }
}
