use std::{ffi::OsString, path::PathBuf};

use crate::{Result, model};

#[derive(clap::Args)]
pub(crate) struct Convert {
    #[arg(help = model::HELP)]
    model: OsString,
    /// The file to write
    out: PathBuf,
    /// Its format
    #[arg(long, value_name = "FORMAT")]
    to: Format,
    /// For ONNX, the version of the operators, from 18 to 29 [default: 23]
    #[arg(long, value_name = "N")]
    opset: Option<i64>,
    /// For ONNX, put the weights in OUT.data even if they are under 2 GiB
    #[arg(long)]
    external_data: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// JSON, with the weights in NAME.weights.safetensors beside it
    Axlane,
    /// ARTI's program.json, with weights and constants in NAME.banks.safetensors beside it
    Arti,
    /// An ONNX model
    Onnx,
}

impl Convert {
    pub(crate) fn execute(self) -> Result {
        if !matches!(self.to, Format::Onnx) && (self.opset.is_some() || self.external_data) {
            return Err("--opset and --external-data go only with --to onnx".into());
        }
        let source = model::find(&self.model)?;
        let program = model::read(&source)?;
        match self.to {
            Format::Axlane => program.save(&self.out)?,
            Format::Onnx => {
                let mut options = axlane::onnx::SaveOptions::default();
                (options.opset, options.external_data) = (self.opset, self.external_data);
                axlane::onnx::save(&program, &self.out, &options)?;
            }
            Format::Arti => {
                let formula = axlane::arti::Formula::from_program(&program)?;
                formula.save(&self.out)?;
                for (old, new) in
                    formula.renamed().iter().filter(|(old, _)| program.inputs().any(|input| input.name == *old))
                {
                    crate::terminal::print(&format!("input {old:?} is named {new:?} for ARTI"))?;
                }
            }
        }
        if let Err(error) = axlane::save_companions(&source, &self.out) {
            crate::terminal::note(&format!("warning: the model is saved without its tokenizer and settings: {error}"));
        }
        Ok(())
    }
}
