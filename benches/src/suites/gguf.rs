//! Reading a prompt and decoding with GGUF files, against llama.cpp on the same files.

use super::{Case, decode::prompt};
use crate::{Result, Settings, engine::Engine, workload::Workload};

pub(super) fn cases(settings: &Settings) -> Result<Vec<Case>> {
    if settings.gguf.is_empty() && !settings.suites.is_empty() {
        return Err("the gguf suite needs --gguf FILE".into());
    }
    let (long, decoded) = if settings.quick { (64, 8) } else { (512, 128) };
    let (depth, after) =
        (settings.depth, if settings.depth > 0 { format!("_after_{}", settings.depth) } else { String::new() });
    let mut cases = Vec::new();
    for file in &settings.gguf {
        let model = file.to_str().ok_or("a GGUF file's path is not UTF-8")?;
        let name = file.file_stem().unwrap_or_default().to_string_lossy();
        for (name, group, length, tokens) in [
            (format!("{name}_prompt_{long}{after}"), "Prompts", long, 0),
            (format!("{name}_decode_{decoded}{after}"), "Decoding", 1, decoded),
        ] {
            let workload = Workload::Decode {
                model: model.to_owned(),
                prompt: prompt(depth.saturating_add(length)),
                untimed: depth as usize,
                tokens,
            };
            cases.push(Case {
                name,
                group,
                workload,
                engines: vec![Engine::Axlane, Engine::Llama, Engine::LlamaFlash],
            });
        }
    }
    Ok(cases)
}
