use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use crate::repo::Repo;
use crate::spec::relative_name;
use crate::{Hub, HubError, ModelSpec};

const DEFAULT_FILES: [&str; 3] = ["onnx/model.onnx", "model.onnx", "config.json"];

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
    /// A folder or a bare repository stands for its `onnx/model.onnx`, or else its `model.onnx`, or else the
    /// `config.json` of its checkpoint.
    pub fn open(spec: &ModelSpec, hub: &Hub) -> Result<Self, HubError> {
        Self::open_among(spec, hub, &DEFAULT_FILES)
    }

    /// The same, where a folder stands for the first of `defaults` that it has.
    pub fn open_among(spec: &ModelSpec, hub: &Hub, defaults: &[&str]) -> Result<Self, HubError> {
        match spec {
            ModelSpec::Local(path) => Self::local_among(path, defaults),
            ModelSpec::Hub { repo, revision, file } => {
                // What follows the repository's name is a file or a folder, and only a file's ends in a word.
                let ending =
                    |file: &str| Path::new(file).extension().map(|ending| ending.to_string_lossy().into_owned());
                let is_file =
                    file.as_deref().and_then(ending).is_some_and(|ending| ending.chars().all(char::is_alphabetic));
                let folder = file.as_ref().map_or(String::new(), |folder| format!("{folder}/"));
                let within = defaults.iter().filter(|_| !is_file).map(|name| format!("{folder}{name}"));
                // In this order, since a cache that knows a file to be absent has no room for a folder of its name.
                let files = Vec::from_iter(within.chain(file.clone()));
                let files = Vec::from_iter(files.iter().map(String::as_str));
                let place = ModelSpec::Hub { repo: repo.clone(), revision: revision.clone(), file: None }.to_string();
                let repo = Repo::new(repo, hub);
                let Some((commit, file)) = repo.find_model(revision.as_deref().unwrap_or("main"), &files)? else {
                    let file = format!("{}; check the name, or give the file as {place}/FILE", files.join(" or "));
                    return Err(HubError::FileNotFound { place, file });
                };
                let path = repo.cache.snapshot(&commit).join(file);
                Ok(Self { spec: spec.clone(), path, folders: folders_of(file), remote: Some((repo, commit)) })
            }
        }
    }

    /// Finds the model at a local path, a file or a folder.
    pub fn local(given: &Path) -> Result<Self, HubError> {
        Self::local_among(given, &DEFAULT_FILES)
    }

    fn local_among(given: &Path, defaults: &[&str]) -> Result<Self, HubError> {
        let metadata = fs::metadata(given).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => HubError::NoSuchPath(given.to_owned()),
            _ => HubError::Io { path: given.to_owned(), cause },
        })?;
        let (path, folders) = if metadata.is_dir() {
            let file = defaults.iter().find(|file| given.join(file).is_file()).ok_or_else(|| {
                HubError::FileNotFound { place: given.display().to_string(), file: defaults.join(" or ") }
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

    /// Whether it was named by a path.
    pub fn is_local(&self) -> bool {
        self.remote.is_none()
    }

    /// `MODEL.files`. If a saved model has this folder, all its companions are there.
    pub fn companion_folder(model: &Path) -> PathBuf {
        model.with_added_extension("files")
    }

    /// An optional companion such as `config.json`, from beside the model or one folder up.
    ///
    /// Offline, it is an error if the cache neither holds the file nor knows that there is none.
    pub fn find(&self, name: &str) -> Result<Option<PathBuf>, HubError> {
        let own = [Self::companion_folder(&self.path)];
        let folders = if self.is_local() && own[0].is_dir() { &own[..] } else { &self.folders };
        // In a command, this protection outlasts its guard.
        Ok(self.search(folders, name)?.inspect(|path| drop(axlane_files::protect(path))))
    }

    /// As [`find`](Self::find), for a companion that must exist.
    pub fn require(&self, name: &str) -> Result<PathBuf, HubError> {
        self.find(name)?.ok_or_else(|| self.lacks(format!("{name} beside it or one folder up")))
    }

    /// An external weight file, by the location that the model gives. It ends up at that location from
    /// [`path`](Self::path)'s folder, where a loader expects it.
    pub fn external_data(&self, location: &str) -> Result<PathBuf, HubError> {
        self.search(&self.folders[..1], location)?.ok_or_else(|| self.lacks(format!("weight file {location}")))
    }

    /// The hub's name for the model's repository, unless it is local.
    pub fn repository(&self) -> Option<&str> {
        self.remote.as_ref().map(|(repo, _)| &*repo.name)
    }

    /// A file of another repository on the same hub, or `None` if that is not to be had.
    pub fn in_repository(&self, other: &str, file: &str) -> Result<Option<Self>, HubError> {
        use HubError::{Denied, FileNotFound, Gated, Network, Offline, RepoNotFound};
        let (Some((repo, commit)), Ok(spec)) = (&self.remote, format!("hf:{other}/{file}").parse()) else {
            return Ok(None);
        };
        // No commit of the other repository is known then, so the refusal is recorded with this model's.
        let refusal = format!("@{other}/{file}");
        match Self::open(&spec, &repo.hub) {
            Err(Denied(_) | FileNotFound { .. } | Gated(_) | RepoNotFound(_)) => {
                #[cfg(feature = "download")]
                repo.cache.mark_unserved(commit, &refusal, "");
                Ok(None)
            }
            Err(Network { .. } | Offline { .. }) if repo.cache.unserved_marker(commit, &refusal).is_file() => Ok(None),
            opened => opened.map(Some),
        }
    }

    /// A companion's path as a description shows it.
    pub fn short_name(&self, path: &Path) -> String {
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
        let in_folder = |folder: &PathBuf| folder.join(&name).to_string_lossy().replace('\\', "/");
        let files: Vec<_> = folders.iter().map(in_folder).collect();
        let found = repo.first(commit, &Vec::from_iter(files.iter().map(String::as_str)))?;
        Ok(found.map(|file| repo.cache.snapshot(commit).join(file)))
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
