//! The backward composites against finite differences of the forward ones.

use axlane_eval::evaluate_op;
use axlane_ir::{DType, EmptyRows, NormKind, Op, Real, Sizes};
use axlane_tensor::Tensor;

use crate::{NAN, failure, floats, integers, tensor};

fn wavy(shape: &[usize], phase: f64) -> Tensor {
    let values: Vec<_> = (0..shape.iter().product()).map(|i: usize| (1.7 * (i * i) as f64 + phase).sin()).collect();
    tensor(DType::F64, shape, &values)
}

fn results(op: &Op, operands: &[&Tensor]) -> Vec<Tensor> {
    evaluate_op(op, &operands.iter().map(|operand| operand.view()).collect::<Vec<_>>(), &mut Sizes::default()).unwrap()
}

/// Checks that `found` is the derivative of `sum(cotangent * op(operands))` by one operand.
#[track_caller]
fn check_derivative(op: &Op, operands: &[&Tensor], by: usize, cotangent: &Tensor, found: &Tensor) {
    const STEP: f64 = 1e-6;
    assert_eq!(found.shape(), operands[by].shape());
    for (element, &found) in found.as_slice::<f64>().unwrap().iter().enumerate() {
        let [above, below] = [STEP, -STEP].map(|step| {
            let mut moved = operands[by].view().to_tensor().unwrap();
            moved.as_mut_slice::<f64>().unwrap()[element] += step;
            let result = results(op, &[&operands[..by], &[&moved], &operands[by + 1..]].concat()).remove(0);
            let pairs = result.as_slice::<f64>().unwrap().iter().zip(cotangent.as_slice::<f64>().unwrap());
            pairs.map(|(y, g)| y * g).sum::<f64>()
        });
        let expected = (above - below) / (2.0 * STEP);
        assert!((found - expected).abs() < 1e-7, "{op}, operand {by}[{element}]: {found}, expected {expected}");
    }
}

#[test]
fn softmax_backward_is_the_derivative() {
    let (x, g) = (wavy(&[2, 3, 2], 0.0), wavy(&[2, 3, 2], 1.0));
    let softmax = Op::Softmax { axis: 1, empty_rows: EmptyRows::Nan };
    for (forward, backward) in [(softmax, Op::SoftmaxBackward(1)), (Op::LogSoftmax(1), Op::LogSoftmaxBackward(1))] {
        let y = results(&forward, &[&x]).remove(0);
        check_derivative(&forward, &[&x], 0, &g, &results(&backward, &[&y, &g])[0]);
    }
}

#[test]
fn norm_backward_is_the_derivative() {
    let (x, g, scale) = (wavy(&[2, 2, 3], 0.0), wavy(&[2, 2, 3], 1.0), wavy(&[2, 3], 2.0));
    let (axis, epsilon) = (1, Real(0.01));
    for (kind, scales) in [NormKind::Layer, NormKind::Rms].into_iter().flat_map(|kind| [(kind, 0), (kind, 1)]) {
        let found = results(&Op::NormBackward { kind, axis, epsilon }, &[&x, &g, &scale][..2 + scales]);
        check_derivative(&Op::Norm { kind, axis, epsilon }, &[&x, &scale][..1 + scales], 0, &g, &found[0]);
    }
}

#[test]
fn attention_backward_is_the_derivative() {
    let (scale, empty_rows) = (Real(0.7), EmptyRows::Zero);
    // Three causal queries of two keys leave the first with none.
    for (causal, keys) in [(false, 2), (true, 4), (true, 2)] {
        let (q, k, v) = (wavy(&[1, 4, 3, 2], 0.0), wavy(&[1, 2, keys, 2], 1.0), wavy(&[1, 2, keys, 1], 2.0));
        let (bias, g) = (wavy(&[1, 1, 3, keys], 3.0), wavy(&[1, 4, 3, 1], 4.0));
        let found = results(&Op::AttentionBackward { scale, causal, empty_rows }, &[&q, &k, &v, &g, &bias]);
        assert_eq!(found.len(), 3);
        for (by, found) in found.iter().enumerate() {
            check_derivative(&Op::Attention { scale, causal, empty_rows }, &[&q, &k, &v, &bias], by, &g, found);
        }
    }
}

#[test]
fn the_cross_entropy_gives_its_own_derivative() {
    let operands = [&wavy(&[3, 2], 0.0), &wavy(&[4, 2], 1.0), &integers(&[3], &[3, -100, 0])];
    let (op, ones) = (Op::ProjectedCrossEntropy, tensor(DType::F64, &[3], &[1.0; 3]));
    check_derivative(&op, &operands, 0, &ones, &results(&op, &operands)[1]);
}

#[test]
fn the_cross_entropy_ignores_negative_targets_and_refuses_large_ones() {
    let (hidden, weights) = (floats(&[2, 1], &[3f64.ln(), NAN]), floats(&[2, 1], &[0.0, 1.0]));
    let found = results(&Op::ProjectedCrossEntropy, &[&hidden, &weights, &integers(&[2], &[0, -1])]);
    let expected = [floats(&[2], &[4f64.ln(), 0.0]), floats(&[2, 1], &[0.75, 0.0])];
    axlane_eval::testing::compare(&expected, &found, 1e-6).unwrap();
    let message = failure(Op::ProjectedCrossEntropy, &[&hidden, &weights, &integers(&[2], &[0, 2])]);
    assert!(message.contains("number of classes"), "{message}");
}
