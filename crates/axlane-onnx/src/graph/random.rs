//! The state that random numbers are drawn from: a bank of the program, which its bodies capture.

use axlane_ir::{BindingKind, DType, Mark, Metadata, Type};
use axlane_tensor::Tensor;

use super::{Graph, Val};
use crate::error::Result;

const NAME: &str = "axlane.random_state";

/// A factor and a term that keep the streams of neighbouring seeds apart.
const SPREAD: [u64; 2] = [0xbf58_476d_1ce4_e5b9, 0x9e37_79b9_7f4a_7c15];

impl Graph {
    /// The bank is empty until the graph is finished, so that nothing is computed from it at import.
    pub(crate) fn declare_random_state(&self) -> Result<()> {
        let notes = Metadata::from([Mark::RandomState.note()]);
        let state =
            self.edit(|asm| asm.binding(NAME, Type::fixed(DType::U64, &[2]), BindingKind::Bank(None), notes))?;
        self.random_state.set(Some(state));
        Ok(())
    }

    pub(crate) fn random_state(&self) -> Option<Val<'_>> {
        self.random_state.get().map(|state| self.val(state))
    }

    /// Makes the state of the graph around this body its next input.
    pub(crate) fn capture_random_state(&self, outer: Val) -> Result<()> {
        self.random_state.set(Some(outer.captured_by(self, NAME)?));
        Ok(())
    }

    /// Gives each iteration of this body a state of its own.
    pub(crate) fn vary_random_state(&self, iteration: Val) -> Result<()> {
        if let Some(state) = self.random_state() {
            self.random_state.set(Some(self.generate(state, (iteration + 1.0)?)?.value));
        }
        Ok(())
    }

    /// Random `u64` words, one for each of `positions`. Without a `seed`, no two calls give the same.
    pub(crate) fn random_words(&self, seed: Option<u64>, positions: Val) -> Result<Val<'_>> {
        let state = self.random_state().ok_or_else(|| failure!("the program has no random state"))?;
        let own = seed.unwrap_or_else(|| self.next_seed()).wrapping_mul(SPREAD[0]).wrapping_add(SPREAD[1]);
        self.generate((state.at(0, usize::from(seed.is_none())) + self.word(own)?)?, positions)
    }

    fn word(&self, value: u64) -> Result<Val<'_>> {
        self.literal(Tensor::from_slice(&[], &[value])?)
    }

    fn generate<'a>(&'a self, start: Val<'a>, positions: Val) -> Result<Val<'a>> {
        self.build(|asm| asm.random_words(start.value, positions.value))
    }
}
