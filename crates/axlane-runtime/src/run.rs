//! The settings of one run, and what it carries from step to step.

use std::{cell::Cell, fmt, time::Instant};

use axlane_tensor::Tensor;
use axlane_threads::interruptible;

use crate::{
    Error, Kept, Options,
    error::Result,
    kept::{Residents, Twin},
    observe::Trace,
};

/// What one run computes, and when it gives up. Start from `RunOptions::default()`.
///
/// A run stops between kernel calls, and within a long product, convolution or attention.
#[derive(Clone, Copy, Default)]
pub struct RunOptions<'a> {
    pub(crate) names: Option<&'a [&'a str]>,
    deadline: Option<Instant>,
    is_cancelled: Option<&'a dyn Fn() -> bool>,
}

impl<'a> RunOptions<'a> {
    /// The outputs, intermediates or bindings to compute. By default, the program's outputs.
    #[must_use]
    pub fn outputs(self, names: impl Into<Option<&'a [&'a str]>>) -> Self {
        Self { names: names.into(), ..self }
    }

    /// Fails the run with [`Error::Deadline`] once this time has passed.
    #[must_use]
    pub fn deadline(self, deadline: impl Into<Option<Instant>>) -> Self {
        Self { deadline: deadline.into(), ..self }
    }

    /// Fails the run with [`Error::Cancelled`] once this returns true. The calling thread asks it between kernel calls,
    /// and every so often during a long one.
    #[must_use]
    pub fn cancel_when(self, is_cancelled: &'a dyn Fn() -> bool) -> Self {
        Self { is_cancelled: Some(is_cancelled), ..self }
    }
}

impl fmt::Debug for RunOptions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { names, deadline, .. } = self;
        f.debug_struct("RunOptions").field("outputs", names).field("deadline", deadline).finish_non_exhaustive()
    }
}

/// State that a run updates: a tensor that it reads as an input, and that afterwards holds an output.
#[derive(Debug)]
pub struct Donated<'a> {
    pub(crate) input: &'a str,
    pub(crate) output: &'a str,
    pub(crate) tensor: &'a mut Tensor,
    pub(crate) twin: Option<&'a mut Twin>,
}

impl<'a> Donated<'a> {
    /// Gives `tensor` as the input or bank `input`, to be replaced by the value `output`.
    pub fn new(input: &'a str, output: &'a str, tensor: &'a mut Tensor) -> Self {
        Self { input, output, tensor, twin: None }
    }

    /// The same for a tensor that may stay on the session's device. With one name for both, the run only reads it.
    pub fn kept(input: &'a str, output: &'a str, kept: &'a mut Kept) -> Self {
        Self { input, output, tensor: &mut kept.tensor, twin: Some(&mut kept.twin) }
    }

    /// Leaves no elements, and one axis too many for any run to take the tensor again.
    #[cold]
    pub(crate) fn discard(&mut self) {
        let shape = vec![0; self.tensor.shape().len() + 1];
        *self.tensor = Tensor::zeros(self.tensor.dtype(), &shape).expect("no elements take no memory");
        self.twin.iter_mut().for_each(|twin| **twin = Twin::None);
    }
}

#[derive(Clone, Copy)]
enum Stop {
    Deadline,
    Cancelled,
}

/// When a run gives up.
struct Patience<'a> {
    deadline: Option<Instant>,
    is_cancelled: Option<&'a dyn Fn() -> bool>,
    stop: Cell<Option<Stop>>,
}

impl Patience<'_> {
    #[inline]
    fn has_run_out(&self) -> bool {
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            self.stop.set(Some(Stop::Deadline));
        } else if self.is_cancelled.is_some_and(|is_cancelled| is_cancelled()) {
            self.stop.set(Some(Stop::Cancelled));
        }
        self.stop.get().is_some()
    }

    #[cold]
    fn error(&self) -> axlane_ir::Error {
        axlane_ir::Error::new(match self.stop.get() {
            Some(Stop::Deadline) => "the run passed its deadline",
            _ => "the run was cancelled",
        })
    }
}

/// A run in progress.
pub(crate) struct Run<'a> {
    pub(crate) trace: Option<Trace>,
    /// Whether a step has begun to write over a donated tensor.
    pub(crate) has_overwritten: bool,
    /// Only in a run of several stages: the bytes of all their outputs so far, and of their largest block.
    pub(crate) staged: Option<[usize; 2]>,
    pub(crate) residents: Residents,
    patience: Patience<'a>,
}

impl<'a> Run<'a> {
    #[inline]
    pub(crate) fn start(options: &RunOptions<'a>, session: &Options, trace: Option<Trace>) -> Self {
        let by_timeout = session.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let deadline = options.deadline.into_iter().chain(by_timeout).min();
        let patience = Patience { deadline, is_cancelled: options.is_cancelled, stop: Cell::new(None) };
        Self { trace, has_overwritten: false, staged: None, residents: Residents::default(), patience }
    }

    /// Fails if the run is past its deadline or cancelled.
    #[inline]
    pub(crate) fn proceed(&self) -> Result<()> {
        if self.patience.has_run_out() { Err(self.patience.error()) } else { Ok(()) }
    }

    /// Calls a kernel, which is timed if the run is traced, and is cut short if the run has to stop.
    #[inline]
    pub(crate) fn step(&mut self, mut kernel: impl FnMut() -> Result<()>) -> Result<()> {
        let patience = &self.patience;
        let mut call = || match (patience.deadline, patience.is_cancelled) {
            (None, None) => kernel(),
            _ => interruptible(&|| patience.has_run_out(), &mut kernel).unwrap_or_else(|| Err(patience.error())),
        };
        match &mut self.trace {
            Some(trace) => trace.time(call),
            None => call(),
        }
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.patience.stop.get().is_some()
    }

    /// Tells a run that was stopped from one that failed.
    #[cold]
    pub(crate) fn classify(&self, error: axlane_ir::Error) -> Error {
        match self.patience.stop.get() {
            Some(Stop::Deadline) => Error::Deadline(error.to_string()),
            Some(Stop::Cancelled) => Error::Cancelled(error.to_string()),
            None => error.into(),
        }
    }
}
