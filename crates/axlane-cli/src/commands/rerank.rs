use std::ffi::OsString;

use axlane::text::{DEFAULT_RERANKER, Reranker, TextOptions};
use serde_json::json;

use crate::{
    Result,
    data::TextFile,
    model::{self, ComputeFlags},
    terminal,
};

#[derive(clap::Args)]
pub(crate) struct Rerank {
    /// What the texts should answer
    query: String,
    /// The texts. Without any, they are read from --file or standard input
    #[arg(value_name = "TEXT")]
    texts: Vec<String>,
    #[arg(short, long, help = model::HELP, default_value = DEFAULT_RERANKER)]
    model: OsString,
    /// How many of the best to show [default: all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    top: Option<u32>,
    /// The most tokens kept of the query and a text together
    #[arg(long, value_name = "N")]
    max_length: Option<usize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    file: TextFile,
    #[command(flatten)]
    compute: ComputeFlags,
}

impl Rerank {
    pub(crate) fn execute(self) -> Result {
        let texts = self.file.texts(&self.texts, r#"rerank "Who naps?" "A cat sleeps." "It rains.""#)?;
        let texts = Vec::from_iter(texts.iter().map(String::as_str));
        let ((source, session), mut options) =
            (model::open(&self.model, self.compute.options()?)?, TextOptions::default());
        options.max_length = self.max_length;
        let reranker = Reranker::new(session, &source, &options)?;
        terminal::note(&format!("{source}: {reranker}"));
        let scored =
            terminal::counting("Scoring", texts.len(), |progress| reranker.score(&self.query, &texts, progress))?;
        terminal::note_cut(scored.truncated);

        let best = scored.ranking().into_iter().take(self.top.map_or(usize::MAX, |top| top as usize));
        if self.json {
            let results = best.map(|at| json!({"index": at, "score": scored.results[at], "text": texts[at]}));
            return terminal::print_json(&json!({
                "model": self.model.to_string_lossy(), "query": self.query, "results": Vec::from_iter(results),
            }));
        }
        let rows = best.map(|at| {
            vec![format!("{:.4}", scored.results[at]), (at + 1).to_string(), terminal::shortened(texts[at], 100)]
        });
        let heading = ["Score", "Number", "Text"].map(str::to_owned).to_vec();
        terminal::print(&terminal::table("", ">><", [heading].into_iter().chain(rows)))
    }
}
