//! The evaluator against values worked by hand, and properties of random programs.

mod arithmetic;
mod backward;
mod movement;
mod products;
mod programs;
mod random;

use axlane_eval::{evaluate_into, evaluate_op};
use axlane_ir::{DType, Op, Sizes};
use axlane_tensor::Tensor;

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

fn tensor(dtype: DType, shape: &[usize], values: &[impl Copy + Into<f64>]) -> Tensor {
    Tensor::from_f64(dtype, shape, &values.iter().map(|&value| value.into()).collect::<Vec<_>>()).unwrap()
}

fn floats(shape: &[usize], values: &[impl Copy + Into<f64>]) -> Tensor {
    tensor(DType::F32, shape, values)
}

fn integers(shape: &[usize], values: &[i64]) -> Tensor {
    Tensor::from_slice(shape, values).unwrap()
}

/// 0, 1, 2, ... as `f32`.
fn counting(shape: &[usize]) -> Tensor {
    floats(shape, &(0..shape.iter().product::<usize>() as u32).collect::<Vec<_>>())
}

/// The one result, which must be the same when it is written over stale bytes.
fn run(op: Op, operands: &[&Tensor]) -> Tensor {
    let views: Vec<_> = operands.iter().map(|operand| operand.view()).collect();
    let result = evaluate_op(&op, &views, &mut Sizes::default()).unwrap().remove(0);
    let mut stale = Tensor::zeros(result.dtype(), result.shape()).unwrap();
    stale.bytes_mut().fill(0xa5);
    evaluate_into(&op, &views, &mut [stale.view_mut()]).unwrap();
    assert_eq!(stale, result);
    result
}

#[track_caller]
fn check(op: Op, operands: &[&Tensor], expected: Tensor) {
    if let Err(error) = axlane_eval::testing::compare(&[expected], &[run(op.clone(), operands)], 1e-6) {
        panic!("{op}: {error}");
    }
}

fn failure(op: Op, operands: &[&Tensor]) -> String {
    let views: Vec<_> = operands.iter().map(|operand| operand.view()).collect();
    evaluate_op(&op, &views, &mut Sizes::default()).unwrap_err().to_string()
}
