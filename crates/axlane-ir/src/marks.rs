//! What a binding is to a run, beyond its type.

use crate::{Binding, Constant, DType, Metadata};

/// A property of a binding. It is held among the binding's notes, so it lasts through every edit and every format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mark {
    /// A run may give it any float type in place of the declared one.
    Floating,
    /// It is a `u64[2]` bank that random numbers are drawn from, which a session fills anew for each run. The first
    /// word depends only on the number of earlier runs, and the second on the session's seed too.
    RandomState,
    /// The import read the bank's tensor, so the program is wrong for any other.
    Folded,
    /// The bank is an input of its model, and its tensor the default.
    Default,
    /// The model gives the input no rank.
    Unranked,
}

impl Mark {
    /// The key of its note, whose text plays no part.
    pub const fn key(self) -> &'static str {
        match self {
            Self::Floating => "floating",
            Self::RandomState => "random_state",
            Self::Folded => "axlane.folded",
            Self::Default => "axlane.default",
            Self::Unranked => "axlane.unranked",
        }
    }

    /// Whether these notes have it.
    pub fn is_in(self, notes: &Metadata) -> bool {
        notes.contains_key(self.key())
    }

    /// The note, to add to a binding's.
    pub fn note(self) -> (String, String) {
        (self.key().into(), String::new())
    }
}

impl Binding {
    /// The key of [`Mark::Floating`], for [`Builder::set_provenance`](crate::Builder::set_provenance).
    pub const FLOATING: &str = Mark::Floating.key();

    /// Whether it has this mark, and is of a type that the mark can apply to.
    pub fn is(&self, mark: Mark) -> bool {
        let holds_words = |stored: &Constant| stored.dtype() == DType::U64 && stored.shape() == [2];
        mark.is_in(&self.metadata) && (mark != Mark::RandomState || self.stored().is_some_and(holds_words))
    }
}
