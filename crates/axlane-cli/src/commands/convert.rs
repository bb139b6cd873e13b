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
}

impl Convert {
    pub(crate) fn execute(self) -> Result {
        let program = model::read(&model::find(&self.model)?)?;
        match self.to {
            Format::Axlane => program.save(&self.out)?,
        }
        Ok(())
    }
}
