//! Variables and an optimiser's state while they are on a device. The store fetches them when it is read.

use std::collections::{BTreeMap, BTreeSet};

use axlane_ir::DType;
use axlane_runtime::Kept;

use crate::{Snapshot, error::Result};

/// By their whole names.
#[derive(Debug, Default)]
pub(crate) struct Resident {
    tensors: BTreeMap<String, Kept>,
    /// Those that the store has not seen yet.
    pub(crate) newer: BTreeSet<String>,
}

impl Resident {
    /// `stored` with the newer values.
    pub(crate) fn over(&self, stored: &Snapshot) -> Result<Snapshot> {
        let mut all = stored.clone();
        for name in &self.newer {
            let trainable = all.get(name).is_some_and(|variable| variable.trainable);
            all.insert(name, self.tensors[name].tensor()?.view().to_tensor()?.into(), trainable)?;
        }
        Ok(all)
    }
}

/// A trainer's hold on them, within its store's scope.
pub(crate) struct Lent<'a> {
    pub(crate) resident: &'a mut Resident,
    pub(crate) prefix: &'a str,
    /// Its values may be old.
    pub(crate) stored: &'a Snapshot,
}

impl Lent<'_> {
    pub(crate) fn get(&self, name: &str) -> Option<&Kept> {
        self.resident.tensors.get(&format!("{}{name}", self.prefix))
    }

    /// Takes a variable from the store if it is not here. One that the store lacks may start as `zeros` of a shape.
    pub(crate) fn load(&mut self, name: &str, zeros: Option<&[usize]>) -> Result<&Kept> {
        let whole = format!("{}{name}", self.prefix);
        if !self.resident.tensors.contains_key(&whole) {
            let kept = match zeros.filter(|_| self.stored.get(name).is_none()) {
                Some(shape) => Kept::zeros(DType::F32, shape)?,
                None => self.stored.tensor(name)?.to_tensor()?.into(),
            };
            self.resident.tensors.insert(whole.clone(), kept);
        }
        Ok(&self.resident.tensors[&whole])
    }

    /// These variables, which have been loaded, in any order.
    pub(crate) fn among<'a>(&'a mut self, names: &'a [String]) -> impl Iterator<Item = (&'a str, &'a mut Kept)> {
        let (wanted, prefix) = (BTreeSet::from_iter(names.iter().map(String::as_str)), self.prefix);
        self.resident
            .tensors
            .iter_mut()
            .filter_map(move |(name, kept)| Some((*wanted.get(name.strip_prefix(prefix)?)?, kept)))
    }

    pub(crate) fn replace(&mut self, name: &str, kept: Kept) {
        let whole = format!("{}{name}", self.prefix);
        self.resident.newer.insert(whole.clone());
        self.resident.tensors.insert(whole, kept);
    }
}
