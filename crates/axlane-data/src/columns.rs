//! What columns are called.

use std::str::FromStr;

use serde_json::{Map, Value};

use crate::Error;

/// Which of a file's columns stand for which of those that a reader knows: `text=review,label=stars`.
///
/// A name alone stands for `text`. Letter case and the spaces around a name do not count.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Columns(Vec<[String; 2]>);

fn plain(name: &str) -> String {
    name.trim().to_lowercase()
}

impl FromStr for Columns {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let pairs = text.split(',').map(|item| item.split_once('=').unwrap_or(("text", item)));
        let pairs = Vec::from_iter(pairs.map(|(known, own)| [plain(known), plain(own)]));
        let is_repeated =
            |at: usize| pairs[..at].iter().any(|other| other[0] == pairs[at][0] || other[1] == pairs[at][1]);
        if pairs.iter().flatten().any(String::is_empty) || (0..pairs.len()).any(is_repeated) {
            return Err(Error("expected distinct names, as in text=review,label=stars".into()));
        }
        Ok(Self(pairs))
    }
}

impl Columns {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How to name the column that a reader lacks.
    pub fn advice(known: &str) -> String {
        format!("name its column with --columns {known}=NAME")
    }

    /// What the reader calls the file's column, or `None` if another has been given that name.
    pub(crate) fn known_as(&self, own: &str) -> Option<String> {
        let own = plain(own);
        match self.0.iter().find(|pair| pair[1] == own) {
            Some([known, _]) => Some(known.clone()),
            None => self.0.iter().all(|pair| pair[0] != own).then_some(own),
        }
    }

    /// A column that was asked for, but is not among these.
    pub(crate) fn missing<'a>(&self, own: impl Iterator<Item = &'a str> + Clone) -> Option<&str> {
        self.0.iter().map(|pair| &*pair[1]).find(|wanted| !own.clone().any(|name| plain(name) == *wanted))
    }

    /// The values by the names that the reader knows. Two of one name must agree, if `matters` says that it counts.
    pub(crate) fn fields<'a>(
        &self,
        values: impl Iterator<Item = (&'a str, Value)>,
        matters: &dyn Fn(&str) -> bool,
    ) -> Result<Map<String, Value>, String> {
        let mut fields = Map::new();
        for (name, value) in values.filter_map(|(own, value)| Some((self.known_as(own)?, value))) {
            if *fields.entry(&name).or_insert_with(|| value.clone()) != value && matters(&name) {
                return Err(format!("it has two different values for {name:?}; rename one of them"));
            }
        }
        Ok(fields)
    }
}
