//! Declarations, schedules and nests. Tilings and geometries cross to Python as JSON.

use std::time::Duration;

use axlane::{
    DType, Tensor,
    schedule::{self, conv},
    simd::Isa,
    threads::{Pool, default_threads},
};
use pyo3::prelude::*;

use crate::{
    array::{Dense, into_array},
    error::{at, error},
};

#[pyclass(frozen, module = "axlane._native")]
pub(crate) struct Compute(schedule::Compute);

#[pymethods]
impl Compute {
    #[new]
    fn new(formula: &str, inputs: Vec<(String, Vec<usize>)>, extents: Vec<(String, usize)>) -> PyResult<Self> {
        let inputs: Vec<_> = inputs.iter().map(|(name, shape)| (name.as_str(), shape.as_slice())).collect();
        let extents: Vec<_> = extents.iter().map(|(name, extent)| (name.as_str(), *extent)).collect();
        schedule::Compute::new(formula, &inputs, &extents).map(Self).map_err(error)
    }

    #[staticmethod]
    fn convolution(geometry: &str) -> PyResult<Self> {
        conv::declare(&serde_json::from_str(geometry).map_err(error)?).map(Self).map_err(error)
    }

    fn formula(&self) -> String {
        self.0.to_string()
    }

    fn inputs(&self) -> Vec<(&str, &[usize])> {
        self.0.inputs().collect()
    }

    fn output_shape(&self) -> Vec<usize> {
        self.0.output_shape()
    }

    fn flops(&self) -> u64 {
        self.0.flops()
    }

    fn reference<'py>(&self, py: Python<'py>, arrays: Vec<Bound<'py, PyAny>>) -> PyResult<Bound<'py, PyAny>> {
        let fill =
            |inputs: &[&[f32]], output: &mut [f32]| self.0.reference(inputs).map(|sums| output.copy_from_slice(&sums));
        into_array(py, evaluate(py, &self.0, arrays, fill)?.0)
    }
}

/// Checks the arrays against the declaration, and calls `fill` on them and a new output, without the GIL.
fn evaluate<T: Send>(
    py: Python<'_>,
    compute: &schedule::Compute,
    arrays: Vec<Bound<'_, PyAny>>,
    fill: impl FnOnce(&[&[f32]], &mut [f32]) -> Result<T, schedule::Error> + Send,
) -> PyResult<(Tensor, T)> {
    if arrays.len() != compute.inputs().len() {
        return Err(error(format_args!("expected {} inputs, got {}", compute.inputs().len(), arrays.len())));
    }
    let borrow = |(array, (name, _))| Dense::new(array).map_err(|cause| at(py, format_args!("`{name}`"), cause));
    let arrays = arrays.into_iter().zip(compute.inputs()).map(borrow).collect::<PyResult<Vec<_>>>()?;
    let mut inputs = Vec::new();
    for (array, (name, shape)) in arrays.iter().zip(compute.inputs()) {
        let view = array.view()?;
        if (view.dtype(), view.shape()) != (DType::F32, shape) {
            return Err(error(format_args!("`{name}` is {}{:?}; expected f32{shape:?}", view.dtype(), view.shape())));
        }
        inputs.push(view.as_slice().map_err(error)?);
    }
    let mut output = Tensor::zeros(DType::F32, &compute.output_shape()).map_err(error)?;
    let values = output.as_mut_slice().map_err(error)?;
    let result = py.detach(|| fill(&inputs, values)).map_err(error)?;
    Ok((output, result))
}

fn isa(simd: Option<&str>) -> PyResult<Isa> {
    simd.map_or_else(Isa::from_env, |name| name.parse().and_then(Isa::new)).map_err(error)
}

fn names(axes: &[String]) -> Vec<&str> {
    axes.iter().map(String::as_str).collect()
}

#[pyclass(frozen, module = "axlane._native")]
pub(crate) struct Schedule(schedule::Schedule);

#[pymethods]
impl Schedule {
    #[new]
    fn new(json: Option<&str>) -> PyResult<Self> {
        Ok(Self(json.map(schedule::Schedule::from_json).transpose().map_err(error)?.unwrap_or_default()))
    }

    #[staticmethod]
    fn convolution(geometry: &str, tiling: &str, simd: &str) -> PyResult<Self> {
        let (geometry, tiling) = (serde_json::from_str(geometry), serde_json::from_str(tiling));
        Ok(Self(conv::schedule(&geometry.map_err(error)?, tiling.map_err(error)?, isa(Some(simd))?)))
    }

    fn split(&self, axis: &str, factor: usize) -> Self {
        Self(self.0.clone().split(axis, factor))
    }

    fn tile(&self, axes: [String; 2], factors: [usize; 2]) -> Self {
        Self(self.0.clone().tile([&axes[0], &axes[1]], factors))
    }

    fn reorder(&self, axes: Vec<String>) -> Self {
        Self(self.0.clone().reorder(&names(&axes)))
    }

    fn fuse(&self, axes: Vec<String>, name: &str) -> Self {
        Self(self.0.clone().fuse(&names(&axes), name))
    }

    fn unroll(&self, axis: &str) -> Self {
        Self(self.0.clone().unroll(axis))
    }

    fn vectorize(&self, axis: &str) -> Self {
        Self(self.0.clone().vectorize(axis))
    }

    fn parallel(&self, axis: &str) -> Self {
        Self(self.0.clone().parallel(axis))
    }

    fn accumulate(&self, axis: &str) -> Self {
        Self(self.0.clone().accumulate(axis))
    }

    fn pack(&self, input: &str, at: Option<&str>) -> Self {
        Self(at.map_or_else(|| self.0.clone().pack(input), |axis| self.0.clone().pack_at(input, axis)))
    }

    fn to_json(&self) -> String {
        self.0.to_json()
    }

    fn lower(&self, compute: &Compute, threads: Option<usize>, simd: Option<&str>) -> PyResult<Nest> {
        let pool = Pool::new(threads.unwrap_or_else(default_threads)).map_err(error)?;
        Ok(Nest(self.0.lower(&compute.0, isa(simd)?).map_err(error)?, pool))
    }
}

#[pyclass(frozen, module = "axlane._native")]
pub(crate) struct Nest(schedule::Nest, Pool);

#[pymethods]
impl Nest {
    fn text(&self) -> String {
        self.0.to_string()
    }

    fn run<'py>(&self, py: Python<'py>, arrays: Vec<Bound<'py, PyAny>>) -> PyResult<Bound<'py, PyAny>> {
        into_array(py, evaluate(py, self.0.compute(), arrays, |inputs, output| self.0.run(&self.1, inputs, output))?.0)
    }

    fn time(&self, py: Python<'_>, arrays: Vec<Bound<'_, PyAny>>, seconds: f64) -> PyResult<(f64, f64, usize, f64)> {
        let minimum = duration(seconds)?;
        let time = |inputs: &[&[f32]], output: &mut [f32]| self.0.time(&self.1, inputs, output, minimum);
        let (_, timing) = evaluate(py, self.0.compute(), arrays, time)?;
        Ok((timing.median.as_secs_f64(), timing.best.as_secs_f64(), timing.runs, timing.gflops))
    }

    fn tiling(&self) -> PyResult<String> {
        serde_json::to_string(&conv::tiling(&self.0).map_err(error)?).map_err(error)
    }
}

pub(crate) fn duration(seconds: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(seconds).map_err(|_| error(format_args!("{seconds} is not a number of seconds")))
}
