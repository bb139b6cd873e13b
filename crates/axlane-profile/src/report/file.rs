//! Writing a report so that a reader never sees half of it.

use std::path::Path;

use axlane_files::Output;

use crate::Error;

pub(super) fn write_atomically(path: &Path, text: &str) -> Result<(), Error> {
    let written = Output::new(path).and_then(|output| output.write(&|file| file.write_all(text.as_bytes())));
    written.map_err(|cause| Error::Write { path: path.to_owned(), cause })
}
