//! Showing text that came from a file.

use std::borrow::Cow;

/// Whether this is a control character, a line separator, or a mark that reorders the text around it.
pub fn acts_on_display(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out the characters that a terminal or a browser would act on, as `\n` or `\u{1b}`.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(acts_on_display) {
        return text.into();
    }
    text.chars().map(|c| if acts_on_display(c) { c.escape_default().to_string() } else { c.into() }).collect()
}
