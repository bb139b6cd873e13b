//! Packs each weight once per layout, for all of a session's plans and requests.

use std::{
    any::Any,
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};

use axlane_ir::Constant;

use crate::{context::lock, error::Result};

type Packing = dyn Any + Send + Sync;

/// Each source's address and length, and the address of its order of rows.
type Addresses = Vec<(usize, usize, Option<usize>)>;

/// Every packing that some kernel still holds, by the addresses of its sources.
#[derive(Default)]
pub(crate) struct SharedPackings(Mutex<HashMap<Addresses, Vec<Weak<Packing>>>>);

/// Weights in a kernel's layout.
pub(crate) struct Packed<K, V> {
    key: K,
    pub(crate) weights: V,
    /// Keeps the addresses from being reused.
    _sources: Vec<Constant>,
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

    /// The packing for `key`, which must settle everything about it but the sources' bytes.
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
        let addresses = self.sources.iter().map(|source| {
            let (bytes, places) = (source.stored_bytes(), source.places());
            (bytes.as_ptr().addr(), bytes.len(), places.map(|places| places.as_ptr().addr()))
        });
        let known = shared.entry(addresses.collect()).or_default();
        known.retain(|packing| packing.strong_count() > 0);
        let mut alive = known.iter().filter_map(|packing| packing.upgrade()?.downcast::<Packed<K, V>>().ok());
        let packed = match alive.find(|packed| packed.key == key) {
            Some(packed) => packed,
            None => {
                let packed =
                    Arc::new(Packed { weights: pack(&self.sources, &key)?, key, _sources: self.sources.clone() });
                self.sources.iter().for_each(|source| source.stored_bytes().release());
                known.push(Arc::downgrade(&(packed.clone() as Arc<Packing>)));
                packed
            }
        };
        held.push(packed.clone());
        Ok(packed)
    }
}
