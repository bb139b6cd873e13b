//! Hubs that fail for a while.

use std::fs;
use std::time::{Duration, Instant};

use crate::assert_says;
use crate::mock::{Mock, open, response};

const BODY: &str = "abcdefghijklmnopqrstuvwxyz";
const SHA256: &str = "71c480df93d6ae2f1efad1447c66c9525e316218cf51fc8d9ed832f2daf18b73";
const MODEL: &str = "hf:o/n/model.onnx";

fn start_of(request: &str) -> usize {
    request.split_once("range: bytes=").map_or(0, |(_, rest)| rest.split('-').next().unwrap().parse().unwrap())
}

/// Answers as a hub does, but breaks off after `most` bytes of the body.
fn serve(request: &str, most: usize) -> String {
    let (start, size) = (start_of(request), BODY.len());
    let range = format!("bytes {start}-{}/{size}", size - 1);
    let headers = [("x-repo-commit", "c"), ("etag", SHA256), ("content-range", &range)];
    let whole = response(if start == 0 { 200 } else { 206 }, &headers, &BODY[start..]);
    whole[..whole.len() - (size - start).saturating_sub(most)].to_owned()
}

/// Where each GET since the last call asked to start.
fn starts(mock: &Mock) -> Vec<usize> {
    mock.take_requests().iter().filter(|request| request.starts_with("GET")).map(|request| start_of(request)).collect()
}

#[test]
fn a_request_that_fails_once_is_repeated() {
    for fault in [response(429, &[], ""), response(500, &[], ""), response(503, &[], ""), String::new()] {
        let mut fails = false;
        let mock = Mock::start_with_requests(move |request| {
            fails = !fails;
            if fails { fault.clone() } else { serve(request, 99) }
        });
        let (_cache, hub) = mock.hub();
        assert_eq!(fs::read_to_string(open(MODEL, &hub).unwrap().path()).unwrap(), BODY);
        assert_eq!(mock.take_requests().len(), 4);
    }
}

#[test]
fn a_server_gets_the_wait_that_it_asks_for() {
    for header in [("retry-after", "1"), ("ratelimit", "\"resolvers\";r=0;t=1")] {
        let (mut limit, start) = (Some(response(429, &[header], "")), Instant::now());
        let (_cache, hub) =
            Mock::start_with_requests(move |request| limit.take().unwrap_or_else(|| serve(request, 99))).hub();
        open(MODEL, &hub).unwrap();
        assert!(start.elapsed() >= Duration::from_secs(1));
    }
}

#[test]
fn a_download_goes_on_however_often_it_is_cut() {
    let mock = Mock::start_with_requests(|request| serve(request, 3));
    let (_cache, hub) = mock.hub();
    assert_eq!(fs::read_to_string(open(MODEL, &hub).unwrap().path()).unwrap(), BODY);
    assert_eq!(starts(&mock), Vec::from_iter((0..26).step_by(3)));
}

#[test]
fn the_next_run_goes_on_with_a_sound_start_only() {
    for (left, expected) in [(None, &[10][..]), (Some("damaged"), &[7, 0]), (Some(&*BODY.repeat(2)), &[0])] {
        let stalls = Mock::start_with_requests(|request| serve(request, if start_of(request) == 0 { 10 } else { 0 }));
        let (cache, mut hub) = stalls.hub();
        assert_says(open(MODEL, &hub).unwrap_err(), &["after 10 bytes"]);
        assert_eq!(starts(&stalls), [0, 10, 10, 10, 10, 10]);
        let partial = cache.path().join(format!("models--o--n/blobs/{SHA256}.incomplete"));
        left.iter().for_each(|left| fs::write(&partial, left).unwrap());

        let mock = Mock::start_with_requests(|request| serve(request, 99));
        hub.endpoint = mock.url.clone();
        assert_eq!(fs::read_to_string(open(MODEL, &hub).unwrap().path()).unwrap(), BODY);
        assert_eq!(starts(&mock), expected);
        assert!(!partial.exists());
    }
}

#[test]
fn a_server_may_ignore_or_misread_a_range() {
    for second in [serve("", 99), serve("range: bytes=3-", 99), response(416, &[], "")] {
        let mut answers = vec![second, serve("", 10), serve("", 0)];
        let (_cache, hub) = Mock::start_with_requests(move |_| answers.pop().unwrap_or_else(|| serve("", 99))).hub();
        assert_eq!(fs::read_to_string(open(MODEL, &hub).unwrap().path()).unwrap(), BODY);
    }
}

/// A mirror that answers the first `misses` requests for `config.json` with a bare 404.
fn mirror(mut misses: usize, listed: Option<&'static str>) -> Mock {
    Mock::start_with_requests(move |request| match listed {
        Some(file) if request.contains("/api/models/o/n/revision/c ") => {
            response(200, &[], &format!(r#"{{"sha": "c", "siblings": [{{"rfilename": "{file}"}}]}}"#))
        }
        _ if request.contains("/api/") => response(404, &[], ""),
        _ if request.contains("config.json") && misses > 0 => {
            misses -= 1;
            response(404, &[], "")
        }
        _ => serve(request, 99),
    })
}

#[test]
fn a_bare_404_is_believed_only_while_the_hub_cannot_be_asked() {
    let (cache, hub) = mirror(1, None).hub();
    let config = |hub: &_| open(MODEL, hub).unwrap().find("config.json").unwrap();
    assert_eq!(config(&hub), None);
    assert!(!cache.path().join("models--o--n/.no_exist").exists());
    // The stored form, which later versions must read.
    assert_eq!(fs::read(cache.path().join("models--o--n/.unserved-1/c/config.json")).unwrap(), b"");
    let (mut offline, mut cut_off) = (hub.clone(), hub.clone());
    (offline.offline, cut_off.endpoint) = (true, Mock::start(|_| String::new()).url);
    assert_eq!((config(&offline), config(&cut_off)), (None, None));
    assert!(config(&hub).is_some());
}

#[test]
fn a_bare_404_is_checked_against_the_list_of_files() {
    let config = |hub: &_| open(MODEL, hub).unwrap().find("config.json");
    assert!(config(&mirror(1, Some("config.json")).hub().1).unwrap().is_some());
    assert_says(config(&mirror(99, Some("config.json")).hub().1).unwrap_err(), &["lists this file", "404"]);

    let mock = mirror(99, Some("model.onnx"));
    let (cache, mut hub) = mock.hub();
    for requests in [4, 0] {
        assert_eq!(config(&hub).unwrap(), None);
        assert_eq!(mock.take_requests().len(), requests);
    }
    assert_eq!(fs::read_to_string(cache.path().join("models--o--n/.unserved-1/c/config.json")).unwrap(), mock.url);
    // A mirror may hold only some of a repository's files.
    hub.endpoint = mirror(0, None).url;
    assert!(config(&hub).unwrap().is_some());
}
