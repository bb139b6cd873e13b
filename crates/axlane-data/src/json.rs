//! JSON Lines, and the same rows in an array or over several lines each.

use serde_json::{Deserializer, Map, Value, value::RawValue};

use crate::{Data, Row};

/// An error continues the file's name.
pub(crate) fn rows(data: &Data) -> Result<Vec<Row>, String> {
    let text = &*data.text;
    let values = Deserializer::from_str(text).into_iter::<&RawValue>().collect::<Result<Vec<_>, _>>();
    let values = values.and_then(|values| match values[..] {
        [only] if only.get().starts_with('[') => serde_json::from_str(only.get()),
        _ => Ok(values),
    });
    let first_line = text.trim_start().lines().next().unwrap_or_default().trim_end();
    let rows: Vec<_> = match values {
        Ok(values) => {
            let (mut line, mut counted) = (1, 0);
            let numbered = values.into_iter().map(|value| {
                let start = value.get().as_ptr().addr() - text.as_ptr().addr();
                line += text[std::mem::replace(&mut counted, start)..start].matches('\n').count();
                (line, value.get())
            });
            numbered.collect()
        }
        Err(cause) if first_line == "{" || (first_line.starts_with('[') && first_line.parse::<Value>().is_err()) => {
            return Err(format!(", line {}: not valid JSON: {cause}", cause.line()));
        }
        // Each bad line is then reported by itself.
        Err(_) => (1..).zip(text.split('\n')).filter(|(_, line)| !line.trim().is_empty()).collect(),
    };
    let parsed = Vec::from_iter(rows.into_iter().map(|(line, text)| (line, object(text))));
    let names = parsed.iter().flat_map(|(_, object)| object.iter().flat_map(Map::keys).map(String::as_str));
    if let Some(missing) = data.columns.missing(names) {
        return Err(format!(" has no key {missing:?} in any row"));
    }
    let renamed =
        |object: Map<String, Value>| data.columns.fields(object.iter().map(|(key, x)| (&**key, x.clone())), &|_| true);
    Ok(parsed.into_iter().map(|(line, object)| Row { line, fields: object.and_then(renamed) }).collect())
}

fn object(text: &str) -> Result<Map<String, Value>, String> {
    match text.parse::<Value>() {
        Ok(Value::Object(fields)) => Ok(fields),
        Ok(text @ Value::String(_)) => Ok(Map::from_iter([("text".into(), text)])),
        Ok(other) => Err(format!("expected an object, found {:.40}", other.to_string())),
        Err(cause) => Err(format!("not valid JSON: {}", cause.to_string().replace("line 1 column", "column"))),
    }
}
