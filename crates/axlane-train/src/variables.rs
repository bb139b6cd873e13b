//! Named tensors that threads share.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use axlane_ir::{Assembler, Constant, Copies, Program};
use axlane_tensor::{files, safetensors};
use serde::{Deserialize, Serialize};

use crate::{
    Error,
    copy::{copy_binding, is_bank, widened},
    error::Result,
    resident::{Lent, Resident},
};

const HEADER_KEY: &str = "axlane.variables";
/// Version 1 had no digest.
const VERSION: u64 = 2;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u64,
    trainable: Vec<String>,
    notes: String,
}

/// One entry of a store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Variable {
    /// Its value.
    pub tensor: Constant,
    /// Whether a [`Trainer`](crate::Trainer) changes it.
    pub trainable: bool,
}

/// The variables of a store at one moment. It shares their tensors, which never change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot(BTreeMap<String, Variable>);

impl Snapshot {
    /// The variable with this name.
    pub fn get(&self, name: &str) -> Option<&Variable> {
        self.0.get(name)
    }

    /// The value of a variable that must exist.
    pub fn tensor(&self, name: &str) -> Result<&Constant> {
        self.get(name).map(|variable| &variable.tensor).ok_or_else(|| missing(name))
    }

    /// Every variable, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Variable)> {
        self.0.iter().map(|(name, variable)| (name.as_str(), variable))
    }

    /// Adds a variable, or replaces one of any type.
    pub fn insert(&mut self, name: &str, tensor: Constant, trainable: bool) -> Result<()> {
        self.0.insert(name.to_owned(), Variable { tensor: tensor.resident()?, trainable });
        Ok(())
    }

    /// Gives a variable another value of the same element type and shape.
    pub fn set(&mut self, name: &str, tensor: Constant) -> Result<()> {
        let old = &mut self.0.get_mut(name).ok_or_else(|| missing(name))?.tensor;
        let [expected, found] = [&*old, &tensor].map(|x| format!("{}{:?}", x.dtype(), x.shape()));
        ensure!(expected == found, "the variable {name:?} is {expected}, but the new value is {found}");
        *old = tensor.resident()?;
        Ok(())
    }

    /// Freezes a variable, or thaws it.
    pub fn set_trainable(&mut self, name: &str, trainable: bool) -> Result<()> {
        self.0.get_mut(name).map(|variable| variable.trainable = trainable).ok_or_else(|| missing(name))
    }

    /// Takes a variable out.
    pub fn remove(&mut self, name: &str) -> Option<Variable> {
        self.0.remove(name)
    }
}

fn missing(name: &str) -> Error {
    Error::Invalid(format!("there is no variable {name:?}"))
}

/// A store of named tensors. Clones share it, and any thread may use it.
///
/// A reader sees all of an [update](Self::update) or none of it, and does not wait for one that is being computed.
///
/// A trainer on a device leaves its variables there, and the next reader waits for them. If the device is lost by
/// then, they are missing from what it reads, and saving or updating the store fails.
#[derive(Clone, Debug, Default)]
pub struct Variables {
    shared: Arc<Shared>,
    /// Empty, or ends in a dot.
    prefix: String,
}

#[derive(Debug, Default)]
struct Shared {
    /// Locked only to read or replace the pointer.
    current: Mutex<Arc<Snapshot>>,
    /// Held for a whole update, so that none is lost.
    writer: Mutex<()>,
    /// Locked after `writer`, and before `current`.
    resident: Mutex<Resident>,
}

