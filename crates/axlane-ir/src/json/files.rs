//! Replacing two files as if they were one.
//!
//! New weights first take a pending name. Renaming the text is the commit, and the weights then take their own name.
//! The text holds its weights' digest, so a reader finds the right ones at every stage.

use std::{
    ffi::OsStr,
    fs, io,
    path::{Path, PathBuf},
};

use axlane_tensor::atomic::{self, Staged};

use super::{shown, weights::WeightsFile, write};
use crate::{Error, Program, error::Result};

fn pending(weights: &Path) -> PathBuf {
    weights.with_added_extension("new")
}

pub(super) fn save(program: &Program, path: &Path) -> Result<()> {
    let path = atomic::target_of(path).map_err(Error::new)?;
    let Some((folder, name)) = path.parent().zip(path.file_name()) else { bail!("it is a folder") };
    let name = name.to_string_lossy();
    let weights_name = format!("{}.weights.safetensors", name.strip_suffix(".json").unwrap_or(&name));
    let weights_path = folder.join(&weights_name);

    let (text, weights) = write::document(program, Some(&weights_name))?;
    let staged_text = Staged::new(&path, &|file| file.write_all(text.as_bytes())).map_err(Error::new)?;
    if weights.is_empty() {
        return staged_text.commit(&path).map_err(Error::new);
    }
    let staged = Staged::new(&weights_path, &|file| weights.write_to(file))
        .map_err(|cause| Error::new(cause).at(shown(&weights_path)))?;
    finish_interrupted_save(&path, &weights_path)
        .and_then(|()| staged.commit(&pending(&weights_path)))
        .and_then(|()| staged_text.commit(&path))
        .and_then(|()| fs::rename(pending(&weights_path), &weights_path))
        .map_err(Error::new)
}

/// Frees the pending name if the present text still depends on it.
fn finish_interrupted_save(path: &Path, weights: &Path) -> io::Result<()> {
    let digest = WeightsFile::open(&pending(weights), None).ok().and_then(|file| file.digest);
    let in_use = digest.is_some_and(|digest| fs::read_to_string(path).is_ok_and(|text| text.contains(&digest)));
    if in_use { fs::rename(pending(weights), weights) } else { Ok(()) }
}

/// Looks beside `program`, and beside its target if it is a link.
pub(super) fn find_weights(program: &Path, name: &str, digest: Option<&str>) -> Result<WeightsFile> {
    ensure!(Path::new(name).file_name() == Some(OsStr::new(name)), "expected a file name alone, found {name:?}");
    WeightsFile::open(&program.with_file_name(name), digest).or_else(|error| {
        let beside_target = fs::canonicalize(program).map_err(|_| error.clone())?.with_file_name(name);
        // The final name comes last, in case a save renames the pending file meanwhile.
        let places = digest.map(|_| pending(&beside_target)).into_iter().chain([beside_target]);
        places.into_iter().find_map(|place| WeightsFile::open(&place, digest).ok()).ok_or(error)
    })
}
