//! What a newcomer types first.

use axlane_tensor::{DType, Tensor, TensorView};
use ndarray::{ArrayD, ArrayViewD, array};

#[test]
fn a_view_outlives_its_shape_at_any_rank() {
    let values = [1i64, 2, 3];
    for rank in 1..12 {
        let view = TensorView::from_slice(&[vec![1; rank - 1], vec![values.len()]].concat(), &values).unwrap();
        assert_eq!((view.shape().len(), view.shape()[rank - 1]), (rank, 3));
        assert_eq!(view, view.to_tensor().unwrap().view());
    }
}

#[test]
fn an_index_is_checked_on_every_axis() {
    let mut x = Tensor::from_vec(&[2, 3], vec![0, 1, 2, 3, 4, 5]).unwrap();
    *x.get_mut(&[1, 0]).unwrap() = -3;
    assert_eq!(x.clone().to_vec::<i32>().unwrap(), [0, 1, 2, -3, 4, 5]);
    assert_eq!(x.get::<i32>(&[0, 3]).unwrap_err().to_string(), "index [0, 3] is not within shape [2, 3]");
    assert!(x.get::<i32>(&[1]).is_err() && x.get::<i32>(&[0, 0, 0]).is_err());
    assert_eq!(x.get::<f32>(&[0, 0]).unwrap_err().to_string(), "expected f32 elements, found i32");
}

#[test]
fn tensors_print_as_rows() {
    assert_eq!(format!("{:.2}", Tensor::from_vec(&[], vec![0.1f32]).unwrap()), "0.10");
    assert_eq!(Tensor::from_vec(&[1, 2], vec![true, false]).unwrap().to_string(), "[[true, false]]");
    assert_eq!(Tensor::from_vec(&[1], vec![u64::MAX]).unwrap().to_string(), "[18446744073709551615]");
    assert_eq!(Tensor::zeros(DType::F16, &[1 << 40, 0]).unwrap().to_string(), "[]");
    let long = Tensor::from_vec(&[2, 600], Vec::from_iter(0..1200)).unwrap();
    assert_eq!(long.to_string(), "[[0, 1, 2, ..., 597, 598, 599],\n [600, 601, 602, ..., 1197, 1198, 1199]]");
}

#[test]
fn arrays_of_any_layout_convert() {
    let array = array![[1.0f32, 2.0, 3.0], [4.0, 5.0, 6.0]];
    let tensor = Tensor::try_from(&array.t()).unwrap();
    assert_eq!((tensor.shape(), tensor[[2, 0]]), (&[3, 2][..], 3.0));
    assert_eq!(ArrayD::<f32>::try_from(&tensor).unwrap(), array.t().into_dyn());
    assert!(ArrayViewD::<i32>::try_from(tensor.view()).is_err());
}
