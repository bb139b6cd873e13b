//! `tojson` as Python's `json.dumps`. Jinja's own filter escapes for HTML, and minijinja's leaves out spaces.

use minijinja::{
    Error, Value,
    value::{Kwargs, ValueKind},
};

use super::refusal;
use crate::typed::MARK;

const MAX_DEPTH: usize = 64;
const MAX_INDENT: usize = 16;

struct Style {
    indent: Option<usize>,
    between_items: String,
    after_key: String,
    sorts: bool,
}

pub(super) fn dumps(value: Value, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<usize>>("indent")?.map(|indent| indent.min(MAX_INDENT));
    let (between_items, after_key) = match options.get::<Option<Value>>("separators")? {
        Some(pair) => (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()),
        None => (if indent.is_some() { "," } else { ", " }.to_owned(), ": ".to_owned()),
    };
    let only_ascii = options.get::<Option<bool>>("ensure_ascii")? == Some(true);
    let sorts = options.get::<Option<bool>>("sort_keys")? == Some(true);
    options.assert_all_used()?;
    let text = Style { indent, between_items, after_key, sorts }.write(&value, 0)?;
    let escape = |unit: u16| {
        if unit < 0x7f || unit == MARK as u16 { String::from_utf16_lossy(&[unit]) } else { format!("\\u{unit:04x}") }
    };
    Ok(if only_ascii { text.encode_utf16().map(escape).collect() } else { text })
}

impl Style {
    fn write(&self, value: &Value, depth: usize) -> Result<String, Error> {
        let (open, close) = match value.kind() {
            _ if depth > MAX_DEPTH => return Err(refusal("the value is nested too deeply for JSON".to_owned())),
            ValueKind::Map => ('{', '}'),
            ValueKind::Seq | ValueKind::Iterable => ('[', ']'),
            _ => return serde_json::to_string(value).map_err(|cause| refusal(cause.to_string())),
        };
        let line = |depth: usize| self.indent.map_or(String::new(), |width| format!("\n{}", " ".repeat(width * depth)));
        let (mut parts, mut items) = (Vec::from_iter(value.try_iter()?), Vec::new());
        if self.sorts && value.kind() == ValueKind::Map {
            parts.sort();
        }
        for item in parts {
            let (label, item) = match value.kind() {
                ValueKind::Map => (self.write(&item.to_string().into(), 0)? + &self.after_key, value.get_item(&item)?),
                _ => (String::new(), item),
            };
            items.push(line(depth + 1) + &label + &self.write(&item, depth + 1)?);
        }
        let last_line = if items.is_empty() { String::new() } else { line(depth) };
        Ok(format!("{open}{}{last_line}{close}", items.join(&self.between_items)))
    }
}
