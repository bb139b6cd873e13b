//! The absolute value.

use axlane_simd::{Bits, Isa, Simd, SimdOp, Vector, stream_fence};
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
        let pairs = (len - head) / (2 * LINE);
        let rest = head + pairs * 2 * LINE;
        // SAFETY: every span ends within `len`, and those that stream start on a line of the target.
        unsafe {
            if head > 0 {
                clear_signs::<S, LINE, false>(simd, source, target, magnitude, 0, 1);
            }
            if stream {
                clear_signs::<S, { 2 * LINE }, true>(simd, source, target, magnitude, head, pairs);
            } else {
                clear_signs::<S, { 2 * LINE }, false>(simd, source, target, magnitude, head, pairs);
            }
            if len - rest > LINE {
                clear_signs::<S, LINE, false>(simd, source, target, magnitude, rest, 1);
            }
            if len > rest {
                clear_signs::<S, LINE, false>(simd, source, target, magnitude, len - LINE, 1);
            }
        }
    }
}

/// Handles `spans` runs of `SPAN` bytes, from byte `start`.
///
/// # Safety
/// Both pointers must be valid that far. To stream, the target must be aligned to a line at `start`.
#[inline(always)]
unsafe fn clear_signs<S: Simd, const SPAN: usize, const STREAM: bool>(
    simd: S,
    source: *const u8,
    target: *mut u8,
    magnitude: &Magnitude,
    start: usize,
    spans: usize,
) {
    let width = size_of::<S::F32>();
    // SAFETY: the masks end within the table's two lines, and the caller vouches for the rest.
    unsafe {
        // An `f64` is wider than a vector of one lane, so odd vectors have a mask of their own.
        let mask = magnitude.as_ptr().add(start % 8);
        let masks = [simd.load_ptr(mask.cast()).to_bits(), simd.load_ptr(mask.add(width % 8).cast()).to_bits()];
        for span in 0..spans {
            for vector in 0..SPAN / width {
                let at = start + span * SPAN + vector * width;
                let result = (simd.load_ptr(source.add(at).cast()).to_bits() & masks[vector % 2]).to_float_bits();
                if STREAM { result.stream_ptr(target.add(at).cast()) } else { result.store_ptr(target.add(at).cast()) }
            }
        }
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
