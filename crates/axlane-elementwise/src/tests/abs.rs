use axlane_simd::Isa;
use axlane_tensor::DType;
use proptest::prelude::*;

use super::{Noise, THREADS};
use crate::Abs;

const SIGNED: [DType; 8] =
    [DType::F16, DType::BF16, DType::F32, DType::F64, DType::I8, DType::I16, DType::I32, DType::I64];

fn reference(dtype: DType, element: &[u8]) -> Vec<u8> {
    let bits = 8 * element.len();
    let value = element.iter().rev().fold(0i128, |value, &byte| value << 8 | i128::from(byte));
    let result = match (dtype, value >> (bits - 1)) {
        (_, 0) => value,
        (DType::I8 | DType::I16 | DType::I32 | DType::I64, _) => (1 << bits) - value,
        _ => value - (1 << (bits - 1)),
    };
    result.to_le_bytes()[..element.len()].to_vec()
}

proptest! {
    #[test]
    fn matches_at_any_alignment(
        dtype in prop::sample::select(&SIGNED[..]),
        len in prop_oneof![0..70usize, 0..2500usize],
        (skew_in, skew_out, seed) in (0..64usize, 0..64usize, any::<u64>()),
    ) {
        let bytes = len * dtype.size();
        let input = &Noise(seed).bytes(skew_in + bytes)[skew_in..];
        let mut expected = vec![0xa5; skew_out];
        expected.extend(input.chunks(dtype.size()).flat_map(|element| reference(dtype, element)).chain([0xa5; 64]));
        for isa in Isa::all() {
            let mut output = vec![0xa5; expected.len()];
            Abs::new(dtype, len, isa)?.run(input, &mut output[skew_out..][..bytes], &THREADS);
            prop_assert_eq!(&output, &expected, "{}", isa);
        }
    }
}

#[test]
fn keeps_the_most_negative_integer_and_nan_payloads() {
    for (dtype, input, expected) in
        [(DType::I32, 0x8000_0000u32, 0x8000_0000u32), (DType::F32, 0xff80_1234, 0x7f80_1234)]
    {
        for isa in Isa::all() {
            let mut output = [0u32; 50];
            let plan = Abs::new(dtype, 50, isa).unwrap();
            plan.run(bytemuck::cast_slice(&[input; 50]), bytemuck::cast_slice_mut(&mut output), &THREADS);
            assert_eq!(output, [expected; 50]);
        }
    }
}

#[test]
fn names_its_kernel_and_refuses_unsigned_types() {
    assert_eq!(Abs::new(DType::BF16, 1, Isa::SCALAR).unwrap().kernel_name(), "abs_bf16_scalar");
    let error = Abs::new(DType::U8, 1, Isa::SCALAR).unwrap_err();
    assert_eq!(error.to_string(), "abs takes signed integers and floats, not u8");
}
