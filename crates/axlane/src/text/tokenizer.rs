use std::fmt;
use std::path::Path;

use serde_json::Value;
use tokenizers::{PostProcessor, TruncationDirection, TruncationParams};

use super::batch::{self, Batch, Row};
use super::{TextError, TextOptions};
use crate::config::{Config, ConfigError, Origin, read_text};
use crate::hub::ModelSource;

const DEFAULT_MAX_LENGTH: usize = 512;

/// These number their positions from 2, so two of `max_position_embeddings` are never used.
const ROBERTA_FAMILY: [&str; 6] = ["camembert", "longformer", "mpnet", "roberta", "xlm-roberta", "xlm-roberta-xl"];

/// Turns texts into padded batches of tokens. `Display` gives the maximum length and where it came from.
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    pad_id: u32,
    lowercase: bool,
    max_length: usize,
    length_origin: Origin,
}

impl Tokenizer {
    /// Loads the model's `tokenizer.json`. Any fixed padding that the file stores is ignored.
    pub fn load(source: &ModelSource, options: &TextOptions) -> Result<Self, TextError> {
        let path = match &options.tokenizer {
            Some(path) => path.clone(),
            None => source.require("tokenizer.json").map_err(ConfigError::from)?,
        };
        let mut inner = parse(&path)?;
        let sentence = Config::load(source, "sentence_bert_config.json")?;
        let settings = Config::load(source, "tokenizer_config.json")?;
        let model = Config::load(source, "config.json")?;

        let stored = inner.get_truncation().map(|stored| (stored.max_length, Origin::File(source.short_name(&path))));
        let (max_length, length_origin) = match (options.max_length, position_limit(&model)?) {
            (Some(asked), Some((limit, origin))) if asked > limit => {
                let problem = format!("a maximum length of {asked} exceeds the model's {limit} positions ({origin})");
                return Err(TextError::Setting(problem));
            }
            (Some(asked), _) => (asked, Origin::Override),
            (None, limit) => {
                let stated = stated_length(&sentence, &settings)?.into_iter().chain(limit);
                stated.min_by_key(|length| length.0).or(stored).unwrap_or((DEFAULT_MAX_LENGTH, Origin::Default))
            }
        };
        let special = inner.get_post_processor().map_or(0, |processor| processor.added_tokens(false));
        if max_length <= special {
            return Err(TextError::Setting(format!(
                "a maximum length of {max_length} ({length_origin}) leaves no room beside {special} special tokens"
            )));
        }

        let pad_token = settings.get("pad_token/content").or(settings.get("pad_token")).and_then(Value::as_str);
        let pad_id = (pad_token.and_then(|token| inner.token_to_id(token)))
            .or_else(|| model.get("pad_token_id")?.as_u64()?.try_into().ok())
            .or(inner.get_padding().map(|padding| padding.pad_id))
            .unwrap_or(0);
        let direction = match settings.text("truncation_side")? {
            Some("left") => TruncationDirection::Left,
            _ => TruncationDirection::Right,
        };
        // The library stops reading at its limit, and so notices a cut only if that leaves a token to spare.
        let limit = max_length.saturating_add(usize::from(special == 0));
        inner
            .with_padding(None)
            .with_truncation(Some(TruncationParams { max_length: limit, direction, ..TruncationParams::default() }))
            .map_err(|error| TextError::Setting(error.to_string()))?;
        Ok(Self { inner, pad_id, lowercase: sentence.flag("do_lower_case")? == Some(true), max_length, length_origin })
    }

    /// The most tokens kept of one text, special tokens included.
    pub fn max_length(&self) -> usize {
        self.max_length
    }

    /// All the texts as one batch, in order.
    pub fn batch(&self, texts: &[&str]) -> Result<Batch, TextError> {
        Ok(batch::pad(&self.encode(texts)?, self.pad_id))
    }

    /// The texts in batches of similar length, the longest first.
    ///
    /// A batch holds at most `max_tokens` tokens, padding included, unless it is a single text.
    pub fn batches(&self, texts: &[&str], max_tokens: usize) -> Result<Vec<Batch>, TextError> {
        Ok(batch::group_by_length(self.encode(texts)?, max_tokens, self.pad_id))
    }

    fn encode(&self, texts: &[&str]) -> Result<Vec<Row>, TextError> {
        let encode = |(index, &text): (usize, &&str)| {
            let lowered = self.lowercase.then(|| text.to_lowercase());
            let tokens = (self.inner.encode_fast(lowered.as_deref().unwrap_or(text), true))
                .map_err(|error| TextError::Tokenize { index, reason: error.to_string() })?;
            let spare = tokens.len().saturating_sub(self.max_length);
            let truncated = spare > 0 || !tokens.get_overflowing().is_empty();
            let kept = match self.inner.get_truncation().map(|truncation| truncation.direction) {
                Some(TruncationDirection::Left) => spare..tokens.len(),
                _ => 0..tokens.len() - spare,
            };
            let [ids, type_ids] = [tokens.get_ids(), tokens.get_type_ids()].map(|all| all[kept.clone()].to_vec());
            Ok(Row { index, ids, type_ids, truncated })
        };
        texts.iter().enumerate().map(encode).collect()
    }
}

impl fmt::Display for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at most {} tokens ({})", self.max_length, self.length_origin)
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("max_length", &self.max_length).finish_non_exhaustive()
    }
}

fn parse(path: &Path) -> Result<tokenizers::Tokenizer, ConfigError> {
    let text = read_text(path)?;
    let invalid = |reason: &dyn fmt::Display| ConfigError::invalid(path, format!("not a valid tokenizer: {reason}"));
    // The parser panics on some damaged parts, such as a bad SentencePiece character map.
    match std::panic::catch_unwind(|| text.parse::<tokenizers::Tokenizer>()) {
        Ok(parsed) => parsed.map_err(|error| invalid(&error)),
        Err(_) => Err(invalid(&"one of its parts is damaged")),
    }
}

fn stated_length(sentence: &Config, settings: &Config) -> Result<Option<(usize, Origin)>, ConfigError> {
    for (config, key) in [(sentence, "max_seq_length"), (settings, "model_max_length")] {
        // An enormous value means that the length is not known.
        if let Some(length) = config.count(key)?.filter(|&length| length < i32::MAX as usize) {
            return Ok(Some((length, config.origin.clone())));
        }
    }
    Ok(None)
}

fn position_limit(model: &Config) -> Result<Option<(usize, Origin)>, ConfigError> {
    let unused = if model.text("model_type")?.is_some_and(|name| ROBERTA_FAMILY.contains(&name)) { 2 } else { 0 };
    // Models without a limit write -1.
    let positions = model.get("max_position_embeddings").or(model.get("n_positions")).and_then(crate::config::as_count);
    Ok(positions.map(|positions| (positions.saturating_sub(unused), model.origin.clone())))
}
