//! Files as people's tools save them.

use std::fs;

use serde_json::json;

use crate::{Folder, onnx_cases, streams};

#[test]
fn an_array_may_be_in_any_order_and_version_at_any_path() {
    let folder = Folder::with_model();
    let columns = [-1f32, 3.0, 5.0, 2.0, -4.0, 6.0];
    for (version, order) in [(1, '>'), (2, '<'), (3, '>')] {
        let header = format!("{{'descr': '{order}f4', 'fortran_order': True, 'shape': (3, 2), }}\n");
        let length = &(header.len() as u32).to_le_bytes()[..if version == 1 { 2 } else { 4 }];
        let data = columns.map(if order == '>' { f32::to_be_bytes } else { f32::to_le_bytes }).concat();
        folder
            .write("mes données/x=é.npy", [b"\x93NUMPY", &[version, 0][..], length, header.as_bytes(), &data].concat());

        let output = folder.command("run model.json -i").arg("x=mes données/x=é.npy").output().unwrap();
        assert_eq!(streams(output, 0)[0], "y: f32[3, 2]\n  [10, 200, 30, 400, 50, 600]\n");
    }
}

#[test]
fn text_may_have_a_byte_order_mark_and_crlf() {
    let folder = Folder::with_model();
    let tuning = "{\n\"format\": \"axlane-tuning\",\n\"version\": 1,\n\"records\": []\n}\n".to_owned();
    for (name, text) in
        [("model.json", fs::read_to_string(folder.path("model.json")).unwrap()), ("tuning.json", tuning)]
    {
        folder.write(name, format!("\u{feff}{}", text.replace('\n', "\r\n")));
    }
    let [result, note] = folder.succeeds("run model.json -i x=x.npy --tuning tuning.json");
    assert_eq!(result, "y: f32[1, 2]\n  [10, 200]\n");
    assert!(note.contains("has no records for"), "{note}");
}

#[cfg(unix)]
#[test]
fn a_cached_model_and_its_external_data_are_links_to_blobs() {
    let (folder, case) = (Folder::new(), onnx_cases().join("external_weights"));
    let commit = "0123456789abcdef0123456789abcdef01234567";
    let (repo, snapshot) = ("hub/models--me--tiny", format!("hub/models--me--tiny/snapshots/{commit}"));
    folder.write(&format!("{repo}/refs/main"), commit);
    fs::create_dir_all(folder.path(&format!("{snapshot}/onnx"))).unwrap();
    for (name, blob) in [("model.onnx", "aa"), ("weights.bin", "bb")] {
        folder.write(&format!("{repo}/blobs/{blob}"), fs::read(case.join(name)).unwrap());
        let link = folder.path(&format!("{snapshot}/onnx/{name}"));
        std::os::unix::fs::symlink(format!("../../../blobs/{blob}"), link).unwrap();
    }
    folder.write("x.pb", fs::read(case.join("test_data_set_0/input_0.pb")).unwrap());

    let expected = axlane::onnx::read_tensor(&case.join("test_data_set_0/output_0.pb")).unwrap().1;
    for model in ["hf:me/tiny", &snapshot, &format!("{snapshot}/onnx/model.onnx")] {
        let mut command = folder.command(&format!("run {model} -i x=x.pb -o y.npy"));
        streams(command.env("HF_HUB_CACHE", folder.path("hub")).env("HF_HUB_OFFLINE", "1").output().unwrap(), 0);
        let found = axlane::tensor::npy::load(&folder.path("y.npy")).unwrap().view().to_f64_vec();
        let close = |(found, expected): (&f64, f64)| (found - expected).abs() < 1e-5;
        assert!(found.len() == 6 && found.iter().zip(expected.view().to_f64_vec()).all(close), "{model}: {found:?}");
        fs::remove_file(folder.path("y.npy")).unwrap();
    }
}

#[test]
fn a_summary_covers_all_of_a_long_result() {
    let (folder, mut values) = (Folder::with_model(), vec![1f32; 20_000]);
    (values[9_000], values[19_998], values[19_999]) = (0.0, f32::NAN, 3.0);
    folder.write_npy("x.npy", &[10_000, 2], &values);
    let summary = &folder.json("run model.json -i x=x.npy --value magnitude")["outputs"][0];
    assert_eq!(["min", "max", "non_finite"].map(|key| summary[key].clone()), [json!(0.0), json!(3.0), json!(1)]);
    assert!((summary["mean"].as_f64().unwrap() - 20_000.0 / 19_999.0).abs() < 1e-12);
}

#[test]
fn a_declared_input_is_not_generated_at_any_size() {
    Folder::with_model().fails("bench model.json --dim rows=1000000000", 1, &["\"x\"", "more than 2 GiB"]);
}
