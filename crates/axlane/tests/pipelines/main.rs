//! The hub, text and image modules, through their public interfaces.

#[cfg(feature = "hub")]
mod faults;
#[cfg(all(feature = "llm", feature = "train"))]
mod finetune;
#[cfg(feature = "hub")]
mod hub;
#[cfg(feature = "image")]
mod image;
#[cfg(all(feature = "hub", feature = "llm"))]
mod llm;
mod local;
#[cfg(feature = "text")]
mod long_texts;
#[cfg(all(feature = "onnx", feature = "train"))]
mod lora;
#[cfg(all(feature = "hub", feature = "text"))]
mod makers;
#[cfg(feature = "hub")]
mod mock;
#[cfg(feature = "text")]
mod text;

use std::fs;

use axlane::hub::ModelSource;
use tempfile::TempDir;

/// A folder with `onnx/model.onnx` and these files.
fn model_with(files: &[(&str, &str)]) -> (TempDir, ModelSource) {
    let folder = tempfile::Builder::new().prefix("modèle one ").tempdir().unwrap();
    for (name, content) in files.iter().chain(&[("onnx/model.onnx", "")]) {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let source = ModelSource::local(folder.path()).unwrap();
    (folder, source)
}

#[track_caller]
fn assert_says(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}
