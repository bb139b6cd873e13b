use std::fs;

use axlane::{
    hub::Hub,
    llm::{self, testing::TinyModel},
};

use crate::{
    assert_says,
    mock::{Mock, response},
};

#[test]
fn a_cached_model_loads_and_says_what_it_lacks() {
    let (mock, cache) = (Mock::start(|_| response(404, &[], "")), tempfile::tempdir().unwrap());
    let (hub, snapshot) = (Hub::new(&mock.url, cache.path()), cache.path().join("models--o--n/snapshots/c1"));
    TinyModel::new().shards(2).write(&snapshot.join("small")).unwrap();
    fs::create_dir(cache.path().join("models--o--n/refs")).unwrap();
    fs::write(cache.path().join("models--o--n/refs/main"), "c1").unwrap();
    let load = || llm::load_from(&"hf:o/n/small".parse().unwrap(), &hub);
    let mut offline = hub.clone();
    offline.offline = true;
    let load_offline = || llm::load_from(&"hf:o/n@main/small".parse().unwrap(), &offline);
    assert_says(load_offline().unwrap_err(), &["not in the cache"]);
    assert_eq!(load().unwrap().config().layers, 2);
    assert_eq!(load_offline().unwrap().config().layers, 2);
    fs::remove_file(snapshot.join("small/model-1.safetensors")).unwrap();
    assert_says(load().unwrap_err(), &["hf:o/n/small has no model-1.safetensors"]);
}

#[test]
fn a_model_that_is_not_implemented_is_refused_before_its_weights_are_fetched() {
    let mock = Mock::start(|path| match path {
        "/o/n/resolve/main/config.json" | "/o/n/resolve/c1/config.json" => {
            response(200, &[("x-repo-commit", "c1"), ("etag", "\"a\"")], r#"{"model_type": "mamba"}"#)
        }
        _ => response(404, &[], ""),
    });
    let cache = tempfile::tempdir().unwrap();
    let load = |name: &str| llm::load_from(&name.parse().unwrap(), &Hub::new(&mock.url, cache.path()));
    assert_says(load("hf:o/n").unwrap_err(), &["config.json", "mamba"]);
    assert!(mock.take_requests().iter().all(|request| request.contains("/config.json")));
    assert_says(load("hf:o/other").unwrap_err(), &["hf:o/other has no config.json"]);
}
