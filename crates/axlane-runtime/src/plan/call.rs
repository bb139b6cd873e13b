//! A kernel with its sizes settled, and the memory that it is handed.

use axlane_threads::Pool;

use crate::{device::Kernel, error::Result};

const PORTABLE_SUFFIX: &str = "_portable";

/// The bytes of one step's operands and results, each starting at its first element.
pub(crate) struct Io<'a, 'b> {
    pub(crate) inputs: &'a [&'b [u8]],
    pub(crate) outputs: &'a mut [&'b mut [u8]],
    pub(crate) scratch: &'a mut [f32],
    pub(crate) pool: &'a Pool,
}

/// Views bytes that the planner has aligned. An empty slice may dangle anywhere.
#[inline]
pub(crate) fn elements<T: bytemuck::Pod>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
}

#[inline]
pub(crate) fn elements_mut<T: bytemuck::Pod>(bytes: &mut [u8]) -> &mut [T] {
    if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) }
}

impl<'b> Io<'_, 'b> {
    #[inline]
    pub(crate) fn floats(&self, input: usize) -> &'b [f32] {
        elements(self.inputs[input])
    }

    /// The first operands, for a kernel to name.
    #[inline]
    pub(crate) fn operands<const N: usize>(&self) -> [&'b [u8]; N] {
        std::array::from_fn(|input| self.inputs[input])
    }

    /// The same, where they are all `f32`.
    #[inline]
    pub(crate) fn float_operands<const N: usize>(&self) -> [&'b [f32]; N] {
        std::array::from_fn(|input| self.floats(input))
    }
}

type Run = Box<dyn Fn(Io<'_, '_>) -> Result<()> + Send + Sync>;

pub(super) enum Action {
    Host(Run),
    Device(Kernel),
    Upload,
    Download,
}

pub(crate) struct Call {
    /// Library, operation, type and level.
    pub(crate) name: String,
    pub(super) action: Action,
    /// In `f32` values.
    pub(crate) scratch_len: usize,
    /// The model's arithmetic, whatever algorithm does it.
    pub(crate) flops: u64,
    /// Weights that the kernel holds itself.
    pub(crate) packed_bytes: usize,
    /// The traffic, where it is not that of reading every input once.
    pub(crate) moved_bytes: Option<usize>,
}

impl Call {
    /// A call of one of our own kernels.
    pub(crate) fn new(name: &str, run: impl Fn(Io<'_, '_>) -> Result<()> + Send + Sync + 'static) -> Self {
        Self::of(name, Action::Host(Box::new(run)))
    }

    pub(super) fn of(name: &str, action: Action) -> Self {
        Self { name: ["axlane::", name].concat(), action, scratch_len: 0, flops: 0, packed_bytes: 0, moved_bytes: None }
    }

    /// As `new`, for a kernel that cannot fail.
    pub(crate) fn infallible(name: &str, run: impl Fn(Io<'_, '_>) + Send + Sync + 'static) -> Self {
        Self::new(name, move |io| {
            run(io);
            Ok(())
        })
    }

    pub(crate) fn scratch(self, scratch_len: usize) -> Self {
        Self { scratch_len, ..self }
    }

    pub(crate) fn flops(self, flops: u64) -> Self {
        Self { flops, ..self }
    }

    pub(crate) fn packed(self, packed_bytes: usize) -> Self {
        Self { packed_bytes, ..self }
    }

    pub(crate) fn portable(mut self) -> Self {
        self.name.push_str(PORTABLE_SUFFIX);
        self
    }

    pub(crate) fn is_on_host(&self) -> bool {
        matches!(self.action, Action::Host(_))
    }

    pub(crate) fn is_portable(&self) -> bool {
        self.name.ends_with(PORTABLE_SUFFIX)
    }
}
