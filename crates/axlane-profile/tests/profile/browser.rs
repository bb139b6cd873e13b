//! Drives the page in Chromium: `cargo test -p axlane-profile -- --ignored`. `CHROMIUM` names another executable.

use std::fs;
use std::process::Command;

use axlane_profile::Profile;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{AWKWARD, AWKWARD_SHOWN, edited, named, small};

/// What `drive.js` saw on the profile's page.
fn drive(profile: &Profile) -> Value {
    let folder = TempDir::new().unwrap();
    let page = folder.path().join("page.html");
    fs::write(&page, format!("{}<script>{}</script>", profile.to_html(), include_str!("drive.js"))).unwrap();

    let mut browser = Command::new(std::env::var_os("CHROMIUM").unwrap_or_else(|| "chromium".into()));
    browser.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]);
    browser.args(["--disable-background-networking", "--disable-component-update", "--window-size=1300,1400"]);
    browser.args(["--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom"]);
    // Chromium refuses to start its sandbox as root.
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::uid(&page.metadata().unwrap()) == 0 {
        browser.arg("--no-sandbox");
    }
    browser.arg(format!("--user-data-dir={}", folder.path().join("settings").display())).arg(&page);
    let output = browser.output().expect("Chromium must be on the PATH, or named by CHROMIUM");

    let dom = String::from_utf8_lossy(&output.stdout);
    let Some(seen) = dom.split("<output>").nth(1).and_then(|rest| rest.split("</output>").next()) else {
        panic!("the page did not finish: {}", String::from_utf8_lossy(&output.stderr));
    };
    let seen: Value = serde_json::from_str(seen).unwrap();
    assert_eq!(seen["errors"], json!([]));
    seen
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_draws_sorts_groups_filters_and_zooms() {
    let seen = drive(&small());
    for (what, expected) in [
        ("marks", json!({ "timeline": 5, "roofline": 4, "memory": 1, "fallbacks": 1 })),
        ("atFirst", json!(["stem", "pool", "conv10", "conv2", "Reshape #4"])),
        ("byTimeRising", json!(["Reshape #4", "conv2", "conv10", "pool", "stem"])),
        ("byName", json!(["conv2", "conv10", "pool", "Reshape #4", "stem"])),
        ("byLimit", json!(["conv10", "conv2", "stem", "pool", "Reshape #4"])),
        ("byLimitRising", json!(["pool", "stem", "conv2", "conv10", "Reshape #4"])),
        ("operators", json!(["MaxPool", "Conv", "Reshape"])),
        ("filtered", json!(["Conv"])),
        ("found", json!(["pool"])),
        ("stepsWhenZoomed", json!([1, 5])),
    ] {
        assert_eq!(seen[what], expected, "{what}");
    }
    assert!(seen["tip"].as_str().unwrap().contains("10% of the memory limit"));
}

#[test]
#[ignore = "needs Chromium"]
fn awkward_names_stay_text_in_the_page() {
    let seen = drive(&named(AWKWARD));
    assert_eq!([&seen["heading"], &seen["atFirst"][0], &seen["operators"][0]], [AWKWARD_SHOWN; 3]);
    assert!(seen["tip"].as_str().unwrap().starts_with(AWKWARD_SHOWN));
    assert_eq!(seen["images"], 0);
}

#[test]
#[ignore = "needs Chromium"]
fn a_profile_without_steps_still_draws() {
    let seen = drive(&edited(|saved| saved["steps"] = json!([])).unwrap());
    assert_eq!((&seen["heading"], &seen["atFirst"]), (&json!("small"), &json!([])));
}
