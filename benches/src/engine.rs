//! What is timed, and the messages between the runner and a worker process. python/worker.py speaks them too.

use std::{fmt, path::PathBuf};

use axlane::simd::Level;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::workload::Workload;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Engine {
    Axlane,
    AxlaneGpu,
    AxlaneNoWinograd,
    AxlanePortable,
    AxlaneProfileOn,
    AxlaneProfileOff,
    AxlaneScalar,
    AxlaneSse2,
    AxlaneAvx,
    AxlaneAvx2,
    Onnxruntime,
    OnnxruntimeOptimized,
    Openvino,
    Numpy,
    Torch,
    TorchCuda,
    Llama,
    LlamaFlash,
}

impl Engine {
    /// The SIMD level that the engine is held to, if any.
    pub(crate) fn level(self) -> Option<Level> {
        match self {
            Self::AxlaneScalar => Some(Level::Scalar),
            Self::AxlaneSse2 => Some(Level::Sse2),
            Self::AxlaneAvx => Some(Level::Avx),
            Self::AxlaneAvx2 => Some(Level::Avx2),
            _ => None,
        }
    }

    pub(crate) fn is_peer(self) -> bool {
        self.is_python_peer() || matches!(self, Self::Llama | Self::LlamaFlash)
    }

    pub(crate) fn is_python_peer(self) -> bool {
        matches!(
            self,
            Self::Onnxruntime
                | Self::OnnxruntimeOptimized
                | Self::Openvino
                | Self::Numpy
                | Self::Torch
                | Self::TorchCuda
        )
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// A worker answers with one line for each workload, in order: an [`Answer`] as JSON.
#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) engine: Engine,
    pub(crate) threads: usize,
    pub(crate) warmup: usize,
    pub(crate) max_time: f64,
    pub(crate) llama_bench: Option<PathBuf>,
    pub(crate) workloads: Vec<Workload>,
}

pub(crate) type Answer = Result<Measurement, String>;

/// One engine on one case in one round.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Measurement {
    /// The time of one call, in each sample.
    pub(crate) seconds: Vec<f64>,
    /// From the file or program to the first result.
    pub(crate) setup_seconds: f64,
    /// The growth of the process's peak resident memory, where the system tells it.
    pub(crate) peak_bytes: Option<u64>,
    /// The largest difference from the reference, over the reference's largest magnitude.
    pub(crate) error: f64,
    /// The kernels that axlane recorded on the first call.
    pub(crate) kernels: Vec<String>,
}
