//! Sequences as lists, empty optionals as `None`, maps as dicts and strings as objects, to and from a program's tensors.

use axlane::{
    Program, Tensor,
    ir::{Datum, Port, Structure, Vocabulary},
};
use pyo3::{
    intern,
    prelude::*,
    sync::PyOnceLock,
    types::{PyBytes, PyDict, PyList, PyString, PyTuple},
};

use crate::{
    array::{Dense, into_array},
    error::{at, error, expected},
};

/// The inputs and outputs of a program in which some are no plain tensors.
pub(crate) struct Groups {
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    vocabulary: Vocabulary,
}

/// Those, for one run, which may bring strings of its own.
pub(crate) struct Exchange<'a>(&'a Groups, Vocabulary);

/// What a run is asked for: a name, with its port if it is an output's.
pub(crate) type Wanted<'a> = (&'a str, Option<&'a Port>);

fn object_array<'py>(items: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    static AS_ARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    AS_ARRAY.import(items.py(), "numpy", "asarray")?.call1((items, intern!(items.py(), "O")))
}

impl Groups {
    pub(crate) fn of(program: &Program) -> Option<Self> {
        let new = || Self {
            inputs: program.input_ports(),
            outputs: program.output_ports(),
            vocabulary: program.vocabulary(),
        };
        program.has_groups().then(new)
    }

    pub(crate) fn exchange(&self) -> Exchange<'_> {
        Exchange(self, self.vocabulary.clone())
    }

    pub(crate) fn wanted<'a>(&'a self, names: Option<&[&'a str]>) -> Vec<Wanted<'a>> {
        match names {
            Some(names) => {
                names.iter().map(|&name| (name, self.outputs.iter().find(|port| port.name == name))).collect()
            }
            None => self.outputs.iter().map(|port| (&*port.name, Some(port))).collect(),
        }
    }
}

/// The names of the tensors to compute.
pub(crate) fn parts<'a>(wanted: &[Wanted<'a>]) -> Vec<&'a str> {
    let own = |&(name, port): &Wanted<'a>| {
        port.iter()
            .flat_map(|port| &port.parts)
            .map(String::as_str)
            .chain(port.is_none().then_some(name))
            .collect::<Vec<_>>()
    };
    wanted.iter().flat_map(own).collect()
}

impl Exchange<'_> {
    /// A copy of `feeds` with the parts of each such input in its place. A missing optional is empty.
    pub(crate) fn split<'py>(&mut self, feeds: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyDict>> {
        let (py, split) = (feeds.py(), feeds.copy()?);
        for port in self.0.inputs.iter().filter(|port| port.structure != Structure::Tensor || port.has_strings) {
            let (name, has_parts) = (&port.name, !port.has_strings && feeds.contains(&port.parts[0])?);
            let object = match (feeds.get_item(name)?, has_parts) {
                (Some(_), true) => return Err(error(format_args!("input {name:?} is given both whole and in parts"))),
                (Some(object), false) => split.del_item(name).map(|()| object)?,
                (None, false) if port.structure.is_optional() => py.None().into_bound(py),
                (None, false) if !port.has_strings => {
                    return Err(error(format_args!("missing input {name:?} (a list of {})", port.dtype)));
                }
                (None, _) => continue,
            };
            let parts = if port.has_strings { self.codes(&object) } else { parts_of(port, object) };
            for (name, part) in
                port.parts.iter().zip(parts.map_err(|cause| at(py, format_args!("input {name:?}"), cause))?)
            {
                split.set_item(name, into_array(py, part)?)?;
            }
        }
        Ok(split)
    }

    fn codes(&mut self, strings: &Bound<'_, PyAny>) -> PyResult<Vec<Tensor>> {
        let array = object_array(strings)?;
        let code = |item: PyResult<Bound<'_, PyAny>>| {
            let item = item?;
            let item = if item.is_instance_of::<PyBytes>() { item.call_method0("decode")? } else { item };
            Ok(self.1.code(item.cast::<PyString>().map_err(|_| expected("strings", &item))?.to_str()?))
        };
        let codes = array.getattr("flat")?.try_iter()?.map(code).collect::<PyResult<Vec<_>>>()?;
        Ok(vec![Tensor::from_slice(&array.getattr("shape")?.extract::<Vec<usize>>()?, &codes).map_err(error)?])
    }

    fn strings<'py>(&self, py: Python<'py>, codes: &Tensor) -> PyResult<Bound<'py, PyList>> {
        let string =
            |&code: &i64| self.1.string(code).ok_or_else(|| error(format_args!("{code} stands for no string")));
        PyList::new(py, codes.as_slice().map_err(error)?.iter().map(string).collect::<PyResult<Vec<_>>>()?)
    }

    fn maps<'py>(
        &self,
        py: Python<'py>,
        [values, keys]: [Tensor; 2],
        has_strings: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let keys = if has_strings { self.strings(py, &keys) } else { PyList::new(py, keys.view().to_i64_vec()) }?;
        let map = |row: &[f64]| {
            let map = PyDict::new(py);
            keys.iter().zip(row).try_for_each(|(key, value)| map.set_item(key, value)).map(|()| map)
        };
        let maps = values.view().to_f64_vec().chunks(keys.len().max(1)).map(map).collect::<PyResult<Vec<_>>>()?;
        Ok(PyList::new(py, maps)?.into_any())
    }

    pub(crate) fn join<'py>(
        &self,
        py: Python<'py>,
        wanted: &[Wanted<'_>],
        tensors: Vec<Tensor>,
    ) -> PyResult<Bound<'py, PyList>> {
        let (list, mut tensors) = (PyList::empty(py), tensors.into_iter());
        for (name, port) in wanted {
            let datum = match port {
                Some(port) => port.join(tensors.by_ref().take(port.parts.len()).collect()).map_err(error)?,
                None => tensors.next().map_or(Datum::Absent, Datum::Tensor),
            };
            let has_strings = port.is_some_and(|port| port.has_strings);
            let object = match datum {
                Datum::Tensor(codes) if has_strings => object_array(self.strings(py, &codes)?.as_any())?
                    .call_method1(intern!(py, "reshape"), (codes.shape(),)),
                Datum::Tensor(tensor) => into_array(py, tensor),
                Datum::Sequence(items) => (items.into_iter().map(|x| into_array(py, x)).collect::<PyResult<Vec<_>>>())
                    .and_then(|arrays| Ok(PyList::new(py, arrays)?.into_any())),
                Datum::Maps(parts) => self.maps(py, parts, has_strings),
                _ => Ok(py.None().into_bound(py)),
            };
            list.append(object.map_err(|cause| at(py, format_args!("cannot return {name:?}"), cause))?)?;
        }
        Ok(list)
    }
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
