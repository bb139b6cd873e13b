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
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// JSON, with the weights in NAME.weights.safetensors beside it
    Axlane,
    /// ARTI's program.json, with weights and constants in NAME.banks.safetensors beside it
    Arti,
}

impl Convert {
    pub(crate) fn execute(self) -> Result {
        let program = model::read(&model::find(&self.model)?)?;
        match self.to {
            Format::Axlane => program.save(&self.out)?,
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
        Ok(())
    }
}
