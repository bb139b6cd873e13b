//! The packed form of each encoding.
//!
//! A panel is two vectors of columns, and holds their groups of 32 weights one after another. A group has its scales,
//! then its codes. Each 32-bit lane belongs to one column, and a step takes four codes from it, one in each byte.

use axlane_tensor::{Encoding, Group, Levels};

/// The vectors across a panel.
pub(super) const VECTORS: usize = 2;
/// The steps in a group.
pub(super) const STEPS: usize = Group::LEN / 4;
/// The groups that share a scale, where each has a factor of its own.
pub(super) const FACTORED_GROUPS: usize = 8;

/// Some bits of each byte of a step: `word >> shift & mask`.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub word: usize,
    pub shift: u32,
    pub mask: u32,
}

const fn piece(word: usize, shift: u32, mask: u8) -> Piece {
    Piece { word, shift, mask: u32::from_le_bytes([mask; 4]) }
}

/// The pieces of a step's codes of `bits` bits, which fill that many words. Unused ones have an empty mask.
///
/// As many steps as possible lie whole in a word, where one instruction frees them.
pub(super) const fn pieces(bits: usize, step: usize) -> [Piece; 3] {
    const NONE: Piece = piece(0, 0, 0);
    match (bits, step) {
        (4, _) => [piece(step / 2, step as u32 % 2 * 4, 0x0f), NONE, NONE],
        (5, 5) => [piece(0, 5, 0x07), piece(1, 2, 0x18), NONE],
        (5, 6) => [piece(2, 5, 0x07), piece(3, 2, 0x18), NONE],
        (5, 7) => [piece(4, 5, 0x07), piece(1, 4, 0x08), piece(3, 3, 0x10)],
        (6, 6) => [piece(0, 6, 0x03), piece(1, 4, 0x0c), piece(2, 2, 0x30)],
        (6, 7) => [piece(3, 6, 0x03), piece(4, 4, 0x0c), piece(5, 2, 0x30)],
        _ => [piece(step, 0, u8::MAX >> (8 - bits)), NONE, NONE],
    }
}

/// What the kernels need to know of an encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Form {
    pub bits: usize,
    pub levels: Levels,
    /// Whether a group has two bytes of factors: its scale's, and that of its offset or second half.
    pub is_factored: bool,
    /// Whether scales are `f32`. The place of an offset then holds the unsigned code that stands for zero.
    pub is_wide: bool,
    pub has_offset: bool,
    /// Whether each half of a group has a scale of its own.
    pub has_halves: bool,
}

impl Form {
    pub(super) const fn of(encoding: Encoding) -> Option<Self> {
        use Encoding::*;
        let bits = match encoding {
            Q3K | Q4_0 | Q4_1 | Q4K | Iq4Nl | Iq4Xs | Int2 | Uint2 | Int4 | Uint4 => 4,
            Q5_0 | Q5_1 | Q5K => 5,
            Q6K => 6,
            Q8_0 | Int8 | Uint8 => 8,
            _ => return None,
        };
        Some(Self {
            bits,
            levels: encoding.levels(),
            is_factored: encoding.block_len() > Group::LEN,
            is_wide: encoding.is_bare(),
            has_offset: matches!(encoding, Q4_1 | Q5_1 | Q4K | Q5K),
            has_halves: matches!(encoding, Q3K | Q6K),
        })
    }

    /// What is taken off each code of 6 bits or fewer, or `None` for levels that need a whole signed byte.
    ///
    /// Sums of centred codes fit 16 bits. Where the levels are not centred, the offset makes up for it.
    pub(super) fn centre(self) -> Option<u8> {
        match self.levels {
            Levels::Centred(_) if self.has_offset && self.bits == 5 => Some(16),
            Levels::Centred(centre) => Some(centre),
            Levels::Signed | Levels::Uneven => None,
        }
    }

    /// The unsigned code whose level is 0.
    pub(super) fn middle(self) -> u8 {
        if let Levels::Centred(centre) = self.levels { centre } else { 128 }
    }

    /// The bytes that a column of `groups` groups takes.
    pub(super) fn column_bytes(self, groups: usize) -> usize {
        let scales = if self.is_wide { 4 } else { 2 } * (1 + usize::from(self.has_offset));
        let (shared, own) = if self.is_factored { (scales, 2) } else { (0, scales) };
        groups / FACTORED_GROUPS * shared + groups * (own + 4 * self.bits)
    }
}
