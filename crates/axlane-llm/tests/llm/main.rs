//! Language models, on a tiny random one.

mod engine;
mod files;
mod generation;
mod programs;
mod reference;
mod text;

use std::{fmt::Debug, fs, ops::ControlFlow, path::Path};

use axlane_llm::{Error, Generation, Generator, Model, Settings, testing::TinyModel};
use axlane_runtime::Options;
use serde_json::Value;

fn options() -> Options {
    Options::default().threads(1)
}

/// Loads the model after `change` has edited its folder.
fn load_after(tiny: &TinyModel, change: impl FnOnce(&Path)) -> Result<Model, Error> {
    let folder = tempfile::tempdir().unwrap();
    tiny.write(folder.path()).unwrap();
    change(folder.path());
    Model::open(folder.path())
}

fn load(tiny: &TinyModel) -> Model {
    load_after(tiny, |_| {}).unwrap()
}

/// Sets keys in a JSON file, which need not exist.
fn set(folder: &Path, file: &str, keys: Value) {
    let mut all: serde_json::Map<_, _> =
        fs::read(folder.join(file)).map_or(Default::default(), |bytes| serde_json::from_slice(&bytes).unwrap());
    all.extend(keys.as_object().unwrap().clone());
    fs::write(folder.join(file), Value::from(all).to_string()).unwrap();
}

fn generate(generator: &Generator, prompt: &[u32], settings: &Settings) -> Result<Generation, Error> {
    generator.generate(prompt, settings, &mut |_| ControlFlow::Continue(()))
}

#[track_caller]
fn assert_fails<T: Debug>(result: Result<T, Error>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}\nlacks one of {parts:?}");
}
