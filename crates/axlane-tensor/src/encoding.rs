//! The ways in which `f32` weights are stored: as they are, in 16 bits, in GGUF's blocks, or as ONNX's codes.

use std::{array, fmt};

use half::{bf16, f16};

use crate::DType;

macro_rules! encodings {
    ($($variant:ident $name:literal $len:literal in $bytes:literal, $meaning:literal;)*) => {
        /// How a row of `f32` values is stored. A row is a whole number of blocks.
        ///
        /// ```
        /// use axlane_tensor::{Encoding, f16};
        ///
        /// let block = [&f16::from_f32(0.5).to_le_bytes()[..], &[6; 32]].concat();
        /// let mut values = [0.0; 2];
        /// Encoding::Q8_0.decode(&block, 30, &mut values);
        /// assert_eq!(values, [3.0, 3.0]);
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum Encoding {
            $(#[doc = $meaning] $variant,)*
        }

        impl Encoding {
            /// Every encoding.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in lower case, which is GGUF's if it has one there.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The values in a block.
            #[inline]
            pub const fn block_len(self) -> usize {
                match self { $(Self::$variant => $len,)* }
            }

            /// The bytes in a block.
            #[inline]
            pub const fn block_bytes(self) -> usize {
                match self { $(Self::$variant => $bytes,)* }
            }
        }
    };
}

encodings! {
    F32 "f32" 1 in 4, "The values themselves.";
    F16 "f16" 1 in 2, "IEEE half precision.";
    Bf16 "bf16" 1 in 2, "bfloat16.";
    Q4_0 "q4_0" 32 in 18, "4 bits, and a scale.";
    Q4_1 "q4_1" 32 in 20, "4 bits, a scale and an offset.";
    Q5_0 "q5_0" 32 in 22, "5 bits, and a scale.";
    Q5_1 "q5_1" 32 in 24, "5 bits, a scale and an offset.";
    Q8_0 "q8_0" 32 in 34, "8 bits, and a scale.";
    Q2K "q2_k" 256 in 84, "2 bits, with a scale and an offset for every 16.";
    Q3K "q3_k" 256 in 110, "3 bits, with a scale for every 16.";
    Q4K "q4_k" 256 in 144, "4 bits, with a scale and an offset for every 32.";
    Q5K "q5_k" 256 in 176, "5 bits, with a scale and an offset for every 32.";
    Q6K "q6_k" 256 in 210, "6 bits, with a scale for every 16.";
    Iq4Nl "iq4_nl" 32 in 18, "One of 16 uneven levels, and a scale.";
    Iq4Xs "iq4_xs" 256 in 136, "One of 16 uneven levels, with a scale for every 32.";
    Int2 "int2" 4 in 1, "Bare codes in two's complement, from the lowest bits of a byte up.";
    Int4 "int4" 2 in 1, "The same in 4 bits.";
    Int8 "int8" 1 in 1, "The same in 8 bits.";
    Uint2 "uint2" 4 in 1, "Bare unsigned codes, from the lowest bits of a byte up.";
    Uint4 "uint4" 2 in 1, "The same in 4 bits.";
    Uint8 "uint8" 1 in 1, "The same in 8 bits.";
    Nf4 "nf4" 2 in 1, "Bare codes of bitsandbytes' 16 normal levels, the high half of a byte first.";
    Fp4 "fp4" 2 in 1, "The same for its 4-bit floats.";
}

/// What the codes of a [`Group`] stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Levels {
    /// The code less this.
    Centred(u8),
    /// The code as an `i8`.
    Signed,
    /// The code's entry in [`Levels::UNEVEN`].
    Uneven,
}

impl Levels {
    /// The levels of the `iq4` encodings.
    pub const UNEVEN: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
}

/// 32 neighbouring values of a block, in a form that all encodings of whole numbers share.
///
/// A value in half `h` is `scale * factors[h] * level + offset * offset_factors[h]`.
#[derive(Clone, Copy, Debug)]
pub struct Group {
    /// One for each value; see [`Encoding::levels`].
    pub codes: [u8; Self::LEN],
    /// The block's scale.
    pub scale: f16,
    /// For each half.
    pub factors: [i8; 2],
    /// The block's offset, if the encoding has one.
    pub offset: Option<f16>,
    /// For each half.
    pub offset_factors: [i8; 2],
}

impl Group {
    /// The values in a group.
    pub const LEN: usize = 32;

