use std::fmt;

use axlane_tokenizer::Loaded;
use axlane_tokenizer::tokenizers::normalizers::{Lowercase, Sequence};
use axlane_tokenizer::tokenizers::{
    self, Encoding, PostProcessor, PostProcessorWrapper, TruncationDirection, TruncationParams,
};
use serde_json::Value;

use super::batch::{self, Batch, Row};
use super::cut::Cutter;
use super::encoder::Item;
use super::files::Files;
use super::prompt::Prompt;
use super::{TextError, TextOptions};
use crate::config::{Config, ConfigError, Origin};
use axlane_hub::{HubError, ModelSource};

const DEFAULT_MAX_LENGTH: usize = 512;

/// These number their positions from 2, so two of `max_position_embeddings` are never used.
const ROBERTA_FAMILY: [&str; 6] = ["camembert", "longformer", "mpnet", "roberta", "xlm-roberta", "xlm-roberta-xl"];

/// Arguments for a tokenizer that change no token, or that are followed.
const HARMLESS_ARGUMENTS: [&str; 5] = ["model_max_length", "padding", "padding_side", "trust_remote_code", "use_fast"];

/// Turns texts into padded batches of tokens. `Display` gives the maximum length and the prompt, and their sources.
pub struct Tokenizer {
    /// It neither cuts nor adds special tokens: `cutter` and then `framer` do.
    inner: tokenizers::Tokenizer,
    cutter: Cutter,
    framer: Option<PostProcessorWrapper>,
    pad_id: u32,
    prompt: Prompt,
    prompt_length: usize,
    max_length: usize,
    length_origin: Origin,
}

impl Tokenizer {
    /// Loads the model's `tokenizer.json`, and the settings beside it. Any fixed padding that they store is ignored.
    pub fn load(source: &ModelSource, options: &TextOptions) -> Result<Self, TextError> {
        Self::from_files(&Files::load(source)?, options)
    }

    /// As transformers has it, and keeping at most `length` tokens.
    #[cfg(feature = "finetune")]
    pub(crate) fn of_transformers(source: &ModelSource, length: usize) -> Result<Self, TextError> {
        let (files, mut options) = (Files::of_transformers(source)?, TextOptions::default());
        let whole = Self::from_files(&files, &options)?;
        options.max_length = Some(length);
        if length < whole.max_length { Self::from_files(&files, &options) } else { Ok(whole) }
    }

    pub(super) fn from_files(files: &Files<'_>, options: &TextOptions) -> Result<Self, TextError> {
        let (source, model) = (files.source, &files.model);
        let path = match &options.tokenizer {
            Some(path) => path.clone(),
            None => match source.require("tokenizer.json") {
                Err(absent @ HubError::FileNotFound { .. }) => source.find("vocab.txt").ok().flatten().ok_or(absent),
                found => found,
            }
            .map_err(ConfigError::from)?,
        };
        let (transformer, settings) = (files.transformer()?, Config::load(source, "tokenizer_config.json")?);
        if options.pooling.is_none() {
            check_arguments(&transformer)?;
        }
        let loaded = Loaded::read(&path, &|name| source.find(name).map_err(ConfigError::from))?;
        let named_pad = loaded.named_id("pad_token");
        let named_ids: Vec<_> = loaded.named.keys().filter_map(|name| loaded.named_id(name)).collect();
        let mut inner = loaded.tokenizer;

        let stored = inner.get_truncation().map(|stored| (stored.max_length, Origin::File(source.short_name(&path))));
        let (max_length, length_origin) = match (options.max_length, position_limit(model)?) {
            (Some(asked), Some((limit, origin))) if asked > limit => {
                let problem = format!("a maximum length of {asked} exceeds the model's {limit} positions ({origin})");
                return Err(TextError::Setting(problem));
            }
            (Some(asked), _) => (asked, Origin::Override),
            (None, limit) => {
                let stated = files.length(&transformer, &settings)?.into_iter().chain(limit);
                stated.min_by_key(|length| length.0).or(stored).unwrap_or((DEFAULT_MAX_LENGTH, Origin::Default))
            }
        };
        let framer = inner.get_post_processor().cloned();
        let special = framer.as_ref().map_or(0, |processor| processor.added_tokens(false));
        if max_length <= special {
            return Err(TextError::Setting(format!(
                "a maximum length of {max_length} ({length_origin}) leaves no room beside {special} special tokens"
            )));
        }

        let pad_id = named_pad
            .or_else(|| model.get("pad_token_id")?.as_u64()?.try_into().ok())
            .or(inner.get_padding().map(|padding| padding.pad_id))
            .unwrap_or(0);
        let direction = match settings.text("truncation_side")? {
            Some("left") => TruncationDirection::Left,
            _ => TruncationDirection::Right,
        };
        let cutter = Cutter::new(&inner, max_length - special, direction);
        let unusable = |error: tokenizers::Error| ConfigError::invalid(&path, error.to_string());
        inner
            .with_padding(None)
            .with_post_processor(None::<PostProcessorWrapper>)
            .with_truncation(None)
            .map_err(unusable)?;
        if transformer.flag("do_lower_case")? == Some(true) {
            let steps = [Lowercase.into()].into_iter().chain(inner.get_normalizer().cloned()).collect();
            inner.with_normalizer(Some(Sequence::new(steps))).map_err(unusable)?;
        }

        let prompt = Prompt::choose(&files.usage, options)?;
        let mut tokenizer = Self { inner, cutter, framer, pad_id, prompt, prompt_length: 0, max_length, length_origin };
        if tokenizer.has_prompt() {
            let (tokens, is_cut) = tokenizer.tokens_of(("", None)).map_err(unusable)?;
            if is_cut && direction == TruncationDirection::Right {
                return Err(TextError::Setting(format!("the prompt leaves no room for a text in {max_length} tokens")));
            }
            // As in sentence-transformers, a closing special token is the text's.
            let is_closed = tokens.get_special_tokens_mask().last() == Some(&1)
                || tokens.get_ids().last().is_some_and(|last| named_ids.contains(last));
            tokenizer.prompt_length = tokens.len() - usize::from(is_closed);
        }
        Ok(tokenizer)
    }

