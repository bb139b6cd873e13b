//! The arguments of `Program.grad`.

use axlane::{
    Program,
    grad::{Error, Gradient, canonical},
};
use pyo3::prelude::*;

use crate::program::borrowed;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct GradientRequest {
    wrt: Vec<String>,
    of: Option<Vec<String>>,
    keep: Vec<String>,
    cotangents: bool,
    jacobian: bool,
    accumulate: bool,
    memory_budget: Option<usize>,
    sizes: Vec<(String, usize)>,
}

impl GradientRequest {
    pub(crate) fn apply(&self, program: &Program) -> Result<Program, Error> {
        let (wrt, of, keep) = (borrowed(&self.wrt), self.of.as_deref().map(borrowed), borrowed(&self.keep));
        let program = canonical(program, &wrt, &[of.as_deref().unwrap_or_default(), &keep].concat())?;
        let mut gradient = Gradient::new(&program, &wrt).keep(&keep);
        if let Some(of) = of {
            gradient = gradient.of(&of);
        }
        if self.cotangents {
            gradient = gradient.cotangents();
        }
        if self.jacobian {
            gradient = gradient.jacobian();
        }
        if self.accumulate {
            gradient = gradient.accumulate();
        }
        if let Some(bytes) = self.memory_budget {
            let sizes: Vec<_> = self.sizes.iter().map(|(name, size)| (name.as_str(), *size)).collect();
            gradient = gradient.memory_budget(bytes, &sizes);
        }
        gradient.build()
    }
}
