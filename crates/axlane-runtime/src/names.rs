//! Matches a caller's named tensors to a program's inputs.

use std::{collections::HashMap, fmt};

use axlane_ir::Program;
use axlane_tensor::TensorView;
use smallvec::SmallVec;

use crate::Donated;

pub(crate) type Few<T> = SmallVec<[T; 8]>;

/// Names in order.
pub(crate) struct Names {
    names: Vec<String>,
    positions: HashMap<String, usize>,
}

impl Names {
    pub(crate) fn of_inputs(program: &Program) -> Self {
        let names: Vec<_> = program.inputs().map(|input| input.name.clone()).collect();
        Self { positions: names.iter().cloned().zip(0..).collect(), names }
    }

    pub(crate) fn len(&self) -> usize {
        self.names.len()
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.positions.contains_key(name)
    }

    /// Tries `likely` first, since callers mostly keep the program's order.
    #[inline]
    pub(crate) fn position(&self, name: &str, likely: usize) -> Option<usize> {
        match self.names.get(likely) {
            Some(own) if own == name => Some(likely),
            _ => self.positions.get(name).copied(),
        }
    }

    #[inline]
    pub(crate) fn are_in_order(&self, given: &[(&str, TensorView<'_>)]) -> bool {
        given.len() == self.len() && self.names.iter().zip(given).all(|(own, (name, _))| own == name)
    }

    #[inline]
    pub(crate) fn includes_all(&self, given: &[(&str, TensorView<'_>)]) -> bool {
        given.iter().zip(0..).all(|((name, _), likely)| self.position(name, likely).is_some())
    }
}

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&listed(&self.names))
    }
}

/// All that a run is given.
pub(crate) fn with_state<'a>(
    inputs: &[(&'a str, TensorView<'a>)],
    state: &'a [Donated<'_>],
) -> Few<(&'a str, TensorView<'a>)> {
    inputs.iter().copied().chain(state.iter().map(|donated| (donated.input, donated.tensor.view()))).collect()
}

/// Quoted names for a message, cut short if there are many.
pub(crate) fn listed(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 12;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| format!("{:?}", name.as_ref())).collect();
    match names.len() {
        0 => "none".into(),
        1..=SHOWN => shown.join(", "),
        count => format!("{} and {} more", shown.join(", "), count - SHOWN),
    }
}
