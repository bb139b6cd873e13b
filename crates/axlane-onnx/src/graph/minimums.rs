//! The least values of symbols for which the program can run at all.
//!
//! A convolution fails on an input that is too short for one window. Knowing that removes the guards for tiny sizes
//! (`max(0, ...)`, rounding towards zero) that would otherwise pile up along a model and keep equal sizes apart.

use std::collections::BTreeMap;

use axlane_ir::{Dim, Symbol};

/// Larger minimums are taken as this.
const LARGEST: i64 = 1 << 16;

#[derive(Clone, Default)]
pub(super) struct Minimums(BTreeMap<Symbol, i64>);

impl Minimums {
    /// Records that a run fails unless `count` is at least 1.
    pub(super) fn require_positive(&mut self, count: &Dim) {
        let mut symbols = Vec::new();
        count.for_each_symbol(&mut |symbol| symbols.push(symbol.clone()));
        symbols.dedup();
        let [symbol] = &symbols[..] else { return };
        let fails_up_to = |value: i64| {
            count.substitute(&|_| Some(Dim::from(symbol.clone()).at_most(value))).known_at_most(&Dim::fixed(0))
        };
        let (mut least, mut step) = (self.0.get(symbol).copied().unwrap_or(0), LARGEST);
        if fails_up_to(least) {
            while step > 1 {
                step /= 2;
                least += if fails_up_to(least + step) { step } else { 0 };
            }
            self.0.insert(symbol.clone(), least + 1);
        }
    }

    /// The same size in every run that succeeds, with fewer guards.
    pub(super) fn simplify(&self, dim: &Dim) -> Dim {
        if self.0.is_empty() || dim.as_fixed().is_some() || dim.as_symbol().is_some() {
            return dim.clone();
        }
        // Counted from its minimum a symbol is a plain size, which `Dim` reasons about.
        let excess = |symbol: &Symbol| Dim::symbol(symbol.name());
        let raised = dim.substitute(&|symbol| Some(excess(symbol) + *self.0.get(symbol)?));
        let lowered = raised.substitute(&|plain| {
            let (symbol, least) =
                [plain.clone(), Symbol::integer(plain.name())].iter().find_map(|key| self.0.get_key_value(key))?;
            Some(Dim::from(symbol.clone()) - *least)
        });
        if lowered.is_valid() { lowered } else { dim.clone() }
    }
}