    #[inline]
    fn values(&self, levels: Levels) -> [f32; Self::LEN] {
        let levels = match levels {
            Levels::Centred(centre) => self.codes.map(|code| code.wrapping_sub(centre) as i8),
            Levels::Signed => self.codes.map(|code| code as i8),
            Levels::Uneven => self.codes.map(|code| Levels::UNEVEN[usize::from(code & 15)]),
        };
        let (mut values, scale, offset) = ([0.0; Self::LEN], self.scale.to_f32(), self.offset.map(f16::to_f32));
        for (half, (values, levels)) in values.chunks_exact_mut(16).zip(levels.chunks_exact(16)).enumerate() {
            let scale = scale * f32::from(self.factors[half]);
            // Adding a negative zero changes nothing, not even the sign of a zero.
            let offset = offset.map_or(-0.0, |offset| offset * f32::from(self.offset_factors[half]));
            values.iter_mut().zip(levels).for_each(|(value, &level)| *value = scale * f32::from(level) + offset);
        }
        values
    }
}

impl Encoding {
    /// The encoding that stores elements of this type as they are.
    pub fn of(dtype: DType) -> Option<Self> {
        match dtype {
            DType::F32 => Some(Self::F32),
            DType::F16 => Some(Self::F16),
            DType::BF16 => Some(Self::Bf16),
            _ => None,
        }
    }

    /// The encoding with this [name](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|encoding| encoding.name() == name)
    }

    /// Whether it holds codes rather than floats.
    #[inline]
    pub const fn is_quantized(self) -> bool {
        !matches!(self, Self::F32 | Self::F16 | Self::Bf16)
    }

    /// The bytes that hold `len` values, if those are whole blocks.
    pub fn byte_count(self, len: usize) -> Option<usize> {
        (len / self.block_len()).checked_mul(self.block_bytes()).filter(|_| len.is_multiple_of(self.block_len()))
    }

    /// What the codes of its groups stand for. For bare codes, that is less the usual zero point.
    #[inline]
    pub const fn levels(self) -> Levels {
        match self {
            Self::Q3K => Levels::Centred(4),
            Self::Int2 | Self::Uint2 => Levels::Centred(2),
            Self::Q4_0 | Self::Int4 | Self::Uint4 => Levels::Centred(8),
            Self::Q5_0 => Levels::Centred(16),
            Self::Q6K => Levels::Centred(32),
            Self::Q8_0 | Self::Int8 | Self::Uint8 => Levels::Signed,
            Self::Iq4Nl | Self::Iq4Xs => Levels::Uneven,
            _ => Levels::Centred(0),
        }
    }

    /// Fills `out` with the values of `bytes` from the one at `first` on.
    ///
    /// # Panics
    /// If `bytes` has too few.
    #[inline]
    pub fn decode(self, bytes: &[u8], first: usize, out: &mut [f32]) {
        #[inline]
        fn widen<const N: usize>(bytes: &[u8], first: usize, out: &mut [f32], read: impl Fn([u8; N]) -> f32) {
            let stored = &bytes.as_chunks().0[first..first + out.len()];
            out.iter_mut().zip(stored).for_each(|(value, &stored)| *value = read(stored));
        }
        match self {
            Self::F32 => widen(bytes, first, out, f32::from_le_bytes),
            Self::F16 => widen(bytes, first, out, |stored| f16::from_le_bytes(stored).to_f32()),
            Self::Bf16 => widen(bytes, first, out, |stored| bf16::from_le_bytes(stored).to_f32()),
            _ if self.is_bare() => self.decode_bare(bytes, first, out),
            _ => {
                let (mut index, mut skipped, mut rest) = (first / Group::LEN, first % Group::LEN, out);
                while let Some(out) = rest.split_off_mut(..rest.len().min(Group::LEN - skipped))
                    && !out.is_empty()
                {
                    let values = self.group(bytes, index).values(self.levels());
                    match <&mut [f32; Group::LEN]>::try_from(&mut *out) {
                        Ok(whole) => *whole = values,
                        Err(_) => out.copy_from_slice(&values[skipped..][..out.len()]),
                    }
                    (index, skipped) = (index + 1, 0);
                }
            }
        }
    }

    /// The group at `index` among the blocks in `bytes`.
    ///
    /// # Panics
    /// If there is none, or the encoding does not hold whole numbers.
    #[inline(always)]
    pub fn group(self, bytes: &[u8], index: usize) -> Group {
        let plain = |codes, scale, offset| Group { codes, scale, factors: [1; 2], offset, offset_factors: [1; 2] };
        if self.code_type().is_some() {
            return plain(self.bare_codes(bytes, index), f16::ONE, None);
        }
        let (block, place) = if self.block_len() == Group::LEN { (index, 0) } else { (index / 8, index % 8) };
        let block = &bytes[block * self.block_bytes()..][..self.block_bytes()];
        let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]);
        match self {
            Self::Q4_0 | Self::Iq4Nl => plain(nibbles(&block[2..]), half(0), None),
            Self::Q4_1 => plain(nibbles(&block[4..]), half(0), Some(half(2))),
            Self::Q5_0 => plain(joined(nibbles(&block[6..]), spread(&block[2..]), 4), half(0), None),
            Self::Q5_1 => plain(joined(nibbles(&block[8..]), spread(&block[4..]), 4), half(0), Some(half(2))),
            Self::Q8_0 => plain(field(&block[2..], 0, 8), half(0), None),
            Self::Q2K => {
                let both = [block[2 * place], block[2 * place + 1]];
                Group {
                    factors: both.map(|byte| (byte & 15) as i8),
                    offset_factors: both.map(|byte| (byte >> 4) as i8),
                    ..plain(field(&block[16 + place / 4 * 32..], place % 4 * 2, 2), half(80), Some(-half(82)))
                }
            }
            Self::Q3K => {
                let codes = joined(field(&block[32 + place / 4 * 32..], place % 4 * 2, 2), field(block, place, 1), 2);
                let factor = |at: usize| {
                    let (low, high) = (block[96 + at % 8] >> (at / 8 * 4), block[104 + at % 4] >> (at / 4 * 2));
                    (low & 15 | (high & 3) << 4) as i8 - 32
                };
                Group { factors: [factor(2 * place), factor(2 * place + 1)], ..plain(codes, half(108), None) }
            }
            Self::Q4K | Self::Q5K => {
                let low = field(&block[block.len() - 128 + place / 2 * 32..], place % 2 * 4, 4);
                let codes = if self == Self::Q5K { joined(low, field(&block[16..], place, 1), 4) } else { low };
                // The first four of each kind have a byte's low six bits. The others' top bits lie above those.
                let factor = |at: usize, shift: usize| match place {
                    ..4 => (block[at + place] & 63) as i8,
                    _ => (block[8 + place] >> shift & 15 | block[at + place - 4] >> 6 << 4) as i8,
                };
                let (factors, offset_factors) = ([factor(4, 0); 2], [factor(8, 4); 2]);
                Group { factors, offset_factors, ..plain(codes, half(0), Some(-half(2))) }
            }
            Self::Q6K => {
                let low = field(&block[place / 4 * 64 + place % 2 * 32..], place % 4 / 2 * 4, 4);
                let codes = joined(low, field(&block[128 + place / 4 * 32..], place % 4 * 2, 2), 4);
                let factors = [block[192 + 2 * place] as i8, block[193 + 2 * place] as i8];
                Group { factors, ..plain(codes, half(208), None) }
            }
            Self::Iq4Xs => {
                let (low, high) = (block[4 + place / 2] >> (place % 2 * 4), block[2 + place / 4] >> (place % 4 * 2));
                let factors = [(low & 15 | (high & 3) << 4) as i8 - 32; 2];
                Group { factors, ..plain(nibbles(&block[8 + 16 * place..]), half(0), None) }
            }
            _ => panic!("{self} has no groups"),
        }
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

