//! Finds the tokens that are kept of a text without tokenizing the rest, which takes 80 bytes of memory for each byte.
//!
//! A part of the text is tokenized instead, and its tokens are taken if a seam lies between those that are kept and
//! the cut: a place that no token can span, so that what lies beyond it changes nothing before it.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::OnceLock;

use axlane_tokenizer::tokenizers::{
    Encoding, Model, ModelWrapper, NormalizerWrapper, PreTokenizerWrapper, Result, Tokenizer, TruncationDirection,
};

/// Bytes between a seam and the cut: more than normalisers, patterns and added tokens look ahead.
const MARGIN: usize = 1024;

/// A generous length of a token in prose.
const TOKEN_BYTES: usize = 8;

/// Each part is this many times as long as the last.
const GROWTH: usize = 8;

pub(super) struct Cutter {
    /// How many tokens are kept.
    keep: usize,
    /// The end that is dropped.
    pub(super) side: TruncationDirection,
    /// With BERT's tokenizer, how much of a run of letters or of spaces decides its tokens.
    longest_run: Option<usize>,
    /// The pairs of characters that some token holds side by side.
    joined: OnceLock<HashSet<(char, char)>>,
}

impl Cutter {
    pub(super) fn new(tokenizer: &Tokenizer, keep: usize, side: TruncationDirection) -> Self {
        let added = tokenizer.get_added_vocabulary().get_vocab();
        let can_hide_in_run = |token: &String| token.chars().all(|c| Run::of(c).is_some());
        let longest_run = match (tokenizer.get_normalizer(), tokenizer.get_pre_tokenizer(), tokenizer.get_model()) {
            (
                None | Some(NormalizerWrapper::BertNormalizer(_)),
                Some(PreTokenizerWrapper::BertPreTokenizer(_)),
                ModelWrapper::WordPiece(model),
            ) if !added.keys().any(can_hide_in_run) => Some(model.max_input_chars_per_word.saturating_add(MARGIN)),
            _ => None,
        };
        Self { keep, side, longest_run, joined: OnceLock::new() }
    }

    /// The tokens that are kept, and whether the text has more.
    pub(super) fn encode(&self, tokenizer: &Tokenizer, text: &str) -> Result<(Encoding, bool)> {
        let mut tokens = self.enough_tokens(tokenizer, text)?;
        let is_cut = tokens.len() > self.keep;
        tokens.truncate(self.keep, 0, self.side);
        tokens.take_overflowing();
        Ok((tokens, is_cut))
    }

    fn enough_tokens(&self, tokenizer: &Tokenizer, text: &str) -> Result<Encoding> {
        let first = self.keep.saturating_mul(TOKEN_BYTES).saturating_add(2 * MARGIN);
        let (mut text, mut size) = (Cow::from(text), first);
        while size < text.len() / 2 {
            let part = match self.side {
                TruncationDirection::Right => &text[..text.floor_char_boundary(size)],
                TruncationDirection::Left => &text[text.floor_char_boundary(text.len() - size)..],
            };
            let tokens = tokenizer.encode(part, false)?;
            if self.has_seam(tokenizer.get_model(), part, &tokens) {
                return Ok(tokens);
            }
            if let Some(longest) = self.longest_run.filter(|_| size == first) {
                text = shorten_runs(&text, longest).into();
            }
            size = size.saturating_mul(GROWTH);
        }
        tokenizer.encode_fast(&*text, false)
    }

    /// Whether there is a seam beyond the kept tokens and one more, which shows that the text was cut.
    fn has_seam(&self, model: &ModelWrapper, part: &str, tokens: &Encoding) -> bool {
        let (words, offsets, texts) = (tokens.get_word_ids(), tokens.get_offsets(), tokens.get_tokens());
        // Patterns treat a run of spaces as a whole, and group digits from the start of theirs.
        let (mut before, mut after) = (0, usize::MAX);
        let places = match self.side {
            TruncationDirection::Right => {
                after = part.trim_end().len().saturating_sub(MARGIN);
                self.keep + 1..tokens.len()
            }
            TruncationDirection::Left => {
                before = part.len() - part.trim_start().trim_start_matches(char::is_numeric).len() + MARGIN;
                1..tokens.len().saturating_sub(self.keep)
            }
        };
        let places = places.filter(|&next| (before..after).contains(&offsets[next].0));
        let can_split_words = match model {
            ModelWrapper::BPE(model) => model.continuing_subword_prefix.as_deref().unwrap_or_default().is_empty(),
            ModelWrapper::Unigram(_) => true,
            ModelWrapper::WordLevel(_) | ModelWrapper::WordPiece(_) => false,
        };
        let never_joined = |next: usize| {
            let pair = texts[next - 1].chars().next_back().zip(texts[next].chars().next());
            pair.is_some_and(|pair| !self.joined.get_or_init(|| joined_pairs(model)).contains(&pair))
        };
        places.clone().any(|next| words[next - 1] != words[next])
            || (can_split_words && places.clone().any(never_joined))
    }
}

fn joined_pairs(model: &ModelWrapper) -> HashSet<(char, char)> {
    model.get_vocab().keys().flat_map(|token| token.chars().zip(token.chars().skip(1))).collect()
}

/// Characters that BERT's tokenizer neither splits between nor removes, and those that it only splits at.
#[derive(Clone, Copy, PartialEq)]
enum Run {
    Letters,
    Spaces,
}

impl Run {
    fn of(c: char) -> Option<Self> {
        match c {
            ' ' | '\t' | '\n' | '\r' => Some(Self::Spaces),
            _ => (c.is_ascii_digit() || c.is_lowercase() || c.is_uppercase()).then_some(Self::Letters),
        }
    }
}

/// Keeps `longest` characters at each end of every run. A word that long is one unknown token, whatever its length.
fn shorten_runs(text: &str, longest: usize) -> String {
    let (mut shortened, mut rest) = (String::new(), text);
    while let Some(first) = rest.chars().next() {
        let kind = Run::of(first);
        let (run, after) = rest.split_at(rest.find(|c| Run::of(c) != kind).unwrap_or(rest.len()));
        match (run.char_indices().nth(longest), run.char_indices().nth_back(longest)) {
            (Some((head, _)), Some((tail, _))) if kind.is_some() && head < tail => {
                shortened.extend([&run[..head], &run[tail..]]);
            }
            _ => shortened.push_str(run),
        }
        rest = after;
    }
    shortened
}
