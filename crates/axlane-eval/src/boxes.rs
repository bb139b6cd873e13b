//! Suppression of overlapping boxes.

use axlane_tensor::TensorView;

/// The intersection over the union, of boxes given as two low and then two high coordinates.
fn overlap(a: &[f32], b: &[f32]) -> f32 {
    let shared = |axis: usize| (a[axis + 2].min(b[axis + 2]) - a[axis].max(b[axis])).max(0.0);
    let area = |corners: &[f32]| (corners[2] - corners[0]) * (corners[3] - corners[1]);
    let intersection = shared(0) * shared(1);
    intersection / (area(a) + area(b) - intersection)
}

pub(crate) fn suppress_overlaps(operands: &[TensorView], kept: &mut [bool]) -> crate::Result<()> {
    let (boxes, eligible) = (operands[0].as_slice::<f32>()?.as_chunks::<4>().0, operands[1].as_slice::<bool>()?);
    let (threshold, limit) = (operands[2].as_slice::<f32>()?[0], operands[3].as_slice::<i64>()?[0]);
    let count = operands[1].shape()[1];
    for ((boxes, eligible), kept) in boxes.chunks(count).zip(eligible.chunks(count)).zip(kept.chunks_mut(count)) {
        let mut chosen: Vec<&[f32; 4]> = Vec::new();
        for ((candidate, &eligible), kept) in boxes.iter().zip(eligible).zip(kept) {
            *kept = eligible
                && (chosen.len() as i64) < limit
                && !chosen.iter().any(|&earlier| overlap(earlier, candidate) > threshold);
            chosen.extend(kept.then_some(candidate));
        }
    }
    Ok(())
}
