//! What saving does to the files that are there.
#![cfg(unix)]

use std::{
    fs, io,
    os::{
        fd::AsRawFd,
        unix::fs::{PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use axlane_files::{Output, protect, protect_part};
use tempfile::TempDir;

fn scratch<const N: usize>(names: [&str; N]) -> (TempDir, [PathBuf; N]) {
    let folder = tempfile::tempdir().unwrap();
    let paths = names.map(|name| folder.path().join(name));
    (folder, paths)
}

fn save(path: &Path, text: &str) -> io::Result<()> {
    Output::new(path)?.write(&|file| file.write_all(text.as_bytes()))
}

fn text(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn links_are_followed_even_to_nothing() {
    let (_folder, [file, first, second, looped]) = scratch(["file", "first", "second", "loop"]);
    symlink("second", &first).and(symlink("file", &second)).and(symlink("loop", &looped)).unwrap();
    for content in ["made", "replaced"] {
        save(&first, content).unwrap();
        assert!(first.is_symlink() && second.is_symlink() && text(&file) == content);
    }
    assert!(save(&looped, "").unwrap_err().to_string().contains("loop"));
}

#[test]
fn any_name_of_a_file_will_do_and_none_of_a_folder() {
    let (folder, [long, slashed]) = scratch([&format!("a{}", "é".repeat(127)), "new/"]);
    save(&long, "whole").unwrap();
    assert_eq!(text(&long), "whole");
    for path in [folder.path(), &slashed] {
        assert!(save(path, "").unwrap_err().to_string().contains("it is a folder"));
    }
}

#[test]
fn an_open_file_is_added_to() {
    let (_folder, [log]) = scratch(["log"]);
    fs::write(&log, "before, ").unwrap();
    let open = fs::File::options().append(true).open(&log).unwrap();
    save(format!("/dev/fd/{}", open.as_raw_fd()).as_ref(), "after").unwrap();
    assert_eq!(text(&log), "before, after");
}

#[test]
fn permissions_stay_and_pass_to_a_new_part() {
    let (_folder, [plain, model, part]) = scratch(["plain", "model", "part"]);
    fs::write(&plain, "").and(save(&model, "")).unwrap();
    assert_eq!(mode(&model), mode(&plain));
    fs::set_permissions(&model, fs::Permissions::from_mode(0o640)).and(save(&model, "")).unwrap();
    Output::model(&model).unwrap().part("part").unwrap().write(&|_| Ok(())).unwrap();
    assert_eq!([mode(&model), mode(&part)], [0o640; 2]);
}

#[test]
fn an_input_is_refused_under_every_name() {
    let (_folder, [input, soft, hard]) = scratch(["input", "soft", "hard"]);
    fs::write(&input, "kept").and(symlink(&input, &soft)).and(fs::hard_link(&input, &hard)).unwrap();
    let protection = protect(&soft);
    for path in [&input, &soft, &hard] {
        assert!(save(path, "").unwrap_err().to_string().contains("would destroy the input"));
        assert!(Output::model(path).is_err());
    }
    drop(protection);
    save(&hard, "new").unwrap();
    assert_eq!(text(&input), "kept");
}

#[test]
fn only_a_model_in_its_place_replaces_a_model_and_its_parts() {
    let (_folder, [model, part, other]) = scratch(["model", "part", "other"]);
    fs::write(&model, "").and(fs::write(&part, "")).unwrap();
    let _protection = protect_part(&part, &model);
    assert!(Output::new(&model).unwrap_err().to_string().contains("destroy the model"));
    assert!(Output::model(&part).unwrap_err().to_string().contains("destroy the weights of"));
    assert!(Output::model(&other).unwrap().part("part").is_err());
    assert!(Output::model(&model).unwrap().part("part").is_ok());
}

#[cfg(target_os = "linux")]
#[test]
fn a_draft_has_no_name_and_one_that_was_left_is_cleared() {
    let (folder, [file, left]) = scratch(["file", "file.axlane-draft"]);
    let count = || folder.path().read_dir().unwrap().count();
    let staged = Output::new(&file).unwrap().stage(&|file| file.write_all(b"whole")).unwrap();
    assert_eq!(count(), 0);
    fs::write(&left, "half").and(staged.commit()).unwrap();
    assert_eq!((text(&file), count()), ("whole".into(), 1));
}
