use axlane_ir::{Op, Program, UnaryFn, Value};

use super::ClassError;
use crate::config::{Config, ConfigError};

/// One class and its probability.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// The position in the model's output.
    pub class: usize,
    /// From 0 to 1. They sum to 1 over all the classes, unless several may apply at once.
    pub probability: f32,
}

/// The `k` likeliest classes, best first, with ties in class order.
///
/// Scores go through softmax, unless they are probabilities already (none negative, and their sum 1 within 0.001),
/// as they are when the model ends in a softmax of its own.
pub fn top_k(scores: &[f32], k: usize) -> Result<Vec<Prediction>, ClassError> {
    // Minus infinity is how a model rules a class out.
    let largest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    if let Some(class) = scores.iter().position(|&score| score.is_nan() || (score == largest && score.is_infinite())) {
        return Err(ClassError::NotFinite(class));
    }
    let sum: f64 = scores.iter().map(|&score| f64::from(score)).sum();
    let are_probabilities = scores.iter().all(|&score| score >= 0.0) && (sum - 1.0).abs() < 1e-3;
    let weight = |score: f32| if are_probabilities { score.into() } else { f64::from(score - largest).exp() };
    let total: f64 = scores.iter().map(|&score| weight(score)).sum();
    Ok(best(scores, k, &|score| weight(score) / total))
}

/// How a model's scores become probabilities.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Scoring {
    /// Exactly one class applies.
    Softmax,
    /// Each class applies or not, whatever the others do.
    Sigmoid,
    /// The model has applied the sigmoid.
    Unchanged,
}

impl Scoring {
    /// Follows `problem_type` in the model's `config.json`, as transformers' pipeline does.
    pub(crate) fn of(config: &Config, program: &Program, output: &str) -> Result<Self, ConfigError> {
        const EXPECTED: &str = "single_label_classification or multi_label_classification";
        let ends_in_sigmoid = program.find(output).is_some_and(|value| ends_in_sigmoid(program, value));
        // An adapter's head was trained for one class at a time, whatever the model had before.
        if program.metadata().contains_key("id2label") {
            return Ok(Self::Softmax);
        }
        let stated = config.read("problem_type", EXPECTED, |value| match value.as_str()? {
            "single_label_classification" => Some(Self::Softmax),
            "multi_label_classification" => Some(Self::Sigmoid),
            _ => None,
        })?;
        Ok(if ends_in_sigmoid { Self::Unchanged } else { stated.unwrap_or(Self::Softmax) })
    }

    pub(crate) fn top_k(self, scores: &[f32], k: usize) -> Result<Vec<Prediction>, ClassError> {
        match (self, scores.iter().position(|score| score.is_nan())) {
            // The softmax of a single score is always 1.
            (Self::Softmax, _) if scores.len() != 1 => top_k(scores, k),
            (_, Some(class)) => Err(ClassError::NotFinite(class)),
            (Self::Unchanged, None) => Ok(best(scores, k, &f64::from)),
            (_, None) => Ok(best(scores, k, &|score| 1.0 / (1.0 + f64::from(-score).exp()))),
        }
    }
}

fn best(scores: &[f32], k: usize, probability: &dyn Fn(f32) -> f64) -> Vec<Prediction> {
    let mut classes: Vec<usize> = (0..scores.len()).collect();
    classes.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    let predict = |class: usize| Prediction { class, probability: probability(scores[class]) as f32 };
    classes.into_iter().take(k).map(predict).collect()
}

fn ends_in_sigmoid(program: &Program, mut value: Value) -> bool {
    while let Some(last) = program.producer(value) {
        match last.op {
            Op::Reshape(_) | Op::Cast(_) => value = last.operands[0],
            _ => return matches!(last.op, Op::Unary(UnaryFn::Sigmoid)),
        }
    }
    false
}
