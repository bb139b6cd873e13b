//! The public face of the runtime.

use std::{fmt, sync::Arc};

use axlane_ir::{Binding, DType, Program, Source};
use axlane_profile::{Limits, Profile, Step};
use axlane_simd::Level;
use axlane_tensor::{Arena, Tensor, TensorView};
use once_cell::sync::OnceCell;
use smallvec::SmallVec;

use crate::{
    Error, Options,
    context::{Context, Recent},
    error::Explain,
    observe::{Observer, Trace},
    registry::Kernels,
    request::{Request, listed},
};

/// How many combinations of outputs, supplied banks and float types stay compiled, besides the usual one.
const KEPT_REQUESTS: usize = 8;

/// A program that is ready to run, from any number of threads at once.
///
/// Making one is cheap. The first run optimises the program, chooses kernels and packs weights, and the first run with
/// each new set of shapes makes a plan.
pub struct Session {
    program: Arc<Program>,
    pub(crate) context: Context,
    /// The names of the bindings that every run must supply.
    required: Vec<String>,
    /// Whether a run may choose the float type of some binding.
    has_floating: bool,
    kernels: OnceCell<Kernels>,
    usual: OnceCell<Arc<Request>>,
    others: Recent<Arc<Request>>,
    observer: Observer,
    limits: OnceCell<Limits>,
}

impl Session {
    /// Fails if the options ask for a SIMD level or a thread count that cannot be had.
    pub fn new(program: impl Into<Arc<Program>>, options: Options) -> Result<Self, Error> {
        let program = program.into();
        options.check_pins(&program)?;
        let required = program.inputs().map(|input| input.name.clone()).collect();
        let (context, has_floating) = (Context::new(options)?, program.bindings().iter().any(Binding::is_floating));
        let (kernels, usual, others, observer, limits) = Default::default();
        Ok(Self { program, context, required, has_floating, kernels, usual, others, observer, limits })
    }

