use std::{ffi::OsString, path::PathBuf};

use axlane::{checkpoint, hub::ModelSpec, train::Adapter};

use crate::{Result, model, terminal::note};

#[derive(clap::Args)]
pub(crate) struct Merge {
    /// A folder of config.json and safetensors, or hf:OWNER/NAME[@REVISION]
    model: OsString,
    /// A folder that `axlane finetune` or PEFT wrote
    #[arg(long, value_name = "DIR")]
    adapter: PathBuf,
    /// The folder to write
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Replace a model that --out already holds
    #[arg(long)]
    overwrite: bool,
}

impl Merge {
    pub(crate) fn execute(self) -> Result {
        let adapter = Adapter::load(&self.adapter)?;
        let source = checkpoint::find(&ModelSpec::from_os_str(&self.model)?, &model::hub())?;
        checkpoint::merge(&source, adapter, &self.out, self.overwrite)?;
        note(&format!("Wrote {}", self.out.display()));
        Ok(())
    }
}
