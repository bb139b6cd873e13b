//! Whole networks: the zoo's, or small built-in ones where there is no zoo.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::Case;
use crate::{Result, Settings, engine::Engine, python::Python, workload::Workload, workspace_root};

pub(super) const MINILM: &str = "minilm_1x16";

/// `--quick` leaves these out.
const SLOW: [&str; 12] = [
    "detr_480x640",
    "piper_1x64",
    "whisper_tiny",
    "distilgpt2_1x64",
    "minilm_8x128",
    "minilm_int8_8x128",
    "resnet50",
    "resnet50_int8_qdq",
    "resnet50_int8_qop",
    "smollm2_1x64",
    "smollm2_f32_past2000",
    "vit_base",
];

/// The families that onnxruntime's offline optimiser has rules for, as in python/engines.py.
const OPTIMIZABLE: [&str; 3] = ["minilm", "distilgpt2", "vit"];

/// The name and folder of each model, in order of name.
pub(super) fn zoo(settings: &Settings, python: Option<&Python>) -> Result<Vec<(String, PathBuf)>> {
    let folder = settings.zoo.clone().unwrap_or_else(|| workspace_root().join("models"));
    if settings.zoo.is_none() {
        match python {
            Some(python) if !folder.join("complete").exists() => python.make_zoo(&folder)?,
            None if !folder.exists() => return Ok(Vec::new()),
            _ => {}
        }
    }
    let models = in_folder(&folder)?;
    if models.is_empty() && settings.zoo.is_some() {
        return Err(format!("{} holds no NAME/model.onnx", folder.display()).into());
    }
    Ok(models)
}

pub(super) fn in_folder(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut models = Vec::new();
    for entry in fs::read_dir(folder).map_err(|error| format!("cannot read {}: {error}", folder.display()))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        // Abs has a suite of its own, and a hidden folder is an unfinished model.
        if entry.path().join("model.onnx").exists() && name != "abs" && !name.starts_with('.') {
            models.push((name, entry.path()));
        }
    }
    models.sort();
    Ok(models)
}

pub(super) fn cases(zoo: &[(String, PathBuf)], quick: bool) -> Vec<Case> {
    let ours = vec![Engine::Axlane, Engine::AxlanePortable];
    let case = |name: &str, workload, engines| Case { name: name.into(), group: "Models", workload, engines };
    if zoo.is_empty() {
        let convnet = case("small_convnet", Workload::SmallConvnet, ours.clone());
        return vec![convnet, case("small_encoder", Workload::SmallEncoder, ours)];
    }
    let mut cases = Vec::new();
    for (name, folder) in zoo.iter().filter(|(name, _)| !(quick && SLOW.contains(&name.as_str()))) {
        let mut engines = [&ours[..], &[Engine::Onnxruntime, Engine::Openvino]].concat();
        if OPTIMIZABLE.iter().any(|family| name.split('_').next() == Some(family)) {
            engines.push(Engine::OnnxruntimeOptimized);
        }
        let workload = Workload::Model { folder: folder.clone(), quantized: name.contains("_int") };
        cases.push(case(name, workload, engines.clone()));
        if name == MINILM && !quick {
            // Every length from 5 to 204 once, in a scattered order.
            let lengths = (0..200).map(|call| 5 + call * 77 % 200).collect();
            engines.retain(|&engine| engine != Engine::AxlanePortable);
            cases.push(case("minilm_200_lengths", Workload::Lengths { folder: folder.clone(), lengths }, engines));
        }
    }
    cases
}
