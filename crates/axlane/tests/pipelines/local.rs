use axlane::hub::{HubError, ModelSource, ModelSpec};

use crate::{assert_says, model_with};

#[test]
fn names_parse_and_print() {
    for name in ["hf:a/b", "hf:a/b.c/d/e@f g.onnx", "dir/model.onnx", "hf:a/b@v1.0/c", "hf:a/b@x%2Fy/z"] {
        assert_eq!(name.parse::<ModelSpec>().unwrap().to_string(), name);
    }
    let Ok(ModelSpec::Hub { revision, file, .. }) = "hf:a/b@refs/pr/7/c/d".parse() else { panic!() };
    assert_eq!((revision.unwrap(), file.unwrap()), ("refs/pr/7".into(), "c/d".into()));
    for name in ["hf:a/b@", "hf:a/b@/c", "hf:a/b@..", "hf:a/b@.", "hf:a/b@..%2Fc", "hf:a/b@%2Fc", "hf:a@c/b"] {
        assert!(name.parse::<ModelSpec>().is_err(), "{name}");
    }
    assert_eq!("hf:a/b/".parse::<ModelSpec>().unwrap().to_string(), "hf:a/b");
    for name in ["", "hf:", "hf:a", "hf:a/", "hf:../b", "hf:a/b?c", "hf:a--b/c", "hf:a/b/../c", "hf:a/b//c"] {
        assert!(name.parse::<ModelSpec>().is_err(), "{name}");
    }
}

#[test]
fn companions_are_beside_the_model_or_one_folder_up() {
    let (folder, by_folder) = model_with(&[("a", ""), ("onnx/a", ""), ("b", ""), ("model.onnx", "")]);
    let at = |name: &str| folder.path().join(name);
    for source in [by_folder, ModelSource::local(&at("onnx/model.onnx")).unwrap()] {
        assert_eq!(source.path(), at("onnx/model.onnx"));
        assert_eq!(source.require("a").unwrap(), at("onnx/a"));
        assert_eq!(source.require("b").unwrap(), at("b"));
        assert_eq!(source.find("c").unwrap(), None);
        assert_eq!(source.external_data("./a").unwrap(), at("onnx/a"));
        assert_says(source.external_data("b").unwrap_err(), &["no weight file b"]);
        assert!(matches!(source.external_data("../b"), Err(HubError::BadFileName(_))));
        assert!(matches!(source.find(at("b").to_str().unwrap()), Err(HubError::BadFileName(_))));
    }
}

#[test]
fn missing_models_are_named() {
    let folder = tempfile::tempdir().unwrap();
    assert_says(ModelSource::local(folder.path()).unwrap_err(), &["onnx/model.onnx or model.onnx"]);
    assert_says(ModelSource::local(&folder.path().join("x.onnx")).unwrap_err(), &["no such file", "x.onnx"]);
}
