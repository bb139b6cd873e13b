//! Random numbers. Programs are pure, so each is a hash of a starting word and a position.

use axlane_tensor::Tensor;

use super::Assembler;
use crate::{BinaryFn, DType, Value, error::Result};

/// The constants of the SplitMix64 generator: its increment, and the shift and factor of each round of mixing.
const INCREMENT: u64 = 0x9e37_79b9_7f4a_7c15;
const ROUNDS: [(u32, u64); 3] = [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)];

/// The word at `position` in SplitMix64's sequence from `start`, as [`Assembler::random_words`] computes it.
#[inline]
pub fn random_word(start: u64, position: u64) -> u64 {
    let state = start.wrapping_add(position.wrapping_mul(INCREMENT));
    ROUNDS.iter().fold(state, |bits, &(shift, factor)| (bits ^ bits >> shift).wrapping_mul(factor))
}

impl Assembler {
    /// The `u64` word at each of the integer `positions` in SplitMix64's sequence from `start`.
    pub fn random_words(&mut self, start: Value, positions: Value) -> Result<Value> {
        let positions = self.cast(positions, DType::U64)?;
        let steps = self.with_word(BinaryFn::Mul, positions, INCREMENT)?;
        let mut bits = self.binary(BinaryFn::Add, steps, start)?;
        for (shift, factor) in ROUNDS {
            let shifted = self.with_word(BinaryFn::ShiftRight, bits, shift.into())?;
            let mixed = self.binary(BinaryFn::Xor, bits, shifted)?;
            bits = self.with_word(BinaryFn::Mul, mixed, factor)?;
        }
        Ok(bits)
    }

    pub(crate) fn with_word(&mut self, function: BinaryFn, x: Value, word: u64) -> Result<Value> {
        let word = self.literal(Tensor::from_slice(&[], &[word])?)?;
        self.binary(function, x, word)
    }
}
