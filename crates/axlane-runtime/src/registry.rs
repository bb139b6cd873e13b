//! Which kernels a session may use.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex},
};

use axlane_ir::{Attribute, DType, Op, Type, TypeRule};
use axlane_simd::Isa;
use axlane_tensor::{TensorView, TensorViewMut};
use axlane_threads::Pool;

use crate::{context::lock, device::Device};

/// What a user's kernel is given. Every tensor is dense and row-major.
#[derive(Debug)]
#[non_exhaustive]
pub struct KernelCall<'a, 'b> {
    /// The operation, with every size known.
    pub op: &'a Op,
    /// Its operands.
    pub inputs: &'a [TensorView<'b>],
    /// Its results. They hold stale data, and the kernel must write every element.
    pub outputs: &'a mut [TensorViewMut<'b>],
    /// The session's SIMD level.
    pub isa: Isa,
    /// The session's threads.
    pub pool: &'a Pool,
}

/// What a user's kernel returns. An error fails the run, with the node's name in front.
pub type KernelResult = Result<(), Box<dyn std::error::Error + Send + Sync>>;

pub(crate) type DenseKernel = Arc<dyn Fn(KernelCall<'_, '_>) -> KernelResult + Send + Sync>;

#[derive(Clone)]
pub(crate) struct UserKernel {
    pub(crate) library: String,
    operation: String,
    dtype: Option<DType>,
    type_rule: Option<TypeRule>,
    pub(crate) run: DenseKernel,
}

/// A registry's contents at one moment.
#[derive(Clone)]
pub(crate) struct Kernels {
    pub(crate) tuned: bool,
    pub(crate) device: Option<Arc<dyn Device>>,
    /// Later ones override earlier ones.
    user: Vec<UserKernel>,
}

impl Kernels {
    /// The user's kernel for `op` on operands of which the first has type `dtype`.
    pub(crate) fn user_kernel(&self, op: &Op, dtype: Option<DType>) -> Option<&UserKernel> {
        self.user
            .iter()
            .rfind(|kernel| kernel.operation == op.name() && kernel.dtype.is_none_or(|own| Some(own) == dtype))
    }

    /// Whether `op` must reach kernel choice as it is, because a user has a kernel for it.
    pub(crate) fn pins(&self, op: &Op) -> bool {
        self.user.iter().any(|kernel| kernel.operation == op.name())
    }
}

/// Three layers of kernels: a portable one for every operation, the SIMD ones that override those, and a user's own
/// that override both. Clones share one registry.
///
/// A session reads the registry on its first run, and keeps what it found.
///
/// ```
/// use axlane_ir::DType;
/// use axlane_runtime::{Options, Registry};
///
/// let registry = Registry::new();
/// registry.register("mine", "abs", DType::F32, |call| {
///     let x = call.inputs[0].as_slice::<f32>()?;
///     call.outputs[0].as_mut_slice::<f32>()?.iter_mut().zip(x).for_each(|(y, x)| *y = x.abs());
///     Ok(())
/// });
/// let options = Options::default().registry(&registry); // Its sessions record "mine::abs_f32".
/// ```
#[derive(Clone)]
pub struct Registry(Arc<Mutex<Kernels>>);

impl Registry {
    /// The portable kernels and the SIMD ones.
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Kernels { tuned: true, device: None, user: Vec::new() })))
    }

    /// The portable kernels alone. They are plain, and much slower.
    pub fn portable() -> Self {
        let registry = Self::new();
        lock(&registry.0).tuned = false;
        registry
    }

    /// Adds a kernel for the operation with this [name](Op::name), when its first operand has type `dtype`.
    ///
    /// The optimiser neither fuses that operation away nor introduces it, so the kernel runs where the program says.
    pub fn register(
        &self,
        library: &str,
        operation: &str,
        dtype: DType,
        kernel: impl Fn(KernelCall<'_, '_>) -> KernelResult + Send + Sync + 'static,
    ) {
        self.add(library, operation, Some(dtype), None, Arc::new(kernel));
    }

    /// Adds a custom operator, named `domain.OpType` for ONNX. Register it before loading a model that uses it.
    pub fn register_custom(
        &self,
        library: &str,
        operator: &str,
        result_types: impl Fn(&BTreeMap<String, Attribute>, &[&Type]) -> Result<Vec<Type>, axlane_ir::Error>
        + Send
        + Sync
        + 'static,
        kernel: impl Fn(KernelCall<'_, '_>) -> KernelResult + Send + Sync + 'static,
    ) {
        self.add(library, operator, None, Some(Arc::new(result_types)), Arc::new(kernel));
    }

    /// The names and type rules of the custom operators, for an importer.
    pub fn custom_operators(&self) -> BTreeMap<String, TypeRule> {
        lock(&self.0)
            .user
            .iter()
            .filter_map(|kernel| Some((kernel.operation.clone(), kernel.type_rule.clone()?)))
            .collect()
    }

    fn add(&self, library: &str, operation: &str, dtype: Option<DType>, type_rule: Option<TypeRule>, run: DenseKernel) {
        lock(&self.0).user.push(UserKernel {
            library: library.into(),
            operation: operation.into(),
            dtype,
            type_rule,
            run,
        });
    }

    pub(crate) fn snapshot(&self, device: Option<Arc<dyn Device>>) -> Kernels {
        Kernels { device, ..lock(&self.0).clone() }
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Kernels { tuned, user, .. } = self.snapshot(None);
        let user: Vec<_> = user.iter().map(|kernel| format!("{}::{}", kernel.library, kernel.operation)).collect();
        f.debug_struct("Registry").field("tuned", &tuned).field("user", &user).finish()
    }
}
