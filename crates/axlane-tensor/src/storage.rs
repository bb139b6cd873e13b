//! Aligned, zero-initialised memory.

use std::{fmt, ops};

use aligned_vec::{AVec, ConstAlign};
use bytemuck::Pod;
use memmap2::MmapMut;

use crate::Error;

/// The alignment of all storage: a cache line, and the widest vector.
pub const ALIGNMENT: usize = 64;

const HUGE_PAGE: usize = 2 << 20;

/// From here on, a mapping beats the heap: it needs no clearing, and returns to the system when dropped.
const SMALLEST_MAPPING: usize = 256 << 10;

/// Bytes aligned to [`ALIGNMENT`]. Blocks of 2 MB and more are aligned to a huge page, and ask for huge pages.
pub struct Storage(Block);

enum Block {
    Heap(AVec<u8, ConstAlign<ALIGNMENT>>),
    Mapped { map: MmapMut, used: ops::Range<usize> },
}

impl Storage {
    /// Allocates `bytes` zeros. Pages of a large block are placed by the thread that first writes them.
    pub fn zeroed(bytes: usize) -> Result<Self, Error> {
        if bytes < SMALLEST_MAPPING || cfg!(target_family = "wasm") {
            return Self::transient(bytes);
        }
        let slack = if bytes >= HUGE_PAGE { HUGE_PAGE } else { 0 };
        let map = MmapMut::map_anon(bytes.saturating_add(slack)).map_err(|_| Error::OutOfMemory(bytes))?;
        let start = map.as_ptr().align_offset(slack.max(1));
        #[cfg(target_os = "linux")]
        if slack > 0 {
            // Only a hint. Whole pages only, so that the tail does not take 2 MB.
            let _ = map.advise_range(memmap2::Advice::HugePage, start, bytes - bytes % HUGE_PAGE);
        }
        Ok(Self(Block::Mapped { map, used: start..start + bytes }))
    }

    /// Zeros from the heap at any size. A mapping that is made anew for each run would fault in every page each time.
    pub fn transient(bytes: usize) -> Result<Self, Error> {
        let mut heap = AVec::new(ALIGNMENT);
        heap.try_reserve_exact(bytes).map_err(|_| Error::OutOfMemory(bytes))?;
        heap.resize(bytes, 0);
        Ok(Self(Block::Heap(heap)))
    }

    /// A copy of `bytes`.
    pub fn copy_of(bytes: &[u8]) -> Result<Self, Error> {
        let mut storage = Self::zeroed(bytes.len())?;
        storage.copy_from_slice(bytes);
        Ok(storage)
    }

    /// As many whole values of `T` as fit.
    #[inline]
    pub fn as_slice<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(&self[..self.len() - self.len() % size_of::<T>()])
    }

    /// As many whole values of `T` as fit.
    #[inline]
    pub fn as_mut_slice<T: Pod>(&mut self) -> &mut [T] {
        let whole = self.len() - self.len() % size_of::<T>();
        bytemuck::cast_slice_mut(&mut self[..whole])
    }
}

impl Default for Storage {
    fn default() -> Self {
        Self(Block::Heap(AVec::new(ALIGNMENT)))
    }
}

impl ops::Deref for Storage {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Block::Heap(heap) => heap,
            Block::Mapped { map, used } => &map[used.clone()],
        }
    }
}

impl ops::DerefMut for Storage {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Block::Heap(heap) => heap,
            Block::Mapped { map, used } => &mut map[used.clone()],
        }
    }
}

impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Storage({} bytes)", self.len())
    }
}
