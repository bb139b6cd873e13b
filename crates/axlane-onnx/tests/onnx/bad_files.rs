//! Files that are wrong, and what is said about them.

use std::{fs, path::Path, sync::Arc};

use axlane_onnx::{Options, from_bytes, load};

use crate::writer::*;

#[track_caller]
pub(crate) fn assert_mentions(error: &impl ToString, parts: &[&str]) {
    let message = error.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}

#[test]
fn a_file_that_is_not_a_model_is_named_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("my modèle.onnx");
    assert_mentions(&load(&path, &Options::default()).unwrap_err(), &["my modèle.onnx", "cannot read"]);
    let whole = model(graph(&[input("x", FLOAT, "2")], &[node("y = Abs x")], "y")).0;
    let contents: [(&[u8], &str); 10] = [
        (b"", "empty"),
        (&whole[..whole.len() / 2], "truncated"),
        (&whole[..2], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"),
        (b"\n<!DOCTYPE html><html></html>", "HTML"),
        (b"PK\x03\x04\0\0\x08\x08", "PyTorch"),
        (b"\x02\0\0\0\0\0\0\0{}", "safetensors"),
        (b"Entry not found", "not an ONNX model"),
        (b"// mine\n{\"format\": \"axlane\"}", "has no comments"),
        (b"\x08\x01\x3a\x01\x0f", "damaged (invalid wire type value: 7)"),
    ];
    for (bytes, cause) in contents {
        fs::write(&path, bytes).unwrap();
        assert_mentions(&load(&path, &Options::default()).unwrap_err(), &["my modèle.onnx", cause]);
    }
}

#[test]
fn every_node_at_fault_is_listed_and_no_other() {
    let nodes = [
        node("a = Frobnicate x"),
        node("innocent = Relu a"),
        node("b = com.example.Swirl innocent"),
        node("c = Softmax x").with("axis", int(5)),
        node("d = Relu x").with("leak", int(1)),
        node("e = Add x nowhere"),
        node("f = Abs x x"),
        node("y = Add c d"),
    ];
    let error = model(graph(&[input("x", FLOAT, "2")], &nodes, "y")).import().unwrap_err();
    let blamed: Vec<_> = error.problems().iter().map(|problem| &problem.node.as_ref().unwrap().name).collect();
    assert_eq!(blamed, ["a", "b", "c", "d", "e", "f"]);
    assert_mentions(&error, &["Frobnicate", "com.example.Swirl", "axis 5", "\"leak\"", "\"nowhere\"", "2 inputs"]);
}

#[test]
fn an_opset_from_the_future_is_refused() {
    let file =
        new().int(1, 10).bytes(7, graph(&[input("x", FLOAT, "2")], &[node("y = Abs x")], "y")).bytes(8, opset(99));
    assert_mentions(&file.import().unwrap_err(), &["opset 99"]);
}

#[test]
fn names_cannot_write_to_the_terminal() {
    let error = model(graph(&[], &[node("\x1b[2J = \x1b[2J \x1b[2J")], "\x1b[3J")).import().unwrap_err();
    assert!(!error.to_string().contains('\x1b'));
}

fn with_external(entries: &[(&str, &str)]) -> Message {
    let entries = entries.iter().map(|(key, value)| new().bytes(1, key).bytes(2, value));
    model(graph(&[], &[], "w").weight(tensor("w", FLOAT, &[2]).each(13, entries).int(14, 1)))
}

fn load_in(folder: &Path, file: &Message) -> Result<axlane_ir::Program, axlane_onnx::Error> {
    fs::write(folder.join("model.onnx"), file).unwrap();
    load(&folder.join("model.onnx"), &Options::default())
}

#[test]
fn external_data_stays_beside_the_model_and_within_its_file() {
    let root = tempfile::tempdir().unwrap();
    let (folder, outside) = (root.path().join("snapshot"), root.path().join("blob"));
    fs::create_dir(&folder).unwrap();
    fs::write(&outside, [0; 12]).unwrap();
    fs::write(folder.join("data"), [0; 12]).unwrap();
    let refusal = |entries: &[_]| load_in(&folder, &with_external(entries)).unwrap_err();
    for location in [outside.to_str().unwrap(), "../blob", "a/../../blob", "..\\blob"] {
        assert_mentions(&refusal(&[("location", location)]), &["relative path"]);
    }
    assert_mentions(&refusal(&[("location", "absent")]), &["absent", "cannot read"]);
    assert_mentions(&refusal(&[("location", "data"), ("offset", "5")]), &["truncated"]);
    assert_mentions(&refusal(&[("location", "data"), ("offset", "18446744073709551615")]), &["truncated"]);
    assert_mentions(&refusal(&[("location", "data"), ("offset", "-1")]), &["offset"]);
    assert_mentions(&refusal(&[("location", "data"), ("length", "12")]), &["needs 8"]);
    load_in(&folder, &with_external(&[("location", "data"), ("offset", "4")])).unwrap();
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink("../blob", folder.join("link")).unwrap();
        load_in(&folder, &with_external(&[("location", "link")])).unwrap();
    }
}

#[test]
fn bytes_need_a_resolver_for_external_data() {
    let (blob, file) = (tempfile::NamedTempFile::new().unwrap(), with_external(&[("location", "data")]));
    assert_mentions(&file.import().unwrap_err(), &["\"data\"", "from its path"]);
    fs::write(&blob, [7; 8]).unwrap();
    let mut options = Options::default();
    options.resolver = Some(Arc::new(move |_| Ok(blob.path().to_owned())));
    let program = from_bytes(file.0.into(), &options).unwrap();
    assert_eq!(**program.bindings()[0].stored().unwrap().bytes(), [7; 8]);
}

#[test]
fn a_small_file_cannot_claim_much() {
    let huge = model(graph(&[], &[], "w").weight(tensor("w", BOOL, &[1 << 40])));
    assert_mentions(&huge.import().unwrap_err(), &["\"w\"", "the data has 0"]);

    let main = || model(graph(&[input("x", FLOAT, "2")], &[node("y = local.F0 x")], "y"));
    let twice =
        |level: usize| [node(&format!("half = local.F{level} x")), node(&format!("result = local.F{level} half"))];
    let recursive = with_function(main(), "F0", "x", &twice(0), new());
    assert_mentions(&recursive.import().unwrap_err(), &["nest more than"]);
    let doubling =
        (0..30).fold(main(), |file, level| with_function(file, &format!("F{level}"), "x", &twice(level + 1), new()));
    let doubling = with_function(doubling, "F30", "x", &[node("result = Identity x")], new());
    assert_mentions(&doubling.import().unwrap_err(), &["expand to more than"]);
}

#[test]
fn damaged_copies_give_a_program_or_an_error() {
    let (mut imported, mut refused) = (0, 0);
    for folder in crate::case_folders() {
        let whole = fs::read(folder.join("model.onnx")).unwrap();
        for place in (0..whole.len()).step_by(whole.len() / 40 + 1) {
            let mut flipped = whole.clone();
            flipped[place] ^= 1 << (place % 8);
            for damaged in [flipped, whole[..place].to_vec()] {
                *if Message(damaged).import().is_ok() { &mut imported } else { &mut refused } += 1;
            }
        }
    }
    assert!(imported > 50 && refused > 500, "{imported} imported, {refused} refused");
}
