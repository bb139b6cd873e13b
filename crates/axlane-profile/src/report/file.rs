//! Writing a report so that a reader never sees half of it.

use std::path::Path;

use crate::Error;

pub(super) fn write_atomically(path: &Path, text: &str) -> Result<(), Error> {
    let written = axlane_files::write(path, &|file| file.write_all(text.as_bytes()));
    written.map_err(|cause| Error::Write { path: path.to_owned(), cause })
}