/// An update that panics has published nothing, so a poisoned lock still guards a whole state.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Variables {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    /// A store in which these banks of `program` are trainable, and start from their stored tensors, as `f32`
    /// if those have fewer bits.
    pub fn from_banks(program: &Program, names: &[&str]) -> Result<Self> {
        let mut banks = Snapshot::default();
        for &name in names {
            let bank = program.bindings().iter().find(|binding| binding.name == name);
            let Some(stored) = bank.and_then(|bank| bank.stored()) else {
                bail!("the program has no bank {name:?} with a stored tensor");
            };
            banks.insert(name, widened(stored)?, true)?;
        }
        Ok(banks.into())
    }

    /// The banks of `program` that are worth training, or those within some `modules`, named as for [`Lora`](crate::Lora).
    ///
    /// That leaves out integers, running statistics, and the lone numbers that exporters store as banks, unless named.
    pub fn weights_of<'a>(program: &'a Program, modules: Option<&[&str]>) -> Result<Vec<&'a str>> {
        let floats = program.bindings().iter().filter_map(|bank| Some((&*bank.name, bank.stored()?)));
        let floats = Vec::from_iter(floats.filter(|(_, stored)| stored.dtype().is_float()));
        let is_weight = |name: &str, stored: &Constant| match name.rsplit('.').next() {
            Some("running_mean" | "running_var") => false,
            Some("weight" | "bias") => true,
            _ => stored.element_count() > 1 || !program.metadata().contains_key("onnx.ir_version"),
        };
        let is_in = |module: &str, &(name, stored): &(&str, &Constant)| {
            name == module || (is_weight(name, stored) && format!(".{name}.").contains(&format!(".{module}.")))
        };
        if let Some(module) =
            modules.into_iter().flatten().find(|module| !floats.iter().any(|bank| is_in(module, bank)))
        {
            let some = Vec::from_iter(floats.iter().rev().take(4).map(|bank| bank.0));
            bail!("the program has no stored weight in {module:?}; its last ones are {some:?}");
        }
        let is_wanted = |bank: &&(&str, &Constant)| match modules {
            Some(modules) => modules.iter().any(|module| is_in(module, bank)),
            None => is_weight(bank.0, bank.1),
        };
        Ok(floats.iter().filter(is_wanted).map(|bank| bank.0).collect())
    }

    /// The part of this store whose names start with `namespace` and a dot. Within it, names lack that start.
    #[must_use]
    pub fn scope(&self, namespace: &str) -> Self {
        Self { shared: self.shared.clone(), prefix: format!("{}{namespace}.", self.prefix) }
    }

    /// The variables as they are now.
    pub fn snapshot(&self) -> Snapshot {
        self.within(&self.readable())
    }

    /// One variable as it is now. To read several that belong together, take a [snapshot](Self::snapshot).
    pub fn get(&self, name: &str) -> Option<Variable> {
        self.readable().get(&format!("{}{name}", self.prefix)).cloned()
    }

    fn within(&self, all: &Snapshot) -> Snapshot {
        Snapshot(
            all.iter().filter_map(|(name, x)| Some((name.strip_prefix(&self.prefix)?.to_owned(), x.clone()))).collect(),
        )
    }

    /// The whole store, with all that a device has changed.
    fn fetched(&self) -> Result<Arc<Snapshot>> {
        let (mut resident, mut current) = (lock(&self.shared.resident), lock(&self.shared.current));
        if !resident.newer.is_empty() {
            *current = resident.over(&current)?.into();
            resident.newer.clear();
        }
        Ok(current.clone())
    }

    /// Leaves out what cannot be fetched, so that no old value passes for a new one.
    fn readable(&self) -> Arc<Snapshot> {
        self.fetched().unwrap_or_else(|_| {
            let (resident, mut rest) = (lock(&self.shared.resident), Snapshot::clone(&lock(&self.shared.current)));
            rest.0.retain(|name, _| !resident.newer.contains(name));
            rest.into()
        })
    }

    /// Takes a turn with the variables as a device holds them.
    pub(crate) fn lend<T>(&self, action: impl FnOnce(&mut Lent<'_>) -> Result<T>) -> Result<T> {
        let (_turn, mut resident) = (lock(&self.shared.writer), lock(&self.shared.resident));
        let stored = self.within(&lock(&self.shared.current));
        action(&mut Lent { resident: &mut resident, prefix: &self.prefix, stored: &stored })
    }

    /// Adds or replaces one variable.
    pub fn insert(&self, name: &str, tensor: Constant, trainable: bool) -> Result<()> {
        self.update(&mut |variables| variables.insert(name, tensor.clone(), trainable))
    }

    /// Calls `change` once on a copy of the variables, and publishes the copy unless it fails.
    ///
    /// Updates take turns, so `change` may read the store but must not update it.
    pub fn update(&self, change: &mut dyn FnMut(&mut Snapshot) -> Result<()>) -> Result<()> {
        let _turn = lock(&self.shared.writer);
        let old = self.fetched()?;
        let mut changed = self.within(&old);
        change(&mut changed)?;
        *lock(&self.shared.resident) = Resident::default();
        let outside = old.0.iter().filter(|(name, _)| !name.starts_with(&self.prefix));
        let inside = changed.0.into_iter().map(|(name, variable)| (format!("{}{name}", self.prefix), variable));
        let all = outside.map(|(name, variable)| (name.clone(), variable.clone())).chain(inside).collect();
        *lock(&self.shared.current) = Arc::new(Snapshot(all));
        Ok(())
    }

    /// A copy of `program` in which each bank that has a variable's name holds that variable's value.
    pub fn store_in(&self, program: &Program) -> Result<Program> {
        let snapshot = self.within(&*self.fetched()?);
        let (mut asm, mut copies) = (Assembler::new(), Copies::new(program));
        asm.metadata_mut().clone_from(program.metadata());
        for binding in program.bindings() {
            let variable = snapshot.get(&binding.name).filter(|_| is_bank(binding));
            copy_binding(&mut asm, &mut copies, binding, variable.map(|variable| variable.tensor.clone()))?;
        }
        program.instructions().iter().try_for_each(|instruction| copies.instruction(&mut asm, instruction))?;
        copies.names(&mut asm)?;
        Ok(copies.finish(asm)?)
    }

    /// Replaces `path` atomically with a safetensors file of one snapshot, its flags and the caller's `notes`.
    pub fn save(&self, path: &Path, notes: &str) -> Result<()> {
        Ok(files::write(path, &|file| self.write(file, notes)).map_err(axlane_tensor::Error::writing(path))?)
    }

    /// Streams what [`save`](Self::save) puts in the file.
    pub fn write(&self, file: &mut dyn Write, notes: &str) -> io::Result<()> {
        let snapshot = self.within(&*self.fetched().map_err(io::Error::other)?);
        let trainable = snapshot.iter().filter(|(_, x)| x.trainable).map(|(name, _)| name.to_owned()).collect();
        let header = Header { version: VERSION, trainable, notes: notes.to_owned() };
        let header = serde_json::to_string(&header)?;
        let tensors: Vec<_> = snapshot.iter().map(|(name, variable)| (name, &variable.tensor)).collect();
        safetensors::write_sealed(file, &tensors, &[(HEADER_KEY, &header)])
    }

    /// The store and the notes that [`save`](Self::save) wrote. A file that does not match its digest is refused.
    pub fn load(path: &Path) -> Result<(Self, String)> {
        let file = safetensors::File::open(path)?;
        let damaged = |cause: &dyn std::fmt::Display| Error::in_file(path, format_args!("not a checkpoint: {cause}"));
        let header = file.metadata(HEADER_KEY).ok_or_else(|| damaged(&format!("its metadata lacks {HEADER_KEY}")))?;
        let header: serde_json::Value = serde_json::from_str(header).map_err(|cause| damaged(&cause))?;
        match header["version"].as_u64() {
            Some(VERSION) if file.metadata(safetensors::DIGEST_KEY).is_none() => {
                return Err(Error::in_file(path, "the checkpoint is damaged: its digest is missing"));
            }
            Some(1..=VERSION) => {}
            _ => {
                let problem = format!("expected a checkpoint of version 1 to {VERSION}, found {}", header["version"]);
                return Err(Error::in_file(path, problem));
            }
        }
        let header = Header::deserialize(header).map_err(|cause| damaged(&cause))?;
        let mut snapshot = Snapshot::default();
        file.names().iter().try_for_each(|name| snapshot.insert(name, file.tensor(name)?, false))?;
        header.trainable.iter().try_for_each(|name| snapshot.set_trainable(name, true)).map_err(|x| damaged(&x))?;
        Ok((snapshot.into(), header.notes))
    }
}

impl From<Snapshot> for Variables {
    fn from(snapshot: Snapshot) -> Self {
        let shared = Shared { current: Mutex::new(Arc::new(snapshot)), ..Shared::default() };
        Self { shared: Arc::new(shared), prefix: String::new() }
    }
}
