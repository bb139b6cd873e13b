//! A model's tokenizer and chat template as metadata.

use std::collections::{HashMap, HashSet};

use axlane_gguf::{Array, Value};
use axlane_tokenizer::tokenizers::{ModelWrapper, Tokenizer, models::bpe::BPE};
use serde::Deserialize;
use serde_json::json;

use super::{
    Export, inexpressible,
    splitting::{self, Splitting},
};
use crate::{
    Model,
    error::{Error, Result},
    gguf::vocabulary::{CONTROL, END_TEXTS, MERGES, NORMAL, SCORES, TOKENS, TYPES, UNKNOWN, UNUSED, USER_DEFINED},
};

/// The type of SentencePiece's tokens for single bytes.
const BYTE: i32 = 6;

impl Export {
    pub(super) fn describe_tokenizer(&mut self, model: &Model) -> Result<()> {
        let tokenizer = model.tokenizer().inner();
        let bpe = plain_bpe(tokenizer)?;
        let merges = Vec::<[String; 2]>::deserialize(&json!(bpe)["merges"])
            .map_err(|cause| Error::Text(format!("cannot list the tokenizer's merges: {cause}")))?;
        let (splitting, difference) = splitting::of(tokenizer, bpe, !merges.is_empty())?;
        self.differences.extend(difference.map(str::to_owned));

        let (texts, mut types) = tokens(tokenizer, model.config().vocab_size)?;
        let id_of = |text: &str| tokenizer.token_to_id(text).filter(|&id| (id as usize) < texts.len());
        let unknown = bpe.unk_token.as_deref().and_then(id_of);
        let (kind, pre) = match splitting {
            Splitting::Bytes(name) => {
                self.set(MERGES, Value::Array(Array::Text(merges.iter().map(|pair| pair.join(" ")).collect())));
                ("gpt2", name)
            }
            Splitting::SentencePiece { adds_space } => {
                for text in (0..=u8::MAX).map(|byte| format!("<{byte:#04X}>")) {
                    let id =
                        id_of(&text).ok_or_else(|| inexpressible(format!("a SentencePiece tokenizer without {text}")));
                    types[id? as usize] = BYTE;
                }
                unknown.into_iter().for_each(|id| types[id as usize] = UNKNOWN);
                self.set(SCORES, Value::Array(Array::F32(scores(&texts, &merges))));
                self.set("tokenizer.ggml.add_space_prefix", Value::Bool(adds_space));
                ("llama", "default")
            }
        };
        self.set("tokenizer.ggml.model", Value::Text(kind.into()));
        self.set("tokenizer.ggml.pre", Value::Text(pre.into()));
        self.set(TOKENS, Value::Array(Array::Text(texts.iter().collect())));
        self.set(TYPES, Value::Array(Array::I32(types)));

        let named = |name: &str| model.tokenizer().named_token(name).and_then(id_of);
        self.set_token("unknown", unknown.or(named("unk_token")));
        self.set_token("padding", named("pad_token"));
        self.describe_ends(model, &texts, named("bos_token"))?;
        if let Some(source) = model.tokenizer().template_source() {
            self.set("tokenizer.chat_template", Value::Text(source.into()));
        }
        Ok(())
    }

