//! Single ONNX operators of every family. Python writes them, since their references are onnxruntime's results.

use super::{Case, models};
use crate::{Result, engine::Engine, python::Python, workload::Workload, workspace_root};

pub(super) fn cases(python: Option<&Python>) -> Result<Vec<Case>> {
    let Some(python) = python.filter(|python| python.has_axlane()) else { return Ok(Vec::new()) };
    let folder = workspace_root().join("target/bench-operators");
    python.write_operators(&folder)?;
    let case = |(name, folder): (String, _)| Case {
        workload: Workload::Model { folder, quantized: false },
        name,
        group: "Operators",
        engines: vec![Engine::Axlane, Engine::Onnxruntime, Engine::Openvino],
    };
    Ok(models::in_folder(&folder)?.into_iter().map(case).collect())
}
