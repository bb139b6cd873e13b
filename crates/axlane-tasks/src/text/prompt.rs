use std::fmt;

use serde_json::Value;

use super::{TextError, TextOptions};
use crate::config::{Config, Origin};

/// sentence-transformers gives every model these prompts, empty unless its files fill them.
const USUAL_NAMES: [&str; 2] = ["query", "document"];

/// What is put before every text. `Display` continues a description, and is empty if there is nothing to say.
pub(super) struct Prompt {
    pub(super) text: String,
    origin: Origin,
    /// The names of the model's prompts that are not empty.
    offered: Vec<String>,
}

impl Prompt {
    pub(super) fn choose(usage: &Config, options: &TextOptions) -> Result<Self, TextError> {
        let prompts = usage.read("prompts", "texts by name", named_texts)?.unwrap_or_default();
        let offered: Vec<_> = prompts.iter().filter(|prompt| !prompt.1.is_empty()).map(|pair| pair.0.into()).collect();
        let named = |name: &str| {
            let text = prompts.iter().find(|prompt| prompt.0 == name).map(|prompt| prompt.1);
            let missing = || format!("the model has no prompt named {name:?}; it has {offered:?}");
            text.or(USUAL_NAMES.contains(&name).then_some("")).ok_or_else(missing)
        };
        let (text, origin) = match (&options.prompt, &options.prompt_name, usage.text("default_prompt_name")?) {
            (Some(_), Some(_), _) => {
                return Err(TextError::Setting("give a prompt or a prompt's name, not both".into()));
            }
            (Some(text), ..) => (&**text, Origin::Override),
            (_, Some(name), _) => (named(name).map_err(TextError::Setting)?, Origin::Override),
            (.., Some(name)) => (named(name).map_err(|problem| usage.invalid(problem))?, usage.origin.clone()),
            _ => ("", Origin::Default),
        };
        Ok(Self { text: text.to_owned(), origin, offered })
    }
}

impl fmt::Display for Prompt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&*self.text, &self.origin) {
            ("", Origin::Default) if self.offered.is_empty() => Ok(()),
            ("", origin) => write!(f, ", no prompt ({origin}; the model has {:?})", self.offered),
            (text, origin) => write!(f, ", prompt {text:?} ({origin})"),
        }
    }
}

fn named_texts(value: &Value) -> Option<Vec<(&str, &str)>> {
    let entries = value.as_object()?.iter();
    entries.map(|(name, text)| Some((&**name, if text.is_null() { "" } else { text.as_str()? }))).collect()
}
