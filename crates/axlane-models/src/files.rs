//! Finding a model's files.

use std::path::{Path, PathBuf};

use serde_json::Map;

use crate::{
    Fields,
    error::{Error, Result},
};

/// Gives the path of a model's file with this name, downloading it if need be, or `None` if the model has none.
pub type Finder<'a> = dyn Fn(&str) -> Result<Option<PathBuf>, Box<dyn std::error::Error + Send + Sync>> + 'a;

/// A model's files.
pub struct Files<'a> {
    model: String,
    finder: Box<Finder<'a>>,
}

impl<'a> Files<'a> {
    /// Those that `finder` gives. Errors call the model `name`.
    pub fn new(name: &str, finder: &'a Finder<'a>) -> Self {
        Self { model: name.to_owned(), finder: Box::new(finder) }
    }

    /// Those in a folder.
    pub fn in_folder(folder: &'a Path) -> Self {
        let finder = move |name: &str| Ok(Some(folder.join(name)).filter(|path| path.is_file()));
        Self { model: folder.display().to_string(), finder: Box::new(finder) }
    }

    /// The file with this name, if there is one.
    pub fn find(&self, name: &str) -> Result<Option<PathBuf>> {
        (self.finder)(name).map_err(Error::Find)
    }

    /// A file that must exist.
    pub fn require(&self, name: &str) -> Result<PathBuf> {
        self.find(name)?.ok_or_else(|| self.lacks(name))
    }

    pub(crate) fn lacks(&self, file: &str) -> Error {
        Error::MissingFile { model: self.model.clone(), file: file.to_owned() }
    }

    /// An optional file of settings, which is empty if there is none.
    pub fn settings(&self, name: &str) -> Result<Fields> {
        self.find(name)?.map_or_else(|| Ok(Fields::new(name.as_ref(), Map::new())), |path| Fields::read(&path))
    }
}
