//! Kernels and type rules written in Python.

use std::collections::BTreeMap;

use axlane::{
    ir::{self, Attribute, Op},
    runtime::{KernelCall, KernelResult},
};
use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyDict, PyList, PyTuple},
};

use crate::{
    array::{Dense, into_array},
    error::{at, call_back, error},
    types::{Constant, Type, parse_dtype},
};

#[pyclass(frozen, module = "axlane._native")]
pub(crate) struct Registry(pub(crate) axlane::Registry);

#[pymethods]
impl Registry {
    #[new]
    fn new(portable: bool) -> Self {
        Self(if portable { axlane::Registry::portable() } else { axlane::Registry::new() })
    }

    fn register(&self, library: &str, operation: &str, dtype: &Bound<'_, PyAny>, kernel: Py<PyAny>) -> PyResult<()> {
        self.0.register(library, operation, parse_dtype(dtype)?, move |call| run(&kernel, call));
        Ok(())
    }

    fn register_custom(&self, library: &str, operator: &str, result_types: Py<PyAny>, kernel: Py<PyAny>) {
        let rule = move |attributes: &BTreeMap<_, _>, operands: &[&ir::Type]| {
            call_back(|py| {
                let operands = PyTuple::new(py, operands.iter().map(|&ty| Type(ty.clone())))?;
                let results = result_types.bind(py).call(operands, Some(&keywords(py, attributes)?))?;
                listed(results)?.iter().map(|result| Ok(Type::new(result)?.0)).collect()
            })
        };
        self.0.register_custom(library, operator, rule, move |call| run(&kernel, call));
    }
}

/// The kernel gets copies, because it could keep an array after the run has given its storage to another.
fn run(kernel: &Py<PyAny>, call: KernelCall<'_, '_>) -> KernelResult {
    Ok(call_back(|py| {
        let inputs = call.inputs.iter().map(|input| into_array(py, input.to_tensor().map_err(error)?));
        let inputs = PyTuple::new(py, inputs.collect::<PyResult<Vec<_>>>()?)?;
        let results = listed(kernel.bind(py).call(inputs, Some(&settings(py, call.op)?))?)?;
        if results.len() != call.outputs.len() {
            return Err(error(format_args!("the kernel gave {} results, not {}", results.len(), call.outputs.len())));
        }
        for (index, (result, output)) in results.into_iter().zip(call.outputs.iter_mut()).enumerate() {
            let array =
                Dense::new(result).map_err(|cause| at(py, format_args!("the kernel's result {index}"), cause))?;
            let result = array.view()?;
            let (found, wanted) = ((result.dtype(), result.shape()), (output.dtype(), output.shape()));
            if found != wanted {
                let [found, wanted] = [found, wanted].map(|(dtype, shape)| ir::Type::fixed(dtype, shape));
                return Err(error(format_args!("the kernel's result {index} is {found}, but must be {wanted}")));
            }
            output.bytes_mut().copy_from_slice(result.bytes());
        }
        Ok(())
    })?)
}

/// The items of a list or a tuple, or else the object alone.
fn listed(results: Bound<'_, PyAny>) -> PyResult<Vec<Bound<'_, PyAny>>> {
    let is_many = results.is_instance_of::<PyList>() || results.is_instance_of::<PyTuple>();
    if is_many { results.try_iter()?.collect() } else { Ok(vec![results]) }
}

/// What a kernel must know of its operation, as keyword arguments.
fn settings<'py>(py: Python<'py>, op: &Op) -> PyResult<Bound<'py, PyDict>> {
    let settings = PyDict::new(py);
    match op {
        Op::Custom(custom) => return keywords(py, &custom.attributes),
        Op::Composite(composite) => return keywords(py, &composite.attributes),
        Op::Reduce { axes, keep, .. } => {
            settings.set_item("axes", PyTuple::new(py, axes)?)?;
            settings.set_item("keepdims", keep)?;
        }
        Op::CumulativeSum(axis) | Op::Concat(axis) | Op::Gather(axis) | Op::LogSoftmax(axis) => {
            settings.set_item("axis", axis)?;
        }
        Op::Softmax { axis, empty_rows } => {
            settings.set_item("axis", axis)?;
            settings.set_item("zero_empty_rows", *empty_rows != ir::EmptyRows::Nan)?;
        }
        Op::Norm { axis, epsilon, .. } => {
            settings.set_item("axis", axis)?;
            settings.set_item("epsilon", epsilon.0)?;
        }
        Op::Contract(labels) => settings.set_item("equation", format!("{labels:?}"))?,
        // Any other operation with settings prints them after its name.
        _ if op.to_string() != op.name() => settings.set_item("text", op.to_string())?,
        _ => {}
    }
    Ok(settings)
}

fn keywords<'py>(py: Python<'py>, attributes: &BTreeMap<String, Attribute>) -> PyResult<Bound<'py, PyDict>> {
    let keywords = PyDict::new(py);
    attributes.iter().try_for_each(|(name, value)| keywords.set_item(name, attribute(py, value)?))?;
    Ok(keywords)
}

fn attribute<'py>(py: Python<'py>, value: &Attribute) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Attribute::Int(number) => number.into_bound_py_any(py),
        Attribute::Float(number) => number.0.into_bound_py_any(py),
        Attribute::Text(text) => text.into_bound_py_any(py),
        Attribute::Tensor(tensor) => Constant(tensor.clone()).to_array(py),
        Attribute::List(items) => {
            items.iter().map(|item| attribute(py, item)).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        other => Err(error(format_args!("the attribute {other:?} has no Python form"))),
    }
}
