//! The encodings of ONNX's quantised weights: codes alone, whose scales lie apart.

use std::array;

use crate::{DType, Encoding, Group};

/// bitsandbytes' quantiles of the normal distribution.
const NF4: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

/// bitsandbytes' 4-bit floats without their sign, in twelfths.
const FP4_TWELFTHS: [f32; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];

impl Encoding {
    /// Whether a row is only codes, which a constant may be [given scales](crate::Constant::scaled) for.
    #[inline]
    pub const fn is_bare(self) -> bool {
        self.code_type().is_some() || matches!(self, Self::Nf4 | Self::Fp4)
    }

    /// The type of a bare integer encoding's codes.
    #[inline]
    pub const fn code_type(self) -> Option<DType> {
        match self {
            Self::Int2 => Some(DType::I2),
            Self::Uint2 => Some(DType::U2),
            Self::Int4 => Some(DType::I4),
            Self::Uint4 => Some(DType::U4),
            Self::Int8 => Some(DType::I8),
            Self::Uint8 => Some(DType::U8),
            _ => None,
        }
    }

    /// The encoding whose [codes](Self::code_type) have this type.
    pub fn of_codes(dtype: DType) -> Option<Self> {
        Self::ALL.iter().copied().find(|encoding| encoding.code_type() == Some(dtype))
    }

    /// The zero point of scaled codes that are given none: the middle of an unsigned range.
    #[inline]
    pub const fn usual_zero_point(self) -> u8 {
        match self {
            Self::Uint2 | Self::Uint4 | Self::Uint8 => 1 << (8 / self.block_len() - 1),
            _ => 0,
        }
    }

    pub(crate) fn decode_bare(self, bytes: &[u8], first: usize, out: &mut [f32]) {
        let unsigned = |code: u8| f32::from(code);
        let signed = |bits: u32| move |code: u8| f32::from((code << (8 - bits)) as i8 >> (8 - bits));
        match self {
            Self::Int2 => spread::<4, false>(bytes, first, out, signed(2)),
            Self::Uint2 => spread::<4, false>(bytes, first, out, unsigned),
            Self::Int4 => spread::<2, false>(bytes, first, out, signed(4)),
            Self::Uint4 => spread::<2, false>(bytes, first, out, unsigned),
            Self::Int8 => spread::<1, false>(bytes, first, out, signed(8)),
            Self::Uint8 => spread::<1, false>(bytes, first, out, unsigned),
            Self::Nf4 => spread::<2, true>(bytes, first, out, |code| NF4[usize::from(code)]),
            _ => {
                let levels: [f32; 16] =
                    array::from_fn(|code| FP4_TWELFTHS[code % 8] / if code > 8 { -12.0 } else { 12.0 });
                spread::<2, true>(bytes, first, out, |code| levels[usize::from(code)]);
            }
        }
    }

    /// A group of a bare integer encoding, in the form that [`levels`](Self::levels) describes.
    #[inline(always)]
    pub(crate) fn bare_codes(self, bytes: &[u8], index: usize) -> [u8; Group::LEN] {
        let (per_byte, bits) = (self.block_len(), 8 / self.block_len());
        let bytes = &bytes[index * Group::LEN / per_byte..][..Group::LEN / per_byte];
        let flipped = if matches!(self, Self::Int2 | Self::Int4 | Self::Uint8) { 1 << (bits - 1) } else { 0 };
        let mut codes = [0; Group::LEN];
        for (codes, byte) in codes.chunks_exact_mut(per_byte).zip(bytes) {
            for (place, code) in codes.iter_mut().enumerate() {
                *code = (byte >> (place * bits) & u8::MAX >> (8 - bits)) ^ flipped;
            }
        }
        codes
    }
}

/// Fills `out` with the values of the codes from `first` on, of which a byte holds `N`.
#[inline(always)]
fn spread<const N: usize, const HIGH_FIRST: bool>(
    bytes: &[u8],
    first: usize,
    out: &mut [f32],
    value: impl Fn(u8) -> f32,
) {
    let of = |byte: u8, place: usize| {
        value(byte >> (8 / N * if HIGH_FIRST { N - 1 - place } else { place }) & u8::MAX >> (8 - 8 / N))
    };
    let (head, rest) = out.split_at_mut((first.next_multiple_of(N) - first).min(out.len()));
    let ((whole, tail), start) = (rest.as_chunks_mut::<N>(), first.div_ceil(N));
    let after = start + whole.len();
    whole.iter_mut().zip(&bytes[start..after]).for_each(|(out, &byte)| *out = array::from_fn(|place| of(byte, place)));
    for (at, out) in (first..).zip(head).chain((after * N..).zip(tail)) {
        *out = of(bytes[at / N], at % N);
    }
}
