//! Text from tokens as they come.

use axlane_tokenizer::tokenizers::{DecodeStreamError, step_decode_stream};

use crate::{
    Tokenizer,
    error::{Error, Result},
};

/// The tokenizers crate's stream. Its own type can neither start after a prompt nor give what is left at the end, so
/// this one holds the state.
pub(crate) struct TextStream {
    tokenizer: Tokenizer,
    /// The last tokens that were shown, then those that wait.
    tokens: Vec<u32>,
    shown: usize,
    shown_text: String,
}

impl TextStream {
    pub(crate) fn after(tokenizer: &Tokenizer, prompt: &[u32]) -> Result<Self> {
        let shown_text = tokenizer.decode(prompt)?;
        Ok(Self { tokenizer: tokenizer.clone(), tokens: prompt.to_vec(), shown: prompt.len(), shown_text })
    }

    /// The text that `token` completes, which may be none.
    pub(crate) fn push(&mut self, token: u32) -> Result<String> {
        let Self { tokenizer, tokens, shown, shown_text } = self;
        match step_decode_stream(tokenizer.inner(), vec![token], true, tokens, shown_text, shown) {
            Ok(text) => Ok(text.unwrap_or_default()),
            // One wrong byte has spoilt a run of bytes whose start was already shown.
            Err(cause) if cause.is::<DecodeStreamError>() => {
                *self = Self::after(&self.tokenizer, &self.tokens[self.shown..])?;
                Ok(self.shown_text.clone())
            }
            Err(cause) => Err(Error::Text(format!("cannot decode tokens: {cause}"))),
        }
    }

    /// The text that has not been shown. An unfinished character is U+FFFD.
    pub(crate) fn waiting(&self) -> Result<String> {
        match self.tokenizer.decode(&self.tokens)?.strip_prefix(&self.shown_text) {
            Some(text) => Ok(text.to_owned()),
            None => self.tokenizer.decode(&self.tokens[self.shown..]),
        }
    }
}

/// Holds back the end of a text for as long as it may become a stop string.
pub(crate) struct Stops {
    strings: Vec<String>,
    held: String,
}

impl Stops {
    pub(crate) fn new(strings: &[String]) -> Self {
        Self { strings: strings.to_vec(), held: String::new() }
    }

    /// The text that `piece` settles, and whether a stop string follows that.
    pub(crate) fn pass(&mut self, piece: &str, is_last: bool) -> (String, bool) {
        self.held += piece;
        let stop = self.strings.iter().filter_map(|stop| self.held.find(stop)).min();
        let may_start = |&at: &usize| !is_last && self.strings.iter().any(|stop| stop.starts_with(&self.held[at..]));
        let end = stop.or_else(|| self.held.char_indices().map(|(at, _)| at).find(may_start));
        (self.held.drain(..end.unwrap_or(self.held.len())).collect(), stop.is_some())
    }
}
