#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod class;
mod pipeline;
mod settings;
mod special;
mod word_pieces;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

pub use tokenizers;

use crate::{
    class::Class,
    settings::{Files, Settings, read_text},
};

/// A file is unreadable or wrong.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
#[non_exhaustive]
pub struct Error {
    /// The file.
    pub path: PathBuf,
    /// What is wrong with it.
    pub problem: String,
}

impl Error {
    fn new(path: &Path, problem: impl ToString) -> Self {
        Self { path: path.to_owned(), problem: problem.to_string() }
    }
}

type Result<T, E = Error> = std::result::Result<T, E>;

/// A tokenizer that is ready to use.
#[derive(Debug)]
#[non_exhaustive]
pub struct Loaded {
    /// It still has any padding and truncation that its file stores.
    pub tokenizer: tokenizers::Tokenizer,
    /// The text of `bos_token`, `pad_token` and their like, by those names.
    pub named: BTreeMap<String, String>,
}

impl Loaded {
    /// Reads the `tokenizer.json`, or BERT's `vocab.txt`, at `path`.
    /// `find` gives the path of another of the model's files, if it has that one.
    ///
    /// It is asked for `config.json` and `tokenizer_config.json`, and unless that lists the added tokens, for
    /// `special_tokens_map.json` and `added_tokens.json`.
    pub fn read<E: From<Error>>(path: &Path, find: &dyn Fn(&str) -> Result<Option<PathBuf>, E>) -> Result<Self, E> {
        let read = |name: &str| Ok::<_, E>(Settings::read(find(name)?)?);
        let (model, settings) = (read("config.json")?, read("tokenizer_config.json")?);
        let mut files = Files { model, settings, ..Files::default() };
        if files.settings.get("added_tokens_decoder").is_none() {
            (files.special_tokens, files.added_tokens) = (read("special_tokens_map.json")?, read("added_tokens.json")?);
        }
        Ok(Self::assemble(path, &files)?)
    }

    fn assemble(path: &Path, files: &Files) -> Result<Self> {
        let text = read_text(path)?;
        let text = if path.ends_with("vocab.txt") { word_pieces::tokenizer(path, &text, files)? } else { text };
        // The parser panics on some damaged parts, such as a bad SentencePiece character map.
        let parsed = std::panic::catch_unwind(|| text.parse::<tokenizers::Tokenizer>());
        let parsed = parsed.unwrap_or_else(|_| Err("one of its parts is damaged".into()));
        let mut tokenizer = parsed.map_err(|cause| Error::new(path, format!("not a valid tokenizer: {cause}")))?;

        let class = Class::of(files)?;
        let named = special::add(&mut tokenizer, files, class)?;
        // With no settings at all, the file says more about the model than a class's defaults do.
        if let Some(class) = class.filter(|_| files.settings.exists()) {
            pipeline::configure(&mut tokenizer, &files.settings, class, &named)?;
        }
        tokenizer.set_encode_special_tokens(files.settings.flag("split_special_tokens")?.unwrap_or(false));
        Ok(Self { tokenizer, named })
    }

    /// The number of the token with this name, such as `eos_token`.
    pub fn named_id(&self, name: &str) -> Option<u32> {
        self.tokenizer.token_to_id(self.named.get(name)?)
    }
}
