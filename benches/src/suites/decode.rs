//! Greedy decoding with a key-value cache, after a short prompt and a long one.

use std::path::Path;

use axlane::llm::testing::TinyModel;
use serde_json::json;

use super::Case;
use crate::{Result, Settings, engine::Engine, workload::Workload, workspace_root};

const PUBLISHED: &str = "hf:HuggingFaceTB/SmolLM2-135M-Instruct";

pub(super) fn cases(settings: &Settings) -> Result<Vec<Case>> {
    let (model, name) = language_model(settings)?;
    let case = |&length: &u32| Case {
        name: format!("{name}_after_{length}"),
        group: "Decoding",
        workload: Workload::Decode {
            model: model.clone(),
            prompt: prompt(length),
            untimed: 0,
            tokens: if settings.quick { 8 } else { 32 },
        },
        engines: vec![Engine::Axlane, Engine::Torch],
    };
    Ok(if settings.quick { &[16][..] } else { &[16, 512] }.iter().map(case).collect())
}

/// Any model has these tokens, and the time does not depend on which they are.
pub(super) fn prompt(length: u32) -> Vec<u32> {
    (0..length).map(|position| 32 + position * 7919 % 200).collect()
}

/// The model to run, and its name in a case's.
pub(super) fn language_model(settings: &Settings) -> Result<(String, String)> {
    let model = match &settings.language_model {
        Some(model) => model.clone(),
        None if settings.peers => PUBLISHED.to_owned(),
        None => write_small_model()?,
    };
    let name = Path::new(&model).file_name().map_or("model".into(), |name| name.to_string_lossy().into_owned());
    Ok((model, name))
}

fn write_small_model() -> Result<String> {
    let folder = workspace_root().join("target/bench-cache/small_llama");
    let sizes = json!({"hidden_size": 256, "intermediate_size": 768, "max_position_embeddings": 1024});
    TinyModel::new().config(sizes).write(&folder)?;
    Ok(folder.to_str().ok_or("the workspace's path is not UTF-8")?.to_owned())
}
