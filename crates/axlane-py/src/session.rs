//! Sessions and their arenas.

use std::collections::HashMap;

use axlane::{TensorView, runtime::RunOptions, simd::Level, tensor::Retention};
use pyo3::{
    prelude::*,
    types::{PyDict, PyList},
};

use crate::{
    array::into_array,
    compute::Compute,
    error::{at, error, expected, shielded},
    feeds::{Feeds, Names},
    groups::{self, Groups},
    interrupt::{Interrupts, deadline},
    profile::Profile,
    program::Program,
    registry::Registry,
};

/// A name, a structure, its parts, and whether it has strings.
type Port = (String, &'static str, Vec<String>, bool);

/// The base class of `axlane.Session`, so that `run` has no Python code in front of it.
#[pyclass(frozen, subclass, module = "axlane._native")]
pub(crate) struct Session(pub(crate) axlane::Session, Option<Groups>);

#[pymethods]
impl Session {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "these are Python's keyword arguments")]
    fn new(
        program: &Program,
        compute: Compute,
        simd: Option<&str>,
        registry: &Registry,
        winograd: bool,
        byte_activations: bool,
        check_finite: bool,
        plan_cache: Option<usize>,
        memory_limit: Option<usize>,
        seed: Option<u64>,
        tuning: crate::tuning::Settings,
    ) -> PyResult<Self> {
        let level = simd.map(str::parse::<Level>).transpose().map_err(error)?;
        let options = compute.options().map_err(error)?.simd(level).registry(&registry.0).seed(seed);
        let options = options.winograd(winograd).byte_activations(byte_activations);
        let mut options = options.check_finite(check_finite).memory_limit(memory_limit);
        if let Some(plans) = plan_cache {
            options = options.plan_cache(plans);
        }
        let session = axlane::Session::new(program.0.clone(), crate::tuning::apply(options, tuning)?).map_err(error)?;
        Ok(Self(session, Groups::of(&program.0)))
    }

    /// Computes the outputs, or the values that `output_names` lists, as a list of arrays.
    ///
    /// `input_feed` maps names to arrays, which are borrowed. Naming a bank replaces its stored tensor for this run.
    /// The GIL is released meanwhile. The run fails after `timeout` seconds, or once `cancel`, a `threading.Event`, is
    /// set.
    #[pyo3(signature = (output_names=None, input_feed=None, *, timeout=None, cancel=None))]
    fn run<'py>(
        &self,
        py: Python<'py>,
        output_names: Option<&Bound<'py, PyAny>>,
        input_feed: Option<&Bound<'py, PyAny>>,
        timeout: Option<&Bound<'py, PyAny>>,
        cancel: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyList>> {
        let session = &self.0;
        shielded(|| {
            let names = output_names.map(Names::read).transpose()?;
            let names = names.as_ref().map(Names::texts).transpose()?;
            let mut feeds = Feeds::default();
            let mut exchange = self.1.as_ref().map(Groups::exchange);
            let nothing = exchange.is_some().then(|| PyDict::new(py).into_any());
            input_feed
                .or(nothing.as_ref())
                .map(|mapping| feeds.read_with(mapping, session.program(), exchange.as_mut()))
                .transpose()?;
            // To onnxruntime, an empty list means every output.
            let names = names.as_deref().filter(|names| !names.is_empty());
            let wanted = self.1.as_ref().map(|groups| groups.wanted(names));
            let parts = wanted.as_deref().map(groups::parts);
            let names = parts.as_deref().or(names);
            let deadline = timeout.map(deadline).transpose()?.flatten();
            if let Some(cancel) = cancel.as_ref().filter(|cancel| !cancel.hasattr("is_set").unwrap_or(false)) {
                return Err(expected("cancel to be a threading.Event", cancel));
            }
            let interrupts = Interrupts::new(cancel.map(Bound::unbind));
            let run = |inputs: &[(&str, TensorView<'_>)]| {
                let poller = interrupts.poller();
                let options = RunOptions::default().outputs(names).deadline(deadline).cancel_when(&poller);
                session.run_with(&options, inputs, &mut [])
            };
            let outputs =
                feeds.with_views(|inputs| py.detach(|| run(inputs)).map_err(|failure| interrupts.explain(failure)))?;
            match exchange.zip(wanted) {
                Some((exchange, wanted)) => exchange.join(py, &wanted, outputs),
                None => PyList::new(py, outputs.into_iter().map(Output)),
            }
        })
    }

    fn _optimized_program(&self, py: Python<'_>) -> PyResult<Program> {
        py.detach(|| self.0.optimized_program().cloned()).map(Program::from).map_err(error)
    }

    /// The inputs and the outputs that are no plain tensors.
    fn _groups(&self) -> [Vec<Port>; 2] {
        [self.0.program().input_ports(), self.0.program().output_ports()].map(|ports| {
            let groups = ports.into_iter().filter(|port| port.parts.len() > 1 || port.has_strings);
            groups.map(|port| (port.name, port.structure.name(), port.parts, port.has_strings)).collect()
        })
    }

    fn _simd_level(&self) -> &'static str {
        self.0.simd_level().name()
    }

    fn _device(&self) -> &str {
        self.0.options().chosen_device().map_or("cpu", |device| device.description())
    }

    fn _threads(&self) -> usize {
        self.0.threads()
    }

    fn _arenas(&self) -> (Arena, Arena) {
        (Arena(self.0.io_arena().clone()), Arena(self.0.execution_arena().clone()))
    }

    fn _record_kernels(&self, on: bool) {
        self.0.record_kernels(on);
    }

    fn _used_kernel_names(&self) -> Vec<String> {
        self.0.used_kernel_names()
    }

    fn _clear_used_kernel_names(&self) {
        self.0.clear_used_kernel_names();
    }

    fn _record_profile(&self, on: bool) {
        self.0.record_profile(on);
    }

    fn _profiles(&self, py: Python<'_>, title: &str) -> PyResult<Vec<Profile>> {
        Ok(py.detach(|| self.0.profiles(title)).map_err(error)?.into_iter().map(Profile).collect())
    }

    fn _clear_profiles(&self) {
        self.0.clear_profiles();
    }
}

/// A tensor that becomes an array as its list is filled.
struct Output(axlane::Tensor);

impl<'py> IntoPyObject<'py> for Output {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    #[inline]
    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        into_array(py, self.0).map_err(|cause| at(py, "cannot return an output", cause))
    }
}

#[pyclass(frozen, module = "axlane._native")]
pub(crate) struct Arena(axlane::tensor::Arena);

#[pymethods]
impl Arena {
    fn stats(&self) -> HashMap<&'static str, usize> {
        let stats = self.0.stats();
        HashMap::from([
            ("leased_count", stats.leased_count),
            ("leased_size", stats.leased_size),
            ("retained_count", stats.retained_count),
            ("retained_size", stats.retained_size),
            ("allocated_count", stats.allocated_count),
            ("allocated_size", stats.allocated_size),
            ("peak_leased_size", stats.peak_leased_size),
        ])
    }

    fn retention(&self) -> PyResult<(usize, bool)> {
        match self.0.retention() {
            Retention::LastRunOr(size) => Ok((size, true)),
            Retention::AtMost(size) => Ok((size, false)),
            other => Err(error(format_args!("the retention {other:?} is not a size"))),
        }
    }

    fn set_retention(&self, size: usize, keep_last_run: bool) {
        self.0.set_retention(if keep_last_run { Retention::LastRunOr(size) } else { Retention::AtMost(size) });
    }

    fn trim(&self) -> usize {
        self.0.trim()
    }
}