    /// The tokens that start and end a text. The file's `bos` and `eos` are also what its chat template gets.
    fn describe_ends(&mut self, model: &Model, texts: &[String], named_bos: Option<u32>) -> Result<()> {
        let (tokenizer, exists) = (model.tokenizer(), |id: &u32| (*id as usize) < texts.len());
        let [before, after] = tokenizer.frame()?;
        let configured_bos = model.generation.get("bos_token_id", "a token's number").ok().flatten();
        let bos = named_bos.or(before.first().copied()).or(configured_bos).filter(exists);
        // Without one, llama.cpp would end texts at a token of its own choice.
        let eos = tokenizer.eos_token().filter(exists).ok_or_else(|| inexpressible("a model with no `eos_token`"))?;
        for (name, added, token) in [("bos", &before, bos), ("eos", &after, Some(eos))] {
            if !added.is_empty() && added != token.as_slice() {
                let what =
                    format!("a `post_processor` that adds {added:?} to each text, and not just the `{name}_token`");
                return Err(inexpressible(what));
            }
            self.set_token(name, token);
            self.set(format!("tokenizer.ggml.add_{name}_token"), Value::Bool(!added.is_empty()));
        }

        let is_known_by_text = |id: u32| END_TEXTS.contains(&&*texts[id as usize]);
        let mut others = Vec::from_iter(tokenizer.end_tokens().iter().copied().filter(|id| *id != eos && exists(id)));
        others.sort_by_key(|&id| (is_known_by_text(id), id));
        others.dedup();
        if others.get(2).is_some_and(|&id| !is_known_by_text(id)) {
            return Err(inexpressible(format!(
                "more than three end tokens: `eos_token_id` is {:?}",
                tokenizer.end_tokens()
            )));
        }
        // llama.cpp gives its `eot` a meaning, and finds the usual ones itself.
        let unusual = others.into_iter().filter(|&id| !is_known_by_text(id));
        ["eot", "eom"].into_iter().zip(unusual).for_each(|(name, id)| self.set_token(name, Some(id)));
        Ok(())
    }

    fn set_token(&mut self, name: &str, id: Option<u32>) {
        self.metadata.extend(id.map(|id| (format!("tokenizer.ggml.{name}_token_id"), Value::U32(id))));
    }
}

fn plain_bpe(tokenizer: &Tokenizer) -> Result<&BPE> {
    let refuse = |kind: &str| Err(inexpressible(format!("a tokenizer whose `model` is {kind}, and not BPE")));
    let bpe = match tokenizer.get_model() {
        ModelWrapper::BPE(bpe) => bpe,
        ModelWrapper::Unigram(_) => return refuse("Unigram"),
        ModelWrapper::WordLevel(_) => return refuse("WordLevel"),
        ModelWrapper::WordPiece(_) => return refuse("WordPiece"),
    };
    let is_given = |affix: &Option<String>| affix.as_ref().is_some_and(|affix| !affix.is_empty());
    let settings = [
        ("dropout", bpe.dropout.is_some_and(|share| share > 0.0)),
        ("continuing_subword_prefix", is_given(&bpe.continuing_subword_prefix)),
        ("end_of_word_suffix", is_given(&bpe.end_of_word_suffix)),
        ("split_special_tokens", tokenizer.get_encode_special_tokens()),
    ];
    match settings.into_iter().find(|setting| setting.1) {
        Some((name, _)) => Err(inexpressible(format!("the tokenizer's `{name}`"))),
        None => Ok(bpe),
    }
}

/// The text and the type of each token that has an embedding.
fn tokens(tokenizer: &Tokenizer, count: usize) -> Result<(Vec<String>, Vec<i32>)> {
    let (added, mut seen) = (tokenizer.get_added_vocabulary().get_added_tokens_decoder(), HashSet::new());
    let describe = |id: u32| {
        let (text, kind) = match added.get(&id) {
            Some(token) if token.lstrip || token.rstrip || token.single_word => {
                return Err(inexpressible(format!(
                    "`lstrip`, `rstrip` or `single_word` on the token {:?}",
                    token.content
                )));
            }
            Some(token) => (token.content.clone(), if token.special { CONTROL } else { USER_DEFINED }),
            None => tokenizer.id_to_token(id).map_or_else(|| (format!("[PAD{id}]"), UNUSED), |text| (text, NORMAL)),
        };
        if seen.insert(text.clone()) { Ok((text, kind)) } else { Err(inexpressible(format!("two tokens {text:?}"))) }
    };
    (0..count as u32).map(describe).collect()
}

/// SentencePiece joins the pair that spells the token with the highest score, so an earlier merge needs a higher one.
fn scores(texts: &[String], merges: &[[String; 2]]) -> Vec<f32> {
    let ranks: HashMap<_, _> = merges.iter().enumerate().rev().map(|(rank, pair)| (pair.concat(), rank)).collect();
    texts.iter().map(|text| -(*ranks.get(text).unwrap_or(&merges.len()) as f32)).collect()
}
