use axlane_simd::Isa;
use axlane_tensor::Tensor;
use proptest::{prelude::*, sample::select};

use super::{Noise, THREADS};
use crate::Descent;

const ADAM: Descent =
    Descent::AdamW { scale: 0.5, shares: [0.1, 0.001], shrink: 0.99, stride: 0.1, spread: 3.0, epsilon: 1e-8 };
const SGD: Descent = Descent::Sgd { scale: 0.5, rate: 0.1, decay: 0.01, momentum: 0.9 };

fn reference(parts: usize, [weight, first, second, gradient]: [f64; 4]) -> [f64; 3] {
    let gradient = gradient / 2.0;
    if parts < 3 {
        let direction = gradient + 0.01 * weight + if parts == 2 { 0.9 * first } else { 0.0 };
        return [weight - 0.1 * direction, direction, 0.0];
    }
    let (first, second) = (0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient * gradient);
    [0.99 * weight - 0.1 * first / (3.0 * second.sqrt() + 1e-8), first, second]
}

proptest! {
    #[test]
    fn updates_follow_their_formulas(
        (len, parts, seed) in (0usize..130, 1usize..4, any::<u64>()),
        outlier in select(&[0.0, 3.0, 1e4, f32::NAN, f32::INFINITY]),
    ) {
        let mut noise = Noise(seed);
        let mut values = [(); 4].map(|()| noise.floats(len, 1.0));
        values[2].iter_mut().for_each(|second| *second = second.abs() + 0.01);
        values[3][..len / 2].fill(0.0);
        values[3].last_mut().into_iter().for_each(|last| *last = outlier);
        for isa in Isa::all() {
            let squares: f64 = values[3].iter().map(|&x| f64::from(x).powi(2)).sum();
            let found = Descent::sum_of_squares(&values[3], isa, &THREADS);
            prop_assert!((found - squares).abs() <= 1e-12 * squares || !(found.is_finite() || squares.is_finite()));

            let mut new = [(); 3].map(|()| Tensor::from_slice(&[len], &values[0]).unwrap());
            let mut new = new.each_mut().map(|part| part.as_mut_slice::<f32>().unwrap());
            let (old, mut gradient) = (values.each_ref().map(Vec::as_slice), values[3].clone());
            let rule = if parts == 3 { ADAM } else { SGD };
            let is_finite = rule.apply(&old[..parts], &mut new[..parts], &mut gradient, isa, &THREADS);
            prop_assert_eq!(is_finite, outlier.is_finite() || len == 0);
            prop_assert!(gradient.iter().all(|&value| value == 0.0));
            for at in (0..len).filter(|_| is_finite) {
                for (part, expected) in new[..parts].iter().zip(reference(parts, old.map(|part| part[at].into()))) {
                    prop_assert!((f64::from(part[at]) - expected).abs() < 1e-5 * expected.abs().max(1.0), "{isa} {at}");
                }
            }
        }
    }
}
