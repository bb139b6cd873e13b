//! Files that are generated and committed.

mod operators;
mod tiles;

use std::{fs, path::Path};

use crate::Result;

type Generator = fn() -> Result<String>;

/// Each file, relative to the workspace's root, with the function that gives its text.
const FILES: &[(&str, Generator)] = &[
    ("docs/reference/operators.md", operators::generate),
    ("crates/axlane-contract/src/micro/tiles.rs", tiles::generate),
];

/// Rewrites the files that are out of date or, with `check`, reports them.
pub(crate) fn run(root: &Path, check: bool) -> Result<()> {
    let mut stale = Vec::new();
    for &(name, generate) in FILES {
        let (path, text) = (root.join(name), generate()?);
        // Git may have checked the file out with Windows line endings.
        if fs::read_to_string(&path).is_ok_and(|old| old.replace("\r\n", "\n") == text) {
            continue;
        }
        if check {
            stale.push(name);
        } else {
            replace(&path, &text).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
            eprintln!("wrote {name}");
        }
    }
    if stale.is_empty() {
        Ok(())
    } else {
        Err(format!("out of date: {}. Run `cargo xtask codegen`.", stale.join(", ")).into())
    }
}

fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let draft = path.with_extension("draft");
    fs::write(&draft, text)?;
    fs::rename(&draft, path)
}
