//! The suites. Each is a list of cases.

mod abs;
mod contract;
mod conv;
mod decode;
mod finetune;
mod gguf;
mod gpu;
mod gradient;
mod models;
mod operators;
mod profile;
mod train;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

pub(crate) use self::{abs::confirm_kernel, gpu::PRODUCTS};
use crate::{Result, Settings, engine::Engine, python::Python, workload::Workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Suite {
    /// One Abs node on 1e2 to 1e8 elements.
    Abs,
    /// A large matrix product, twenty other contractions and a LoRA call.
    Contract,
    /// Single convolution layers, with Winograd's algorithms and without.
    Conv,
    /// A language model's time for each token.
    Decode,
    /// A LoRA step's time and memory.
    Finetune,
    /// Prompts and decoding with GGUF files.
    Gguf,
    /// Products of growing size and MiniLM on a GPU; only if it is named.
    Gpu,
    /// Backward products at each SIMD level, and the gradient of a small network.
    Gradient,
    /// Whole networks.
    Models,
    /// Single ONNX operators of every family; only with `--peers`.
    Operators,
    /// What profiling costs.
    Profile,
    /// Whole training steps on all weights; only with `--peers`.
    Train,
}

pub(crate) struct Case {
    pub(crate) name: String,
    /// The cases of a group share a geometric mean.
    pub(crate) group: &'static str,
    pub(crate) workload: Workload,
    /// The engines that apply, peers included.
    pub(crate) engines: Vec<Engine>,
}

impl Suite {
    pub(crate) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub(crate) fn cases(self, settings: &Settings, python: Option<&Python>) -> Result<Vec<Case>> {
        let mut cases = match self {
            Self::Abs => abs::cases(settings.quick),
            Self::Contract => contract::cases(),
            Self::Conv => conv::cases(),
            Self::Decode => decode::cases(settings)?,
            Self::Finetune => finetune::cases(settings)?,
            Self::Gguf => gguf::cases(settings)?,
            Self::Gpu => gpu::cases(&models::zoo(settings, python)?, settings.quick)?,
            Self::Gradient => gradient::cases(settings.quick),
            Self::Models => models::cases(&models::zoo(settings, python)?, settings.quick),
            Self::Operators => operators::cases(python)?,
            Self::Profile => profile::cases(&models::zoo(settings, python)?),
            Self::Train => train::cases(python)?,
        };
        for case in &mut cases {
            case.engines.retain(|&engine| match engine {
                _ if settings.without.contains(&engine) => false,
                Engine::AxlanePortable => python.is_none() || self == Self::Abs,
                Engine::Llama | Engine::LlamaFlash => settings.llama_bench.is_some(),
                Engine::TorchCuda => python.is_some_and(Python::has_cuda),
                _ => python.is_some() || !engine.is_peer(),
            });
        }
        Ok(cases)
    }

    /// How many rounds each of `--repeat` stands for. A small difference takes more of them to see.
    pub(crate) fn round_factor(self) -> usize {
        if self == Self::Profile { 3 } else { 1 }
    }
}
