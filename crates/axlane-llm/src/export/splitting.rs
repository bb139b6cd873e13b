//! Which of llama.cpp's tokenizers treats a text as a `tokenizer.json` does.
//!
//! A GGUF file does not hold the steps before the merges, only a name for them. So the steps are matched against the
//! published ones that those names stand for.

use axlane_tokenizer::tokenizers::{Tokenizer, models::bpe::BPE};
use serde_json::{Value, json};

use super::inexpressible;
use crate::error::Result;

/// In place of the patterns that `ByteLevel` and `Digits` have built in.
const WORDS: &str = "words";
const DIGIT: &str = r"\p{N}";

pub(super) enum Splitting {
    /// Byte-level, by its name in `tokenizer.ggml.pre`.
    Bytes(&'static str),
    SentencePiece {
        adds_space: bool,
    },
}

/// Also gives how llama.cpp's tokens will differ, for the two common kinds of tokenizer that it only approximates.
pub(super) fn of(tokenizer: &Tokenizer, model: &BPE, has_merges: bool) -> Result<(Splitting, Option<&'static str>)> {
    let normalizing = steps(json!(tokenizer.get_normalizer()), "normalizers");
    let cutting = steps(json!(tokenizer.get_pre_tokenizer()), "pretokenizers");
    let refuse = |part: &str, steps: &[Value]| {
        inexpressible(format!("the tokenizer's `{part}`: {:.400}", json!(steps).to_string()))
    };

    if cutting.last().is_some_and(|step| step["type"] == "ByteLevel") {
        let difference = match &normalizing[..] {
            [] => None,
            [step] if step["type"] == "NFC" => {
                Some("the file's tokenizer will not bring texts into Unicode's form NFC")
            }
            _ => return Err(refuse("normalizer", &normalizing)),
        };
        let patterns = patterns(&cutting).ok_or_else(|| refuse("pre_tokenizer", &cutting))?;
        let name = match (name(&patterns, model.ignore_merges), name(&patterns, !model.ignore_merges)) {
            (Some(name), _) => name,
            // Where nothing joins, it does not matter where the cuts are.
            _ if !has_merges && !model.ignore_merges => "gpt-2",
            (None, Some(_)) => {
                let setting = model.ignore_merges;
                return Err(inexpressible(format!("the tokenizer's `pre_tokenizer` with `ignore_merges` {setting}")));
            }
            (None, None) => return Err(refuse("pre_tokenizer", &cutting)),
        };
        return Ok((Splitting::Bytes(name), difference));
    }

    let marking = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
    let is_metaspace =
        |step: &Value| step["type"] == "Metaspace" && step["replacement"] == "▁" && step["split"] == false;
    let (adds_space, difference) = match (&normalizing[..], &cutting[..]) {
        ([only], []) if *only == marking => (false, None),
        ([first, second], []) if *first == json!({"type": "Prepend", "prepend": "▁"}) && *second == marking => {
            (true, None)
        }
        ([], [step]) if is_metaspace(step) => match step["prepend_scheme"].as_str() {
            Some("never") => (false, None),
            Some("first") => (
                true,
                Some(
                    "the file's tokenizer will add a space after special tokens, and before a text that starts with one",
                ),
            ),
            _ => (true, Some("the file's tokenizer will add a space even before a text that starts with one")),
        },
        ([], _) | (_, [_, ..]) => return Err(refuse("pre_tokenizer", &cutting)),
        _ => return Err(refuse("normalizer", &normalizing)),
    };
    if !model.byte_fallback || model.ignore_merges {
        return Err(inexpressible("a SentencePiece tokenizer without `byte_fallback`, or with `ignore_merges`"));
    }
    Ok((Splitting::SentencePiece { adds_space }, difference))
}

/// Without the sequences around them.
fn steps(mut step: Value, list: &str) -> Vec<Value> {
    match step.get_mut(list).map(Value::take) {
        Some(Value::Array(inner)) => inner.into_iter().flat_map(|step| steps(step, list)).collect(),
        _ => Vec::from_iter(Some(step).filter(|step| !step.is_null())),
    }
}

/// What cuts the text, in turn, before the last step spells it in bytes.
fn patterns(steps: &[Value]) -> Option<Vec<&str>> {
    let (bytes, cuts) = steps.split_last().filter(|(bytes, _)| bytes["add_prefix_space"] == false)?;
    let cuts = cuts.iter().map(|step| match step["type"].as_str()? {
        "Digits" if step["individual_digits"] == true => Some(DIGIT),
        "Split" if step["behavior"] == "Isolated" => step["pattern"]["Regex"].as_str(),
        _ => None,
    });
    cuts.chain((bytes["use_regex"] == true).then_some(Some(WORDS))).collect()
}

fn name(patterns: &[&str], takes_whole_words: bool) -> Option<&'static str> {
    let words = |letters: &str, digits: &str, line_ends: &str| {
        format!(r"{letters}|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[{line_ends}]*|\s*[\r\n]+|\s+(?!\S)|\s+")
    };
    let (lead, uncased) = (r"[^\r\n\p{L}\p{N}]?", r"\p{Lm}\p{Lo}\p{M}");
    let english = &format!(r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|{lead}\p{{L}}+");
    let (upper, lower) = (format!(r"[\p{{Lu}}\p{{Lt}}{uncased}]"), format!(r"[\p{{Ll}}{uncased}]"));
    let cased = &format!("{lead}{upper}*{lower}+|{lead}{upper}+{lower}*");
    match (patterns, takes_whole_words) {
        ([WORDS], false) => Some("gpt-2"),
        ([DIGIT, WORDS], false) => Some("smollm"),
        ([only], true) if *only == words(english, "{1,3}", r"\r\n") => Some("llama-bpe"),
        ([only], false) if *only == words(english, "{1,3}", r"\r\n") => Some("smaug-bpe"),
        ([only], false) if *only == words(english, "", r"\r\n") => Some("qwen2"),
        ([only], true) if *only == words(cased, "", r"\r\n/") => Some("tekken"),
        _ => None,
    }
}
