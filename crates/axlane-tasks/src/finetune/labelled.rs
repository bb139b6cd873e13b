//! Rows of a text and its class.

use std::collections::{BTreeMap, BTreeSet};

use axlane_data::{Columns, Forms};
use serde_json::Value;

use super::record::{Checked, Fields, kind};

pub(super) const FORMS: Forms<'_> = &[&["text", "label"]];

pub(super) struct Labelled {
    pub(super) text: String,
    pub(super) pair: Option<String>,
    pub(super) label: String,
}

impl Labelled {
    pub(super) fn read(fields: &Fields) -> Checked<Self> {
        let field = |key: &str| {
            let lacks = || {
                format!("it has no {key:?}, only {:?}; {}", Vec::from_iter(fields.keys().take(8)), Columns::advice(key))
            };
            match fields.get(key).ok_or_else(lacks)? {
                Value::Null => Err(format!("{key:?} is empty")),
                Value::String(text) if text.trim().is_empty() => Err(format!("{key:?} is empty")),
                Value::String(text) => Ok(text.clone()),
                other @ (Value::Number(_) | Value::Bool(_)) => Ok(other.to_string()),
                other => Err(format!("expected {key:?} to be one string or number, found {}", kind(other))),
            }
        };
        let (text, label) = (field("text")?, field("label")?.trim().to_owned());
        // A table of numbers writes the class 1 as 1.0.
        let label = match label.split_once(['.', ',']) {
            Some((whole, fraction)) if whole.parse::<i64>().is_ok() && fraction.bytes().all(|x| x.is_ascii_digit()) => {
                let is_whole = fraction.bytes().all(|digit| digit == b'0') && fraction.len() < 3;
                is_whole
                    .then(|| whole.to_owned())
                    .ok_or_else(|| format!("the label {label} is no class, and regression is not implemented"))?
            }
            _ => label,
        };
        Ok(Self { text, label, pair: fields.contains_key("text_pair").then(|| field("text_pair")).transpose()? })
    }
}

/// The model's `own` classes if they are those that the rows mean, and otherwise the rows' in order.
pub(super) fn classes<'a>(own: Vec<String>, rows: impl Iterator<Item = (usize, &'a str)>) -> Checked<Vec<String>> {
    let mut seen = BTreeMap::new();
    for (line, label) in rows {
        let (first_line, first) = *seen.entry(label.to_lowercase()).or_insert((line, label));
        if first != label {
            return Err(format!(
                "line {line} has the label {label:?}, and line {first_line} has {first:?}; spell them alike"
            ));
        }
    }
    let mut found = Vec::from_iter(seen.into_values().map(|(_, label)| label.to_owned()));
    let known: Option<BTreeSet<_>> = found.iter().map(|label| class_of(&own, label).ok()).collect();
    let are_names = found.iter().all(|label| label.parse::<usize>().is_err());
    if own.len() > 1 && known.is_some_and(|known| are_names || known.len() == own.len()) {
        return Ok(own);
    }
    found.sort_by_key(|label| label.parse::<i64>().ok());
    if let [only] = &found[..] {
        Err(format!("every row has the label {only:?}; a classifier needs two"))
    } else {
        Ok(found)
    }
}

/// By its name in any letter case, or by its number if the classes are not named by numbers.
pub(super) fn class_of(classes: &[String], label: &str) -> Checked<usize> {
    let named = classes.iter().position(|name| name == label);
    let named = named.or_else(|| classes.iter().position(|name| name.to_lowercase() == label.to_lowercase()));
    let are_numbers = || classes.iter().any(|name| name.parse::<i64>().is_ok());
    named.or_else(|| label.parse().ok().filter(|&number| number < classes.len() && !are_numbers())).ok_or_else(|| {
        let more = if classes.len() > 8 { " and more" } else { "" };
        format!("the label {label:?} is none of the classes {:?}{more}", &classes[..classes.len().min(8)])
    })
}
