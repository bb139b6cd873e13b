//! Where a model's files are.

use std::{ffi::OsString, path::PathBuf};

use axlane::{
    Loader, checkpoint,
    hub::{Hub, ModelSource, ModelSpec},
};
use pyo3::prelude::*;

use crate::error::{error, shielded, unwind_with};

/// A hub whose downloads call `progress`.
pub(crate) fn hub(progress: Py<PyAny>) -> Hub {
    Hub::from_env().on_progress(move |now| {
        let arguments = (now.file, now.received, now.total, now.finished, now.waiting);
        let report = Python::attach(|py| progress.call1(py, arguments));
        // Ctrl-C arrives here, and must end the download.
        report.map_or_else(|interrupt| unwind_with(interrupt), drop);
    })
}

/// Runs `work` without the GIL. A download or [`check_signals`] in it may end it.
pub(crate) fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T, axlane::Error> + Send) -> PyResult<T> {
    shielded(|| py.detach(work).map_err(error))
}

/// Lets Ctrl-C end [`detached`] work.
pub(crate) fn check_signals() {
    Python::attach(|py| py.check_signals()).unwrap_or_else(|interrupt| unwind_with(interrupt));
}

#[pyclass(frozen, module = "axlane._native")]
pub(crate) struct Source(pub(crate) ModelSource);

#[pymethods]
impl Source {
    /// With `checkpoint`, a folder's safetensors are taken even if it has an ONNX file too.
    #[new]
    fn new(py: Python<'_>, model: OsString, checkpoint: bool, progress: Py<PyAny>) -> PyResult<Self> {
        let hub = hub(progress);
        let found = detached(py, || match checkpoint {
            true => checkpoint::prefer(&ModelSpec::from_os_str(&model)?, &hub),
            false => Loader::default().hub(hub).find(&model),
        });
        found.map(Self)
    }

    fn save_companions(&self, py: Python<'_>, saved: PathBuf) -> PyResult<()> {
        detached(py, || axlane::save_companions(&self.0, &saved))
    }
}
