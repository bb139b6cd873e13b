//! Holding a text to a JSON schema.

use std::sync::Arc;

use llguidance::{
    Matcher, ParserFactory,
    api::TopLevelGrammar,
    toktrie::{ApproximateTokEnv, InferenceCapabilities, TokEnv, TokRxInfo, TokTrie},
};
use serde_json::{Value, json};

use crate::Tokenizer;

/// What all the schemas for one vocabulary share.
pub(crate) struct Grammars(ParserFactory, Vec<u32>);

/// Where one text stands in its schema, and the tokens that may end it.
pub(crate) struct Grammar(Matcher, Vec<u32>);

fn first_line(error: impl ToString) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}

impl Grammars {
    pub(crate) fn new(tokenizer: &Tokenizer, vocab_size: usize) -> Result<Self, String> {
        // One more token stands for the end, since a model may have several or none.
        let (end, ends) = (vocab_size as u32, tokenizer.end_tokens());
        let bytes = |token| match tokenizer.text_bytes(token) {
            Some(bytes)
                if token < end && !ends.contains(&token) && bytes.first() != Some(&TokTrie::SPECIAL_TOKEN_MARKER) =>
            {
                bytes
            }
            _ => [&[TokTrie::SPECIAL_TOKEN_MARKER], format!("<[{token}]>").as_bytes()].concat(),
        };
        let trie = TokTrie::from(&TokRxInfo::new(end + 1, end), &Vec::from_iter((0..=end).map(bytes)));
        let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let slices = llguidance::earley::SlicedBiasComputer::json_slices();
        let mut factory = ParserFactory::new(&tokens, InferenceCapabilities::default(), &slices).map_err(first_line)?;
        factory.quiet();
        Ok(Self(factory, ends.to_vec()))
    }

    pub(crate) fn compile(&self, schema: &Value) -> Result<Grammar, String> {
        let mut schema = if *schema == true { json!({}) } else { schema.clone() };
        // A small model that may write any white space often writes nothing else.
        let layout = json!({"whitespace_flexible": false, "item_separator": ", ", "key_separator": ": "});
        schema.as_object_mut().ok_or("expected an object")?.insert("x-guidance".into(), layout);
        let mut matcher =
            Matcher::new(Ok(self.0.create_parser(TopLevelGrammar::from_json_schema(schema)).map_err(first_line)?));
        match matcher.get_error().or(matcher.grammar_warnings().into_iter().next()) {
            Some(problem) => Err(first_line(problem)),
            None => Ok(Grammar(matcher, self.1.clone())),
        }
    }
}

impl Grammar {
    /// Bans the tokens that cannot come next.
    pub(crate) fn restrict(&mut self, logits: &mut [f32]) -> Result<(), String> {
        let allowed = self.0.compute_mask_or_eos().map_err(first_line)?;
        let may_end = allowed.is_allowed(logits.len() as u32);
        for (token, logit) in (0..).zip(logits) {
            if !(allowed.is_allowed(token) || may_end && self.1.contains(&token)) {
                *logit += f32::NEG_INFINITY;
            }
        }
        Ok(())
    }

    /// Says whether the text is now whole, and nothing can follow.
    pub(crate) fn advance(&mut self, token: u32) -> Result<bool, String> {
        if self.1.contains(&token) {
            return Ok(true);
        }
        self.0.consume_token(token).map(|()| self.0.is_stopped()).map_err(first_line)
    }
}
