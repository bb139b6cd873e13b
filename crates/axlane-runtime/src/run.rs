//! The settings of one run, and what it carries from step to step.

use std::{fmt, time::Instant};

use axlane_tensor::Tensor;

use crate::{Error, Options, error::Result, observe::Trace};

/// What one run computes, and when it gives up. Start from `RunOptions::default()`.
///
/// A run stops between kernel calls, so it may outlast its deadline by one call.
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

    /// Fails the run with [`Error::Cancelled`] once this returns true. The calling thread asks it between kernel calls.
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
}

impl<'a> Donated<'a> {
    /// Gives `tensor` as the input or bank `input`, to be replaced by the value `output`.
    pub fn new(input: &'a str, output: &'a str, tensor: &'a mut Tensor) -> Self {
        Self { input, output, tensor }
    }
}

/// A run in progress.
pub(crate) struct Run<'a> {
    pub(crate) trace: Option<Trace>,
    deadline: Option<Instant>,
    is_cancelled: Option<&'a dyn Fn() -> bool>,
    /// Makes the error of a run that was stopped, from the place where it was.
    stopped: Option<fn(String) -> Error>,
}

impl<'a> Run<'a> {
    #[inline]
    pub(crate) fn start(options: &RunOptions<'a>, session: &Options, trace: Option<Trace>) -> Self {
        let by_timeout = session.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let deadline = options.deadline.into_iter().chain(by_timeout).min();
        Self { trace, deadline, is_cancelled: options.is_cancelled, stopped: None }
    }

    /// Fails if the run is past its deadline or cancelled.
    #[inline]
    pub(crate) fn proceed(&mut self) -> Result<()> {
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(self.stop(Error::Deadline, "the run passed its deadline"));
        }
        if self.is_cancelled.is_some_and(|is_cancelled| is_cancelled()) {
            return Err(self.stop(Error::Cancelled, "the run was cancelled"));
        }
        Ok(())
    }

    #[cold]
    fn stop(&mut self, kind: fn(String) -> Error, message: &str) -> axlane_ir::Error {
        self.stopped = Some(kind);
        axlane_ir::Error::new(message)
    }

    /// Tells a run that was stopped from one that failed.
    #[cold]
    pub(crate) fn classify(&self, error: axlane_ir::Error) -> Error {
        match self.stopped {
            Some(kind) => kind(error.to_string()),
            None => error.into(),
        }
    }
}
