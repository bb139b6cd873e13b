//! Writing a file so that a reader never sees half of it.

use std::path::Path;

pub use axlane_files::target_of;
use axlane_files::{Fill, Output};

use crate::Error;

/// Writes to an [`Output`], with an error that names `path`.
pub fn write(path: &Path, fill: Fill<'_>) -> Result<(), Error> {
    Output::new(path)
        .and_then(|output| output.write(fill))
        .map_err(|cause| Error::Write { path: path.to_owned(), cause })
}