type Codes = [u8; Group::LEN];

const EVERY_BYTE: u64 = 0x0101_0101_0101_0101;

/// Codes from four runs of eight bytes.
#[inline(always)]
fn from_words(word: impl FnMut(usize) -> u64) -> Codes {
    bytemuck::cast::<[u64; 4], _>(array::from_fn(word))
}

#[inline(always)]
fn word(bytes: &[u8], index: usize) -> u64 {
    u64::from_le_bytes(bytes.as_chunks().0[index])
}

/// The same `bits` bits of 32 bytes.
#[inline(always)]
fn field(bytes: &[u8], shift: usize, bits: usize) -> Codes {
    from_words(|index| word(bytes, index) >> shift & (EVERY_BYTE * ((1 << bits) - 1)))
}

/// The low halves of 16 bytes, and then their high halves.
#[inline(always)]
fn nibbles(bytes: &[u8]) -> Codes {
    from_words(|index| word(bytes, index % 2) >> (index / 2 * 4) & (EVERY_BYTE * 15))
}

/// The bits of four bytes, lowest first.
#[inline(always)]
fn spread(bytes: &[u8]) -> Codes {
    // Each copy of a byte keeps one bit, and the addition carries that to the copy's top.
    let kept = |index: usize| (u64::from(bytes[index]) * EVERY_BYTE) & 0x8040_2010_0804_0201;
    from_words(|index| (kept(index) + EVERY_BYTE * 0x7f) >> 7 & EVERY_BYTE)
}

#[inline(always)]
fn joined(low: Codes, high: Codes, shift: usize) -> Codes {
    from_words(|index| word(&low, index) | word(&high, index) << shift)
}
