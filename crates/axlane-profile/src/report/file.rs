//! Writing a report so that a reader never sees half of it.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use crate::Error;

pub(super) fn write_atomically(path: &Path, text: &str) -> Result<(), Error> {
    replace(path, text).map_err(|cause| Error::Write { path: path.to_owned(), cause })
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        // A pipe or a device is written to, never replaced.
        return fs::write(path, text);
    }
    // Resolving links updates their target and keeps the link.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    // Unlike the default for temporary files, `create_new` leaves permissions to the umask.
    let mut file =
        tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), |path| fs::File::create_new(path))?;
    if let Some(existing) = existing {
        file.as_file().set_permissions(existing.permissions())?;
    }
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    Ok(())
}
