//! LoRA adapters.

use std::path::PathBuf;

use axlane::train::{self, Lora, Variables};
use pyo3::prelude::*;

use crate::{
    program::{Program, borrowed},
    source::detached,
};

#[pyclass(frozen, eq, module = "axlane._native")]
#[derive(PartialEq)]
pub(crate) struct Adapter(pub(crate) train::Adapter);

#[pymethods]
impl Adapter {
    #[new]
    fn new(
        py: Python<'_>,
        program: &Program,
        targets: Vec<String>,
        whole: Vec<String>,
        rank: usize,
        alpha: Option<f64>,
        seed: u64,
    ) -> PyResult<Self> {
        let mut lora = Lora::new(&borrowed(&targets), rank);
        (lora.alpha, lora.seed) = (alpha.unwrap_or(lora.alpha), seed);
        detached(py, || {
            lora.whole =
                Variables::weights_of(&program.0, Some(&borrowed(&whole)))?.into_iter().map(str::to_owned).collect();
            Ok(Self(train::Adapter::new(&program.0, &lora)?))
        })
    }

    #[staticmethod]
    fn load(py: Python<'_>, folder: PathBuf) -> PyResult<Self> {
        detached(py, || Ok(Self(train::Adapter::load(folder)?)))
    }

    fn save(&self, py: Python<'_>, folder: PathBuf) -> PyResult<()> {
        detached(py, || Ok(self.0.save(folder)?))
    }

    fn attach(&self, py: Python<'_>, program: &Program) -> PyResult<Program> {
        detached(py, || Ok(self.0.attach(&program.0)?.into()))
    }

    fn merge(&self, py: Python<'_>, program: &Program) -> PyResult<Program> {
        detached(py, || Ok(self.0.merge(&program.0)?.into()))
    }

    fn modules(&self) -> Vec<String> {
        self.0.modules().map(|(name, ..)| name.to_owned()).collect()
    }

    fn labels(&self) -> Vec<String> {
        self.0.labels().to_vec()
    }

    fn parameter_count(&self) -> usize {
        self.0.parameter_count()
    }
}
