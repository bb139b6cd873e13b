//! Filters laid out for one algorithm.

use std::fmt;
use std::sync::OnceLock;

use axlane_simd::Isa;
use axlane_tensor::Storage;
use axlane_threads::Pool;

use crate::error::{Error, volume};
use crate::geometry::Shape;
use crate::winograd::Screened;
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

    /// The key of the same filter for the direct algorithm.
    pub(crate) fn plain(&self) -> Self {
        Self { algorithm: Algorithm::Direct, ..*self }
    }

    pub(crate) fn taps(&self) -> usize {
        self.size[0] * self.size[1]
    }

    pub(crate) fn out_channels(&self) -> usize {
        self.groups * self.group_outputs
    }
}

type Allocate = fn(usize) -> Result<Storage, axlane_tensor::Error>;
type Repack = Box<dyn Fn(FilterKey, &Pool) -> Result<PackedFilter, Error> + Send + Sync>;

/// A filter laid out for the plans that have its [`FilterKey`].
pub struct PackedFilter {
    key: FilterKey,
    storage: Storage,
    /// Only for a filter that was packed for one of Winograd's algorithms, and suits it.
    screened: Option<Screened>,
    /// The filter for the direct algorithm, which computes whatever Winograd's cannot be trusted with.
    plain: OnceLock<Storage>,
    repack: Option<Repack>,
}

impl PackedFilter {
    /// Packs `filter`, on the heap, for the plans whose [`filter_key`](crate::ConvPlan::filter_key) is `key`.
    ///
    /// # Errors
    /// If the filter or its scale has the wrong length, or memory runs out.
    pub fn new(key: FilterKey, filter: Filter<'_>, pool: &Pool) -> Result<Self, Error> {
        let mut packed = Self::pack(key, filter, pool, Storage::transient)?;
        if key.algorithm.is_winograd() {
            packed.plain = Self::pack(key.plain(), filter, pool, Storage::transient)?.storage.into();
        }
        Ok(packed)
    }

    /// As [`new`](Self::new), without the plain copy that Winograd's algorithms fall back on and seldom need. The first
    /// run that does need it calls `repack`, which must pack the same filter for the key that it is given.
    ///
    /// # Errors
    /// As for `new`.
    pub fn lean(
        key: FilterKey,
        filter: Filter<'_>,
        pool: &Pool,
        repack: impl Fn(FilterKey, &Pool) -> Result<Self, Error> + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        Ok(Self { repack: Some(Box::new(repack)), ..Self::pack(key, filter, pool, Storage::zeroed)? })
    }

    fn pack(key: FilterKey, filter: Filter<'_>, pool: &Pool, allocate: Allocate) -> Result<Self, Error> {
        let filter = filter.matrix(key.isa, key.out_channels(), key.group_inputs * key.taps())?;
        let sizes = match key.algorithm {
            Algorithm::Direct | Algorithm::Pointwise | Algorithm::Stem => direct::packed_sizes(&key),
            Algorithm::Depthwise | Algorithm::Grouped => depthwise::packed_sizes(&key),
            Algorithm::Winograd23 | Algorithm::Winograd43 => winograd::packed_sizes(&key),
        };
        let len = volume("packed filter", &sizes)?;
        let bytes = len.saturating_mul(size_of::<f32>());
        let mut storage = allocate(bytes).map_err(|_| Error::OutOfMemory(bytes))?;
        let pool = if len < PARALLEL_VALUES { Pool::serial() } else { pool };
        if pool.threads() > 1 {
            // Every task writes all over the filter, so threads would otherwise queue for the same huge pages.
            pool.first_touch(storage.as_mut_slice());
        }
        let (values, mut screened) = (storage.as_mut_slice::<f32>(), None);
        match key.algorithm {
            _ if len == 0 => {}
            Algorithm::Direct | Algorithm::Pointwise | Algorithm::Stem => direct::pack(&key, &filter, values, pool),
            Algorithm::Depthwise | Algorithm::Grouped => depthwise::pack(&key, &filter, values, pool),
            Algorithm::Winograd23 | Algorithm::Winograd43 => screened = winograd::pack(&key, &filter, values, pool),
        }
        if key.algorithm.is_winograd() && screened.is_none() {
            storage = Storage::default();
        }
        Ok(Self { key, storage, screened, plain: OnceLock::new(), repack: None })
    }

    /// False if it was packed for one of Winograd's algorithms, but is pruned, block-diagonal, whole-numbered or not
    /// finite. A plan then computes every output with the direct algorithm.
    pub fn suits_its_algorithm(&self) -> bool {
        !self.key.algorithm.is_winograd() || self.screened.is_some()
    }

    /// The key that the filter was packed for.
    pub fn key(&self) -> FilterKey {
        self.key
    }

    /// The memory that the filter takes.
    pub fn size_in_bytes(&self) -> usize {
        size_of_val(self.values()) + self.plain.get().map_or(0, |plain| plain.len())
    }

    pub(crate) fn values(&self) -> &[f32] {
        self.storage.as_slice()
    }

    pub(crate) fn screened(&self) -> Option<&Screened> {
        self.screened.as_ref()
    }

    /// The values for the direct algorithm, of a filter that was packed for one of Winograd's.
    pub(crate) fn plain_values(&self, pool: &Pool) -> Result<&[f32], Error> {
        if let (None, Some(repack)) = (self.plain.get(), &self.repack) {
            let plain = Some(repack(self.key.plain(), pool)?).filter(|plain| plain.key == self.key.plain());
            // Another thread may have been first, with the same values.
            let _ = self.plain.set(plain.ok_or(Error::FilterMismatch)?.storage);
        }
        self.plain.get().map(Storage::as_slice).ok_or(Error::FilterMismatch)
    }
}

impl fmt::Debug for PackedFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PackedFilter").field(&self.key).finish()
    }
}

/// Room for `len` packed values of 32 bits.
pub(crate) fn zeroed_words(len: usize) -> Result<Storage, Error> {
    let bytes = len.saturating_mul(size_of::<f32>());
    Storage::zeroed(bytes).map_err(|_| Error::OutOfMemory(bytes))
}
