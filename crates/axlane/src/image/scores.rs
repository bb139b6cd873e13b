use super::ImageError;

/// One class and its probability.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// The position in the model's output.
    pub class: usize,
    /// From 0 to 1, over all the classes.
    pub probability: f32,
}

/// The `k` likeliest classes, best first, with ties in class order.
///
/// Scores go through softmax, unless they are probabilities already (none negative, and their sum 1 within 0.001),
/// as they are when the model ends in a softmax of its own.
pub fn top_k(scores: &[f32], k: usize) -> Result<Vec<Prediction>, ImageError> {
    // Minus infinity is how a model rules a class out.
    let largest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    if let Some(class) = scores.iter().position(|&score| score.is_nan() || (score == largest && score.is_infinite())) {
        return Err(ImageError::NotFinite(class));
    }
    let sum: f64 = scores.iter().map(|&score| f64::from(score)).sum();
    let are_probabilities = scores.iter().all(|&score| score >= 0.0) && (sum - 1.0).abs() < 1e-3;
    let weight = |score: f32| if are_probabilities { score.into() } else { f64::from(score - largest).exp() };
    let total: f64 = scores.iter().map(|&score| weight(score)).sum();
    let mut classes: Vec<usize> = (0..scores.len()).collect();
    classes.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    let predict = |class: usize| Prediction { class, probability: (weight(scores[class]) / total) as f32 };
    Ok(classes.into_iter().take(k).map(predict).collect())
}
