//! A LoRA step on 4 x 128 tokens, the same with recomputation, and the loss alone, whose memory is the floor of both.

use super::{Case, decode::language_model};
use crate::{
    Result, Settings,
    engine::Engine,
    workload::{
        Workload,
        finetune::{Lesson, Pass},
    },
};

pub(super) fn cases(settings: &Settings) -> Result<Vec<Case>> {
    let ((model, name), (batch, length)) = (language_model(settings)?, if settings.quick { (2, 32) } else { (4, 128) });
    let case = |(ending, pass)| Case {
        name: format!("{name}_{batch}x{length}_{ending}"),
        group: "Fine-tuning",
        workload: Workload::Finetune(Lesson { model: model.clone(), batch, length, pass }),
        engines: vec![Engine::Axlane, Engine::Torch],
    };
    Ok([("step", Pass::Step), ("recomputed", Pass::Recomputed), ("forward", Pass::Forward)].map(case).into())
}
