//! The public face of the runtime.

use std::{collections::HashSet, fmt, sync::Arc};

use axlane_ir::{Binding, Program};
use axlane_profile::{Limits, Profile, Step};
use axlane_simd::Level;
use axlane_tensor::{Arena, Tensor, TensorView};
use once_cell::sync::OnceCell;

use crate::{
    Donated, Error, Options, RunOptions,
    context::{Context, Recent},
    error::Explain,
    names::{Few, Names, with_state},
    observe::{Observer, Trace},
    random::Draws,
    registry::Kernels,
    request::{Request, Wanted},
    run::Run,
};

/// How many other requests stay compiled, besides the usual one.
const KEPT_REQUESTS: usize = 8;

/// A program that is ready to run, from any number of threads at once.
///
/// Making one is cheap. The first run optimises the program, chooses kernels and packs weights, and the first run with
/// each new set of shapes makes a plan.
pub struct Session {
    program: Arc<Program>,
    pub(crate) context: Context,
    /// The bindings that every run must supply.
    required: Names,
    /// Whether a run may choose the float type of some binding.
    has_floating: bool,
    draws: Option<Draws>,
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
        let (required, draws) = (Names::of_inputs(&program), Draws::of(&program, options.seed));
        let (context, has_floating) = (Context::new(options)?, program.bindings().iter().any(Binding::is_floating));
        let (kernels, usual, others, observer, limits) = Default::default();
        Ok(Self { program, context, required, has_floating, draws, kernels, usual, others, observer, limits })
    }

    /// Computes the program's outputs, in order. They are leased from the [I/O arena](Self::io_arena).
    ///
    /// Inputs are borrowed, and may come in any order. Naming a bank replaces its stored tensor for this run.
    pub fn run(&self, inputs: &[(&str, TensorView<'_>)]) -> Result<Vec<Tensor>, Error> {
        self.run_with(&RunOptions::default(), inputs, &mut [])
    }

    /// Computes the outputs, intermediates or bindings with these names.
    pub fn run_for(&self, names: &[&str], inputs: &[(&str, TensorView<'_>)]) -> Result<Vec<Tensor>, Error> {
        self.run_with(&RunOptions::default().outputs(names), inputs, &mut [])
    }

    /// Updates `state`, and gives the program's other outputs.
    ///
    /// A tensor is updated in place if its last reader is the scatter or elementwise step that computes its new value,
    /// and is otherwise replaced. A run that fails part of the way may have updated some tensors and not others.
    pub fn run_donating(
        &self,
        inputs: &[(&str, TensorView<'_>)],
        state: &mut [Donated<'_>],
    ) -> Result<Vec<Tensor>, Error> {
        self.run_with(&RunOptions::default(), inputs, state)
    }

    /// As [`run_donating`](Self::run_donating), with a choice of outputs, a deadline or a way to cancel.
    pub fn run_with(
        &self,
        options: &RunOptions<'_>,
        inputs: &[(&str, TensorView<'_>)],
        state: &mut [Donated<'_>],
    ) -> Result<Vec<Tensor>, Error> {
        self.execute(options, inputs, state, None)
    }

    /// Runs once, and describes the kernel calls that it took.
    pub fn steps(&self, inputs: &[(&str, TensorView<'_>)]) -> Result<Vec<Step>, Error> {
        let mut steps = Vec::new();
        self.execute(&RunOptions::default(), inputs, &mut [], Some(&mut steps))?;
        Ok(steps)
    }

    fn execute(
        &self,
        options: &RunOptions<'_>,
        inputs: &[(&str, TensorView<'_>)],
        state: &mut [Donated<'_>],
        steps: Option<&mut Vec<Step>>,
    ) -> Result<Vec<Tensor>, Error> {
        let (other, words);
        let mut with_draws;
        let mut inputs = inputs;
        if let Some(draws) = &self.draws {
            (words, with_draws) = (draws.next(), inputs.to_vec());
            let given = with_state(inputs, state);
            let is_given = |bank: &str| given.iter().any(|(name, _)| *name == bank);
            for (bank, words) in draws.banks.iter().zip(&words).filter(|(bank, _)| !is_given(bank)) {
                with_draws.push((bank, TensorView::from_slice(&[2], words).explain()?));
            }
            inputs = &with_draws;
        }
        let is_plain = options.names.is_none() && state.is_empty() && !self.has_floating;
        let request = if is_plain && self.required.includes_all(inputs) {
            self.usual()?
        } else {
            other = self.request(options.names, inputs, state)?;
            &other
        };
        let trace = (self.observer.is_on() || steps.is_some()).then(Trace::start);
        let mut run = Run::start(options, &self.context.options, trace);
        let outputs = request.run(&self.context, inputs, state, &mut run)?;
        if let Some(trace) = &run.trace {
            steps.into_iter().for_each(|steps| steps.extend(trace.steps(request)));
            self.observer.observe(request, trace)?;
        }
        Ok(outputs)
    }

    fn usual(&self) -> Result<&Arc<Request>, Error> {
        self.usual.get_or_try_init(|| self.compile(&Wanted::default()))
    }

    fn request(
        &self,
        names: Option<&[&str]>,
        inputs: &[(&str, TensorView<'_>)],
        state: &[Donated<'_>],
    ) -> Result<Arc<Request>, Error> {
        let given = with_state(inputs, state);
        let float_types = if self.has_floating { self.program.float_types(&given) } else { Vec::new() };
        let mut banks: Few<_> = given.iter().map(|input| input.0).filter(|name| !self.required.has(name)).collect();
        banks.sort_unstable();
        let donations: Few<_> = state.iter().map(|donated| (donated.input, donated.output)).collect();
        let declared = || self.program.outputs().iter().map(|output| &output.name);
        let names = names.filter(|&names| !(state.is_empty() && declared().eq(names)));
        let wanted = Wanted { names, banks: &banks, float_types: &float_types, donations: &donations };
        if wanted == Wanted::default() {
            return self.usual().cloned();
        }
        match self.others.find(|request| request.is_for(&wanted)) {
            Some(request) => Ok(request),
            None => Ok(self.others.insert(self.compile(&wanted)?, KEPT_REQUESTS)),
        }
    }

    fn compile(&self, wanted: &Wanted<'_>) -> Result<Arc<Request>, Error> {
        let bindings: HashSet<_> = self.program.bindings().iter().map(|binding| binding.name.as_str()).collect();
        if let Some(name) = wanted.banks.iter().find(|name| !bindings.contains(*name)) {
            return Err(Error::Name(format!("unknown input {name:?}: the inputs are {}", self.required)));
        }
        let kernels = self.kernels.get_or_init(|| self.context.options.registry.snapshot());
        Request::compile(&self.program, wanted, kernels, &self.context.options).map(Arc::new)
    }

    /// The program as it was given.
    pub fn program(&self) -> &Arc<Program> {
        &self.program
    }

    /// The program as the optimiser left it.
    pub fn optimized_program(&self) -> Result<&Program, Error> {
        Ok(self.usual()?.optimized())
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
