use std::fs;

use crate::{Folder, assert_says, onnx_cases, streams};

#[test]
fn every_regression_case_passes() {
    let count = onnx_cases().read_dir().unwrap().filter(|entry| entry.as_ref().unwrap().path().is_dir()).count();
    let [report, _] = streams(Folder::new().command("check").arg(onnx_cases()).output().unwrap(), 0);
    assert_says(&report, &[&format!("{count} passed, 0 failed")]);
}

#[test]
fn loops_sequences_and_optionals_pass_and_can_be_saved() {
    let (folder, cases) = (Folder::new(), onnx_cases().with_file_name("control"));
    let [report, _] = streams(folder.command("check").arg(&cases).output().unwrap(), 0);
    assert_says(&report, &[&format!("{} passed, 0 failed", cases.read_dir().unwrap().count())]);
    for case in cases.read_dir().unwrap() {
        let program = axlane::load(case.unwrap().path().join("model.onnx")).unwrap();
        program.save(folder.path("saved.json")).unwrap();
        assert_eq!(axlane::load(folder.path("saved.json")).unwrap(), program);
    }
}

#[test]
fn inputs_go_by_their_names_and_may_replace_a_default() {
    let (folder, cases) = (Folder::new(), onnx_cases().join("../../../axlane/tests/values/cases"));
    let copy = |from: &str, to: &str| {
        folder.write(&format!("case/{to}"), fs::read(cases.join("default_input_overridden").join(from)).unwrap());
    };
    copy("model.onnx", "model.onnx");
    // The default comes first here, though it is the model's last input.
    for (from, to) in
        [("input_0", "input_1"), ("input_1", "input_0"), ("output_0", "output_0"), ("output_1", "output_1")]
    {
        copy(&format!("test_data_set_0/{from}.pb"), &format!("test_data_set_0/{to}.pb"));
    }
    assert_eq!(folder.json("check case --scale-tol 0")["passed"], 1);

    folder.succeeds("convert case/model.onnx saved.json --to axlane");
    folder.succeeds("convert saved.json exported.onnx --to onnx");
    let (_, expected) = axlane::onnx::read_tensor(&folder.path("case/test_data_set_0/output_0.pb")).unwrap();
    let inputs = "-i k=case/test_data_set_0/input_0.pb -i x=case/test_data_set_0/input_1.pb";
    for model in ["case/model.onnx", "saved.json", "exported.onnx"] {
        let report = folder.json(&format!("run {model} {inputs}"));
        assert_eq!(report["outputs"][0]["shape"], serde_json::json!(expected.shape()), "{model}");
    }
}

#[test]
fn a_sequence_must_match_in_length_and_in_each_tensor() {
    let (folder, case) = (Folder::new(), onnx_cases().with_file_name("control").join("sequence_edits"));
    fs::create_dir_all(folder.path("case/test_data_set_0")).unwrap();
    fs::copy(case.join("model.onnx"), folder.path("case/model.onnx")).unwrap();
    for file in case.join("test_data_set_1").read_dir().unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.path("case/test_data_set_0").join(file.file_name())).unwrap();
    }
    for (other, complaint) in [(0, "is a sequence of 3, expected a sequence of 4"), (2, "at position 0 differs")] {
        let expected = case.join(format!("test_data_set_{other}/output_0.pb"));
        fs::copy(expected, folder.path("case/test_data_set_0/output_0.pb")).unwrap();
        let [report, _] = streams(folder.command("check case --json").output().unwrap(), 1);
        assert_says(&report, &[complaint, "\"compare\""]);
    }
}

#[test]
fn each_fault_fails_its_own_case() {
    let folder = Folder::new();
    for name in ["good", "wrong", "partial", "no_model", "no_data"] {
        folder.copy_case(&format!("all/{name}"));
    }
    // The file ends in its last element.
    let wrong = "all/wrong/test_data_set_0/output_0.pb";
    let bytes = fs::read(folder.path(wrong)).unwrap();
    folder.write(wrong, [&bytes[..bytes.len() - 4], &1000f32.to_le_bytes()].concat());
    fs::remove_file(folder.path("all/partial/test_data_set_0/output_1.pb")).unwrap();
    fs::remove_file(folder.path("all/no_model/model.onnx")).unwrap();
    fs::remove_dir_all(folder.path("all/no_data/test_data_set_0")).unwrap();

    let [report, message] = streams(folder.command("check all").output().unwrap(), 1);
    assert_says(
        &report,
        &["differs in 1 of", "expected 1000", "output_1.pb", "no test_data_set_0", "1 passed, 4 failed"],
    );
    assert_says(&message, &["4 of 5 cases failed"]);
    for tolerance in ["--rtol 2", "--atol 2000", "--scale-tol 2"] {
        assert_eq!(folder.json(&format!("check all/wrong all/good {tolerance}"))["passed"], 2);
    }
}

#[test]
fn finding_no_case_fails() {
    let folder = Folder::new();
    folder.write("empty/notes.txt", "");
    folder.fails("check empty", 1, &["no case in empty"]);
    folder.fails("check lost", 1, &["lost"]);
}
