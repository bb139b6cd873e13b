//! JSON values that know where in their file they are.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use axlane_files::text::decode_lossily;
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::MAX_DEPTH;
use crate::{Error, error::Result, printable};

/// The text of a file.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    axlane_files::text::decode(bytes).map_err(Error::new)
}

/// The string under the top-level key `format`, even if the file is broken further on.
pub(super) fn format_of(bytes: &[u8]) -> Option<String> {
    struct Search<'a>(&'a mut Option<String>);

    impl<'de> Visitor<'de> for Search<'_> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> std::result::Result<(), A::Error> {
            while let Some(key) = map.next_key::<String>()? {
                if key == "format" {
                    return map.next_value().map(|format| *self.0 = format);
                }
                map.next_value::<IgnoredAny>()?;
            }
            Ok(())
        }
    }

    // A large model in another format is not decoded whole.
    if !decode_lossily(&bytes[..bytes.len().min(4096)]).trim_start().starts_with('{') {
        return None;
    }
    let mut format = None;
    // Stopping early is an error to the parser.
    let _ = serde_json::Deserializer::from_str(&decode_lossily(bytes)).deserialize_map(Search(&mut format));
    format
}

/// An object's entries, repeats included.
struct Entries<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Visitor<'de> for Entries<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> std::result::Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

/// One value, not yet parsed.
#[derive(Clone)]
pub struct Node<'a> {
    file: &'a str,
    /// A slice of `file`.
    pub text: &'a str,
    path: String,
    depth: usize,
}

impl<'a> Node<'a> {
    pub fn root(file: &'a str) -> Result<Self> {
        // The raw parser is vaguer about mistakes such as a trailing comma, so the full one words the error.
        let raw: &RawValue = serde_json::from_str(file).map_err(|raw_error| {
            let error = serde_json::from_str::<serde_json::Value>(file).err().unwrap_or(raw_error);
            Error::new(format_args!("invalid JSON: {error}"))
        })?;
        Ok(Self { file, text: raw.get(), path: String::new(), depth: 0 })
    }

    pub fn error(&self, cause: impl fmt::Display) -> Error {
        let before = &self.file[..self.text.as_ptr().addr() - self.file.as_ptr().addr()];
        let (line, column) = (before.split('\n').count(), before.chars().rev().take_while(|&c| c != '\n').count() + 1);
        let path = if self.path.is_empty() { String::new() } else { format!(" ({})", printable(&self.path[1..])) };
        Error::new(format_args!("line {line}, column {column}{path}: {cause}"))
    }

    pub fn expected(&self, what: impl fmt::Display) -> Error {
        match self.text.as_bytes()[0] {
            b'{' => self.error(format_args!("expected {what}, found an object")),
            b'[' => self.error(format_args!("expected {what}, found a list")),
            _ => {
                let head: String = self.text.chars().take(60).collect();
                self.error(format_args!("expected {what}, found {}", printable(&head)))
            }
        }
    }

    /// Blames this place for a failure.
    pub fn check<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.error(error))
    }

    pub fn parse<T: Deserialize<'a>>(&self, what: &str) -> Result<T> {
        serde_json::from_str(self.text).map_err(|_| self.expected(what))
    }

    pub fn string(&self) -> Result<String> {
        self.parse("a string")
    }

    /// For a value that may be something else: wording an error takes a pass over the file.
    pub fn if_string(&self) -> Option<String> {
        self.text.starts_with('"').then(|| serde_json::from_str(self.text).ok()).flatten()
    }

    fn child(&self, raw: &'a RawValue, step: fmt::Arguments) -> Result<Self> {
        if self.depth == MAX_DEPTH {
            return Err(self.error(format_args!("values are nested more than {MAX_DEPTH} deep")));
        }
        Ok(Self { file: self.file, text: raw.get(), path: format!("{}{step}", self.path), depth: self.depth + 1 })
    }

    pub fn items(&self) -> Result<Vec<Self>> {
        let items: Vec<&RawValue> = self.parse("a list")?;
        items.into_iter().enumerate().map(|(index, raw)| self.child(raw, format_args!("[{index}]"))).collect()
    }

    pub fn object(&self) -> Result<Object<'a>> {
        let parsed = serde_json::Deserializer::from_str(self.text).deserialize_map(Entries(Vec::new()));
        let mut entries = BTreeMap::new();
        for (key, raw) in parsed.map_err(|_| self.expected("an object"))?.0 {
            // Everything below a key holds a copy of its path.
            let child = self.child(raw, format_args!(".{key:.80}"))?;
            if entries.contains_key(&key) {
                return Err(child.error(format_args!("the key {key:?} appears twice")));
            }
            entries.insert(key, child);
        }
        Ok(Object { node: self.clone(), entries, known: Vec::new() })
    }
}

/// An object whose keys are taken one by one, so that none goes unread.
pub struct Object<'a> {
    pub node: Node<'a>,
    pub entries: BTreeMap<String, Node<'a>>,
    known: Vec<&'static str>,
}

impl<'a> Object<'a> {
    pub(super) fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    /// `null` counts as absent.
    pub(super) fn optional(&mut self, key: &'static str) -> Option<Node<'a>> {
        self.known.push(key);
        self.entries.remove(key).filter(|node| node.text != "null")
    }

    pub fn required(&mut self, key: &'static str) -> Result<Node<'a>> {
        self.known.push(key);
        self.entries.remove(key).ok_or_else(|| self.node.error(format_args!("the key {key:?} is missing")))
    }

    pub fn finish(&self) -> Result<()> {
        match self.entries.first_key_value() {
            Some((key, node)) => Err(node.error(format_args!("unknown key {key:?}; expected {:?}", self.known))),
            None => Ok(()),
        }
    }
}
