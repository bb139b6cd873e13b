//! Making users' names safe to show, and fitting text to a width.

use std::fmt::Write;

use axlane_files::acts_on_display;
pub(super) use axlane_files::printable;
use serde::Serialize;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::Step;

/// JSON that can be printed on a terminal or put in a `<script>` element, and still parses to the same strings.
pub(super) fn inert_json(value: &impl Serialize, pretty: bool) -> String {
    let json = if pretty { serde_json::to_string_pretty(value) } else { serde_json::to_string(value) };
    let mut inert = String::new();
    // serde_json escapes newlines within strings, and the other characters occur nowhere else.
    for c in json.expect("reports have only string keys").chars() {
        if c == '<' || (c != '\n' && acts_on_display(c)) {
            let _ = write!(inert, "\\u{:04x}", u32::from(c));
        } else {
            inert.push(c);
        }
    }
    inert + "\n"
}

/// Such as `1x3x8x8, 4x3x1x1 -> 1x4x8x8`.
pub(super) fn shapes(step: &Step) -> String {
    let shape = |sizes: &Vec<usize>| match sizes.as_slice() {
        [] => "scalar".to_owned(),
        sizes => Vec::from_iter(sizes.iter().map(usize::to_string)).join("x"),
    };
    let [mut inputs, weights, outputs] =
        [&step.inputs, &step.weights, &step.outputs].map(|list| Vec::from_iter(list.iter().map(shape)).join(", "));
    if !weights.is_empty() {
        inputs = format!("{inputs} by {weights}");
    }
    if outputs.is_empty() { inputs } else { format!("{inputs} -> {outputs}").trim_start().to_owned() }
}

/// The length in bytes of as many of `chars` as fit in `width` columns.
fn fitting(chars: impl Iterator<Item = char>, width: usize) -> usize {
    let mut used = 0;
    let fits = |c: &char| {
        // A variation selector can widen the character before it.
        used += if matches!(c, '\u{fe0f}' | '\u{fe01}') { 1 } else { c.width().unwrap_or(0) };
        used <= width
    };
    chars.take_while(fits).map(char::len_utf8).sum()
}

/// Cuts out the middle of a text that is too wide, since paths differ at both ends.
pub(super) fn shorten(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let Some(room) = width.checked_sub(1) else { return String::new() };
    let (head, rest) = text.split_at(fitting(text.chars(), room / 2));
    format!("{head}…{}", &rest[rest.len() - fitting(rest.chars().rev(), room - room / 2)..])
}

/// Appends `text`, made printable, in lines of at most `width` columns. The first starts with `lead`, which is ASCII,
/// and the others are indented to match.
pub(super) fn push_wrapped(out: &mut String, lead: &str, text: &str, width: usize) {
    let (text, indent) = (printable(text), " ".repeat(lead.len()));
    let (mut lead, mut rest) = (lead, text.trim());
    while let Some(first) = rest.chars().next() {
        let fit = fitting(rest.chars(), width.saturating_sub(lead.len())).max(first.len_utf8());
        let ends_word = fit == rest.len() || rest[fit..].starts_with(' ');
        let end = if ends_word { fit } else { rest[..fit].rfind(' ').unwrap_or(fit) };
        out.extend([&shorten(&format!("{lead}{}", &rest[..end]), width), "\n"]);
        (lead, rest) = (&indent, rest[end..].trim_start());
    }
}
