//! Pins, tuning files and the tuner. Choices and layers cross to Python as JSON.

use std::path::PathBuf;

use axlane::{
    Options,
    runtime::tuning::{Tuner, Tuning},
};
use pyo3::prelude::*;

use crate::{error::error, feeds::Feeds, schedule::duration, session::Session};

/// A tuning file, and each pinned node with its choice.
pub(crate) type Settings = (Option<PathBuf>, Vec<(String, String)>);

pub(crate) fn apply(options: Options, (file, pins): Settings) -> PyResult<Options> {
    pins.iter().try_fold(options.tuning(file.map(Tuning::open)), |options, (node, choice)| {
        // By way of a value, so that messages give no position in a text that the user never saw.
        let choice = serde_json::from_str(choice).and_then(serde_json::from_value);
        Ok(options.pin(node, choice.map_err(|cause| error(format_args!("the pin on node {node:?}: {cause}")))?))
    })
}

#[pyfunction]
pub(crate) fn tuning_warning(session: &Session) -> Option<String> {
    session.0.tuning_warning()
}

#[pyfunction]
pub(crate) fn convolutions(session: &Session, input_feed: &Bound<'_, PyAny>) -> PyResult<String> {
    let mut feeds = Feeds::default();
    feeds.read(input_feed, session.0.program())?;
    let layers = feeds.with_views(|inputs| input_feed.py().detach(|| session.0.convolutions(inputs)).map_err(error))?;
    serde_json::to_string(&layers).map_err(error)
}

/// Gives the warnings.
#[pyfunction]
pub(crate) fn tune(
    session: &Session,
    input_feed: &Bound<'_, PyAny>,
    path: PathBuf,
    seconds: f64,
) -> PyResult<Vec<String>> {
    let (py, budget, mut feeds) = (input_feed.py(), duration(seconds)?, Feeds::default());
    feeds.read(input_feed, session.0.program())?;
    let mut tuner = feeds.with_views(|inputs| py.detach(|| Tuner::new(&session.0, inputs, budget)).map_err(error))?;
    let mut warnings = Vec::new();
    while let Some(outcome) = py.detach(|| tuner.next()).transpose().map_err(error)? {
        py.check_signals()?;
        let nodes = &outcome.nodes;
        warnings.extend(outcome.rejected.iter().map(|choice| format!("{choice} gave a wrong result for {nodes:?}")));
        warnings.extend(outcome.default_time.is_none().then(|| format!("no verdict on {nodes:?}; try more seconds")));
    }
    warnings.extend(tuner.tuning().save(path).map_err(error)?);
    Ok(warnings)
}
