//! Text from tokens as they come.

use crate::{Tokenizer, error::Result};

/// A token's text can depend on its neighbours: it may be part of a character, or lose its space at the start of a text.
/// So new tokens are decoded together with the last ones shown.
pub(crate) struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    /// The last tokens that were shown, then those that wait.
    tokens: Vec<u32>,
    shown: usize,
}

impl<'a> TextStream<'a> {
    pub(crate) fn after(tokenizer: &'a Tokenizer, prompt: &[u32]) -> Self {
        let tokens = prompt[prompt.len().saturating_sub(char::MAX_LEN_UTF8)..].to_vec();
        Self { tokenizer, shown: tokens.len(), tokens }
    }

    /// The text that `token` completes, which may be none.
    pub(crate) fn push(&mut self, token: u32) -> Result<String> {
        self.tokens.push(token);
        let text = self.waiting()?;
        if text.is_empty() || text.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        self.tokens.drain(..self.shown);
        self.shown = self.tokens.len();
        Ok(text)
    }

    /// The text that has not been shown. An unfinished character is U+FFFD.
    pub(crate) fn waiting(&self) -> Result<String> {
        let (earlier, later) = self.tokens.split_at(self.shown);
        match self.tokenizer.decode(&self.tokens)?.strip_prefix(&self.tokenizer.decode(earlier)?) {
            Some(text) => Ok(text.to_owned()),
            // Some decoders replace a whole run of bytes if one of them is wrong.
            None => self.tokenizer.decode(later),
        }
    }
}
