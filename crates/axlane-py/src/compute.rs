//! Where a job runs.

use axlane::{Options, gpu::Gpu};
use pyo3::prelude::*;

/// The `threads` and the `device` of any job.
#[derive(FromPyObject)]
pub(crate) struct Compute(Option<usize>, String);

impl Compute {
    pub(crate) fn options(&self) -> Result<Options, axlane::ir::Error> {
        let options = Options::default().threads(self.0);
        match &*self.1 {
            "cpu" => Ok(options),
            "gpu" => Ok(options.device(Gpu::shared()?)),
            other => Err(axlane::ir::Error::new(format_args!("the device {other:?} is not one of cpu, gpu"))),
        }
    }
}
