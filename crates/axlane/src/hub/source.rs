use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use super::repo::Repo;
use super::spec::relative_name;
use super::{Hub, HubError, ModelSpec};

const DEFAULT_FILES: [&str; 2] = ["onnx/model.onnx", "model.onnx"];

/// A model file on disk, and the way to the files that belong with it.
#[derive(Clone, Debug)]
pub struct ModelSource {
    spec: ModelSpec,
    path: PathBuf,
    /// Where companions may be, the model's own folder first. In a repository, these are relative to its root.
    folders: Vec<PathBuf>,
    /// The repository, and the model's commit: companions come from the same one.
    remote: Option<(Repo, String)>,
}

impl ModelSource {
    /// Finds the model, and downloads it if it is on the hub and not yet cached.
    ///
    /// A folder or a bare repository stands for its `onnx/model.onnx`, or else its `model.onnx`.
    pub fn open(spec: &ModelSpec, hub: &Hub) -> Result<Self, HubError> {
        match spec {
            ModelSpec::Local(path) => Self::local(path),
            ModelSpec::Hub { repo, file } => {
                let repo = Repo::new(repo, hub);
                let named = file.as_deref().map(|file| [file]);
                let (commit, file) = repo.find_model(named.as_ref().map_or(&DEFAULT_FILES[..], |named| named))?;
                let path = repo.cache.snapshot(&commit).join(file);
                Ok(Self { spec: spec.clone(), path, folders: folders_of(file), remote: Some((repo, commit)) })
            }
        }
    }

    /// Finds the model at a local path, a file or a folder.
    pub fn local(given: &Path) -> Result<Self, HubError> {
        let metadata = fs::metadata(given).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => HubError::NoSuchPath(given.to_owned()),
            _ => HubError::Io { path: given.to_owned(), cause },
        })?;
        let (path, folders) = if metadata.is_dir() {
            let file = DEFAULT_FILES.into_iter().find(|file| given.join(file).is_file()).ok_or_else(|| {
                HubError::FileNotFound { place: given.display().to_string(), file: DEFAULT_FILES.join(" or ") }
            })?;
            (given.join(file), folders_of(file).iter().map(|folder| given.join(folder)).collect())
        } else {
            // Links are not resolved: in a hub cache they lead away from the companions, to the blobs.
            let folder = given.parent().unwrap_or(given);
            let above = folder.file_name().and(folder.parent()).map_or_else(|| folder.join(".."), Path::to_owned);
            (given.to_owned(), vec![folder.to_owned(), above])
        };
        Ok(Self { spec: ModelSpec::Local(given.to_owned()), path, folders, remote: None })
    }

    /// The model file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// An optional companion such as `config.json`, from beside the model or one folder up.
    ///
    /// In offline mode, a file that is not cached counts as absent.
    pub fn find(&self, name: &str) -> Result<Option<PathBuf>, HubError> {
        match self.search(&self.folders, name) {
            Err(HubError::Offline { .. }) => Ok(None),
            result => result,
        }
    }

    /// As [`find`](Self::find), for a companion that must exist.
    pub fn require(&self, name: &str) -> Result<PathBuf, HubError> {
        self.search(&self.folders, name)?.ok_or_else(|| self.lacks(format!("{name} beside it or one folder up")))
    }

    /// An external weight file, by the location that the model gives. It ends up at that location from
    /// [`path`](Self::path)'s folder, where a loader expects it.
    pub fn external_data(&self, location: &str) -> Result<PathBuf, HubError> {
        self.search(&self.folders[..1], location)?.ok_or_else(|| self.lacks(format!("weight file {location}")))
    }

    /// A companion's path as a description shows it.
    #[cfg(any(feature = "text", feature = "image"))]
    pub(crate) fn short_name(&self, path: &Path) -> String {
        let inside =
            self.remote.as_ref().and_then(|(repo, commit)| path.strip_prefix(repo.cache.snapshot(commit)).ok());
        inside.unwrap_or(path).display().to_string()
    }

    fn lacks(&self, file: String) -> HubError {
        HubError::FileNotFound { place: format!("the model {self}"), file }
    }

    fn search(&self, folders: &[PathBuf], name: &str) -> Result<Option<PathBuf>, HubError> {
        let name = relative_name(name)?;
        let Some((repo, commit)) = &self.remote else {
            return Ok(folders.iter().map(|folder| folder.join(&name)).find(|path| path.is_file()));
        };
        let files = || folders.iter().map(|folder| folder.join(&name).to_string_lossy().replace('\\', "/"));
        // A cached copy in either folder beats asking the network about the other.
        if let Some(path) = files().map(|file| repo.cache.snapshot(commit).join(file)).find(|path| path.is_file()) {
            return Ok(Some(path));
        }
        files().find_map(|file| repo.find(commit, &file).transpose()).transpose()
    }
}

impl fmt::Display for ModelSource {
    /// The name that the model was opened by.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spec.fmt(f)
    }
}

/// The folder of a relative file, and the one above if there is one.
fn folders_of(file: &str) -> Vec<PathBuf> {
    Path::new(file).ancestors().skip(1).take(2).map(Path::to_owned).collect()
}
