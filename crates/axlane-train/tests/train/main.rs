//! Variables, optimisers, the trainer and adapters.

mod lora;
mod peft;
mod trainer;
mod variables;

use std::fmt::Debug;

use axlane_ir::{Constant, DType, Program};
use axlane_runtime::{Options, Session};
use axlane_tensor::Tensor;

/// Values within ±1 that differ with `salt`.
fn wavy(dtype: DType, shape: &[usize], salt: usize) -> Constant {
    let values: Vec<_> =
        (0..shape.iter().product()).map(|index: usize| ((index * index + 7 * salt) as f64).sin()).collect();
    Tensor::from_f64(dtype, shape, &values).unwrap().into()
}

fn floats(values: &[f32]) -> Constant {
    Tensor::from_slice(&[values.len()], values).unwrap().into()
}

fn values(tensor: &Constant) -> Vec<f64> {
    tensor.view().unwrap().to_f64_vec()
}

/// The first output for the input `x`.
fn run(program: &Program, x: &Constant) -> Vec<f64> {
    let session = Session::new(program.clone(), Options::default().threads(1)).unwrap();
    session.run(&[("x", x.view().unwrap())]).unwrap()[0].view().to_f64_vec()
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64], tolerance: f64) {
    let is_close = found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(is_close, "found {found:?}\nexpected {expected:?}");
}

#[track_caller]
fn assert_fails<T: Debug>(outcome: Result<T, axlane_train::Error>, parts: &[&str]) {
    let message = outcome.unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}\nlacks one of {parts:?}");
}
