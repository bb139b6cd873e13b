use std::fs;

use axlane_profile::Profile;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{SAVED, edited, small};

#[test]
fn version_1_is_written_as_it_was_read() {
    let mut written: Value = serde_json::from_str(&small().to_json()).unwrap();
    assert_eq!((&written["steps"][0]["limit_share"], &written["steps"][1]["bound"]), (&json!(0.5), &json!("memory")));
    assert_eq!(written.as_object_mut().unwrap().remove("advice"), Some(json!(small().advice())));
    for step in written["steps"].as_array_mut().unwrap() {
        step.as_object_mut().unwrap().retain(|key, _| key != "limit_share" && key != "bound");
    }
    assert_eq!(written, serde_json::from_str::<Value>(SAVED).unwrap());
    assert_eq!(serde_json::from_str::<Profile>(SAVED).unwrap(), small());
}

#[test]
fn saving_replaces_the_file_and_leaves_no_other() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("profile.json");
    fs::write(&path, "old").unwrap();
    let reader = fs::File::open(&path).unwrap();
    small().save(&path).unwrap();
    assert_eq!(std::io::read_to_string(reader).unwrap(), "old");
    assert_eq!(Profile::load(&path).unwrap(), small());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);

    let error = small().save_html(folder.path().join("absent/page.html")).unwrap_err().to_string();
    assert!(error.starts_with("cannot write") && error.contains("page.html"), "{error}");
    assert!(small().save_chrome_trace(&folder).is_err());
}

#[cfg(unix)]
#[test]
fn saving_respects_links_and_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = TempDir::new().unwrap();
    let [plain, new, link] = ["plain", "new", "link"].map(|name| folder.path().join(name));
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    fs::write(&plain, "").unwrap();
    small().save(&new).unwrap();
    assert_eq!(mode(&new), mode(&plain));

    fs::set_permissions(&plain, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&plain, &link).unwrap();
    small().save(&link).unwrap();
    assert_eq!((link.is_symlink(), mode(&plain), Profile::load(&plain).unwrap()), (true, 0o640, small()));
}

#[test]
fn a_wrong_file_is_named_with_the_cause() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("wrong.json");
    let error = || Profile::load(&path).unwrap_err().to_string();
    assert!(error().contains("wrong.json") && error().contains("os error 2"), "{}", error());
    for (text, cause) in [
        ("", "empty or cut short"),
        (&SAVED[..400], "empty or cut short"),
        (&small().to_html(), "not JSON"),
        (&small().to_chrome_trace(), "this is a Chrome trace"),
        ("[1]", "expected a saved profile"),
    ] {
        fs::write(&path, text).unwrap();
        assert!(error().contains("wrong.json") && error().contains(cause), "{}", error());
    }
}

#[test]
fn an_inconsistent_profile_is_refused() {
    for (field, value, cause) in [
        ("/version", json!(2), "its version is 2, and this release reads version 1"),
        ("/limit_bytes_per_second", json!(0), "must be above 0"),
        ("/runs/count", json!(0), "count above 0"),
        ("/run_ns", json!(1), "between min_ns and max_ns"),
        ("/steps/3/flops", json!(-1), "step 3: invalid value"),
        ("/steps/2", json!({}), "step 2: missing field"),
        ("/steps/1/start_ns", json!(5), "step 1 starts at 5ns, before"),
        ("/steps/4/time_ns", json!(u64::MAX), "step 4 ends at"),
    ] {
        let error = edited(|saved| *saved.pointer_mut(field).unwrap() = value).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
