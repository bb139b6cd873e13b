//! Filters laid out for one algorithm.

use std::fmt;

use axlane_simd::Isa;
use axlane_tensor::Storage;
use axlane_threads::Pool;

use crate::error::{Error, volume};
use crate::geometry::Shape;
use crate::{Algorithm, Filter, depthwise, direct, winograd};

/// Below this many values, packing is over before a second thread could help.
const PARALLEL_VALUES: usize = 32 << 10;

/// All that the layout of a packed filter depends on. Plans with equal keys can share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FilterKey {
    pub(crate) algorithm: Algorithm,
    pub(crate) isa: Isa,
    pub(crate) groups: usize,
    pub(crate) group_inputs: usize,
    pub(crate) group_outputs: usize,
    pub(crate) size: [usize; 2],
}

impl FilterKey {
    pub(crate) fn new(shape: &Shape, algorithm: Algorithm, isa: Isa) -> Self {
        let (group_inputs, group_outputs) = (shape.group_inputs(), shape.group_outputs());
        Self { algorithm, isa, groups: shape.groups, group_inputs, group_outputs, size: shape.window.map(|w| w.size) }
    }

    pub(crate) fn taps(&self) -> usize {
        self.size[0] * self.size[1]
    }

    pub(crate) fn out_channels(&self) -> usize {
        self.groups * self.group_outputs
    }
}

/// A filter laid out for the plans that have its [`FilterKey`].
pub struct PackedFilter {
    key: FilterKey,
    storage: Storage,
}

impl PackedFilter {
    /// Packs `filter` for the plans whose [`filter_key`](crate::ConvPlan::filter_key) is `key`.
    ///
    /// # Errors
    /// If the filter or its scale has the wrong length, or memory runs out.
    pub fn new(key: FilterKey, filter: Filter<'_>, pool: &Pool) -> Result<Self, Error> {
        let filter = filter.matrix(key.isa, key.out_channels(), key.group_inputs * key.taps())?;
        let (sizes, pack): (_, fn(&_, &_, &mut _, &_)) = match key.algorithm {
            Algorithm::Direct | Algorithm::Pointwise | Algorithm::Stem => (direct::packed_sizes(&key), direct::pack),
            Algorithm::Depthwise | Algorithm::Grouped => (depthwise::packed_sizes(&key), depthwise::pack),
            Algorithm::Winograd23 | Algorithm::Winograd43 => (winograd::packed_sizes(&key), winograd::pack),
        };
        let len = volume("packed filter", &sizes)?;
        let bytes = len * size_of::<f32>();
        let mut storage = Storage::zeroed(bytes).map_err(|_| Error::OutOfMemory(bytes))?;
        let pool = if len < PARALLEL_VALUES { Pool::serial() } else { pool };
        if pool.threads() > 1 {
            // Every task writes all over the filter, so threads would otherwise queue for the same huge pages.
            pool.first_touch(storage.as_mut_slice());
        }
        if len > 0 {
            pack(&key, &filter, storage.as_mut_slice::<f32>(), pool);
        }
        Ok(Self { key, storage })
    }

    /// The key that the filter was packed for.
    pub fn key(&self) -> FilterKey {
        self.key
    }

    /// The memory that the filter takes.
    pub fn size_in_bytes(&self) -> usize {
        size_of_val(self.values())
    }

    pub(crate) fn values(&self) -> &[f32] {
        self.storage.as_slice()
    }
}

impl fmt::Debug for PackedFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PackedFilter").field(&self.key).finish()
    }
}
