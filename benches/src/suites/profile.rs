//! A model with many short steps: never profiled, being profiled, and after profiling was switched off again.

use std::path::PathBuf;

use super::{Case, models::MINILM};
use crate::{engine::Engine, workload::Workload};

pub(super) fn cases(zoo: &[(String, PathBuf)]) -> Vec<Case> {
    let (name, workload) = match zoo.iter().find(|(name, _)| name == MINILM) {
        Some((_, folder)) => (MINILM, Workload::Model { folder: folder.clone(), quantized: false }),
        None => ("small_encoder", Workload::SmallEncoder),
    };
    let engines = vec![Engine::Axlane, Engine::AxlaneProfileOn, Engine::AxlaneProfileOff];
    vec![Case { name: name.into(), group: "Profiling", workload, engines }]
}
