use std::sync::{Arc, Mutex};
use std::{fs, thread};

use axlane::hub::Hub;

use crate::assert_says;
use crate::mock::{Mock, absent, open, response};

const PINNED: &str = "0123456789abcdef0123456789abcdef01234567";

fn file(commit: &str, body: &str) -> String {
    response(200, &[("x-repo-commit", commit), ("etag", &format!("W/\"{body}\""))], body)
}

fn repository(path: &str) -> String {
    match path {
        "/o/n/resolve/main/onnx/model.onnx" => file("c1", "graph"),
        // A mirror may describe a file only in answer to the HEAD.
        "/o/n/resolve/c1/onnx/model.onnx" => response(200, &[], "graph"),
        "/o/n/resolve/c1/config.json" => file("c1", "config"),
        "/o/n/resolve/c1/onnx/w%20%C3%A9.bin" => file("c1", "weights"),
        "/o/n/resolve/main/other.onnx" | "/o/n/resolve/c2/other.onnx" => file("c2", "other"),
        "/o/flat/resolve/main/model.onnx" | "/o/flat/resolve/c1/model.onnx" => file("c1", "flat"),
        "/o/n/resolve/refs%2Fpr%2F1/onnx/model.onnx" | "/o/n/resolve/c3/onnx/model.onnx" => file("c3", "proposed"),
        _ if path.contains(PINNED) => file(PINNED, "pinned"),
        _ if path.contains("/gone/") => response(404, &[("x-error-code", "RevisionNotFound")], ""),
        _ => absent(),
    }
}

#[test]
fn files_land_in_the_standard_layout_and_are_asked_for_once() {
    let mock = Mock::start(repository);
    let (cache, hub) = mock.hub();
    let reports = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&reports);
    let hub = hub.on_progress(move |p| log.lock().unwrap().push((p.file.to_owned(), p.received, p.total, p.finished)));
    let repo = cache.path().join("models--o--n");
    for requests in [9, 0] {
        let source = open("hf:o/n", &hub).unwrap();
        assert_eq!(source.path(), repo.join("snapshots/c1/onnx/model.onnx"));
        assert_eq!(fs::read(source.require("config.json").unwrap()).unwrap(), b"config");
        assert_eq!(source.external_data("w é.bin").unwrap(), source.path().with_file_name("w é.bin"));
        assert_eq!(source.find("modules.json").unwrap(), None);
        assert_eq!(mock.take_requests().len(), requests);
    }
    assert_eq!(fs::read(repo.join("refs/main")).unwrap(), b"c1");
    assert_eq!(fs::read(repo.join("blobs/graph")).unwrap(), b"graph");
    assert!(repo.join(".no_exist/c1/modules.json").is_file());
    #[cfg(unix)]
    assert_eq!(fs::read_link(repo.join("snapshots/c1/onnx/model.onnx")).unwrap(), *"../../../blobs/graph");
    let reports = reports.lock().unwrap();
    assert_eq!(reports[0], ("onnx/model.onnx".into(), 0, Some(5), false));
    assert_eq!(reports.iter().filter(|report| report.3).map(|report| report.1).collect::<Vec<_>>(), [5, 6, 7]);
}

#[test]
fn a_model_at_the_root_is_the_second_choice() {
    let (_cache, hub) = Mock::start(repository).hub();
    assert_eq!(fs::read(open("hf:o/flat", &hub).unwrap().path()).unwrap(), b"flat");
    assert_says(open("hf:o/empty", &hub).unwrap_err(), &["onnx/model.onnx or model.onnx", "hf:o/empty/FILE"]);
}

#[test]
fn each_revision_gives_its_own_weights() {
    let mock = Mock::start(repository);
    let (cache, mut hub) = mock.hub();
    let read = |name: &str, hub: &Hub| fs::read_to_string(open(name, hub).unwrap().path()).unwrap();
    let pinned = format!("hf:o/n@{PINNED}");
    let models = [(&*pinned, "pinned"), ("hf:o/n@refs/pr/1", "proposed"), ("hf:o/n", "graph")];
    for (name, content) in models {
        hub.offline = true;
        assert_says(open(name, &hub).unwrap_err(), &["not in the cache"]);
        hub.offline = false;
        assert_eq!(read(name, &hub), content);
    }
    mock.take_requests();
    for (name, content) in models.into_iter().chain([("hf:o/n@main/onnx/model.onnx", "graph")]) {
        assert_eq!(read(name, &hub), content);
    }
    assert!(mock.take_requests().is_empty());
    let references = cache.path().join("models--o--n/refs");
    assert_eq!(fs::read(references.join("refs/pr/1")).unwrap(), b"c3");
    assert!(!references.join(PINNED).exists());
    assert_says(open("hf:o/n@gone", &hub).unwrap_err(), &["o/n has no revision gone"]);
    assert_says(open(&pinned, &Mock::start(|_| file("c1", "graph")).hub().1).unwrap_err(), &["another commit"]);

    // Once `main` is known to have moved, what it was before is no longer `main`.
    assert_eq!(read("hf:o/n/other.onnx", &hub), "other");
    hub.offline = true;
    assert_says(open("hf:o/n", &hub).unwrap_err(), &["not in the cache"]);
}

