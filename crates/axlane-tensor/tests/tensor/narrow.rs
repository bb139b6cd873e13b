use axlane_tensor::{DType, Tensor};

fn decode(dtype: DType, code: u8) -> f64 {
    Tensor::from_bytes(dtype, &[], &[code]).unwrap().view().to_f64_vec()[0]
}

fn encode(dtype: DType, value: f64) -> u8 {
    Tensor::from_f64(dtype, &[], &[value]).unwrap().bytes()[0]
}

#[test]
fn each_type_has_its_published_range() {
    let greatest = [448.0, 240.0, 57344.0, 57344.0, 2f64.powi(127), 7.5, 28.0, 6.0, 7.0, 15.0, 1.0, 3.0];
    let least_positive = [-9, -10, -16, -17, -127, -3, -4, -1, 0, 0, 0, 0].map(|exponent| 2f64.powi(exponent));
    let nans = [2, 1, 6, 1, 1, 0, 0, 0, 0, 0, 0, 0];
    for (index, &dtype) in DType::NARROW.iter().enumerate() {
        let values: Vec<_> = (0..1 << dtype.bits()).map(|code: usize| decode(dtype, code as u8)).collect();
        let positive = || values.iter().copied().filter(|x| x.is_finite() && *x > 0.0);
        assert_eq!(positive().reduce(f64::max), Some(greatest[index]), "{dtype}");
        assert_eq!(positive().reduce(f64::min), Some(least_positive[index]), "{dtype}");
        assert_eq!(values.iter().filter(|x| x.is_nan()).count(), nans[index], "{dtype}");
        for (code, &value) in values.iter().enumerate().filter(|(_, x)| !x.is_nan()) {
            assert_eq!(usize::from(encode(dtype, value)), code, "{value} as {dtype}");
        }
    }
}

#[test]
fn floats_round_to_the_nearest_and_ties_to_the_even_code() {
    for &dtype in DType::NARROW.iter().filter(|dtype| dtype.is_float()) {
        let last = if dtype.is_signed() { (1 << (dtype.bits() - 1)) - 1 } else { u8::MAX };
        for code in (0..last).filter(|&code| decode(dtype, code + 1).is_finite()) {
            let middle = decode(dtype, code).midpoint(decode(dtype, code + 1));
            let tie = if dtype == DType::F8E8M0 { code + 1 } else { code + code % 2 };
            let found = [middle * (1.0 - 1e-12), middle, middle * (1.0 + 1e-12)].map(|value| encode(dtype, value));
            assert_eq!(found, [code, tie, code + 1], "{middle} as {dtype}");
        }
    }
}

#[test]
fn values_out_of_range_follow_each_types_rule() {
    let converted = |dtype, value| decode(dtype, encode(dtype, value));
    assert!([DType::F8E4M3FN, DType::F8E5M2FNUZ, DType::F8E8M0].iter().all(|&ty| converted(ty, 1e300).is_nan()));
    assert_eq!(converted(DType::F8E5M2, -1e9), f64::NEG_INFINITY);
    assert_eq!([DType::F4E2M1, DType::I4, DType::U2].map(|ty| converted(ty, f64::NEG_INFINITY)), [-6.0, -8.0, 0.0]);
    assert_eq!(Tensor::from_i64(DType::I4, &[3], &[8, -9, -1]).unwrap().view().to_i64_vec(), [-8, 7, -1]);
}
