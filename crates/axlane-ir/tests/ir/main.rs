//! Sizes, typing, building, editing and saving through the public interface.

mod builder;
mod dims;
mod editing;
mod programs;
mod saving;

use axlane_ir::{DType, Error, Program};
use axlane_tensor::Tensor;

type Outcome = Result<(), Error>;

fn floats(shape: &[usize], values: &[impl Copy + Into<f64>]) -> Tensor {
    Tensor::from_f64(DType::F32, shape, &values.iter().map(|&value| value.into()).collect::<Vec<_>>()).unwrap()
}

/// The elements of each output.
fn run(program: &Program, inputs: &[(&str, &Tensor)]) -> Vec<Vec<f64>> {
    let views: Vec<_> = inputs.iter().map(|(name, tensor)| (*name, tensor.view())).collect();
    axlane_eval::evaluate(program, &views).unwrap().iter().map(|output| output.view().to_f64_vec()).collect()
}

#[track_caller]
fn fails<T>(result: Result<T, Error>, message: &str) {
    let error = result.err().unwrap_or_else(|| panic!("expected an error with {message:?}")).to_string();
    assert!(error.contains(message), "{error}");
}
