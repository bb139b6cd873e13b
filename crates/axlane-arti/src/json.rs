//! JSON spelled exactly as ARTI spells it, since the fingerprint is a hash of the text.

use axlane_ir::Attribute;

pub(crate) enum Json {
    /// Text that needs no more work: a number, a quoted string or `null`.
    Leaf(String),
    List(Vec<Json>),
    Object(Vec<(&'static str, Json)>),
}

impl Json {
    pub(crate) fn list<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }

    /// One item to a line, with keys in their given order.
    pub(crate) fn indented(&self) -> String {
        let mut text = String::new();
        self.print(&mut text, Some(0));
        text + "\n"
    }

    /// Without whitespace, and with keys sorted.
    pub(crate) fn compact(&self) -> String {
        let mut text = String::new();
        self.print(&mut text, None);
        text
    }

    fn print(&self, text: &mut String, depth: Option<usize>) {
        let ([open, close], mut items): (_, Vec<_>) = match self {
            Self::Leaf(leaf) => return text.push_str(leaf),
            Self::List(items) => (['[', ']'], items.iter().map(|item| (None, item)).collect()),
            Self::Object(entries) => (['{', '}'], entries.iter().map(|(key, item)| (Some(*key), item)).collect()),
        };
        if depth.is_none() {
            items.sort_by_key(|&(key, _)| key);
        }
        let line = |depth: Option<usize>| depth.map_or(String::new(), |depth| format!("\n{}", "  ".repeat(depth)));
        let inner = depth.map(|depth| depth + 1);
        text.push(open);
        for (index, (key, item)) in items.iter().enumerate() {
            text.extend([if index > 0 { "," } else { "" }, &line(inner)]);
            if let Some(key) = key {
                text.extend(["\"", key, if depth.is_some() { "\": " } else { "\":" }]);
            }
            item.print(text, inner);
        }
        text.push_str(&line(depth.filter(|_| !items.is_empty())));
        text.push(close);
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        let mut quoted = String::new();
        for c in serde_json::Value::from(text).to_string().chars() {
            match c {
                ..='~' => quoted.push(c),
                _ => quoted.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
            }
        }
        Self::Leaf(quoted)
    }
}

impl From<&String> for Json {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<i64> for Json {
    fn from(number: i64) -> Self {
        Self::Leaf(number.to_string())
    }
}

impl From<f64> for Json {
    fn from(number: f64) -> Self {
        // Rust changes to an exponent at the same magnitudes as Python, but neither signs nor pads it.
        let text = format!("{number:?}");
        Self::Leaf(match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
            Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
            _ => text,
        })
    }
}

impl<T: Into<Self>> From<Option<T>> for Json {
    fn from(value: Option<T>) -> Self {
        value.map_or_else(|| Self::Leaf("null".into()), Into::into)
    }
}

impl From<&Attribute> for Json {
    fn from(attribute: &Attribute) -> Self {
        match attribute {
            Attribute::Int(number) => (*number).into(),
            Attribute::Float(real) => real.0.into(),
            Attribute::Text(text) => text.into(),
            Attribute::List(items) => Self::list(items),
            _ => None::<i64>.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Json;

    #[test]
    fn numbers_and_strings_are_spelled_as_python_spells_them() {
        let floats = Json::list([100.0, 1e-4, 9.9e-5, 1e-6, 9999999999999998.0, 1e16, 2.5e16, 1e300]);
        assert_eq!(floats.compact(), "[100.0,0.0001,9.9e-05,1e-06,9999999999999998.0,1e+16,2.5e+16,1e+300]");
        assert_eq!(Json::from("\"\\/\n\u{8}\u{1f}\u{7f}é😀").compact(), r#""\"\\/\n\b\u001f\u007f\u00e9\ud83d\ude00""#);
    }
}
