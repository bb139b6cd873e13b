//! The public face of the runtime.

use std::{fmt, sync::Arc};

use axlane_ir::Program;
use axlane_profile::{Limits, Profile, Step};
use axlane_simd::Level;
use axlane_tensor::{Arena, Tensor, TensorView};
use once_cell::sync::OnceCell;

use crate::{
    Donated, Error, Options, RunOptions,
    context::{Context, Recent},
    error::Explain,
    names::with_state,
    observe::{Observer, Trace},
    random::Draws,
    registry::Kernels,
    run::Run,
    variant::{Compiler, Variant},
};

/// How many revisions of the program stay, besides the program itself.
const KEPT_REVISIONS: usize = 8;

/// The banks that some runs supply, and the program that was imported for them.
type Revision = Arc<(Vec<String>, Variant)>;

/// A program that is ready to run, from any number of threads at once.
///
/// Making one is cheap. The first run optimises the program, chooses kernels and packs weights, and the first run with
/// each new set of shapes makes a plan.
pub struct Session {
    original: Variant,
    revisions: Recent<Revision>,
    pub(crate) context: Arc<Context>,
    draws: Draws,
    kernels: OnceCell<Kernels>,
    observer: Observer,
    limits: OnceCell<Limits>,
}

impl Session {
    /// Fails if the options ask for a SIMD level or a thread count that cannot be had.
    pub fn new(program: impl Into<Arc<Program>>, options: Options) -> Result<Self, Error> {
        Self::in_context(program.into(), Context::new(options)?.into())
    }

    /// A session of another program that shares this one's options, threads and arenas. Weights that both have are packed once.
    pub fn sibling(&self, program: impl Into<Arc<Program>>) -> Result<Self, Error> {
        Self::in_context(program.into(), self.context.clone())
    }

    /// The options that it was made with.
    pub fn options(&self) -> &Options {
        &self.context.options
    }

    fn in_context(program: Arc<Program>, context: Arc<Context>) -> Result<Self, Error> {
        context.options.check_pins(&program)?;
        let (original, draws) = (Variant::new(program), Draws::new(context.options.seed));
        let (revisions, kernels, observer, limits) = Default::default();
        Ok(Self { original, revisions, context, draws, kernels, observer, limits })
    }

    /// Computes the program's outputs, in order. They are leased from the [I/O arena](Self::io_arena).
    ///
    /// Inputs are borrowed, and may come in any order. Naming a bank replaces its stored tensor for this run. If
    /// the importer [read](axlane_ir::Mark::Folded) that tensor, the first such run imports the model again.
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
    /// and is otherwise replaced. A run that fails leaves all of `state` as it was or, once it has written to any of it,
    /// empties all of it, so that no later run takes it.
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
        mut steps: Option<&mut Vec<Step>>,
    ) -> Result<Vec<Tensor>, Error> {
        let is_bare = state.is_empty() && self.original.required.includes_all(inputs);
        let program = &self.original.program;
        if (!is_bare || program.assumes_sizes()) && program.is_contradicted_by(&with_state(inputs, state)) {
            state.iter_mut().try_for_each(Donated::bring_home)?;
            let revision = self.revision(&with_state(inputs, state))?;
            return self.execute_in((&revision.1, false), options, inputs, state, steps);
        }
        // Few runs give one name two sizes, so the others do not pay for a check.
        match self.execute_in((&self.original, is_bare), options, inputs, state, steps.as_deref_mut()) {
            Err(Error::Program(unequal)) if program.is_untied_by(&with_state(inputs, state)) => {
                let revision = self.revision(&with_state(inputs, state));
                match revision.and_then(|revision| self.execute_in((&revision.1, false), options, inputs, state, steps))
                {
                    Err(Error::Program(cause)) => {
                        Err(cause.at(format_args!("{unequal}; taken as another size")).into())
                    }
                    outcome => outcome,
                }
            }
            outcome => outcome,
        }
    }

    /// It `is_bare` if the inputs are just those that the variant requires.
    fn execute_in(
        &self,
        (variant, mut is_bare): (&Variant, bool),
        options: &RunOptions<'_>,
        inputs: &[(&str, TensorView<'_>)],
        state: &mut [Donated<'_>],
        steps: Option<&mut Vec<Step>>,
    ) -> Result<Vec<Tensor>, Error> {
        let (other, words);
        let (mut with_draws, mut inputs) = (Vec::new(), inputs);
        if !variant.random_banks.is_empty() {
            words = self.draws.next(variant.random_banks.len());
            with_draws.extend_from_slice(inputs);
            let given = with_state(inputs, state);
            let is_given = |bank: &str| given.iter().any(|(name, _)| *name == bank);
            for (bank, words) in variant.random_banks.iter().zip(&words).filter(|(bank, _)| !is_given(bank)) {
                with_draws.push((bank, TensorView::from_slice(&[2], words).explain()?));
            }
            (inputs, is_bare) = (&with_draws, false);
        }
        let request = if is_bare && options.names.is_none() && !variant.has_floating {
            variant.usual(self.compiler())?
        } else {
            other = variant.request(self.compiler(), options.names, inputs, state)?;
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

    /// The program for a run that contradicts the original.
    fn revision(&self, given: &[(&str, TensorView<'_>)]) -> Result<Revision, Error> {
        let banks = self.original.supplied_banks(given);
        if let Some(kept) = self.revisions.find(|kept| kept.0 == banks[..] && kept.1.program.suits(given)) {
            return Ok(kept);
        }
        let variant = Variant::new(self.program().revised_for(given)?.into());
        let banks = banks.iter().map(|&name| name.to_owned()).collect();
        Ok(self.revisions.insert(Arc::new((banks, variant)), KEPT_REVISIONS))
    }

    fn compiler(&self) -> Compiler<'_> {
        Compiler { options: &self.context.options, kernels: &self.kernels }
    }

    /// The program as it was given.
    pub fn program(&self) -> &Arc<Program> {
        &self.original.program
    }

    /// The program as the optimiser left it.
    pub fn optimized_program(&self) -> Result<&Program, Error> {
        Ok(self.original.usual(self.compiler())?.optimized())
    }

    /// The SIMD level of the kernels.
    pub fn simd_level(&self) -> Level {
        self.context.isa.level()
    }

    /// The number of threads that a run uses, the caller's included.
    pub fn threads(&self) -> usize {
        self.context.pool.threads()
    }

    /// Its level, as kernels take it.
    pub fn isa(&self) -> axlane_simd::Isa {
        self.context.isa
    }

    /// Its threads, for work between runs.
    pub fn pool(&self) -> &axlane_threads::Pool {
        &self.context.pool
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

    /// The FMA rate and memory bandwidth of this session's threads, or of its device, measured on the first call.
    pub fn limits(&self) -> Result<Limits, Error> {
        let Context { isa, pool, .. } = &*self.context;
        let measure = || {
            if let Some(device) = &self.context.options.device {
                return device.limits();
            }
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
