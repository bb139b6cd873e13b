//! Replacing two files as if they were one.
//!
//! New weights first take a pending name. Renaming the text is the commit, and the weights then take their own name.
//! The text holds its weights' digest, so a reader finds the right ones at every stage.

use std::{
    ffi::OsStr,
    fs, io,
    path::{Path, PathBuf},
};

use axlane_tensor::{SharedBytes, files::Output, safetensors};

use super::{
    node::{Node, decode},
    shown,
    weights::WeightsFile,
    write,
};
use crate::{Error, Program, error::Result};

fn pending(weights: &Path) -> PathBuf {
    weights.with_added_extension("new")
}

pub(super) fn save(program: &Program, path: &Path) -> Result<()> {
    let output = Output::model(path).map_err(Error::new)?;
    let path = output.file().unwrap_or(path);
    let weights_name = weights_name(&output, path);
    let (text, weights) = write::document(program, Some(&weights_name))?;
    let stage_text = || output.stage(&|file| file.write_all(text.as_bytes())).map_err(Error::new);
    if weights.is_empty() {
        return stage_text()?.commit().map_err(Error::new);
    }
    let (part, weights_path) = (output.part(&weights_name).map_err(Error::new)?, path.with_file_name(&weights_name));
    let staged_text = stage_text()?;
    let staged =
        part.stage(&|file| weights.write_to(file)).map_err(|cause| Error::new(cause).at(shown(&weights_path)))?;
    finish_interrupted_save(path, &weights_path)
        .and_then(|()| staged.commit_as(&pending(&weights_path)))
        .and_then(|()| staged_text.commit())
        .and_then(|()| fs::rename(pending(&weights_path), &weights_path))
        .map_err(Error::new)
}

/// The name that the program now at `path` has to itself, or else the first that is free.
fn weights_name(output: &Output, path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.strip_suffix(".json").unwrap_or(&name);
    let numbered = |number: usize| match number {
        0 => format!("{stem}.weights.safetensors"),
        _ => format!("{stem}.{number}.weights.safetensors"),
    };
    // `p` and `p.json` draw on the same names.
    let twins = weights_named_in(&path.with_file_name(if stem == name { format!("{stem}.json") } else { stem.into() }));
    let is_of_this_kind = |own: &String| {
        let number = own.strip_suffix(".weights.safetensors").and_then(|rest| rest.rsplit('.').next()?.parse().ok());
        *own == numbered(0) || number.is_some_and(|number| *own == numbered(number))
    };
    let own = weights_named_in(path).filter(|own| is_of_this_kind(own) && output.part(own).is_ok());
    let free = (0..).map(numbered).filter(|name| path.with_file_name(name).symlink_metadata().is_err());
    own.into_iter().chain(free).find(|name| twins.as_ref() != Some(name)).expect("there is no last number")
}

/// The weights file of the program at `path`, if there is one.
fn weights_named_in(path: &Path) -> Option<String> {
    let bytes = SharedBytes::from_file(path).ok().filter(|bytes| Program::is_json(bytes))?;
    let text = decode(&bytes).ok()?;
    let weights = Node::root(&text).ok()?.object().ok()?.optional("weights")?;
    weights.object().ok()?.optional("file")?.string().ok()
}

/// Frees the pending name if the present text still depends on it.
fn finish_interrupted_save(path: &Path, weights: &Path) -> io::Result<()> {
    let file = safetensors::File::open_ignoring_digest(&pending(weights)).ok();
    let digest = file.as_ref().and_then(|file| file.metadata(safetensors::DIGEST_KEY));
    let in_use = digest.is_some_and(|digest| fs::read_to_string(path).is_ok_and(|text| text.contains(digest)));
    if in_use { fs::rename(pending(weights), weights) } else { Ok(()) }
}

/// Looks beside `program`, and beside its target if it is a link.
pub(super) fn find_weights(program: &Path, name: &str, digest: Option<&str>) -> Result<WeightsFile> {
    ensure!(Path::new(name).file_name() == Some(OsStr::new(name)), "expected a file name alone, found {name:?}");
    WeightsFile::open(&program.with_file_name(name), program, digest).or_else(|error| {
        let beside_target = fs::canonicalize(program).map_err(|_| error.clone())?.with_file_name(name);
        // The final name comes last, in case a save renames the pending file meanwhile.
        let places = digest.map(|_| pending(&beside_target)).into_iter().chain([beside_target]);
        places.into_iter().find_map(|place| WeightsFile::open(&place, program, digest).ok()).ok_or(error)
    })
}
