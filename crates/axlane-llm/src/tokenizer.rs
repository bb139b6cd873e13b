//! From texts and conversations to tokens, and back.

use std::{collections::BTreeMap, fmt, sync::Arc, time::SystemTime};

use axlane_tokenizer::{
    Loaded,
    tokenizers::{self, Encoding},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    error::{Error, Result},
    gguf::{Merging, Vocabulary},
    template::Template,
};
use axlane_models::{Fields, Files};

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: usually `system`, `user` or `assistant`.
    pub role: String,
    /// What they say.
    pub content: String,
    /// The turn's other keys, such as `name`. The chat template gets them too.
    #[serde(flatten)]
    pub(crate) other: Map<String, Value>,
}

impl Message {
    /// A turn.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into(), other: Map::new() }
    }

    /// With one more key for the chat template. A `weight` of 0 also keeps an answer from being
    /// [marked](Tokenizer::encode_conversation).
    #[must_use]
    pub fn with(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.other.insert(key.into(), value.into());
        self
    }

    /// Whether the turn is one of the assistant's that a model should learn.
    pub fn is_answer(&self) -> bool {
        self.role == "assistant" && self.other.get("weight").and_then(Value::as_f64) != Some(0.0)
    }
}

/// A conversation's tokens, to train on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Example {
    /// All the tokens.
    pub tokens: Vec<u32>,
    /// For each token, whether it is part of an answer of the assistant, or the token that ends one.
    pub is_answer: Vec<bool>,
}

/// A model's tokenizer and chat template. It is cheap to clone.
#[derive(Clone)]
pub struct Tokenizer(Arc<Parts>);

struct Parts {
    inner: tokenizers::Tokenizer,
    /// A GGUF file's merges, which `inner` then lacks.
    merging: Option<Merging>,
    template: Option<Template>,
    /// The text of `bos_token` and its like, from a folder's settings.
    named: BTreeMap<String, String>,
    vocab_size: usize,
    eos_token: Option<u32>,
    end_tokens: Vec<u32>,
}

impl Tokenizer {
    pub(crate) fn load(files: &Files<'_>, config: &Fields, generation: &Fields, vocab_size: usize) -> Result<Self> {
        let path = files.require("tokenizer.json")?;
        let protect = |path: &std::path::PathBuf| drop(axlane_tensor::files::protect(path));
        protect(&path);
        let loaded = Loaded::read(&path, &|name| Ok::<_, Error>(files.find(name)?.inspect(protect)))?;
        let named_eos = loaded.named_id("eos_token");
        let Loaded { tokenizer: mut inner, named, .. } = loaded;
        // A file may have been saved with the lengths of someone's last batch.
        inner.with_padding(None).with_truncation(None).map_err(|cause| Error::file(path, cause))?;
        let mut end_tokens = generation.tokens("eos_token_id")?;
        if end_tokens.is_empty() {
            end_tokens = config.tokens("eos_token_id")?;
        }
        if end_tokens.is_empty() {
            end_tokens.extend(named_eos);
        }
        let eos_token = named_eos.or(end_tokens.first().copied());
        let template = Template::load(files, &files.settings("tokenizer_config.json")?, named.clone())?;
        Ok(Self(Arc::new(Parts { inner, merging: None, template, named, vocab_size, eos_token, end_tokens })))
    }

    /// The tokenizer in a GGUF file, which gives the tokens that llama.cpp gives. The file needs no weights.
    pub fn from_gguf(file: &axlane_gguf::File) -> Result<Self> {
        Self::from_gguf_for(file, usize::MAX)
    }

    pub(crate) fn from_gguf_for(file: &axlane_gguf::File, vocab_size: usize) -> Result<Self> {
        let Vocabulary { tokenizer: inner, merging, template, eos_token, end_tokens } = Vocabulary::read(file)?;
        let (merging, named) = (Some(merging), BTreeMap::new());
        Ok(Self(Arc::new(Parts { inner, merging, template, named, vocab_size, eos_token, end_tokens })))
    }

