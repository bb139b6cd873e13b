//! Python's methods of strings that minijinja's compatibility layer lacks.

use minijinja::{Error, State, Value, value::from_args};

pub(super) fn call(state: &State<'_, '_>, value: &Value, method: &str, arguments: &[Value]) -> Result<Value, Error> {
    let one = || from_args::<(&str,)>(arguments).map(|only| only.0);
    Ok(match (value.as_str(), method) {
        (Some(text), "removeprefix") => text.strip_prefix(one()?).unwrap_or(text).into(),
        (Some(text), "removesuffix") => text.strip_suffix(one()?).unwrap_or(text).into(),
        (Some(text), "partition" | "rpartition") => {
            let (separator, is_first) = (one()?, method == "partition");
            let parts = if is_first { text.split_once(separator) } else { text.rsplit_once(separator) };
            let whole = if is_first { [text, "", ""] } else { ["", "", text] };
            Value::from_iter(parts.map_or(whole, |(before, after)| [before, separator, after]))
        }
        (Some(text), "rsplit") => {
            let (separator, most): (Option<&str>, Option<i64>) = from_args(arguments)?;
            let most = most.and_then(|most| usize::try_from(most).ok()).unwrap_or(text.len());
            let parts = separator
                .map_or_else(|| last_words(text, most), |separator| text.rsplitn(most + 1, separator).collect());
            parts.into_iter().rev().collect()
        }
        _ => return minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments),
    })
}

/// At most `most` words from the end, the last first, and then all that is before them.
fn last_words(text: &str, most: usize) -> Vec<&str> {
    let (mut rest, mut words) = (text.trim_end(), Vec::new());
    while let Some((before, word)) = rest.rsplit_once(char::is_whitespace).filter(|_| words.len() < most) {
        words.push(word);
        rest = before.trim_end();
    }
    words.extend(Some(rest).filter(|rest| !rest.is_empty()));
    words
}
