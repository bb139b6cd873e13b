//! The settings of a session.

use std::{sync::Arc, time::Duration};

use axlane_simd::Level;

use crate::{Registry, device::Device};

/// How a [`Session`](crate::Session) runs. Start from `Options::default()`.
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) threads: Option<usize>,
    pub(crate) simd: Option<Level>,
    pub(crate) device: Option<Arc<dyn Device>>,
    pub(crate) registry: Registry,
    pub(crate) winograd: bool,
    pub(crate) byte_activations: bool,
    pub(crate) tuning: crate::tuning::Settings,
    pub(crate) check_finite: bool,
    pub(crate) seed: Option<u64>,
    pub(crate) plan_cache: Option<usize>,
    pub(crate) memory_limit: Option<usize>,
    pub(crate) timeout: Option<Duration>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            threads: None,
            simd: None,
            device: None,
            registry: Registry::new(),
            winograd: true,
            byte_activations: true,
            tuning: Default::default(),
            check_finite: false,
            seed: None,
            plan_cache: None,
            memory_limit: None,
            timeout: None,
        }
    }
}

impl Options {
    /// The number of threads, the caller's included. By default, the physical cores that the process may use.
    #[must_use]
    pub fn threads(self, threads: impl Into<Option<usize>>) -> Self {
        Self { threads: threads.into(), ..self }
    }

    /// Forces a SIMD level. By default, the one that `AXLANE_SIMD` names, or else the CPU's best.
    #[must_use]
    pub fn simd(self, level: impl Into<Option<Level>>) -> Self {
        Self { simd: level.into(), ..self }
    }

    /// Runs on this device whatever it has kernels for, and the rest on the CPU. By default, all runs on the CPU.
    #[must_use]
    pub fn device(self, device: Arc<dyn Device>) -> Self {
        Self { device: Some(device), ..self }
    }

    /// Where kernels come from. By default, [`Registry::new`].
    #[must_use]
    pub fn registry(self, registry: &Registry) -> Self {
        Self { registry: registry.clone(), ..self }
    }

    /// Whether 3x3 convolutions may use Winograd's algorithms, and large products by stored weights Strassen's.
    ///
    /// Both are faster and round a few times more. Whatever they would get wrong by more than rounding is computed
    /// plainly. On by default.
    #[must_use]
    pub fn winograd(self, winograd: bool) -> Self {
        Self { winograd, ..self }
    }

    /// Whether products by block-quantised weights, such as a GGUF file's, may round their activations to 8 bits.
    ///
    /// That is several times as fast, and costs far less accuracy than the weights' own rounding. On by default.
    #[must_use]
    pub fn byte_activations(self, byte_activations: bool) -> Self {
        Self { byte_activations, ..self }
    }

    /// Whether a NaN or an infinity in any binding or intermediate fails the run. This prevents most fusion.
    #[must_use]
    pub fn check_finite(self, check_finite: bool) -> Self {
        Self { check_finite, ..self }
    }

    /// Makes random operators that have no seed of their own repeat from session to session. Runs still differ.
    #[must_use]
    pub fn seed(self, seed: impl Into<Option<u64>>) -> Self {
        Self { seed: seed.into(), ..self }
    }

    /// How many sets of input shapes keep their plans, which share packed weights and take about 1 KB for each step.
    /// By default 256, or fewer for a program of more than 64 steps, down to 16.
    #[must_use]
    pub fn plan_cache(self, plans: usize) -> Self {
        Self { plan_cache: Some(plans), ..self }
    }

    /// The most bytes of intermediates and outputs that one run may hold. A run that needs more is refused before it
    /// allocates them. By default, the memory of the machine or of the process's cgroup, where Linux tells it.
    #[must_use]
    pub fn memory_limit(self, bytes: impl Into<Option<usize>>) -> Self {
        Self { memory_limit: bytes.into(), ..self }
    }

    /// Gives every run a [deadline](crate::RunOptions::deadline) this long after its start. By default, none.
    #[must_use]
    pub fn timeout(self, timeout: impl Into<Option<Duration>>) -> Self {
        Self { timeout: timeout.into(), ..self }
    }

    /// What [`byte_activations`](Self::byte_activations) was set to.
    pub fn has_byte_activations(&self) -> bool {
        self.byte_activations
    }

    /// Whether [`winograd`](Self::winograd) is on.
    pub fn has_winograd(&self) -> bool {
        self.winograd
    }

    /// The [device](Self::device), if one was chosen.
    pub fn chosen_device(&self) -> Option<&dyn Device> {
        self.device.as_deref()
    }

    /// The registry in use.
    pub fn kernels(&self) -> &Registry {
        &self.registry
    }
}
