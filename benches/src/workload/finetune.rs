//! Training an adapter of rank 8 on `q_proj` and `v_proj` with AdamW, as python/finetune.py does with PEFT.

use std::time::Instant;

use axlane::{
    Options, Session, Tensor,
    llm::{self, Model},
    train::{Adapter, Lora, Optimizer, Schedule, Trainer, Training},
};
use serde::{Deserialize, Serialize};

use super::{Inputs, check::TOLERANCE, views};
use crate::{
    Result,
    engine::{Job, Measurement},
    worker::{growth_since, memory, sample},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Lesson {
    pub(crate) model: String,
    pub(crate) batch: usize,
    pub(crate) length: usize,
    pub(crate) pass: Pass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Pass {
    /// The loss, its gradient and the update.
    Step,
    /// The same, keeping little but the input of each layer.
    Recomputed,
    /// The loss alone.
    Forward,
}

impl Lesson {
    /// Any model has these tokens, and the time does not depend on which they are.
    fn inputs(&self) -> Result<Inputs> {
        let token = |place: usize| (32 + place * 7919 % 200) as i64;
        let target = |place: usize| if (place + 1).is_multiple_of(self.length) { -100 } else { token(place + 1) };
        let (shape, places) = ([self.batch, self.length], 0..self.batch * self.length);
        let tokens = Tensor::from_slice(&shape, &Vec::from_iter(places.clone().map(token)))?;
        let targets = Tensor::from_slice(&shape, &Vec::from_iter(places.map(target)))?;
        Ok(vec![("tokens".into(), tokens), ("targets".into(), targets)])
    }

    fn training(&self, model: &Model) -> Training {
        let (training, config) = (Training::new(Optimizer::adamw(), Schedule::constant(2e-4)), model.config());
        if self.pass != Pass::Recomputed {
            return training;
        }
        // Each layer's input, and room to repeat a layer and go back through it.
        let per_token = config.layers * config.hidden_size + 8 * (config.hidden_size + config.intermediate_size);
        training
            .memory_budget(4 * per_token * self.batch * self.length, &[("batch", self.batch), ("time", self.length)])
    }

    pub(crate) fn measure(&self, job: &Job, options: Options) -> Result<Measurement> {
        let (inputs, resident, start) = (self.inputs()?, memory("VmRSS:"), Instant::now());
        let (inputs, model) = (views(&inputs), llm::load(&self.model)?);
        let program = model.loss_program()?;
        let adapter = Adapter::new(&program, &Lora::new(&["q_proj", "v_proj"], 8))?;
        let training = self.training(&model);
        let mut trainer = Trainer::new(&adapter.attach(&program)?, adapter.variables()?, &training, options.clone())?;
        let mut losses = Vec::new();
        let mut call = || -> Result<()> {
            if self.pass == Pass::Forward {
                losses.push(trainer.evaluate(&inputs)?);
            } else {
                losses.push(trainer.accumulate(&inputs)?);
                trainer.apply(1.0 / (self.batch * (self.length - 1)) as f64)?;
            }
            Ok(())
        };
        call()?;
        let setup_seconds = start.elapsed().as_secs_f64();
        let (seconds, peak_bytes) = (sample(job, &mut call)?, growth_since(resident));

        // A fresh adapter changes nothing.
        let plain = Session::new(program, options)?.run(&inputs)?[0].view().to_f64_vec()[0];
        let (error, last) = ((losses[0] - plain).abs() / plain, losses[losses.len() - 1]);
        if error > TOLERANCE || error.is_nan() || (self.pass != Pass::Forward && last >= losses[0]) {
            return Err(format!(
                "wrong result: the loss went from {} to {last}, and the model's is {plain}",
                losses[0]
            )
            .into());
        }
        Ok(Measurement { seconds, setup_seconds, peak_bytes, error, kernels: Vec::new() })
    }
}