    /// The tokens of a text, with those that the tokenizer adds to every one, such as a start token.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.encoding(text, true)?.get_ids().to_vec())
    }

    /// The tokens of a text, and no others.
    pub fn encode_bare(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.encoding(text, false)?.get_ids().to_vec())
    }

    /// The tokens that [`encode`](Self::encode) puts before every text, and those that it puts after.
    pub fn frame(&self) -> Result<[Vec<u32>; 2]> {
        let encoding = self.encoding("a", true)?;
        let (tokens, is_added) = (encoding.get_ids(), encoding.get_special_tokens_mask());
        let start = is_added.iter().take_while(|&&is_added| is_added == 1).count();
        let end = is_added.iter().rposition(|&is_added| is_added == 0).map_or(start, |last| last + 1);
        Ok([tokens[..start].to_vec(), tokens[end..].to_vec()])
    }

    /// The text of some tokens, less the special ones. Bytes that make no character become U+FFFD.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.0.inner.decode(tokens, true).map_err(|cause| Error::Text(format!("cannot decode tokens: {cause}")))
    }

    /// The token to put after a text to train on: the tokenizer's `eos_token`, or else the first end token.
    pub fn eos_token(&self) -> Option<u32> {
        self.0.eos_token
    }

    /// The tokens that end generation: from `generation_config.json`, or else `config.json`, or else the tokenizer.
    /// In a GGUF file, they are those that its keys name, and those with a text such as `<|eot_id|>`.
    pub fn end_tokens(&self) -> &[u32] {
        &self.0.end_tokens
    }

    /// Whether the model has a chat template. Those that were not tuned for chat often have none.
    pub fn has_chat_template(&self) -> bool {
        self.0.template.is_some()
    }

    /// A conversation as the chat template writes it, and if asked, the start of the assistant's next turn.
    pub fn render_chat(&self, messages: &[Message], add_generation_prompt: bool) -> Result<String> {
        self.template()?.render(messages, &[], add_generation_prompt, SystemTime::now())
    }

    /// The tokens of a conversation, up to where the assistant's next answer starts.
    pub fn encode_prompt(&self, messages: &[Message]) -> Result<Vec<u32>> {
        self.encode_bare(&self.render_chat(messages, true)?)
    }

    /// The tokens of a finished conversation, with its [answers](Message::is_answer) marked.
    ///
    /// So that the tokens are the same on any day, a template that asks for the date gets 26 July 2024.
    pub fn encode_conversation(&self, messages: &[Message]) -> Result<Example> {
        self.encode_conversation_with_tools(messages, &[])
    }

    /// The same, for one in which the assistant may call the functions that `tools` describe.
    pub fn encode_conversation_with_tools(&self, messages: &[Message], tools: &[Value]) -> Result<Example> {
        let (text, answers) = self.template()?.render_with_answers(messages, tools)?;
        let encoding = self.encoding(&text, false)?;
        let (tokens, offsets) = (encoding.get_ids().to_vec(), encoding.get_offsets());
        let added = self.0.inner.get_added_vocabulary().get_added_tokens_decoder();
        let ends_turn = |token: &u32| self.end_tokens().contains(token) || added.get(token).is_some_and(|t| t.special);
        let is_blank = |&(start, end): &(usize, usize)| text.get(start..end).is_some_and(|part| part.trim().is_empty());
        let mut is_answer = vec![false; tokens.len()];
        for answer in answers {
            let first = offsets.partition_point(|&(_, end)| end <= answer.start);
            let mut stop = first + offsets[first..].iter().take_while(|&&(start, _)| start < answer.end).count();
            // Some templates put a space between an answer and its end.
            let next = stop + offsets[stop..].iter().take_while(|span| is_blank(span)).count();
            if tokens.get(next).is_some_and(ends_turn) {
                stop = next + 1;
            }
            is_answer[first..stop].fill(true);
        }
        Ok(Example { tokens, is_answer })
    }

    pub(crate) fn inner(&self) -> &tokenizers::Tokenizer {
        &self.0.inner
    }

    pub(crate) fn named_token(&self, name: &str) -> Option<&str> {
        self.0.named.get(name).map(String::as_str)
    }

    pub(crate) fn template_source(&self) -> Option<&str> {
        self.0.template.as_ref().map(|template| &template.source[..])
    }

    fn template(&self) -> Result<&Template> {
        let missing = "the model has no chat template, in chat_template.jinja, tokenizer_config.json or a GGUF file";
        self.0.template.as_ref().ok_or_else(|| Error::Text(missing.to_owned()))
    }

    fn encoding(&self, text: &str, add_special_tokens: bool) -> Result<Encoding> {
        let Parts { inner, merging, vocab_size, .. } = &*self.0;
        let encoding = match merging {
            Some(merging) => merging.encode(inner, text, add_special_tokens),
            None => inner.encode(text, add_special_tokens),
        };
        let encoding = encoding.map_err(|cause| Error::Text(format!("cannot tokenize the text: {cause}")))?;
        match encoding.get_ids().iter().position(|&token| token as usize >= *vocab_size) {
            Some(at) => Err(Error::Text(format!(
                "the tokenizer gives {:?} the number {}, but the model has only {vocab_size} embeddings",
                encoding.get_tokens()[at],
                encoding.get_ids()[at]
            ))),
            None => Ok(encoding),
        }
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("end_tokens", &self.0.end_tokens).finish_non_exhaustive()
    }
}
