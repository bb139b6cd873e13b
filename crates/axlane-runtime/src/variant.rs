//! One program of a session, and the requests that have been compiled from it.

use std::{collections::HashSet, sync::Arc};

use axlane_ir::{Mark, Program};
use axlane_tensor::TensorView;
use once_cell::sync::OnceCell;

use crate::{
    Donated, Error, Options,
    context::Recent,
    names::{Few, Names, with_state},
    registry::Kernels,
    request::{Request, Wanted},
};

/// How many other requests stay compiled, besides the usual one.
const KEPT_REQUESTS: usize = 8;

/// The program that a session was given, or a [revision](Program::revised_for) of it.
pub(crate) struct Variant {
    pub(crate) program: Arc<Program>,
    /// The bindings that every run must supply.
    pub(crate) required: Names,
    /// The banks that each run fills with [random state](axlane_ir::Mark::RandomState).
    pub(crate) random_banks: Vec<String>,
    /// Whether a run may choose the float type of some binding.
    pub(crate) has_floating: bool,
    usual: OnceCell<Arc<Request>>,
    others: Recent<Arc<Request>>,
}

/// What all the requests of a session are compiled with.
#[derive(Clone, Copy)]
pub(crate) struct Compiler<'a> {
    pub(crate) options: &'a Options,
    /// As the registry had them at the first compilation.
    pub(crate) kernels: &'a OnceCell<Kernels>,
}

impl Variant {
    pub(crate) fn new(program: Arc<Program>) -> Self {
        let random = program.bindings().iter().filter(|binding| binding.is(Mark::RandomState));
        Self {
            required: Names::of_inputs(&program),
            random_banks: random.map(|bank| bank.name.clone()).collect(),
            has_floating: program.bindings().iter().any(|binding| binding.is(Mark::Floating)),
            usual: OnceCell::new(),
            others: Recent::default(),
            program,
        }
    }

    #[inline]
    pub(crate) fn usual(&self, compiler: Compiler<'_>) -> Result<&Arc<Request>, Error> {
        self.usual.get_or_try_init(|| self.compile(compiler, &Wanted::default()))
    }

    pub(crate) fn request(
        &self,
        compiler: Compiler<'_>,
        names: Option<&[&str]>,
        inputs: &[(&str, TensorView<'_>)],
        state: &[Donated<'_>],
    ) -> Result<Arc<Request>, Error> {
        let given = with_state(inputs, state);
        let float_types = if self.has_floating { self.program.float_types(&given) } else { Vec::new() };
        let banks = self.supplied_banks(&given);
        let donations: Few<_> = state.iter().map(|donated| (donated.input, donated.output)).collect();
        let declared = || self.program.outputs().iter().map(|output| &output.name);
        let names = names.filter(|&names| !(state.is_empty() && declared().eq(names)));
        let wanted = Wanted { names, banks: &banks, float_types: &float_types, donations: &donations };
        if wanted == Wanted::default() {
            return self.usual(compiler).cloned();
        }
        match self.others.find(|request| request.is_for(&wanted)) {
            Some(request) => Ok(request),
            None => Ok(self.others.insert(self.compile(compiler, &wanted)?, KEPT_REQUESTS)),
        }
    }

    /// The names among `given` that a run need not supply, sorted.
    pub(crate) fn supplied_banks<'a>(&self, given: &[(&'a str, TensorView<'_>)]) -> Few<&'a str> {
        let mut banks: Few<_> = given.iter().map(|input| input.0).filter(|name| !self.required.has(name)).collect();
        banks.sort_unstable();
        banks
    }

    fn compile(&self, Compiler { options, kernels }: Compiler<'_>, wanted: &Wanted<'_>) -> Result<Arc<Request>, Error> {
        let bindings: HashSet<_> = self.program.bindings().iter().map(|binding| binding.name.as_str()).collect();
        if let Some(name) = wanted.banks.iter().find(|name| !bindings.contains(*name)) {
            return Err(Error::Name(format!("unknown input {name:?}: the inputs are {}", self.required)));
        }
        let kernels = kernels.get_or_init(|| options.registry.snapshot(options.device.clone()));
        Request::compile(&self.program, wanted, kernels, options).map(Arc::new)
    }
}
