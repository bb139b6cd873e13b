use super::TextError;

/// The cosine of the angle between two vectors, or 0 if either is all zeros.
pub fn cosine_similarity(a: &[f32], b: &[f32]) -> Result<f32, TextError> {
    if a.len() != b.len() {
        return Err(TextError::LengthMismatch(a.len(), b.len()));
    }
    let lengths = (dot(a, a) * dot(b, b)).sqrt();
    Ok(if lengths == 0.0 { 0.0 } else { (dot(a, b) / lengths) as f32 })
}

/// Scales a vector to length 1, unless it is all zeros.
pub fn normalize(vector: &mut [f32]) {
    let length = dot(vector, vector).sqrt();
    if length != 0.0 {
        vector.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
    }
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}
