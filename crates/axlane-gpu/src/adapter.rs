//! Choosing an adapter, and telling its failures.

use std::{
    collections::HashMap,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

use axlane_ir::Error;
use axlane_runtime::device::ALIGNMENT;
use pollster::block_on;
use wgpu::{DeviceType, ErrorFilter, Features};

use crate::{Result, device::Pipeline};

/// Mesa's software adapter ends every loop, without a word, once a thread has taken 65,535 turns of them all.
const SOFTWARE_TURNS: usize = 60_000;

/// An open adapter, for [`Options::device`](axlane_runtime::Options::device). It prints as its name and interface.
pub struct Gpu {
    pub(crate) device: wgpu::Device,
    pub(crate) queue: wgpu::Queue,
    pub(crate) abilities: Abilities,
    pub(crate) description: String,
    is_software: bool,
    /// By source. Sizes are not part of that, so there are few.
    pub(crate) pipelines: Mutex<HashMap<String, Pipeline>>,
    loss: Arc<OnceLock<String>>,
}

/// Makes an adapter do without some of what it has, as a lesser one must.
#[derive(Clone, Copy, Debug, Default)]
pub struct Restrictions {
    /// Uses no subgroups, no `f16` and no timestamps.
    pub no_optional_features: bool,
    /// The most bytes in one binding.
    pub binding_bytes: Option<usize>,
    /// The most bytes in one buffer.
    pub buffer_bytes: Option<usize>,
}

/// What kernels may count on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Abilities {
    pub(crate) has_subgroups: bool,
    pub(crate) has_halves: bool,
    pub(crate) has_timestamps: bool,
    /// A power of two.
    pub(crate) binding_bytes: usize,
    pub(crate) buffer_bytes: usize,
    pub(crate) bindings: usize,
    pub(crate) shared_bytes: usize,
    pub(crate) threads: usize,
    /// The turns of loops that one thread may take.
    pub(crate) turns: usize,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn preference(kind: DeviceType) -> u8 {
    match kind {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu => 2,
        DeviceType::Other => 3,
        DeviceType::Cpu => 4,
    }
}

impl Gpu {
    /// The process's own, which is opened on the first call, and again after it is lost.
    pub fn shared() -> Result<Arc<Self>> {
        static SHARED: Mutex<Option<Arc<Gpu>>> = Mutex::new(None);
        let mut shared = lock(&SHARED);
        match shared.as_ref().filter(|gpu| gpu.loss.get().is_none()) {
            Some(gpu) => Ok(gpu.clone()),
            None => Ok(shared.insert(Self::open(Restrictions::default())?).clone()),
        }
    }

    /// Opens the best adapter: a discrete one, an integrated one, and a software one last.
    pub fn open(restrictions: Restrictions) -> Result<Arc<Self>> {
        let mut settings = wgpu::InstanceDescriptor::new_without_display_handle();
        settings.flags = wgpu::InstanceFlags::empty();
        let adapters = block_on(wgpu::Instance::new(settings).enumerate_adapters(wgpu::Backends::PRIMARY));
        let adapter =
            adapters.iter().min_by_key(|adapter| preference(adapter.get_info().device_type)).ok_or_else(|| {
                Error::new(
                    "there is no GPU adapter: expected a driver for Vulkan, Metal or DirectX 12. The CPU needs none",
                )
            })?;
        let (info, limits) = (adapter.get_info(), adapter.limits());
        let is_software = info.device_type == DeviceType::Cpu;
        let description = format!("{} ({:?}{})", info.name, info.backend, if is_software { ", software" } else { "" });
        let optional = Features::SUBGROUP | Features::SHADER_F16 | Features::TIMESTAMP_QUERY;
        let features =
            if restrictions.no_optional_features { Features::empty() } else { adapter.features() & optional };
        let request = wgpu::DeviceDescriptor {
            required_features: features,
            required_limits: limits.clone(),
            ..Default::default()
        };
        let (device, queue) = block_on(adapter.request_device(&request))
            .map_err(|cause| Error::new(format_args!("cannot open the GPU {description}: {cause}")))?;

        let loss = Arc::<OnceLock<String>>::default();
        let (lost, stray) = (loss.clone(), loss.clone());
        device.set_device_lost_callback(move |reason, message| drop(lost.set(format!("{reason:?} {message}"))));
        // Without a handler, wgpu panics.
        device.on_uncaptured_error(Arc::new(move |error| drop(stray.set(error.to_string()))));
        let least =
            |own: u64, most: Option<usize>| usize::try_from(own).unwrap_or(usize::MAX).min(most.unwrap_or(usize::MAX));
        let abilities = Abilities {
            has_subgroups: features.contains(Features::SUBGROUP),
            has_halves: features.contains(Features::SHADER_F16),
            has_timestamps: features.contains(Features::TIMESTAMP_QUERY),
            binding_bytes: 1
                << least(limits.max_storage_buffer_binding_size, restrictions.binding_bytes)
                    .clamp(ALIGNMENT, 1 << 31)
                    .ilog2(),
            buffer_bytes: least(limits.max_buffer_size, restrictions.buffer_bytes) / ALIGNMENT * ALIGNMENT,
            bindings: limits.max_storage_buffers_per_shader_stage as usize,
            shared_bytes: limits.max_compute_workgroup_storage_size as usize,
            threads: limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x) as usize,
            turns: if is_software { SOFTWARE_TURNS } else { usize::MAX },
        };
        Ok(Arc::new(Self { device, queue, abilities, description, is_software, pipelines: Mutex::default(), loss }))
    }

    /// Whether it is a program on the CPU, whose speed says nothing of a GPU's.
    pub fn is_software(&self) -> bool {
        self.is_software
    }

    /// Gives up the device and all its memory. What used it then fails as if it were lost.
    pub fn close(&self) {
        let _ = self.loss.set("it was closed".into());
        self.device.destroy();
    }

    /// Does something with the device, and tells what went wrong meanwhile.
    pub(crate) fn attempt<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        let filters = [ErrorFilter::Internal, ErrorFilter::Validation, ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        // wgpu takes some failures of a driver for fatal.
        let outcome = catch_unwind(AssertUnwindSafe(action));
        let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| block_on(scope.pop())).collect();
        if outcome.is_err() {
            let _ = self.loss.set("its driver failed".into());
        }
        self.check()?;
        match (errors.first(), outcome.unwrap_or_else(|_| unreachable!("a panic counts as a loss"))) {
            (Some(wgpu::Error::OutOfMemory { .. }), _) => {
                Err(Error::new(format_args!("the GPU {self} is out of memory")))
            }
            (Some(error), Ok(_)) => Err(self.failure(error)),
            (_, outcome) => outcome,
        }
    }

    fn check(&self) -> Result<()> {
        self.loss
            .get()
            .map_or(Ok(()), |cause| Err(Error::new(format_args!("the GPU {self} is lost: {}", cause.trim()))))
    }

    pub(crate) fn failure(&self, cause: impl fmt::Display) -> Error {
        Error::new(format_args!("the GPU {self} failed: {cause}"))
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gpu").field(&self.description).finish()
    }
}
