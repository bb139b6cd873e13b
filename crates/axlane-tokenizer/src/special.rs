//! The tokens that only the settings declare.

use std::collections::BTreeMap;

use serde_json::Value;
use tokenizers::{AddedToken, AddedVocabulary, Tokenizer};

use crate::{
    Result,
    class::Class,
    settings::{Files, Settings},
};

/// In the order in which transformers numbers those that are new.
const USUAL_NAMES: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

/// A list of tokens, or an object that names them. The second is the older key.
const EXTRA: [&str; 2] = ["extra_special_tokens", "additional_special_tokens"];

/// Adds the declared tokens, and gives the text of those that have a name.
pub(crate) fn add(tokenizer: &mut Tokenizer, files: &Files, class: Option<&Class>) -> Result<BTreeMap<String, String>> {
    let (named, unnamed) = (named(tokenizer, files, class)?, unnamed(files)?);
    let is_named = |text: &str| named.iter().any(|(_, token)| token.content == text);
    let is_special = |text: &str| is_named(text) || unnamed.iter().any(|token| token.content == text);

    let stored = tokenizer.get_added_vocabulary().get_added_tokens_decoder();
    let mut tokens = BTreeMap::from_iter(stored.iter().map(|(&id, token)| (u64::from(id), token.clone())));
    for (text, id) in &files.added_tokens.map {
        let id = id.as_u64().ok_or_else(|| files.added_tokens.refuse(text, id, "a token's number"))?;
        tokens.entry(id).or_insert_with(|| AddedToken::from(text, is_special(text)));
    }
    tokens.extend(numbered(&files.settings)?);

    let mut tokens = Vec::from_iter(tokens.into_values());
    for token in named.iter().map(|(_, token)| token).chain(&unnamed) {
        match tokens.iter_mut().find(|known| known.content == token.content) {
            Some(known) => known.special |= is_named(&known.content),
            None => tokens.push(token.clone()),
        }
    }
    // A class starts from the bare vocabulary, so there the settings can rename a token of the file.
    if class.is_some() {
        tokenizer.with_added_vocabulary(AddedVocabulary::new());
    }
    tokenizer.add_tokens(tokens).map_err(|cause| files.settings.error(format!("cannot add its tokens: {cause}")))?;
    Ok(named.into_iter().map(|(name, token)| (name, token.content)).collect())
}

/// A token is written as its text, or as an object that also says how it is matched.
fn parse(file: &Settings, key: &str, value: &Value, is_special: bool) -> Result<AddedToken> {
    let text = value.get("content").unwrap_or(value).as_str();
    let text = text.ok_or_else(|| file.refuse(key, value, "a token's text, or an object with its `content`"))?;
    let flag = |name: &str| value.get(name).and_then(Value::as_bool);
    let token = AddedToken::from(text, is_special || flag("special") == Some(true));
    Ok(AddedToken {
        single_word: flag("single_word") == Some(true),
        lstrip: flag("lstrip") == Some(true),
        rstrip: flag("rstrip") == Some(true),
        normalized: flag("normalized").unwrap_or(token.normalized),
        ..token
    })
}

fn numbered(settings: &Settings) -> Result<Vec<(u64, AddedToken)>> {
    const KEY: &str = "added_tokens_decoder";
    let Some(all) = settings.get(KEY) else { return Ok(Vec::new()) };
    let wrong = |found: &Value| settings.refuse(KEY, found, "tokens by their numbers");
    let entry = |(id, token): (&String, &Value)| {
        Ok((id.parse().map_err(|_| wrong(&id.as_str().into()))?, parse(settings, KEY, token, false)?))
    };
    all.as_object().ok_or_else(|| wrong(all))?.iter().map(entry).collect()
}

fn named(tokenizer: &Tokenizer, files: &Files, class: Option<&Class>) -> Result<Vec<(String, AddedToken)>> {
    // A default that the vocabulary lacks would have no embedding.
    let defaults =
        class.iter().flat_map(|class| class.tokens).filter(|(_, text)| tokenizer.token_to_id(text).is_some());
    let mut named = BTreeMap::from_iter(defaults.map(|&(name, text)| (name, AddedToken::from(text, true))));
    for file in [&files.settings, &files.special_tokens] {
        // `add_bos_token` and its like are switches.
        let own = file.map.iter().filter(|(key, value)| key.ends_with("_token") && !value.is_boolean());
        for (name, value) in own.chain(file.get(EXTRA[0]).and_then(Value::as_object).into_iter().flatten()) {
            match value {
                Value::Null => named.remove(&name[..]),
                _ => named.insert(name, parse(file, name, value, true)?),
            };
        }
    }
    let mut named = Vec::from_iter(named.into_iter().map(|(name, token)| (name.to_owned(), token)));
    named.sort_by_key(|(name, _)| USUAL_NAMES.iter().position(|usual| usual == name).unwrap_or(USUAL_NAMES.len()));
    Ok(named)
}

fn unnamed(files: &Files) -> Result<Vec<AddedToken>> {
    let mut tokens = Vec::new();
    for file in [&files.settings, &files.special_tokens] {
        let list = |key| Some((key, file.get(key)?.as_array().filter(|list| !list.is_empty())?));
        if let Some((key, list)) = EXTRA.into_iter().find_map(list) {
            for value in list {
                tokens.push(parse(file, key, value, true)?);
            }
        }
    }
    Ok(tokens)
}
