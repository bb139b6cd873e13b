//! The absolute value.

use axlane_simd::{Bits, Isa, Simd, SimdOp, Vector, prefetch, stream_fence};
use axlane_tensor::DType;
use axlane_threads::Pool;

use crate::Error;
use crate::stream::{LINE, exceeds_cache, stream_copy};
use crate::tasks::{BYTE_NANOS, for_each_piece, task_len};
use crate::walk::element_count;

/// For each byte of two lines of floats, the bits that are not a sign.
type Magnitude = [u8; 2 * LINE];

const fn magnitude(size: usize) -> Magnitude {
    let mut mask = [0xff; 2 * LINE];
    let mut sign = if cfg!(target_endian = "little") { size - 1 } else { 0 };
    while sign < mask.len() {
        mask[sign] = 0x7f;
        sign += size;
    }
    mask
}

/// The absolute value of dense signed integers or floats.
///
/// The most negative integer is its own absolute value. A float loses its sign bit and nothing else, even if it is NaN.
#[derive(Clone, Debug)]
pub struct Abs {
    dtype: DType,
    magnitude: Option<&'static Magnitude>,
    bytes: usize,
    task_bytes: usize,
    stream: bool,
    isa: Isa,
}

impl Abs {
    /// Plans for `len` elements.
    ///
    /// # Errors
    /// If `dtype` has no sign.
    pub fn new(dtype: DType, len: usize, isa: Isa) -> Result<Self, Error> {
        let magnitude = match dtype {
            DType::F16 | DType::BF16 => Some(const { &magnitude(2) }),
            DType::F32 => Some(const { &magnitude(4) }),
            DType::F64 => Some(const { &magnitude(8) }),
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => None,
            _ => return Err(Error::ElementType { kernel: "abs", expected: "signed integers and floats", dtype }),
        };
        let bytes = element_count(&[len])? * dtype.size();
        let task_bytes = task_len(bytes, 2.0 * BYTE_NANOS, LINE);
        Ok(Self { dtype, magnitude, bytes, task_bytes, stream: exceeds_cache(2 * bytes), isa })
    }

    /// The operation, type and level, such as `abs_f32_avx2`.
    pub fn kernel_name(&self) -> String {
        format!("abs_{}_{}", self.dtype, self.isa)
    }

    /// Takes the elements as bytes, of any alignment.
    ///
    /// # Panics
    /// If either slice is not of the planned length.
    pub fn run(&self, input: &[u8], output: &mut [u8], pool: &Pool) {
        assert!(input.len() == self.bytes && output.len() == self.bytes, "abs was planned for {} bytes", self.bytes);
        for_each_piece(pool, output, self.task_bytes, |start, output| {
            let input = &input[start..start + output.len()];
            match self.magnitude {
                Some(magnitude) => self.isa.dispatch(ClearSigns { input, output, magnitude, stream: self.stream }),
                None if self.stream => self.stream_integers(input, output),
                None => self.isa.dispatch(Integers { size: self.dtype.size(), input, output }),
            }
            if self.stream {
                stream_fence();
            }
        });
    }

    fn stream_integers(&self, input: &[u8], output: &mut [u8]) {
        const STAGE: usize = 1024;
        let mut stage = [0; STAGE];
        for (input, output) in input.chunks(STAGE).zip(output.chunks_mut(STAGE)) {
            self.isa.dispatch(Integers { size: self.dtype.size(), input, output: &mut stage });
            // SAFETY: the stage is at least as long as the piece, and `run` fences.
            unsafe { stream_copy(self.isa, stage.as_ptr(), output.as_mut_ptr(), output.len()) }
        }
    }
}

struct ClearSigns<'a> {
    input: &'a [u8],
    output: &'a mut [u8],
    magnitude: &'static Magnitude,
    stream: bool,
}