    /// Computes the program's outputs, in order. They are leased from the [I/O arena](Self::io_arena).
    ///
    /// Inputs are borrowed, and may come in any order. Naming a bank replaces its stored tensor for this run.
    pub fn run(&self, inputs: &[(&str, TensorView<'_>)]) -> Result<Vec<Tensor>, Error> {
        self.execute(None, inputs, None)
    }

    /// Computes the outputs, intermediates or bindings with these names.
    pub fn run_for(&self, names: &[&str], inputs: &[(&str, TensorView<'_>)]) -> Result<Vec<Tensor>, Error> {
        self.execute(Some(names), inputs, None)
    }

    /// Runs once, and describes the kernel calls that it took.
    pub fn steps(&self, inputs: &[(&str, TensorView<'_>)]) -> Result<Vec<Step>, Error> {
        let mut steps = Vec::new();
        self.execute(None, inputs, Some(&mut steps))?;
        Ok(steps)
    }

    fn execute(
        &self,
        names: Option<&[&str]>,
        inputs: &[(&str, TensorView<'_>)],
        steps: Option<&mut Vec<Step>>,
    ) -> Result<Vec<Tensor>, Error> {
        let other;
        let is_required = |(name, _): &(&str, TensorView<'_>)| self.required.iter().any(|required| required == name);
        let float_types = if self.has_floating { self.program.float_types(inputs) } else { Vec::new() };
        let request = if names.is_none() && float_types.is_empty() && inputs.iter().all(is_required) {
            self.usual.get_or_try_init(|| self.compile(None, &[], &[]))?
        } else {
            let banks = inputs.iter().filter(|input| !is_required(input)).map(|input| input.0).collect();
            other = self.request(names, banks, &float_types)?;
            &other
        };
        let inputs = request.arrange(inputs)?;
        if !self.observer.is_on() && steps.is_none() {
            return request.run(&self.context, &inputs, None);
        }
        let mut trace = Trace::start();
        let outputs = request.run(&self.context, &inputs, Some(&mut trace))?;
        if let Some(steps) = steps {
            steps.extend(trace.steps(request));
        }
        self.observer.observe(request, &trace)?;
        Ok(outputs)
    }

    fn request(
        &self,
        names: Option<&[&str]>,
        mut banks: SmallVec<[&str; 8]>,
        float_types: &[(&str, DType)],
    ) -> Result<Arc<Request>, Error> {
        banks.sort_unstable();
        if banks.is_empty()
            && float_types.is_empty()
            && names.is_some_and(|names| self.program.outputs().iter().map(|output| &output.name).eq(names))
        {
            return self.usual.get_or_try_init(|| self.compile(None, &[], &[])).cloned();
        }
        match self.others.find(|request| request.is_for(names, &banks, float_types)) {
            Some(request) => Ok(request),
            None => Ok(self.others.insert(self.compile(names, &banks, float_types)?, KEPT_REQUESTS)),
        }
    }

    fn compile(
        &self,
        names: Option<&[&str]>,
        banks: &[&str],
        float_types: &[(&str, DType)],
    ) -> Result<Arc<Request>, Error> {
        let is_binding = |name: &str| {
            let binding =
                self.program.names().find(|&(other, _)| other == name).map(|(_, value)| self.program.source(value));
            matches!(binding, Some(Source::Binding(index)) if self.program.bindings()[index].name == name)
        };
        if let Some(name) = banks.iter().find(|name| !is_binding(name)) {
            return Err(Error::Name(format!("unknown input {name:?}: the inputs are {}", listed(&self.required))));
        }
        let kernels = self.kernels.get_or_init(|| self.context.options.registry.snapshot());
        Request::compile(&self.program, names, banks, float_types, kernels, &self.context.options).map(Arc::new)
    }

    /// The program as it was given.
    pub fn program(&self) -> &Arc<Program> {
        &self.program
    }

    /// The program as the optimiser left it.
    pub fn optimized_program(&self) -> Result<&Program, Error> {
        Ok(self.usual.get_or_try_init(|| self.compile(None, &[], &[]))?.optimized())
    }

    /// The SIMD level of the kernels.
    pub fn simd_level(&self) -> Level {
        self.context.isa.level()
    }

    /// The number of threads that a run uses, the caller's included.
    pub fn threads(&self) -> usize {
        self.context.pool.threads()
    }

    /// The arena that leases outputs.
    pub fn io_arena(&self) -> &Arena {
        &self.context.io_arena
    }

    /// The arena of intermediates.
    pub fn execution_arena(&self) -> &Arena {
        &self.context.execution_arena
    }

    /// Switches the recording of kernel names on or off.
    pub fn record_kernels(&self, on: bool) {
        self.observer.record_names(on);
    }

    /// The distinct kernels that ran while recording was on, in order of first use, such as `axlane::abs_f32_avx2`.
    pub fn used_kernel_names(&self) -> Vec<String> {
        self.observer.names().clone()
    }

    /// Forgets the recorded names.
    pub fn clear_used_kernel_names(&self) {
        self.observer.names().clear();
    }

    /// Switches the timing of steps on or off. Only recent runs are kept, so it may stay on.
    pub fn record_profile(&self, on: bool) {
        self.observer.record_times(on);
    }

    /// A profile for each set of shapes that was timed, the most recent first.
    pub fn profiles(&self, title: &str) -> Result<Vec<Profile>, Error> {
        Ok(self.observer.recorder.profiles(title, self.limits()?))
    }

    /// Forgets the timed runs.
    pub fn clear_profiles(&self) {
        self.observer.recorder.clear();
    }

    /// The FMA rate and memory bandwidth of this session's threads, measured on the first call.
    pub fn limits(&self) -> Result<Limits, Error> {
        let Context { isa, pool, .. } = &self.context;
        let measure = || {
            let bandwidth = axlane_contract::measure_read_bandwidth(pool).explain()?;
            Limits::new(axlane_contract::measure_fma_gflops(*isa, pool), bandwidth).explain()
        };
        Ok(*self.limits.get_or_try_init(measure)?)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("simd", &self.simd_level())
            .field("threads", &self.threads())
            .finish_non_exhaustive()
    }
}
