use axlane_attention::{ClassProduct, ClassWeights, CrossEntropy, CrossEntropySpec, PackedClasses, WeightType};
use axlane_simd::Isa;
use half::{bf16, f16};
use proptest::prelude::*;

use crate::support::*;

/// The losses, then the gradient.
fn reference(hidden: &[f32], weights: &[f32], targets: &[i64], [width, classes]: [usize; 2]) -> Vec<f64> {
    let (mut losses, mut gradient) = (vec![0.0; targets.len()], vec![0.0; hidden.len()]);
    let weight = |class: usize, at: usize| f64::from(weights[class * width + at]);
    for (row, target) in targets.iter().enumerate().filter_map(|(row, &target)| Some((row, target.try_into().ok()?))) {
        let logit = |class| (0..width).map(|at| f64::from(hidden[row * width + at]) * weight(class, at)).sum::<f64>();
        let powers: Vec<_> = (0..classes).map(|class| (logit(class) - logit(target)).exp()).collect();
        let total: f64 = powers.iter().sum();
        losses[row] = total.ln();
        for at in 0..width {
            let mean = powers.iter().zip(0..).map(|(power, class)| power * weight(class, at)).sum::<f64>() / total;
            gradient[row * width + at] = mean - weight(target, at);
        }
    }
    [losses, gradient].concat()
}

fn sizes() -> impl Strategy<Value = [usize; 3]> {
    prop_oneof![6 => [0..12usize, 0..70, 0..70], 2 => [1..11usize, 1..4, 2290..4700], 1 => [570..1200usize, 1..3, 1..4]]
}

proptest! {
    #[test]
    fn agrees_with_the_reference(
        isa in isa(),
        [rows, width, classes] in sizes(),
        element in prop::option::weighted(0.75, prop::sample::select(&[WeightType::F32, WeightType::F16, WeightType::Bf16][..])),
        (with_gradient, sharp, seed) in (prop::bool::weighted(0.75), any::<bool>(), any::<u64>()),
    ) {
        let hidden: Vec<_> = values(rows * width, seed).iter().map(|x| x * if sharp { 6.0 } else { 1.0 }).collect();
        // Later classes have larger weights, so the largest logit keeps growing. Every type holds these exactly.
        let rising = |(x, at): (&f32, usize)| (x * 127.0 * (at + 1) as f32 / (classes * width) as f32).round() / 64.0;
        let weights: Vec<_> = values(classes * width, 2).iter().zip(0..).map(rising).collect();
        let target = |draw: u32| if draw.is_multiple_of(4) || classes == 0 { -100 } else { i64::from(draw >> 2) % classes as i64 };
        let targets: Vec<_> = bits(rows, seed).map(target).collect();
        let bytes: Vec<u8> = match element {
            Some(WeightType::F16) => weights.iter().flat_map(|&x| f16::from_f32(x).to_le_bytes()).collect(),
            Some(WeightType::Bf16) => weights.iter().flat_map(|&x| bf16::from_f32(x).to_le_bytes()).collect(),
            _ => weights.iter().flat_map(|x| x.to_le_bytes()).collect(),
        };
        let found = on_every_pool(|pool| {
            let pack = |element, product| PackedClasses::pack(isa, &bytes, element, [classes, width], product, pool).unwrap();
            let packed = element.map(|element| [ClassProduct::Logits, ClassProduct::Gradient].map(|product| pack(element, product)));
            let weights = match &packed {
                Some([logits, gradient]) => ClassWeights::Packed(logits, with_gradient.then_some(gradient)),
                None => ClassWeights::Dense(&weights),
            };
            let mut spec = CrossEntropySpec::new(rows, width, classes);
            spec.with_gradient = with_gradient;
            let plan = CrossEntropy::new(isa, spec, weights, pool.threads()).unwrap();
            let mut results = stale(rows + usize::from(with_gradient) * rows * width);
            plan.run(pool, &hidden, weights, &targets, results.split_at_mut(rows), &mut stale(plan.scratch_len())).unwrap();
            results
        });
        assert_close(&found, &reference(&hidden, &weights, &targets, [width, classes])[..found.len()], 5e-5);
    }
}

#[test]
fn nan_reaches_only_rows_that_count_and_a_large_target_is_named() {
    let weights = ClassWeights::Dense(&[1.0, 2.0]);
    for isa in Isa::all() {
        let plan = CrossEntropy::new(isa, CrossEntropySpec::new(3, 1, 2), weights, 1).unwrap();
        let (hidden, mut results, mut scratch) = ([f32::NAN, f32::NAN, 1e4], stale(6), stale(plan.scratch_len()));
        plan.run(pools()[0], &hidden, weights, &[-1, 0, 0], results.split_at_mut(3), &mut scratch).unwrap();
        assert_close(&results, &[0.0, f64::NAN, 1e4, 0.0, f64::NAN, 1.0], 1e-6);
        let error = plan.run(pools()[0], &hidden, weights, &[0, 2, 0], results.split_at_mut(3), &mut scratch);
        assert_eq!(error.unwrap_err().to_string(), "the target of row 1 is 2, but the number of classes is 2");
    }
}

#[test]
fn scratch_grows_with_neither_the_rows_nor_the_classes() {
    let scratch = |rows, classes| {
        CrossEntropy::new(Isa::best(), CrossEntropySpec::new(rows, 64, classes), ClassWeights::Dense(&[]), 2)
            .unwrap()
            .scratch_len()
    };
    assert!(scratch(1 << 20, 1 << 20) <= scratch(576, 2304));
}

#[test]
fn strassen_gives_the_plain_result_even_if_only_a_middle_block_suits_it() {
    let (isa, [rows, width, classes]) = (Isa::best(), [90, 192, 3 * 1600]);
    let (hidden, mut weights) = (values(rows * width, 1), values(classes * width, 2));
    weights.iter_mut().for_each(|weight| *weight /= 2.0);
    [0, classes - 1].into_iter().for_each(|class| weights[class * width..][..width].fill(0.0));
    let targets: Vec<_> = (0..rows as i64).map(|row| if row % 9 == 0 { -1 } else { row * 53 }).collect();
    let pack = |product| {
        PackedClasses::pack(isa, bytemuck::cast_slice(&weights), WeightType::F32, [classes, width], product, pools()[0])
    };
    let packed = [ClassProduct::Logits, ClassProduct::Gradient].map(|product| pack(product).unwrap());
    let (weights, mut spec) =
        (ClassWeights::Packed(&packed[0], Some(&packed[1])), CrossEntropySpec::new(rows, width, classes));
    let [plain, fast] = [false, true].map(|strassen| {
        spec.strassen = strassen;
        on_every_pool(|pool| {
            let (plan, mut results) =
                (CrossEntropy::new(isa, spec, weights, pool.threads()).unwrap(), stale(rows + rows * width));
            plan.run(pool, &hidden, weights, &targets, results.split_at_mut(rows), &mut stale(plan.scratch_len()))
                .unwrap();
            results
        })
    });
    assert_eq!(plain != fast, isa.to_string() == "avx2");
    assert_close(&fast, &plain.iter().map(|&x| x.into()).collect::<Vec<_>>(), 2e-5);
}
