//! From texts and conversations to tokens, and back.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock},
    time::SystemTime,
};

use axlane_tokenizer::{
    Loaded,
    tokenizers::{self, Encoding, Model, OffsetType, PreTokenizer},
};
use serde_json::Value;

use crate::{
    Message,
    error::{Error, Result},
    gguf::{Merging, Vocabulary},
    template::Template,
    typed::{Guard, MARK, unmark},
};
use axlane_models::{Fields, Files};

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
    guard: OnceLock<Guard>,
    /// Whether its tokens spell each byte as a character.
    is_byte_level: OnceLock<bool>,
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
        Ok(Self(Arc::new(Parts {
            inner,
            merging: None,
            template,
            named,
            vocab_size,
            eos_token,
            end_tokens,
            guard: OnceLock::new(),
            is_byte_level: OnceLock::new(),
        })))
    }

    /// The tokenizer in a GGUF file, which gives the tokens that llama.cpp gives. The file needs no weights.
    pub fn from_gguf(file: &axlane_gguf::File) -> Result<Self> {
        Self::from_gguf_for(file, usize::MAX)
    }

    pub(crate) fn from_gguf_for(file: &axlane_gguf::File, vocab_size: usize) -> Result<Self> {
        let Vocabulary { tokenizer: inner, merging, template, eos_token, end_tokens } = Vocabulary::read(file)?;
        let (merging, named) = (Some(merging), BTreeMap::new());
        Ok(Self(Arc::new(Parts {
            inner,
            merging,
            template,
            named,
            vocab_size,
            eos_token,
            end_tokens,
            guard: OnceLock::new(),
            is_byte_level: OnceLock::new(),
        })))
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

    /// The tokens of a conversation, up to where the assistant's next answer starts. A special token in a message stays text.
    pub fn encode_prompt(&self, messages: &[Message]) -> Result<Vec<u32>> {
        self.encode_prompt_with_tools(messages, &[])
    }

    /// The same, for one in which the assistant may call the functions that `tools` describe.
    pub fn encode_prompt_with_tools(&self, messages: &[Message], tools: &[Value]) -> Result<Vec<u32>> {
        let guard = self.0.guard.get_or_init(|| Guard::new(&self.0.inner, &self.0.end_tokens));
        let guarded = |message: &Message| Message {
            role: guard.text(&message.role),
            content: guard.text(&message.content),
            other: message.other.iter().map(|(key, value)| (guard.text(key), guard.value(value))).collect(),
        };
        let (messages, tools) =
            (Vec::from_iter(messages.iter().map(guarded)), Vec::from_iter(tools.iter().map(|tool| guard.value(tool))));
        let text = self.template()?.render_with_tools(&messages, &tools, true, SystemTime::now())?;
        Ok(self.marked_encoding(&text, false, true)?.get_ids().to_vec())
    }

    /// The bytes that a token adds to a text, which may be a part of a character. A special token has none.
    pub fn text_bytes(&self, token: u32) -> Option<Vec<u8>> {
        let inner = &self.0.inner;
        if let Some(added) = inner.get_added_vocabulary().get_added_tokens_decoder().get(&token) {
            return (!added.special).then(|| added.content.clone().into_bytes());
        }
        let piece = inner.id_to_token(token)?;
        let is_byte_level =
            || serde_json::to_string(&inner.get_decoder()).is_ok_and(|steps| steps.contains("ByteLevel"));
        if *self.0.is_byte_level.get_or_init(is_byte_level) {
            // The bytes that do not print take the codes from 256 on, in order.
            let unprinted = |index: u32| (0..=32).chain(127..=160).chain([173]).nth(index as usize);
            return piece
                .chars()
                .map(|code| u8::try_from(code).ok().or_else(|| unprinted(u32::from(code) - 256)))
                .collect();
        }
        let byte = piece.strip_prefix("<0x").and_then(|rest| u8::from_str_radix(rest.strip_suffix('>')?, 16).ok());
        Some(byte.map_or_else(|| piece.replace('\u{2581}', " ").into_bytes(), |byte| vec![byte]))
    }

    /// A token as the vocabulary spells it.
    pub fn spelling(&self, token: u32) -> Option<String> {
        self.0.inner.id_to_token(token)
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
        self.marked_encoding(text, add_special_tokens, false)
    }

    fn marked_encoding(&self, text: &str, add_special_tokens: bool, has_marks: bool) -> Result<Encoding> {
        let Parts { inner, merging, vocab_size, .. } = &*self.0;
        // What the tokenizer itself does, but for the marks and a GGUF file's merges.
        let encode = || {
            let mut words = inner.get_added_vocabulary().extract_and_normalize(inner.get_normalizer(), text);
            if has_marks && text.contains(MARK) {
                words.normalize(unmark)?;
            }
            inner.get_pre_tokenizer().map(|splitter| splitter.pre_tokenize(&mut words)).transpose()?;
            words.tokenize(|word| match merging {
                Some(merging) => Ok(merging.tokens(word.get(), &|piece| inner.get_model().token_to_id(piece))),
                None => inner.get_model().tokenize(word.get()),
            })?;
            inner.post_process(words.into_encoding(None, 0, OffsetType::Byte)?, None, add_special_tokens)
        };
        let encoding = encode().map_err(|cause| Error::Text(format!("cannot tokenize the text: {cause}")))?;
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
