//! From Rust's errors and panics to `axlane.Error`.

use std::{
    cell::Cell,
    fmt::Display,
    panic::{self, AssertUnwindSafe},
};

use pyo3::{exceptions::PyException, prelude::*};

pyo3::create_exception!(axlane, Error, PyException, "The base of every exception that axlane raises.");

thread_local! {
    /// What a user's callable raised. The runtime passes on only its message.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// An `Error` with this message, caused by whatever a callable raised on the way to it.
#[cold]
pub(crate) fn error(message: impl Display) -> PyErr {
    let error = Error::new_err(message.to_string());
    let Some(cause) = RAISED.take() else { return error };
    Python::attach(|py| {
        if !cause.is_instance_of::<PyException>(py) {
            return cause;
        }
        error.set_cause(py, Some(cause));
        error
    })
}

/// Calls a user's callable from Rust code whose errors are messages.
pub(crate) fn call_back<T>(call: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T, axlane::ir::Error> {
    Python::attach(|py| {
        call(py).map_err(|raised| {
            let message = match raised.is_instance_of::<Error>(py) {
                true => raised.value(py).to_string(),
                false => raised.to_string(),
            };
            RAISED.set(Some(raised));
            axlane::ir::Error::new(message)
        })
    })
}

/// Leaves Rust code that has no way to fail, as far as the nearest [`shielded`].
pub(crate) fn unwind_with(raised: PyErr) -> ! {
    panic::resume_unwind(Box::new(raised))
}

/// Runs `body`, and reports a panic in it as an `Error`.
#[inline]
pub(crate) fn shielded<T>(body: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| {
        Err(payload.downcast::<PyErr>().map_or_else(
            |payload| {
                let text = payload.downcast_ref::<String>().map(String::as_str);
                error(format_args!("internal error: {}", text.or(payload.downcast_ref().copied()).unwrap_or("a panic")))
            },
            |raised| *raised,
        ))
    })
}

/// Puts a place before an exception's message, and makes an `Error` of it. Interrupts stay as they are.
#[cold]
pub(crate) fn at(py: Python<'_>, place: impl Display, raised: PyErr) -> PyErr {
    match raised.is_instance_of::<PyException>(py) {
        true => error(format_args!("{place}: {}", raised.value(py))),
        false => raised,
    }
}

/// The error for an object of the wrong kind.
#[cold]
pub(crate) fn expected(what: &str, found: &Bound<'_, PyAny>) -> PyErr {
    let kind = found.get_type().name().map_or_else(|_| "another object".into(), |name| name.to_string());
    error(format_args!("expected {what}, found {kind}"))
}
