//! Files that are put together byte by byte.

use std::fs;

use axlane_gguf::{Array, File, Value, shard_names, tensor::Encoding};

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn key(name: &str, type_id: u32, value: &[u8]) -> Vec<u8> {
    [&text(name)[..], &type_id.to_le_bytes(), value].concat()
}

fn array(name: &str, type_id: u32, count: u64, elements: &[u8]) -> Vec<u8> {
    key(name, 9, &[&type_id.to_le_bytes()[..], &count.to_le_bytes(), elements].concat())
}

fn tensor(name: &str, sizes: &[u64], type_id: u32, offset: u64) -> Vec<u8> {
    let (axes, sizes) = (sizes.len() as u32, Vec::from_iter(sizes.iter().flat_map(|size| size.to_le_bytes())));
    [&text(name)[..], &axes.to_le_bytes(), &sizes, &type_id.to_le_bytes(), &offset.to_le_bytes()].concat()
}

/// The header is followed by zeros up to a multiple of 256, and then by the bytes 0 to 255.
fn file(keys: &[Vec<u8>], tensors: &[Vec<u8>]) -> Vec<u8> {
    let counts = [tensors.len(), keys.len()].map(|count| (count as u64).to_le_bytes()).concat();
    let mut bytes = [b"GGUF\x03\0\0\0".to_vec(), counts, keys.concat(), tensors.concat()].concat();
    bytes.resize(bytes.len().next_multiple_of(256), 0);
    bytes.extend(0..=255);
    bytes
}

fn with(mut bytes: Vec<u8>, at: usize, part: &[u8]) -> Vec<u8> {
    bytes[at..][..part.len()].copy_from_slice(part);
    bytes
}

#[test]
fn both_versions_are_read_at_the_files_alignment() {
    let keys = [
        key("general.alignment", 4, &256u32.to_le_bytes()),
        key("negative", 3, &(-2i16).to_le_bytes()),
        array("words", 8, 3, &["é", "", "b"].map(text).concat()),
    ];
    for version in [2, 3] {
        let bytes = with(file(&keys, &[tensor("w", &[32, 2], 8, 0)]), 4, &[version]);
        let read = File::from_bytes(bytes.into(), "x.gguf".as_ref()).unwrap();
        assert_eq!(read.get("negative"), Some(&Value::I16(-2)));
        assert_eq!(read.get("words"), Some(&Value::Array(Array::Text(["é", "", "b"].into_iter().collect()))));
        let weight = &read.tensors()[0].1;
        assert_eq!((weight.shape(), weight.encoding()), (&[2, 32][..], Some(Encoding::Q8_0)));
        assert_eq!(weight.stored_row(1), Vec::from_iter(34..68));
    }
}

#[test]
fn wrong_files_are_refused_by_name() {
    let (one_key, one_tensor) = (|key| file(&[key], &[]), |tensor| file(&[], &[tensor]));
    let (empty, huge) = (file(&[], &[]), 1u64 << 60);
    for (bytes, cause) in [
        (b"version https://git-lfs.github.com/spec/v1".to_vec(), "Git LFS pointer"),
        (b"<html>".to_vec(), "not a GGUF file"),
        (empty[..10].to_vec(), "cut short"),
        (with(empty.clone(), 4, &[0, 0, 0, 3]), "big-endian"),
        (with(empty.clone(), 4, &[1]), "version 1"),
        (with(empty.clone(), 8, &huge.to_le_bytes()), "claims 1152921504606846976 tensors"),
        (with(empty, 16, &huge.to_le_bytes()), "claims 1152921504606846976 keys"),
        (one_key(key("a", 8, &huge.to_le_bytes())), "\"a\" claims 1152921504606846976 bytes"),
        (one_key(array("a", 12, u64::MAX, &[])), "\"a\" claims"),
        (one_key(array("a", 8, 1 << 30, &[])), "\"a\" claims 1073741824 strings"),
        (one_key(array("a", 9, 1, &[])), "array of arrays"),
        (one_key(key("a", 13, &[])), "unknown type 13"),
        (one_key(key("a", 8, &with(text("b"), 8, &[0xff]))), "not UTF-8"),
        (one_key(key("general.alignment", 4, &[0; 4])), "power of two"),
        (file(&[key("a", 0, &[1]), key("a", 0, &[1])], &[]), "key \"a\" appears twice"),
        (file(&[], &[tensor("w", &[1], 0, 0), tensor("w", &[1], 0, 32)]), "tensor \"w\" appears twice"),
        (file(&[], &[tensor("v", &[9], 0, 0), tensor("w", &[1], 0, 32)]), "\"w\" overlaps"),
        (one_tensor(tensor("w", &[256], 16, 0)), "\"w\" has the type IQ2_XXS"),
        (one_tensor(tensor("w", &[48], 2, 0)), "rows of 48 values"),
        (one_tensor(tensor("w", &[1; 5], 0, 0)), "5 axes"),
        (one_tensor(tensor("w", &[huge, huge], 0, 0)), "impossible shape"),
        (one_tensor(tensor("w", &[1 << 20, 1 << 20], 0, 0)), "cut short"),
        (one_tensor(tensor("w", &[8], 0, u64::MAX - 31)), "cut short"),
        (one_tensor(tensor("w", &[1], 0, 4)), "not a multiple of 32"),
    ] {
        let message = File::from_bytes(bytes.into(), "x.gguf".as_ref()).unwrap_err().to_string();
        assert!(message.starts_with("x.gguf ") && message.contains(cause), "{message}\nlacks {cause}");
    }
}

#[test]
fn shards_must_make_one_whole() {
    let folder = tempfile::tempdir().unwrap();
    let paths = Vec::from_iter(shard_names("m-00001-of-00002.gguf").iter().map(|name| folder.path().join(name)));
    let shard = |index: u8, tensors: &[Vec<u8>]| {
        let split = [("no", index), ("count", 2), ("tensors.count", 2)];
        file(&split.map(|(name, value)| key(&format!("split.{name}"), 0, &[value])), tensors)
    };
    let refused = |path, cause: &str| {
        let message = File::open(path).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}\nlacks {cause}");
    };
    let [v, w] = ["v", "w"].map(|name| [tensor(name, &[1], 0, 0)]);
    fs::write(&paths[0], shard(0, &v)).unwrap();
    refused(&paths[0], "m-00002-of-00002.gguf");
    for (second, cause) in
        [(shard(0, &w), "is not shard 2"), (shard(1, &v), "so does another"), (shard(1, &[]), "its shards hold 1")]
    {
        fs::write(&paths[1], second).unwrap();
        refused(&paths[0], cause);
    }
    fs::write(&paths[1], shard(1, &w)).unwrap();
    assert_eq!(Vec::from_iter(File::open(&paths[0]).unwrap().tensors().iter().map(|tensor| &tensor.0)), ["v", "w"]);
    refused(&paths[1], "name the first one");
    let renamed = folder.path().join("m.gguf");
    fs::rename(&paths[0], &renamed).unwrap();
    refused(&renamed, "must end in -00001-of-00002.gguf");
}
