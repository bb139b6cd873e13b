//! The profiler through its public interface.

mod browser;
mod events;
mod files;
mod reports;
mod runs;

use axlane_profile::{CountingAllocator, Profile};
use serde_json::{Value, json};

#[global_allocator]
static HEAP: CountingAllocator = CountingAllocator::new();

/// Five steps in 10 ms, on a machine of 100 GFLOP/s and 10 GB/s.
const SAVED: &str = include_str!("../fixtures/version_1.json");
const AWKWARD: &str =
    "</script><!--<script><img src=x onerror=\"document.title='x'\">&amp;\\\u{1b}[2J\r\n\0\u{9b}\u{202e}";
const AWKWARD_SHOWN: &str =
    r#"</script><!--<script><img src=x onerror="document.title='x'">&amp;\\u{1b}[2J\r\n\u{0}\u{9b}\u{202e}"#;

fn small() -> Profile {
    Profile::from_json(SAVED).unwrap()
}

fn edited(edit: impl FnOnce(&mut Value)) -> Result<Profile, axlane_profile::Error> {
    let mut saved: Value = serde_json::from_str(SAVED).unwrap();
    edit(&mut saved);
    Profile::from_json(&saved.to_string())
}

/// The small profile with `name` in every text field of its header and its first two steps.
fn named(name: &str) -> Profile {
    let rename = |saved: &mut Value| {
        (saved["title"], saved["notes"]) = (json!(name), json!({ name: name }));
        for step in 0..2 {
            saved["steps"][step]["nodes"] = json!([name, name]);
            for field in ["operator", "layer", "kernel", "simd"] {
                saved["steps"][step][field] = json!(name);
            }
        }
    };
    edited(rename).unwrap()
}

#[track_caller]
fn assert_inert(text: &str) {
    assert!(!text.contains(|c: char| c != '\n' && c.is_control() || c == '\u{202e}'), "{text:?}");
}
