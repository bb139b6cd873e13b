//! One Abs node: the cost of a call at small sizes, and memory bandwidth at large ones.

use super::Case;
use crate::{engine::Engine, workload::Workload};

pub(super) fn cases(quick: bool) -> Vec<Case> {
    let case = |power| Case {
        name: format!("abs_1e{power}"),
        group: "Abs",
        workload: Workload::Abs { size: 10usize.pow(power) },
        engines: vec![Engine::Axlane, Engine::AxlanePortable, Engine::Onnxruntime, Engine::Numpy],
    };
    (2..=if quick { 6 } else { 8 }).map(case).collect()
}

/// Fails unless the one kernel that was recorded is the one that the engine stands for.
pub(crate) fn confirm_kernel(engine: Engine, simd: &str, recorded: &[String]) -> Result<(), String> {
    let expected = match engine {
        Engine::Axlane => format!("axlane::abs_f32_{simd}"),
        Engine::AxlanePortable => "axlane::abs_f32_portable".to_owned(),
        _ => return Ok(()),
    };
    if recorded == [expected.as_str()] { Ok(()) } else { Err(format!("expected {expected}, but {recorded:?} ran")) }
}
