//! Stores that bypass the cache, which saves reading each line of an output that would not stay there.

use std::ptr;

use axlane_simd::{Isa, Simd, SimdOp, Vector};
use once_cell::sync::Lazy;

/// The bytes of a cache line.
pub(crate) const LINE: usize = 64;

/// Data this small is never streamed, which spares small plans the detection.
const SMALLEST_CACHE: usize = 2 << 20;
const ASSUMED_CACHE: usize = 32 << 20;

/// Whether a kernel that reads and writes `bytes` in all should stream its output. No kernel has the whole cache.
pub(crate) fn exceeds_cache(bytes: usize) -> bool {
    if cfg!(test) { bytes > 4096 } else { bytes > SMALLEST_CACHE && bytes > last_level_cache() / 4 * 3 }
}

pub(crate) fn last_level_cache() -> usize {
    static BYTES: Lazy<usize> = Lazy::new(|| detect_cache().unwrap_or(ASSUMED_CACHE));
    *BYTES
}

/// The largest cache that this core can use. Intel describes caches in leaf 4, and AMD in the same form in 0x8000001d.
#[cfg(target_arch = "x86_64")]
fn detect_cache() -> Option<usize> {
    use std::arch::x86_64::{__cpuid, __cpuid_count};

    [4, 0x8000_001d].into_iter().filter(|&leaf| __cpuid(leaf & 0x8000_0000).eax >= leaf).find_map(|leaf| {
        let caches = (0..8).map(|index| __cpuid_count(leaf, index)).take_while(|cache| cache.eax & 0x1f != 0);
        let bytes = caches.map(|cache| {
            let (ways, partitions, line, sets) =
                (cache.ebx >> 22, cache.ebx >> 12 & 0x3ff, cache.ebx & 0xfff, cache.ecx);
            [ways, partitions, line, sets].into_iter().fold(1usize, |bytes, n| bytes.saturating_mul(n as usize + 1))
        });
        bytes.max()
    })
}

/// Only the x86 levels have streaming stores.
#[cfg(not(target_arch = "x86_64"))]
fn detect_cache() -> Option<usize> {
    Some(usize::MAX)
}

/// Copies `len` bytes, streaming the whole lines among them.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`]. The thread must call `stream_fence` before the target is used again.
pub(crate) unsafe fn stream_copy(isa: Isa, source: *const u8, target: *mut u8, len: usize) {
    let head = target.align_offset(LINE).min(len);
    let end = len - (len - head) % LINE;
    // SAFETY: the three parts lie within `len`, and the middle one is whole lines of the target.
    unsafe {
        ptr::copy_nonoverlapping(source, target, head);
        isa.dispatch(StreamLines { source: source.add(head), target: target.add(head), len: end - head });
        ptr::copy_nonoverlapping(source.add(end), target.add(end), len - end);
    }
}

struct StreamLines {
    source: *const u8,
    target: *mut u8,
    len: usize,
}

impl SimdOp for StreamLines {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        for line in 0..self.len / LINE {
            for vector in 0..LINE / size_of::<S::F32>() {
                let at = line * LINE + vector * size_of::<S::F32>();
                // SAFETY: `stream_copy` passes whole, aligned lines.
                unsafe { simd.load_ptr(self.source.add(at).cast()).stream_ptr(self.target.add(at).cast()) }
            }
        }
    }
}
