//! Constants whose rows are stored in an encoding.

use axlane_tensor::{Constant, DType, Encoding, Tensor, f16};

/// Rows of 32 values, each `row + 1` times the same levels.
fn rows(count: u8) -> Constant {
    let row = |row: u8| f16::from_f32(f32::from(row + 1)).to_le_bytes().into_iter().chain(0..32);
    Constant::encoded(Encoding::Q8_0, &[count.into(), 32], (0..count).flat_map(row).collect::<Vec<_>>().into()).unwrap()
}

fn second_column(constant: &Constant) -> Vec<f32> {
    constant.view().unwrap().as_slice::<f32>().unwrap().iter().copied().skip(1).step_by(32).collect()
}

#[test]
fn rows_are_reordered_without_a_copy() {
    let stored = rows(3);
    let turned = stored.with_rows_in(&[1, 2, 0]);
    assert_eq!(turned.stored_bytes().as_ptr(), stored.stored_bytes().as_ptr());
    assert_eq!(second_column(&turned), [2.0, 3.0, 1.0]);
    assert_ne!(turned, stored);
    assert_eq!(turned.with_rows_in(&[2, 0, 1]), stored);
    assert_eq!(Constant::encoded(Encoding::Q8_0, &[3, 32], turned.stored_in_order()).unwrap(), turned);
}

#[test]
fn a_reshape_keeps_the_encoding_only_with_the_rows() {
    let turned = rows(2).with_rows_in(&[1, 0]);
    assert_eq!(rows(2).reshaped(&[64]).unwrap().encoding(), Some(Encoding::Q8_0));
    for (shape, encoding) in [(&[1, 2, 32][..], Encoding::Q8_0), (&[4, 16], Encoding::F32), (&[64], Encoding::F32)] {
        let reshaped = turned.reshaped(shape).unwrap();
        assert_eq!((reshaped.encoding(), second_column(&reshaped)), (Some(encoding), vec![2.0, 1.0]));
    }
}

#[test]
fn widening_shares_the_bytes() {
    let half = Constant::from(Tensor::from_f64(DType::BF16, &[1, 2], &[1.5, -2.0]).unwrap());
    let wide = half.widened().unwrap();
    assert_eq!((wide.dtype(), wide.stored_bytes().as_ptr()), (DType::F32, half.bytes().as_ptr()));
    assert_eq!(wide.to_tensor().unwrap().as_slice::<f32>().unwrap(), [1.5, -2.0]);
}

#[test]
fn any_part_of_a_row_decodes_as_the_whole_does() {
    for &encoding in Encoding::ALL {
        let bytes: Vec<_> = (0..encoding.byte_count(512).unwrap()).map(|at| (at * 37 % 101) as u8).collect();
        let mut whole = [0.0; 512];
        encoding.decode(&bytes, 0, &mut whole);
        for (first, len) in [(0, 0), (5, 7), (31, 2), (16, 300), (480, 32), (512, 0)] {
            let mut part = vec![f32::NAN; len];
            encoding.decode(&bytes, first, &mut part);
            assert_eq!(part, whole[first..first + len], "{encoding}");
        }
    }
}

#[test]
fn rows_must_be_whole_blocks_of_the_right_length() {
    let refusal =
        |shape: &[usize]| Constant::encoded(Encoding::Q4_0, shape, vec![0; 18].into()).unwrap_err().to_string();
    assert_eq!(refusal(&[2, 16]), "q4_0 stores rows in blocks of 32, but these have 16 values");
    assert_eq!(refusal(&[2, 32]), "a q4_0 tensor of shape [2, 32] takes 36 bytes, but the data has 18");
}
