//! Keeping what a user types from becoming a special token.
//!
//! A mark goes after the first character of whatever starts as a special token does. The template passes it on, the search
//! for special tokens then finds none there, and it is taken out before the text is cut into words.

use std::{cell::Cell, collections::BTreeSet};

use axlane_tokenizer::tokenizers::{self, NormalizedString, Tokenizer};
use serde_json::Value;

/// A code that Unicode keeps for a program's own use. One that was typed is doubled.
pub(crate) const MARK: char = '\u{fdd0}';

pub(crate) struct Guard {
    /// The first two characters of each special token. A template may cut a later part out of a text, and so join one.
    starts: BTreeSet<[char; 2]>,
    /// Added tokens that are ordinary text, and that templates look for, such as `</think>`.
    spared: Vec<String>,
}

impl Guard {
    pub(crate) fn new(tokenizer: &Tokenizer, end_tokens: &[u32]) -> Self {
        let added = tokenizer.get_added_vocabulary().get_added_tokens_decoder();
        let (special, plain): (Vec<_>, Vec<_>) =
            added.iter().partition(|(id, token)| token.special || end_tokens.contains(id));
        let starts: BTreeSet<_> = special.iter().filter_map(|(_, token)| start_of(&token.content)).collect();
        let is_spared = |text: &String| {
            start_of(text).is_some_and(|start| starts.contains(&start))
                && !special.iter().any(|(_, token)| token.content.starts_with(text))
        };
        Self { spared: plain.iter().map(|(_, token)| token.content.clone()).filter(is_spared).collect(), starts }
    }

    pub(crate) fn text(&self, text: &str) -> String {
        let mut marked = String::with_capacity(text.len());
        for (at, character) in text.char_indices() {
            marked.push(character);
            marked.extend((character == MARK).then_some(MARK));
            let is_spared = || self.spared.iter().any(|token| text[at..].starts_with(token));
            marked.extend(
                start_of(&text[at..]).filter(|start| self.starts.contains(start) && !is_spared()).map(|_| MARK),
            );
        }
        marked
    }

    /// Each key and string in it.
    pub(crate) fn value(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.text(text).into(),
            Value::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Value::Object(fields) => fields.iter().map(|(key, value)| (self.text(key), self.value(value))).collect(),
            other => other.clone(),
        }
    }
}

pub(crate) fn unmark(text: &mut NormalizedString) -> tokenizers::Result<()> {
    let is_first = Cell::new(false);
    text.filter(|character| {
        is_first.set(character == MARK && !is_first.get());
        !is_first.get()
    });
    Ok(())
}

fn start_of(text: &str) -> Option<[char; 2]> {
    let mut characters = text.chars();
    Some([characters.next()?, characters.next()?])
}
