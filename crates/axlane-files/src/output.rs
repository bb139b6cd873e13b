//! A place to save to.

use std::{
    fs::{self, File, Metadata},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use crate::{
    draft::Draft,
    inputs,
    links::{is_descriptor, target_of},
};

/// Writes a file's contents.
pub type Fill<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

/// Replaces `path` with what `fill` writes, or leaves it as it was.
pub fn write(path: &Path, fill: Fill<'_>) -> io::Result<()> {
    Output::new(path)?.write(fill)
}

/// A file or a stream that may be written: it is no folder, and no protected input.
#[derive(Debug)]
pub struct Output {
    target: PathBuf,
    is_stream: bool,
    /// The file whose owner and permissions the new one takes.
    like: Option<Metadata>,
}

impl Output {
    /// The file or stream that `path` leads to.
    pub fn new(path: &Path) -> io::Result<Self> {
        Self::at(file_target_of(path)?, None)
    }

    /// The same for a model, which may take the place of one that is loaded.
    pub fn model(path: &Path) -> io::Result<Self> {
        let target = file_target_of(path)?;
        // A stream would be added to the model.
        let replaced = (!is_descriptor(&target)).then(|| target.clone());
        Self::at(target, replaced.as_deref())
    }

    /// A file beside this model that belongs to it. If new, it is as private as the model.
    ///
    /// A link of that name is replaced and not followed, since other models may share what it leads to.
    pub fn part(&self, name: impl AsRef<Path>) -> io::Result<Self> {
        let model =
            self.file().ok_or_else(|| io::Error::other("it has weights beside it, so it must be a regular file"))?;
        let part = Self::at(model.with_file_name(name.as_ref()), Some(model))?;
        if part.is_stream {
            return Err(io::Error::other(format!("{} is not a regular file", part.target.display())));
        }
        Ok(Self { like: part.like.or_else(|| self.like.clone()), ..part })
    }

    fn at(target: PathBuf, saved_model: Option<&Path>) -> io::Result<Self> {
        let existing = target.metadata().ok();
        if existing.as_ref().is_some_and(Metadata::is_dir) {
            return Err(not_a_file());
        }
        inputs::check(&target, saved_model)?;
        let is_stream = is_descriptor(&target) || existing.as_ref().is_some_and(|existing| !existing.is_file());
        Ok(Self { target, is_stream, like: existing })
    }

    /// Gives the new file the owner and the permissions of `other`, whose contents it takes over.
    #[must_use]
    pub fn like(self, other: &Path) -> Self {
        Self { like: other.metadata().ok().or(self.like), ..self }
    }

    /// The absolute path that is replaced, or `None` for a stream.
    pub fn file(&self) -> Option<&Path> {
        (!self.is_stream).then_some(&self.target)
    }

    /// Replaces the file with what `fill` writes, or leaves it as it was.
    pub fn write(&self, fill: Fill<'_>) -> io::Result<()> {
        self.stage(fill)?.commit()
    }

    /// Writes the new contents without replacing the old yet. A stream gets them at once.
    pub fn stage(&self, fill: Fill<'_>) -> io::Result<Staged> {
        let target = self.target.clone();
        if self.is_stream {
            fill_buffered(&open_stream(&target)?, fill)?;
            return Ok(Staged { draft: None, target });
        }
        let draft = Draft::new(&target, if self.like.is_some() { 0o600 } else { 0o666 })?;
        self.like.iter().try_for_each(|like| copy_access(like, &draft.file))?;
        fill_buffered(&draft.file, fill)?;
        draft.file.sync_all()?;
        Ok(Staged { draft: Some(draft), target })
    }

    /// Deletes the file, if there is one.
    pub fn remove(&self) -> io::Result<()> {
        match self.file().map(fs::remove_file) {
            Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }
}

/// Complete contents, which vanish unless they are committed.
#[derive(Debug)]
pub struct Staged {
    draft: Option<Draft>,
    target: PathBuf,
}

impl Staged {
    /// Replaces the file.
    pub fn commit(self) -> io::Result<()> {
        self.draft.map_or(Ok(()), |draft| draft.rename(&self.target))
    }

    /// Puts the contents at another path in the same folder.
    pub fn commit_as(self, path: &Path) -> io::Result<()> {
        Self { target: path.to_owned(), ..self }.commit()
    }
}

fn not_a_file() -> io::Error {
    io::Error::other("it is a folder, not a regular file")
}

fn file_target_of(path: &Path) -> io::Result<PathBuf> {
    if path.to_string_lossy().ends_with(std::path::is_separator) { Err(not_a_file()) } else { target_of(path) }
}

fn fill_buffered(file: &File, fill: Fill<'_>) -> io::Result<()> {
    let mut buffer = BufWriter::new(file);
    fill(&mut buffer)?;
    buffer.flush()
}

fn open_stream(target: &Path) -> io::Result<File> {
    // Opened anew, a standard stream would have a second position, and what is printed later would overwrite this.
    #[cfg(unix)]
    {
        use std::os::fd::AsFd;
        let is = |path: &str| target_of(path.as_ref()).is_ok_and(|standard| standard == target);
        if is("/dev/stdout") {
            io::stdout().flush()?;
            return Ok(io::stdout().as_fd().try_clone_to_owned()?.into());
        } else if is("/dev/stderr") {
            return Ok(io::stderr().as_fd().try_clone_to_owned()?.into());
        }
    }
    File::options().append(true).open(target)
}

#[cfg(unix)]
fn copy_access(from: &Metadata, to: &File) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
    let has_group =
        fchown(to, Some(from.uid()), Some(from.gid())).or_else(|_| fchown(to, None, Some(from.gid()))).is_ok();
    // Another group than the old one gets no more than everybody does.
    let allowed = if has_group { 0o777 } else { 0o707 | (from.mode() & 0o007) << 3 };
    to.set_permissions(fs::Permissions::from_mode(from.mode() & allowed))
}

#[cfg(not(unix))]
fn copy_access(from: &Metadata, to: &File) -> io::Result<()> {
    to.set_permissions(from.permissions())
}
