//! Stops a run, which does not hold the GIL, on Ctrl-C or when its caller asks.

use std::{
    cell::Cell,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use pyo3::{intern, prelude::*};

use crate::error::error;

/// Taking the GIL can cost a switch interval, which is 5 ms.
const INTERVAL: Duration = Duration::from_millis(100);

/// What one run looks out for.
pub(crate) struct Interrupts {
    /// An object with `is_set()`, such as a `threading.Event`.
    cancel: Option<Py<PyAny>>,
    raised: Mutex<Option<PyErr>>,
}

impl Interrupts {
    #[inline]
    pub(crate) fn new(cancel: Option<Py<PyAny>>) -> Self {
        Self { cancel, raised: Mutex::new(None) }
    }

    /// A test of whether to stop that is cheap enough for every step.
    #[inline]
    pub(crate) fn poller(&self) -> impl Fn() -> bool {
        let (is_first, due) = (Cell::new(true), Cell::new(None));
        move || {
            // A run of one step does not even read the clock.
            if is_first.replace(false) {
                return self.cancel.is_some() && self.ask_python();
            }
            let now = Instant::now();
            let is_due = due.get().is_some_and(|due| now >= due);
            if is_due || due.get().is_none() {
                due.set(Some(now + INTERVAL));
            }
            is_due && self.ask_python()
        }
    }

    #[cold]
    fn ask_python(&self) -> bool {
        let is_set = |py: Python<'_>| {
            py.check_signals()?;
            self.cancel
                .as_ref()
                .map_or(Ok(false), |cancel| cancel.call_method0(py, intern!(py, "is_set"))?.is_truthy(py))
        };
        Python::attach(is_set).unwrap_or_else(|raised| {
            *self.raised.lock().unwrap_or_else(PoisonError::into_inner) = Some(raised);
            true
        })
    }

    /// What a signal handler raised, if that is why the run failed.
    #[cold]
    pub(crate) fn explain(&self, failure: axlane::runtime::Error) -> PyErr {
        self.raised.lock().unwrap_or_else(PoisonError::into_inner).take().unwrap_or_else(|| error(failure))
    }
}

/// The time that is `seconds` from now. `None` is too far off to come.
pub(crate) fn deadline(seconds: &Bound<'_, PyAny>) -> PyResult<Option<Instant>> {
    match seconds.extract::<f64>() {
        Ok(seconds) if seconds >= 0.0 => {
            Ok(Duration::try_from_secs_f64(seconds).ok().and_then(|timeout| Instant::now().checked_add(timeout)))
        }
        _ => Err(error(format_args!("timeout must be a number of seconds that is not negative, not {seconds:?}"))),
    }
}
