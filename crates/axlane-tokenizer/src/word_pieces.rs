//! BERT's tokenizer from its list of tokens, which is all that older checkpoints have.

use std::path::Path;

use serde_json::{Map, Value, json};

use crate::{Error, Result, settings::Files};

/// What `tokenizer.json` would hold. The settings are applied to it afterwards, as to any other.
pub(crate) fn tokenizer(path: &Path, tokens: &str, files: &Files) -> Result<String> {
    let class =
        files.settings.get("tokenizer_class").or(files.model.get("tokenizer_class")).or(files.model.get("model_type"));
    let class = class.and_then(Value::as_str).unwrap_or_default();
    if !["bert", "distilbert"].contains(&class.to_lowercase().trim_end_matches("fast").trim_end_matches("tokenizer")) {
        return Err(Error::new(
            path,
            format!("only BERT's tokenizer can be made from it; {class:?} needs a tokenizer.json"),
        ));
    }
    let vocab: Map<_, _> = tokens.lines().zip(0u32..).map(|(token, id)| (token.to_owned(), id.into())).collect();
    let named = |name: &str, usual: &str| {
        let given = files.settings.get(name).or(files.special_tokens.get(name));
        let token = given.and_then(|token| token.get("content").unwrap_or(token).as_str()).unwrap_or(usual);
        vocab
            .get(token)
            .map(|id| json!([token, id]))
            .ok_or_else(|| Error::new(path, format!("it lacks the {name} {token:?}")))
    };
    Ok(json!({
        "normalizer": {
            "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "strip_accents": null, "lowercase": true,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": named("cls_token", "[CLS]")?, "sep": named("sep_token", "[SEP]")?},
        "model": {
            "type": "WordPiece", "unk_token": named("unk_token", "[UNK]")?[0], "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100, "vocab": vocab,
        },
    })
    .to_string())
}
