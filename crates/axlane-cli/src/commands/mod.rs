//! The commands, one to a file.

mod bench;
mod chat;
mod check;
mod classify;
mod convert;
mod embed;
mod evaluate;
mod finetune;
mod generate;
mod grad;
mod inspect;
mod merge;
mod profile;
mod quantize;
mod rerank;
mod run;
mod serve;
mod tune;

use crate::Result;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run a model once
    Run(run::Run),
    /// Show a model's inputs, outputs, operators and weights, or its program or plan
    Inspect(inspect::Inspect),
    /// Compare models' results with expected ones, in the layout of ONNX's backend tests
    Check(check::Check),
    /// Turn texts into vectors, and show how alike they are
    Embed(embed::Embed),
    /// Order texts by how well they answer a query
    Rerank(rerank::Rerank),
    /// Name the likeliest classes of a picture, or of texts
    Classify(classify::Classify),
    /// Continue a prompt with a language model
    Generate(generate::Generate),
    /// Talk with a language model
    Chat(chat::Chat),
    /// Serve models over OpenAI's HTTP interface
    Serve(serve::Serve),
    /// Train a language model or a classifier of texts: a LoRA adapter, or all weights
    Finetune(Box<finetune::Finetune>),
    /// Measure a language model's perplexity, or a classifier's accuracy, on some data
    Evaluate(evaluate::Evaluate),
    /// Save a model with an adapter merged into it, as a folder that transformers loads
    Merge(merge::Merge),
    /// Save a language model as a GGUF file of 4- to 8-bit weights
    Quantize(quantize::Quantize),
    /// Time a model
    Bench(bench::Bench),
    /// Find the fastest way to compute each of a model's convolutions, and save it for --tuning
    Tune(tune::Tune),
    /// Show where a model's time and memory go
    Profile(profile::Profile),
    /// Save a model in another format
    Convert(convert::Convert),
    /// Save a program that gives a model's first output and its gradients
    Grad(grad::Grad),
}

impl Command {
    pub(crate) fn execute(self) -> Result {
        match self {
            Self::Run(command) => command.execute(),
            Self::Inspect(command) => command.execute(),
            Self::Check(command) => command.execute(),
            Self::Embed(command) => command.execute(),
            Self::Rerank(command) => command.execute(),
            Self::Merge(command) => command.execute(),
            Self::Classify(command) => command.execute(),
            Self::Generate(command) => command.execute(),
            Self::Chat(command) => command.execute(),
            Self::Serve(command) => command.execute(),
            Self::Finetune(command) => command.execute(),
            Self::Evaluate(command) => command.execute(),
            Self::Quantize(command) => command.execute(),
            Self::Bench(command) => command.execute(),
            Self::Tune(command) => command.execute(),
            Self::Profile(command) => command.execute(),
            Self::Convert(command) => command.execute(),
            Self::Grad(command) => command.execute(),
        }
    }
}