impl SimdOp for ClearSigns<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { input, output, magnitude, stream } = self;
        let len = output.len().min(input.len());
        if len < LINE {
            for ((output, input), mask) in output.iter_mut().zip(input).zip(magnitude) {
                *output = input & mask;
            }
            return;
        }
        let (source, target) = (input.as_ptr(), output.as_mut_ptr());
        // Stores are aligned, since a split store costs more than a split load. The two ends overlap the middle.
        let head = target.align_offset(LINE).min(len);
        let span = Span { simd, source, target, magnitude };
        // SAFETY: every line ends within `len`, and those that stream are lines of the target.
        unsafe {
            if head > 0 {
                span.clear_line(0);
            }
            let mut at =
                if stream { span.clear_groups::<true>(head, len) } else { span.clear_groups::<false>(head, len) };
            while at < len {
                span.clear_line(at.min(len - LINE));
                at += LINE;
            }
        }
    }
}

struct Span<'a, S> {
    simd: S,
    source: *const u8,
    target: *mut u8,
    magnitude: &'a Magnitude,
}

/// The methods take offsets in bytes, and need both pointers to be valid for the bytes that they handle.
impl<S: Simd> Span<'_, S> {
    const WIDTH: usize = size_of::<S::F32>();

    /// The masks of even and odd vectors from `start`. They differ where an `f64` is wider than a vector.
    #[inline(always)]
    fn masks(&self, start: usize) -> [S::F32; 2] {
        let mask = self.magnitude[start % 8..].as_ptr();
        // SAFETY: a vector is at most a line, so both end within the table's two lines.
        unsafe { [self.simd.load_ptr(mask.cast()), self.simd.load_ptr(mask.add(Self::WIDTH % 8).cast())] }
    }

    #[inline(always)]
    unsafe fn load(&self, at: usize, mask: S::F32) -> S::F32 {
        // SAFETY: the caller vouches for the vector.
        (unsafe { self.simd.load_ptr(self.source.add(at).cast()) }.to_bits() & mask.to_bits()).to_float_bits()
    }

    #[inline(always)]
    unsafe fn clear_line(&self, start: usize) {
        let masks = self.masks(start);
        for vector in 0..LINE / Self::WIDTH {
            let at = start + vector * Self::WIDTH;
            // SAFETY: the caller vouches for the line.
            unsafe { self.load(at, masks[vector % 2]).store_ptr(self.target.add(at).cast()) }
        }
    }

    /// Handles whole groups of vectors between `start`, where the target is aligned, and `end`. Says where it stopped.
    ///
    /// A group is loaded before any of it is stored. A load waits for a recent store to the same place in another
    /// page, which is where the next load falls when the output lies just ahead of the input within a page.
    #[inline(always)]
    unsafe fn clear_groups<const STREAM: bool>(&self, mut start: usize, end: usize) -> usize {
        const GROUP: usize = 8;
        // The hardware's prefetcher stops at each page.
        const AHEAD: usize = 1024;
        let masks = self.masks(start);
        while start + GROUP * Self::WIDTH <= end {
            for line in 0..if STREAM { GROUP * Self::WIDTH / LINE } else { 0 } {
                prefetch(self.source.wrapping_add(start + AHEAD + line * LINE));
            }
            let mut vectors = [masks[0]; GROUP];
            // SAFETY: the group ends within `end`, and is aligned as `start` was.
            unsafe {
                for (index, vector) in vectors.iter_mut().enumerate() {
                    *vector = self.load(start + index * Self::WIDTH, masks[index % 2]);
                }
                for (index, vector) in vectors.iter().enumerate() {
                    let target = self.target.add(start + index * Self::WIDTH).cast();
                    if STREAM { vector.stream_ptr(target) } else { vector.store_ptr(target) }
                }
            }
            start += GROUP * Self::WIDTH;
        }
        start
    }
}

/// Plain loops, which the compiler vectorises for the level that they are inlined into.
struct Integers<'a> {
    size: usize,
    input: &'a [u8],
    output: &'a mut [u8],
}

impl SimdOp for Integers<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        macro_rules! each {
            ($integer:ty) => {
                for (output, input) in self.output.as_chunks_mut().0.iter_mut().zip(self.input.as_chunks().0) {
                    *output = <$integer>::from_ne_bytes(*input).wrapping_abs().to_ne_bytes();
                }
            };
        }
        match self.size {
            1 => each!(i8),
            2 => each!(i16),
            4 => each!(i32),
            _ => each!(i64),
        }
    }
}
