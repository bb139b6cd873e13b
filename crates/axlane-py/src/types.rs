//! Types, sizes and stored tensors.

use axlane::{DType, ir};
use numpy::PyArrayDescr;
use pyo3::{
    prelude::*,
    types::{PyString, PyTuple},
};

use crate::{
    array::{descriptor, element_type, into_array},
    error::{at, error, expected},
};

/// An element type and a list of axes, written as in `Type("f32[batch=B, width=4]")`.
#[pyclass(frozen, eq, hash, module = "axlane")]
#[derive(PartialEq, Hash)]
pub(crate) struct Type(pub(crate) ir::Type);

#[pymethods]
impl Type {
    #[new]
    pub(crate) fn new(text: &Bound<'_, PyAny>) -> PyResult<Self> {
        if let Ok(ty) = text.cast::<Self>() {
            return Ok(Self(ty.get().0.clone()));
        }
        let text = text.cast::<PyString>().map_err(|_| expected("a type such as \"f32[B, 4]\"", text))?;
        text.to_string().parse().map(Self).map_err(error)
    }

    /// The NumPy type of the elements.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        descriptor(py, self.0.dtype).cloned()
    }

    /// The name of each axis, or None where it has none.
    #[getter]
    fn axes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.axes.iter().map(|axis| axis.name.as_deref()))
    }

    /// The size of each axis: a number, or a formula such as "2*S".
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.sizes().map(Size::from))
    }

    /// The same axes with another element type.
    fn with_dtype(&self, dtype: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(self.0.with_dtype(parse_dtype(dtype)?)))
    }

    fn __getnewargs__(&self) -> (String,) {
        (self.__str__(),)
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("Type({:?})", self.__str__())
    }
}

/// A size as Python has it.
#[derive(FromPyObject, IntoPyObject)]
pub(crate) enum Size {
    #[pyo3(annotation = "int")]
    Fixed(i64),
    #[pyo3(annotation = "str")]
    Formula(String),
}

impl Size {
    pub(crate) fn parse(self) -> PyResult<ir::Dim> {
        match self {
            Self::Fixed(size) => Ok(size.into()),
            Self::Formula(text) => text.parse().map_err(error),
        }
    }
}

impl From<&ir::Dim> for Size {
    fn from(size: &ir::Dim) -> Self {
        size.as_fixed().map_or_else(|| Self::Formula(size.to_string()), Self::Fixed)
    }
}

/// Reads one of our names, such as "f32", or else anything that NumPy takes for a type.
pub(crate) fn parse_dtype(dtype: &Bound<'_, PyAny>) -> PyResult<DType> {
    if let Some(dtype) = dtype.extract().ok().and_then(DType::from_name) {
        return Ok(dtype);
    }
    if dtype.is_none() {
        return Err(expected("an element type", dtype));
    }
    let py = dtype.py();
    element_type(&PyArrayDescr::new(py, dtype).map_err(|cause| at(py, "expected an element type", cause))?)
}

/// A stored tensor. It compares by its bits.
#[pyclass(frozen, eq, hash, module = "axlane._native")]
#[derive(PartialEq, Hash)]
pub(crate) struct Constant(pub(crate) ir::Constant);

#[pymethods]
impl Constant {
    pub(crate) fn to_array<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        into_array(py, self.0.to_tensor().map_err(error)?)
    }
}
