use axlane_simd::Isa;
use axlane_tensor::DType;
use half::{bf16, f16};
use proptest::prelude::*;

use super::{Noise, THREADS, close, run_on_pools};
use crate::{HalfConversion, IntegerConversion};

fn widened(dtype: DType, bits: u16) -> f32 {
    if dtype == DType::F16 { f16::from_bits(bits).to_f32() } else { bf16::from_bits(bits).to_f32() }
}

fn check_narrowing(dtype: DType, input: &[f32]) {
    let narrowed = |&x| if dtype == DType::F16 { f16::from_f32(x).to_bits() } else { bf16::from_f32(x).to_bits() };
    let expected: Vec<_> = input.iter().map(narrowed).collect();
    for isa in Isa::all() {
        let mut output = vec![0xabcd; input.len()];
        HalfConversion::new(dtype, input.len(), isa).unwrap().narrow(input, &mut output, &THREADS);
        assert_eq!((0..input.len()).find(|&at| output[at] != expected[at]).map(|at| input[at]), None, "{dtype} {isa}");
    }
}

#[test]
fn every_value_widens_exactly() {
    let input: Vec<u16> = (0..=u16::MAX).chain(1000..1003).collect();
    for (dtype, isa) in Isa::all().into_iter().flat_map(|isa| [(DType::F16, isa), (DType::BF16, isa)]) {
        let plan = HalfConversion::new(dtype, input.len(), isa).unwrap();
        let output = run_on_pools(input.len(), |output, pool| plan.widen(&input, output, pool));
        assert!(input.iter().zip(output).all(|(&bits, found)| close(found, widened(dtype, bits).into(), 0.0)));
    }
}

#[test]
fn every_tie_and_its_neighbours_round_to_nearest_even() {
    for dtype in [DType::F16, DType::BF16] {
        let ties = (0..u16::MAX).map(|bits| widened(dtype, bits).midpoint(widened(dtype, bits + 1))).chain([65520.0]);
        check_narrowing(dtype, &ties.flat_map(|tie| [tie.next_down(), tie, tie.next_up()]).collect::<Vec<_>>());
    }
}

/// Both ways at every level, against Rust's own casts.
fn check_integers<T: bytemuck::Pod + PartialEq>(
    dtype: DType,
    floats: &[f32],
    narrow: fn(f32) -> T,
    widen: fn(T) -> f32,
) {
    let expected: Vec<T> = floats.iter().copied().map(narrow).collect();
    for isa in Isa::all() {
        let (plan, mut found) =
            (IntegerConversion::new(dtype, floats.len(), isa).unwrap(), vec![narrow(77.0); floats.len()]);
        plan.to_integers(floats, bytemuck::cast_slice_mut(&mut found), &THREADS);
        assert_eq!((0..floats.len()).find(|&at| found[at] != expected[at]).map(|at| floats[at]), None, "{dtype} {isa}");
        let back =
            run_on_pools(floats.len(), |output, pool| plan.to_floats(bytemuck::cast_slice(&found), output, pool));
        assert!(back.into_iter().eq(found.into_iter().map(widen)), "{dtype} {isa}");
    }
}

proptest! {
    #[test]
    fn integers_truncate_saturate_and_come_back(len in super::size(), seed: u64) {
        let mut noise = Noise(seed);
        let mut floats = noise.floats(len, 300.0);
        // Long stretches without an outlier are converted another way.
        for value in floats.iter_mut().step_by([3, 200][noise.below(2)]).skip(noise.below(2)) {
            let any = f32::from_bits(noise.bits());
            *value = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -0.5, 255.5, -128.5, any, any][noise.below(8)];
        }
        check_integers(DType::U8, &floats, |x| x as u8, f32::from);
        check_integers(DType::I8, &floats, |x| x as i8, f32::from);
        check_integers(DType::I32, &floats, |x| x as i32, |x| x as f32);
        check_integers(DType::I64, &floats, |x| x as i64, |x| x as f32);
    }
    #[test]
    fn any_bits_narrow(len in 0..300usize, seed: u64) {
        let mut noise = Noise(seed);
        let input: Vec<_> = (0..len).map(|_| f32::from_bits(noise.bits())).collect();
        check_narrowing(DType::F16, &input);
        check_narrowing(DType::BF16, &input);
    }
}
