//! The arguments of a run, borrowed from Python.

use axlane::{DType, Program, Tensor, TensorView};
use pyo3::{
    prelude::*,
    types::{PyBool, PyDict, PyFloat, PyInt, PyMapping, PyString},
};
use smallvec::SmallVec;

use crate::{
    array::{Dense, descriptor, into_array},
    error::{at, error, expected},
    groups::{Exchange, Groups},
};

/// Enough for most models' inputs and outputs to stay off the heap.
const USUAL: usize = 6;

/// Named arrays, held so that no other thread can free them during a run.
#[derive(Default)]
pub(crate) struct Feeds<'py>(SmallVec<[(Bound<'py, PyString>, Dense<'py>); USUAL]>);

impl<'py> Feeds<'py> {
    /// Adds the items of a mapping.
    pub(crate) fn read(&mut self, feeds: &Bound<'py, PyAny>, program: &Program) -> PyResult<()> {
        self.read_with(feeds, program, Groups::of(program).as_ref().map(Groups::exchange).as_mut())
    }

    /// The same, for a caller that keeps the program's groups.
    #[inline]
    pub(crate) fn read_with(
        &mut self,
        feeds: &Bound<'py, PyAny>,
        program: &Program,
        exchange: Option<&mut Exchange<'_>>,
    ) -> PyResult<()> {
        let py = feeds.py();
        let dict = feeds.cast_exact::<PyDict>().cloned().or_else(|_| as_dict(feeds))?;
        for (name, object) in exchange.map(|exchange| exchange.split(&dict)).transpose()?.unwrap_or(dict) {
            let name = string(name, "a str as an input's name")?;
            let is_number = object.is_exact_instance_of::<PyFloat>()
                || object.is_exact_instance_of::<PyInt>()
                || object.is_exact_instance_of::<PyBool>();
            let object = if is_number { number(&object, &name, program) } else { Ok(object) };
            let array = object.and_then(Dense::new);
            let array = array.map_err(|cause| at(py, format_args!("input {:?}", name.to_string()), cause))?;
            self.0.push((name, array));
        }
        Ok(())
    }

    /// Calls `run` with the arrays as the runtime takes them.
    #[inline]
    pub(crate) fn with_views<T>(&self, run: impl FnOnce(&[(&str, TensorView<'_>)]) -> PyResult<T>) -> PyResult<T> {
        let mut views = SmallVec::<[_; USUAL]>::new();
        for (name, array) in &self.0 {
            views.push((text(name)?, array.view()?));
        }
        run(&views)
    }
}

#[cold]
fn as_dict<'py>(feeds: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyDict>> {
    let mapping = feeds.cast::<PyMapping>().map_err(|_| expected("a dict from input names to arrays", feeds))?;
    let dict = PyDict::new(feeds.py());
    dict.update(mapping).map_err(|cause| at(feeds.py(), "cannot read the inputs", cause))?;
    Ok(dict)
}

/// A Python number has no element type of its own, so it takes its input's. Only a float may be rounded.
#[cold]
fn number<'py>(
    number: &Bound<'py, PyAny>,
    name: &Bound<'py, PyString>,
    program: &Program,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, name) = (number.py(), text(name)?);
    let binding = program.bindings().iter().find(|binding| binding.name == name);
    // The runtime reports an unknown name.
    let dtype = binding.map_or(DType::F64, |binding| program.type_of(binding.value).dtype);
    if dtype.is_float() {
        return into_array(py, Tensor::from_f64(dtype, &[], &[number.extract()?]).map_err(error)?);
    }
    let converted = descriptor(py, dtype)?.getattr("type")?.call1((number,))?;
    let is_exact = !number.is_instance_of::<PyFloat>() && converted.eq(number)?;
    if is_exact { Ok(converted) } else { Err(error(format_args!("{number} is not a value of type {dtype}"))) }
}

/// The strings of a list of output names.
pub(crate) struct Names<'py>(SmallVec<[Bound<'py, PyString>; USUAL]>);

impl<'py> Names<'py> {
    pub(crate) fn read(names: &Bound<'py, PyAny>) -> PyResult<Self> {
        let wrong = || expected("None or a list of output names", names);
        if names.is_instance_of::<PyString>() || names.is_instance_of::<PyDict>() {
            return Err(wrong());
        }
        let name = |item: PyResult<_>| {
            string(item.map_err(|cause| at(names.py(), "cannot read the names", cause))?, "a str as an output's name")
        };
        names.try_iter().map_err(|_| wrong())?.map(name).collect::<PyResult<_>>().map(Self)
    }

    pub(crate) fn texts(&self) -> PyResult<SmallVec<[&str; USUAL]>> {
        self.0.iter().map(text).collect()
    }
}

#[inline]
fn string<'py>(object: Bound<'py, PyAny>, what: &str) -> PyResult<Bound<'py, PyString>> {
    object.cast_into().map_err(|other| expected(what, &other.into_inner()))
}

#[inline]
fn text<'a>(name: &'a Bound<'_, PyString>) -> PyResult<&'a str> {
    name.to_str().map_err(|cause| at(name.py(), "a name is not valid Unicode", cause))
}
