use axlane_tensor::{ALIGNMENT, DType, Element, Error, Storage, Tensor, TensorView, bf16, f16};

#[test]
fn storage_is_aligned_and_zeroed() {
    for bytes in [0, 1, 100, 300 << 10, (2 << 20) + 1] {
        let storage = Storage::zeroed(bytes).unwrap();
        let alignment = if bytes > 2 << 20 { 2 << 20 } else { ALIGNMENT };
        assert_eq!((storage.len(), storage.as_ptr().addr() % alignment), (bytes, 0));
        assert!(storage.iter().all(|&byte| byte == 0));
    }
}

#[test]
fn every_type_round_trips_small_numbers() {
    for &dtype in DType::ALL {
        let tensor = Tensor::from_i64(dtype, &[2], &[0, 1]).unwrap();
        assert_eq!(tensor, Tensor::from_f64(dtype, &[2], &[0.0, 1.0]).unwrap());
        assert_eq!((tensor.view().to_f64_vec(), tensor.view().to_i64_vec()), (vec![0.0, 1.0], vec![0, 1]));
        assert_eq!(DType::from_name(dtype.name()), Some(dtype));
    }
}

#[test]
fn narrowing_to_16_bits_rounds_once() {
    // Just above a tie, by less than f32 can hold.
    assert_eq!(<f16 as Element>::from_f64(1.0 + 2f64.powi(-11) + 1e-12).to_bits(), f16::ONE.to_bits() + 1);
    assert_eq!(<bf16 as Element>::from_f64(1.0 + 2f64.powi(-8) + 1e-12).to_bits(), bf16::ONE.to_bits() + 1);
}

#[test]
fn views_borrow_and_check() {
    let values = [1.0f32, 2.0, 3.0];
    let view = TensorView::from_slice(&[3], &values).unwrap();
    assert_eq!(view.as_slice::<f32>().unwrap().as_ptr(), values.as_ptr());
    assert_eq!(view.as_slice::<i32>().unwrap_err().to_string(), "expected i32 elements, found f32");
    assert!(matches!(TensorView::from_slice(&[4], &values), Err(Error::Length { expected: 16, found: 12, .. })));
    assert!(matches!(TensorView::new(DType::F32, &[1], &view.bytes()[1..5]), Err(Error::Misaligned(_))));
    assert!(matches!(Tensor::zeros(DType::F32, &[1 << 40, 0, 1 << 40]), Err(Error::TooLarge(_))));
}
