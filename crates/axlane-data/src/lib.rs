#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod columns;
mod delimited;
mod json;

use std::{
    io::{self, Read},
    path::Path,
    str::FromStr,
};

pub use columns::Columns;
use serde_json::{Map, Value};

/// The sets of columns of which a reader needs one, in lower case.
pub type Forms<'a> = &'a [&'a [&'a str]];

/// Data cannot be read. The message names the file, and the line if there is one.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// How a file holds its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Objects or strings, one after another or in an array: `json` or `jsonl`.
    Json,
    /// Cells under a header, with commas, semicolons or tabs between them: `csv` or `tsv`.
    Table,
    /// Each line is the `text` of a row: `text` or `txt`.
    Text,
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match &*name.to_lowercase() {
            "json" | "jsonl" | "ndjson" => Ok(Self::Json),
            "csv" | "tsv" | "tab" => Ok(Self::Table),
            "text" | "txt" => Ok(Self::Text),
            _ => Err(Error("expected json, jsonl, csv, tsv or text".into())),
        }
    }
}

/// One row.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Row {
    /// The line that it starts on, from 1.
    pub line: usize,
    /// Its values by their columns' names, in lower case, or else what is wrong with it. A cell is a string.
    pub fields: Result<Map<String, Value>, String>,
}

/// The text of a file, and what its user has said about it.
#[derive(Clone, Debug)]
pub struct Data {
    name: String,
    /// Its lines end in a line feed alone.
    text: String,
    format: Option<Format>,
    columns: Columns,
}

impl Data {
    /// Reads a file, or standard input for `-`.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let name = if path == "-" { "standard input".into() } else { path.display().to_string() };
        let text = if path == "-" { standard_input() } else { axlane_files::text::read(path) };
        match text.map_err(|cause| Error(format!("cannot read {name}: {cause}")))? {
            text if text.is_empty() => Err(Error(format!("{name} is empty: expected at least one line"))),
            text => Ok(Self::new(&name, &text)),
        }
    }

    /// Text that errors call `name`, and whose format the end of that name may give.
    pub fn new(name: &str, text: &str) -> Self {
        // A stray carriage return within a line must not shift the lines after it.
        let lines = text.split(if text.contains('\n') { '\n' } else { '\r' });
        // Files that were joined have a byte-order mark at the start of each part.
        let lines = Vec::from_iter(lines.map(|line| line.trim_start_matches('\u{feff}').trim_end_matches('\r')));
        Self { name: name.to_owned(), text: lines.join("\n"), format: None, columns: Columns::default() }
    }

    /// In this format, whatever its name.
    #[must_use]
    pub fn in_format(self, format: impl Into<Option<Format>>) -> Self {
        Self { format: format.into(), ..self }
    }

    /// With these columns renamed.
    #[must_use]
    pub fn with_columns(self, columns: Columns) -> Self {
        Self { columns, ..self }
    }

    /// What errors call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// All of it, less a last line break.
    pub fn text(&self) -> &str {
        self.text.strip_suffix('\n').unwrap_or(&self.text)
    }

    /// The format that was asked for, or that its name gives, or `otherwise`. A first line that is plainly a header for
    /// one of the `forms` makes a table of what would be taken for text, as a spreadsheet's `.txt` would.
    pub fn format(&self, forms: Forms<'_>, otherwise: Format) -> Format {
        let named = Path::new(&self.name).extension().and_then(|ending| ending.to_str()?.parse().ok());
        match (self.format, named) {
            (Some(format), _) | (_, Some(format @ (Format::Json | Format::Table))) => format,
            _ if delimited::starts_with_header(self, forms) => Format::Table,
            _ if self.columns.is_empty() => named.unwrap_or(otherwise),
            _ if self.text.trim_start().starts_with(['{', '[']) => Format::Json,
            _ => Format::Table,
        }
    }

    /// Its rows. Empty ones are left out, except in plain text.
    pub fn rows(&self, format: Format, forms: Forms<'_>) -> Result<Vec<Row>, Error> {
        let text =
            |(line, text): (usize, &str)| Row { line, fields: Ok(Map::from_iter([("text".into(), text.into())])) };
        let rows = match format {
            Format::Json => json::rows(self),
            Format::Table => delimited::rows(self, forms),
            Format::Text => Ok((1..).zip(self.text.split_terminator('\n')).map(text).collect()),
        };
        rows.map_err(|problem| Error(format!("{}{problem}", self.name)))
    }

    /// The `text` of each row. Without a format, those are its lines.
    pub fn texts(&self) -> Result<Vec<String>, Error> {
        const FORMS: Forms<'_> = &[&["text"]];
        let text = |Row { line, fields }| {
            let text = fields.and_then(|mut fields: Map<_, _>| match fields.remove("text") {
                Some(Value::String(text)) => Ok(text),
                Some(other) => Err(format!("expected \"text\" to be a string, found {:.40}", other.to_string())),
                None => Err(format!(
                    "it has no \"text\", only {:?}; {}",
                    Vec::from_iter(fields.keys().take(8)),
                    Columns::advice("text")
                )),
            });
            text.map_err(|problem| Error(format!("{}, line {line}: {problem}", self.name)))
        };
        let texts: Vec<_> =
            self.rows(self.format(FORMS, Format::Text), FORMS)?.into_iter().map(text).collect::<Result<_, _>>()?;
        if texts.is_empty() { Err(Error(format!("{} has no texts", self.name))) } else { Ok(texts) }
    }
}

fn standard_input() -> io::Result<String> {
    let (_protection, mut bytes) = (axlane_files::protect("/dev/stdin".as_ref()), Vec::new());
    io::stdin().read_to_end(&mut bytes)?;
    Ok(axlane_files::text::decode(&bytes)?.into_owned())
}