    pub(super) fn has_prompt(&self) -> bool {
        !self.prompt.text.is_empty()
    }

    /// The most tokens kept of one text, special tokens included.
    pub fn max_length(&self) -> usize {
        self.max_length
    }

    /// All the texts as one batch, in order.
    pub fn batch(&self, texts: &[&str]) -> Result<Batch, TextError> {
        Ok(batch::pad(&self.encode(&alone(texts))?, self.pad_id, self.prompt_length))
    }

    /// The texts in batches of similar length, the longest first.
    ///
    /// A batch holds at most `max_tokens` tokens, padding included, unless it is a single text.
    pub fn batches(&self, texts: &[&str], max_tokens: usize) -> Result<Vec<Batch>, TextError> {
        self.batches_of(&alone(texts), (max_tokens, false))
    }

    pub(super) fn batches_of(&self, items: &[Item<'_>], room: (usize, bool)) -> Result<Vec<Batch>, TextError> {
        Ok(batch::group_by_length(self.encode(items)?, room, self.pad_id, self.prompt_length))
    }

    pub(crate) fn encode(&self, items: &[Item<'_>]) -> Result<Vec<Row>, TextError> {
        let encode = |(index, &item): (usize, &Item<'_>)| {
            let (tokens, truncated) =
                self.tokens_of(item).map_err(|error| TextError::Tokenize { index, reason: error.to_string() })?;
            Ok(Row { index, ids: tokens.get_ids().to_vec(), type_ids: tokens.get_type_ids().to_vec(), truncated })
        };
        items.iter().enumerate().map(encode).collect()
    }

    /// The model's tokens for the prompt and this item, and whether some were cut. A pair's longer text is cut first.
    fn tokens_of(&self, (text, second): Item<'_>) -> tokenizers::Result<(Encoding, bool)> {
        let prompted = self.has_prompt().then(|| [&self.prompt.text, text].concat());
        let (mut tokens, mut is_cut) = self.cutter.encode(&self.inner, prompted.as_deref().unwrap_or(text))?;
        let mut pair = None;
        if let Some(second) = second {
            let (mut second, is_second_cut) = self.cutter.encode(&self.inner, second)?;
            second.set_type_ids(vec![1; second.len()]);
            let room =
                self.max_length.saturating_sub(self.framer.as_ref().map_or(0, |framer| framer.added_tokens(true)));
            is_cut |= is_second_cut || tokens.len() + second.len() > room;
            let limits = TruncationParams { max_length: room, direction: self.cutter.side, ..Default::default() };
            (tokens, pair) = tokenizers::truncate_encodings(tokens, Some(second), &limits)?;
            pair.iter_mut().chain([&mut tokens]).for_each(|part| drop(part.take_overflowing()));
        }
        match &self.framer {
            Some(framer) => Ok((framer.process(tokens, pair, true)?, is_cut)),
            None => Ok((Encoding::merge([tokens].into_iter().chain(pair), false), is_cut)),
        }
    }
}

fn alone<'a>(texts: &[&'a str]) -> Vec<Item<'a>> {
    texts.iter().map(|&text| (text, None)).collect()
}

impl fmt::Display for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at most {} tokens ({}){}", self.max_length, self.length_origin, self.prompt)
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("max_length", &self.max_length).finish_non_exhaustive()
    }
}

/// Refuses what sentence-transformers would hand to the tokenizer, and its use of a chat template.
fn check_arguments(transformer: &Config) -> Result<(), ConfigError> {
    let refuse =
        |key: &str| Err(transformer.invalid(format!("`{key}` is not supported; choose a pooling to ignore it")));
    if transformer.get("modality_config/message").is_some() {
        return refuse("modality_config/message");
    }
    for group in ["tokenizer_args", "processor_kwargs", "processing_kwargs/common", "processing_kwargs/text"] {
        let mut names = transformer.get(group).and_then(Value::as_object).into_iter().flat_map(|given| given.keys());
        if let Some(name) = names.find(|name| !HARMLESS_ARGUMENTS.contains(&name.as_str())) {
            return refuse(&format!("{group}/{name}"));
        }
    }
    Ok(())
}

fn position_limit(model: &Config) -> Result<Option<(usize, Origin)>, ConfigError> {
    let unused = if model.text("model_type")?.is_some_and(|name| ROBERTA_FAMILY.contains(&name)) { 2 } else { 0 };
    // Models without a limit write -1.
    let positions = model.get("max_position_embeddings").or(model.get("n_positions")).and_then(crate::config::as_count);
    Ok(positions.map(|positions| (positions.saturating_sub(unused), model.origin.clone())))
}
