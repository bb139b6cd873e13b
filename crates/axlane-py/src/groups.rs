//! Sequences as lists and empty optionals as `None`, to and from the tensors that a program has for them.

use axlane::{
    Program, Tensor,
    ir::{Datum, Port, Structure},
};
use pyo3::{
    prelude::*,
    types::{PyDict, PyList, PyTuple},
};

use crate::{
    array::{Dense, into_array},
    error::{at, error},
};

/// A copy of `feeds` with the parts of each sequence or optional value in its place. A missing optional is empty.
#[cold]
pub(crate) fn split_feeds<'py>(feeds: &Bound<'py, PyDict>, program: &Program) -> PyResult<Bound<'py, PyDict>> {
    let (py, split) = (feeds.py(), feeds.copy()?);
    for port in program.input_ports().into_iter().filter(|port| port.structure != Structure::Tensor) {
        let (name, has_parts) = (&port.name, feeds.contains(&port.parts[0])?);
        let object = match (feeds.get_item(name)?, has_parts) {
            (Some(_), true) => return Err(error(format_args!("input {name:?} is given both whole and in parts"))),
            (Some(object), false) => split.del_item(name).map(|()| object)?,
            (None, true) => continue,
            (None, false) if port.structure.is_optional() => py.None().into_bound(py),
            (None, false) => return Err(error(format_args!("missing input {name:?} (a list of {})", port.dtype))),
        };
        let parts = parts_of(&port, object).map_err(|cause| at(py, format_args!("input {name:?}"), cause))?;
        for (name, part) in port.parts.iter().zip(parts) {
            split.set_item(name, into_array(py, part)?)?;
        }
    }
    Ok(split)
}

fn parts_of(port: &Port, object: Bound<'_, PyAny>) -> PyResult<Vec<Tensor>> {
    let parts = if object.is_none() {
        port.split(&Datum::Absent)
    } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
        let arrays = object.try_iter()?.map(|item| Dense::new(item?)).collect::<PyResult<Vec<_>>>()?;
        port.split(&Datum::Sequence(arrays.iter().map(Dense::view).collect::<PyResult<_>>()?))
    } else {
        port.split(&Datum::Tensor(Dense::new(object)?.view()?))
    };
    parts.map_err(error)
}

/// What a run is asked for: each name, with its port if it is an output's.
pub(crate) struct Wanted(Vec<(String, Option<Port>)>);

impl Wanted {
    #[cold]
    pub(crate) fn new(program: &Program, names: Option<&[&str]>) -> Self {
        let ports = program.output_ports();
        let find = |&name: &&str| (name.to_owned(), ports.iter().find(|port| port.name == name).cloned());
        Self(match names {
            Some(names) => names.iter().map(find).collect(),
            None => ports.iter().map(|port| (port.name.clone(), Some(port.clone()))).collect(),
        })
    }

    /// The names of the tensors to compute.
    pub(crate) fn parts(&self) -> Vec<&str> {
        let parts =
            self.0.iter().flat_map(|(name, port)| port.as_ref().map_or(std::slice::from_ref(name), |port| &port.parts));
        parts.map(String::as_str).collect()
    }

    pub(crate) fn join<'py>(&self, py: Python<'py>, tensors: Vec<Tensor>) -> PyResult<Bound<'py, PyList>> {
        let (list, mut tensors) = (PyList::empty(py), tensors.into_iter());
        for (name, port) in &self.0 {
            let datum = match port {
                Some(port) => port.join(tensors.by_ref().take(port.parts.len()).collect()).map_err(error)?,
                None => tensors.next().map_or(Datum::Absent, Datum::Tensor),
            };
            let object = match datum {
                Datum::Tensor(tensor) => into_array(py, tensor),
                Datum::Sequence(items) => (items.into_iter().map(|x| into_array(py, x)).collect::<PyResult<Vec<_>>>())
                    .and_then(|arrays| Ok(PyList::new(py, arrays)?.into_any())),
                _ => Ok(py.None().into_bound(py)),
            };
            list.append(object.map_err(|cause| at(py, format_args!("cannot return {name:?}"), cause))?)?;
        }
        Ok(list)
    }
}