#[test]
fn which_file_is_meant_does_not_depend_on_what_is_cached() {
    let (_cache, hub) = Mock::start(|path| file("c1", if path.contains("onnx/") { "near" } else { "far" })).hub();
    open("hf:o/n/model.onnx", &hub).unwrap().require("config.json").unwrap();
    let source = open("hf:o/n", &hub).unwrap();
    assert_eq!(fs::read(source.path()).unwrap(), b"near");
    assert_eq!(fs::read(source.require("config.json").unwrap()).unwrap(), b"near");
}

#[test]
fn offline_a_file_is_absent_only_if_the_cache_knows_that() {
    let mock = Mock::start(repository);
    let (cache, mut hub) = mock.hub();
    assert_eq!(open("hf:o/n", &hub).unwrap().find("modules.json").unwrap(), None);
    mock.take_requests();
    hub.offline = true;
    let source = open("hf:o/n", &hub).unwrap();
    assert_eq!(source.find("modules.json").unwrap(), None);
    for name in ["config.json", "vocab.txt"] {
        assert_says(source.find(name).unwrap_err(), &[name, "HF_HUB_OFFLINE"]);
    }
    assert_says(open("hf:o/flat", &hub).unwrap_err(), &["not in the cache", "local model file"]);

    let trees = cache.path().join("models--o--n/trees");
    fs::create_dir(&trees).unwrap();
    fs::write(trees.join("c1.json"), r#"{"format_version": 1, "files": {"config.json": {}}}"#).unwrap();
    assert_eq!(source.find("vocab.txt").unwrap(), None);
    assert_says(source.find("config.json").unwrap_err(), &["config.json", "not in the cache"]);
    assert!(mock.take_requests().is_empty());
}

#[test]
fn the_token_stays_with_the_endpoint() {
    let storage = Mock::start(|_| response(200, &[("etag", "\"stored\"")], "large"));
    let stored_at = format!("{}/blob?signature=1", storage.url);
    let mock = Mock::start(move |path| match path {
        "/moved" => response(302, &[("location", &stored_at), ("x-repo-commit", "c"), ("x-linked-etag", "\"e\"")], ""),
        _ => response(307, &[("location", "/moved")], ""),
    });
    let (cache, mut hub) = mock.hub();
    hub.token = Some("secret".into());
    open("hf:o/n", &hub).unwrap();
    assert_eq!(fs::read(cache.path().join("models--o--n/blobs/e")).unwrap(), b"large");
    let authorised = |mock: &Mock| mock.take_requests().iter().map(|r| r.contains("Bearer secret")).collect::<Vec<_>>();
    assert_eq!((authorised(&mock), authorised(&storage)), (vec![true; 4], vec![false]));
}

#[test]
fn each_failure_has_its_message_and_leaves_no_file() {
    let described = [("x-repo-commit", "c"), ("etag", "e"), ("x-linked-size", "9")];
    let cases = [
        (response(401, &[("x-error-code", "GatedRepo")], ""), "o/n is gated"),
        (response(401, &[], ""), "no repository o/n"),
        (response(404, &[("x-error-code", "RepoNotFound")], ""), "no repository o/n"),
        (response(403, &[], ""), "o/n is denied"),
        (response(503, &[], ""), "503"),
        (response(429, &[("retry-after", "3600")], ""), "a wait of 3600 s"),
        (response(200, &[], "<html>"), "not from a model hub"),
        (file("../c", "graph"), "no valid X-Repo-Commit"),
        (file("c", "../graph"), "no valid ETag"),
        (response(302, &[("location", "/again")], ""), "too many redirects"),
        (response(200, &described, "short"), "5 bytes of 9"),
        (file("c", "graph").replace("length: 5", "length: 50"), "after 5 bytes"),
        (String::new(), "network is unavailable"),
    ];
    for (answer, message) in cases {
        let (cache, hub) = Mock::start(move |_| answer.clone()).hub();
        assert_says(open("hf:o/n", &hub).unwrap_err(), &[message]);
        for part in ["blobs", "snapshots", "refs"] {
            assert_eq!(fs::read_dir(cache.path().join("models--o--n").join(part)).map_or(0, Iterator::count), 0);
        }
    }
}

#[test]
fn a_silent_server_times_out() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let cache = tempfile::tempdir().unwrap();
    let mut hub = Hub::new(format!("http://{}", silent.local_addr().unwrap()), cache.path());
    hub.timeout = std::time::Duration::from_millis(50);
    hub.retry_delay = std::time::Duration::ZERO;
    assert_says(open("hf:o/n", &hub).unwrap_err(), &["timeout", "local model file"]);
}

#[test]
fn simultaneous_downloads_store_one_copy() {
    let (_cache, hub) = Mock::start(repository).hub();
    let finished = Arc::new(Mutex::new(0));
    let count = Arc::clone(&finished);
    let hub = hub.on_progress(move |progress| *count.lock().unwrap() += u32::from(progress.finished));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(fs::read(open("hf:o/n", &hub).unwrap().path()).unwrap(), b"graph"));
        }
    });
    assert_eq!(*finished.lock().unwrap(), 1);
}
