//! Packs each weight once per layout, for all of a session's plans and requests.

use std::{
    any::Any,
    collections::HashMap,
    hash::BuildHasher,
    sync::{Arc, Mutex, Weak},
};

use axlane_ir::Constant;

use crate::{context::lock, error::Result};

type Packing = dyn Any + Send + Sync;

/// Every packing that some kernel still holds, by the hash of its sources.
///
/// Sources are told apart by their contents, since each request computes its own copy of a folded weight.
#[derive(Default)]
pub(crate) struct SharedPackings(Mutex<HashMap<u64, Vec<Weak<Packing>>>>);

/// Weights in a kernel's layout.
pub(crate) struct Packed<K, V> {
    key: K,
    pub(crate) weights: V,
    sources: Vec<Constant>,
}

/// One kernel's weights, and the packings that its plans have asked for.
pub(crate) struct Weights<K, V> {
    sources: Vec<Constant>,
    held: Mutex<Vec<Arc<Packed<K, V>>>>,
}

impl<K: PartialEq + Send + Sync + 'static, V: Send + Sync + 'static> Weights<K, V> {
    pub(crate) fn new(sources: Vec<Constant>) -> Self {
        Self { sources, held: Mutex::default() }
    }

    pub(crate) fn sources(&self) -> &[Constant] {
        &self.sources
    }

    /// The packing for `key`, which must settle everything about it but the sources.
    pub(crate) fn packed(
        &self,
        shared: &SharedPackings,
        key: K,
        pack: impl FnOnce(&[Constant], &K) -> Result<V>,
    ) -> Result<Arc<Packed<K, V>>> {
        let mut held = lock(&self.held);
        if let Some(packed) = held.iter().find(|packed| packed.key == key) {
            return Ok(packed.clone());
        }
        let mut shared = lock(&shared.0);
        let hash = shared.hasher().hash_one(&self.sources);
        let known = shared.entry(hash).or_default();
        known.retain(|packing| packing.strong_count() > 0);
        let mut alive = known.iter().filter_map(|packing| packing.upgrade()?.downcast::<Packed<K, V>>().ok());
        let packed = match alive.find(|packed| packed.key == key && packed.sources == self.sources) {
            Some(packed) => packed,
            None => {
                let packed =
                    Arc::new(Packed { weights: pack(&self.sources, &key)?, key, sources: self.sources.clone() });
                known.push(Arc::downgrade(&(packed.clone() as Arc<Packing>)));
                packed
            }
        };
        self.sources.iter().for_each(Constant::release);
        held.push(packed.clone());
        Ok(packed)
    }
}
