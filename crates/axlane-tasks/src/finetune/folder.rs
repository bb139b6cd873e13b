//! The files of a run.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use axlane_tensor::files::{Output, Staged};
use axlane_train::{Adapter, Variables};

use super::{Existing, History, Learner, Result};
use crate::companions::Companions;

const CHECKPOINT: &str = "checkpoint.safetensors";
const LOSSES: &str = "losses.csv";
/// In the order that they appear. The others follow from the checkpoint, so they never stand without one.
const FILES: [&str; 4] = [CHECKPOINT, Adapter::CONFIG_FILE, Adapter::WEIGHTS_FILE, LOSSES];

pub(super) struct Folder {
    pub(super) path: PathBuf,
    /// The system releases it however the process ends.
    _lock: Option<File>,
    /// Whether an earlier run's files must go at the first save.
    overwrites: bool,
    /// If it gets a whole model in place of an adapter, the files that go with that.
    companions: Option<Companions>,
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> crate::Error {
    move |cause| axlane_tensor::Error::Write { path: path.to_owned(), cause }.into()
}

impl Folder {
    pub(super) fn open(path: &Path, existing: Existing, companions: Option<Companions>) -> Result<Self> {
        let shown = path.display();
        if path.exists() && !path.is_dir() {
            bail!("{shown} is a file; expected a folder");
        }
        fs::create_dir_all(path).map_err(cannot_write(path))?;
        // Not every system can open or lock a folder.
        let lock = File::open(path).ok();
        if let Some(Err(TryLockError::WouldBlock)) = lock.as_ref().map(File::try_lock) {
            bail!("another run is writing to {shown}");
        }
        // Now, and not after the first steps.
        for file in FILES.map(|name| path.join(name)) {
            Output::new(&file).map_err(cannot_write(&file))?;
        }
        let model = companions.is_some().then_some("config.json");
        match (FILES.into_iter().chain(model).find(|name| path.join(name).exists()), existing) {
            (None, _) | (_, Existing::Overwrite) | (Some(CHECKPOINT), Existing::Resume) => {}
            (Some(CHECKPOINT), _) => {
                bail!("{shown} already holds a run: continue it with --resume, or replace it with --overwrite")
            }
            (Some(name), _) => {
                bail!("{shown} already holds {name}, and no checkpoint to resume from; replace it with --overwrite")
            }
        }
        Ok(Self { path: path.to_owned(), _lock: lock, overwrites: existing == Existing::Overwrite, companions })
    }

    /// The variables and the notes to go on from.
    pub(super) fn checkpoint(folder: &Path) -> Option<Result<(Variables, String)>> {
        let path = Some(folder.join(CHECKPOINT)).filter(|path| path.exists());
        path.map(|path| Ok(Variables::load(&path)?))
    }

    pub(super) fn save(&mut self, variables: &Variables, notes: &str, model: &Learner, losses: &History) -> Result<()> {
        let output = |name: &str| Output::new(&self.path.join(name));
        let replace = || {
            let checkpoint = output(CHECKPOINT)?.stage(&|file| variables.write(file, notes))?;
            let adapter = model.checkpoint().adapter().filter(|_| self.companions.is_none());
            let adapter = adapter.map(|adapter| adapter.stage(&self.path)).transpose()?;
            let losses = output(LOSSES)?.stage(&|file| losses.write_csv(file))?;
            if self.overwrites {
                // Otherwise a kill could leave the old factors beside the new settings.
                FILES[1..].iter().rev().try_for_each(|name| output(name)?.remove())?;
            }
            [checkpoint].into_iter().chain(adapter.into_iter().flatten()).chain([losses]).try_for_each(Staged::commit)
        };
        replace().map_err(cannot_write(&self.path))?;
        self.overwrites = false;
        self.companions.iter().try_for_each(|files| crate::checkpoint::save_with(model.checkpoint(), files, &self.path))
    }

    pub(super) fn add_file(&self, name: &str, content: &[u8]) -> Result<()> {
        if FILES.contains(&name) || Path::new(name).file_name() != Some(name.as_ref()) {
            bail!("expected the plain name of a file that the run does not write itself, found {name:?}");
        }
        let path = self.path.join(name);
        Ok(axlane_tensor::files::write(&path, &|file| file.write_all(content))
            .map_err(axlane_tensor::Error::writing(&path))?)
    }
}
