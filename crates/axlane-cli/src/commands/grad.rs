use std::{ffi::OsString, path::PathBuf};

use axlane::{
    grad::{canonical, gradient},
    tensor::files::protect,
};

use crate::{Result, model};

#[derive(clap::Args)]
pub(crate) struct Grad {
    #[arg(help = model::HELP)]
    model: OsString,
    /// The program to write, as JSON with the weights in NAME.weights.safetensors beside it
    out: PathBuf,
    /// The inputs and weights to differentiate by. Each gives an output NAME.grad
    #[arg(long, value_name = "A,B", value_delimiter = ',', required = true)]
    wrt: Vec<String>,
}

impl Grad {
    pub(crate) fn execute(self) -> Result {
        let source = model::find(&self.model)?;
        // Unlike a converted model, its gradient cannot stand in for it.
        protect(source.path());
        let program = model::read(&source)?;
        let wrt: Vec<_> = self.wrt.iter().map(String::as_str).collect();
        let program = canonical(&program, &wrt, &[])?;
        Ok(gradient(&program, &wrt)?.save(&self.out)?)
    }
}
