use std::{fs, io};

use axlane_tensor::{Constant, DType, Tensor, files, npy, safetensors};

fn npy_file(version: u8, description: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let text = format!("{{'descr': {description}, 'fortran_order': {fortran}, 'shape': {shape}, }}  \n");
    let length = (text.len() as u32).to_le_bytes();
    [b"\x93NUMPY", &[version, 0][..], &length[..if version == 1 { 2 } else { 4 }], text.as_bytes(), data].concat()
}

#[test]
fn every_type_survives_both_formats() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("é x");
    for shape in [&[][..], &[3], &[0, 2], &[2, 1, 3]] {
        let values: Vec<_> = (0..shape.iter().product::<usize>() as i64).collect();
        let all = DType::ALL.iter().map(|&dtype| Constant::from(Tensor::from_i64(dtype, shape, &values).unwrap()));
        let all: Vec<_> = all.collect();
        let named: Vec<_> = all.iter().map(|tensor| (tensor.dtype().name(), tensor)).collect();
        safetensors::save(&path, &named, &[("note", "\"kept\"")]).unwrap();
        let file = safetensors::File::open(&path).unwrap();
        assert_eq!((file.names().len(), file.metadata("note")), (all.len(), Some("\"kept\"")));
        for (name, tensor) in named {
            assert_eq!(&file.tensor(name).unwrap(), tensor);
            match npy::save(&path, tensor.view().unwrap()) {
                Ok(()) => assert_eq!(npy::load(&path).unwrap().view(), tensor.view().unwrap()),
                Err(error) => assert!(error.to_string().contains("NumPy has no bf16"), "{error}"),
            }
        }
    }
}

#[test]
fn npy_is_read_in_every_version_and_order() {
    // Element [i, j, k] of shape (2, 3, 2) is 6i + 2j + k, and i varies fastest.
    let data: Vec<u8> = [0i16, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11].into_iter().flat_map(i16::to_be_bytes).collect();
    let expected = Tensor::from_slice(&[2, 3, 2], &Vec::from_iter(0..12i16)).unwrap();
    for (version, shape) in [(1, "(2L, 3L, 2L)"), (2, "(2, 3, 2)"), (3, "(2,3,2,)")] {
        assert_eq!(npy::from_bytes(&npy_file(version, "'>i2'", "True", shape, &data)).unwrap(), expected);
    }
}

#[test]
fn unusable_npy_files_are_refused_with_their_cause() {
    let file = |description, shape| npy_file(1, description, "False", shape, &[0; 8]);
    for (bytes, cause) in [
        (file("'|O'", "(1,)"), "pickled"),
        (file("'<c8'", "(1,)"), "complex"),
        (file("[('a', '<f4')]", "(2,)"), "records"),
        (file("'<V2'", "(4,)"), "\"<V2\""),
        (file("'<f4'", "(1000000000000,)"), "truncated"),
        (file("'<f4'", "(4000000000, 4000000000)"), "too many elements"),
        (file("'<f4'", "(1,)"), "more than one array"),
        (file("'<f4'", "(-2,)"), "damaged"),
        (npy_file(4, "'<f4'", "False", "()", &[0; 4]), "version 4.0"),
        (b"PK\x03\x04".to_vec(), ".npz"),
    ] {
        let error = npy::from_bytes(&bytes).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let whole = file("'<f4'", "(2,)");
    assert!(npy::from_bytes(&whole).is_ok());
    assert!((1..whole.len()).all(|end| npy::from_bytes(&whole[..end]).unwrap_err().to_string().contains("truncated")));
}

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("kept");
    fs::write(&path, "old").unwrap();
    assert!(files::write(&path, &|file| file.write_all(b"new").and(Err(io::Error::other("full")))).is_err());
    let x = Constant::from(Tensor::zeros(DType::F32, &[1]).unwrap());
    assert!(safetensors::save(&path, &[("x", &x), ("x", &x)], &[]).unwrap_err().to_string().contains("repeated"));
    assert_eq!((fs::read(&path).unwrap(), fs::read_dir(folder.path()).unwrap().count()), (b"old".to_vec(), 1));
}

#[test]
fn every_flipped_bit_of_a_sealed_file_is_refused_or_unseals_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let [x, flags] =
        [DType::F32, DType::Bool].map(|dtype| Constant::from(Tensor::from_i64(dtype, &[2], &[0, 1]).unwrap()));
    let mut whole = Vec::new();
    safetensors::write_sealed(&mut whole, &[("x", &x), ("flags", &flags)], &[("b", "1"), ("a", "2")]).unwrap();
    let key = whole.windows(13).position(|name| name == safetensors::DIGEST_KEY.as_bytes()).unwrap();
    for bit in 0..8 * whole.len() {
        let mut flipped = whole.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        fs::write(&file, flipped).unwrap();
        // Only the name of the digest itself is beyond its reach, and then the tensors are whole.
        if let Ok(opened) = safetensors::File::open(file.path()) {
            assert!((key..key + 13).contains(&(bit / 8)) && opened.tensor("x").unwrap() == x, "bit {bit}");
        }
    }
    fs::write(&file, whole).unwrap();
    assert_eq!(safetensors::File::open(file.path()).unwrap().tensor("flags").unwrap(), flags);
}
