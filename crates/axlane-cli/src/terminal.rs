//! Writing to the standard streams. Either may be a closed pipe, and names from files may hold control characters.

use std::{
    io::{self, Write},
    time::Duration,
};

use axlane::{TensorView, ir::printable};
use indicatif::{ProgressBar, ProgressStyle};

use crate::Result;

/// Returns a failure with this message.
macro_rules! bail {
    ($($message:tt)*) => { return Err(format!($($message)*).into()) };
}

/// Writes a result and a line break. A reader that has gone, as `head` does, is no failure.
pub(crate) fn print(text: &str) -> Result {
    match writeln!(io::stdout().lock(), "{}", text.trim_end_matches('\n')) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => bail!("cannot write to standard output: {error}"),
        _ => Ok(()),
    }
}

pub(crate) fn print_json(value: &serde_json::Value) -> Result {
    print(&format!("{value:#}"))
}

/// Writes one line to standard error.
pub(crate) fn note(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

/// The columns of the terminal that standard output is, or else a common width.
pub(crate) fn width() -> usize {
    console::Term::stdout().size_checked().map_or(120, |(_, columns)| columns.into())
}

/// A bar on standard error, drawn only if that is a terminal. `counter` is a template such as `{pos}/{len}`.
pub(crate) fn progress_bar(label: &str, total: Option<u64>, counter: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{msg}} {{wide_bar}} {counter}, {{eta}} left"));
    total
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style.expect("the template is valid"))
        .with_message(printable(label).into_owned())
}

/// Aligned columns. `alignment` has `<` or `>` for each.
pub(crate) fn table(indent: &str, alignment: &str, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let escaped = |row: Vec<String>| row.iter().map(|cell| printable(cell).into_owned()).collect::<Vec<_>>();
    let rows: Vec<_> = rows.into_iter().map(escaped).collect();
    let length = |cell: &String| console::measure_text_width(cell);
    let widths: Vec<_> =
        (0..alignment.len()).map(|column| rows.iter().filter_map(|row| row.get(column)).map(length).max()).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).zip(alignment.chars()).map(|((cell, width), side)| {
            let gap = " ".repeat(width.unwrap_or(0) - length(cell));
            if side == '>' { gap + cell } else { format!("{cell}{gap}") }
        });
        format!("{indent}{}\n", cells.collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

/// As `f32[2, 3]`.
pub(crate) fn type_of(tensor: TensorView<'_>) -> String {
    format!("{}{:?}", tensor.dtype(), tensor.shape())
}

pub(crate) fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn time(time: Duration) -> String {
    format!("{time:.2?}")
}

/// About five significant digits, with an exponent if far from 1.
pub(crate) fn number(value: f64) -> String {
    match value.abs() {
        size if value.fract() == 0.0 && size < 1e15 => value.to_string(),
        0.01..1e5 => format!("{value:.*}", (4.0 - value.abs().log10().floor()) as usize),
        _ => format!("{value:.4e}"),
    }
}

/// The start of a text, to fit this many columns.
pub(crate) fn shortened(text: &str, columns: usize) -> String {
    console::truncate_str(&printable(text), columns, "...").into_owned()
}

/// Shows the progress of `work` through `total` texts. It reports how many are done.
pub(crate) fn counting<T>(label: &str, total: usize, work: impl FnOnce(&mut dyn FnMut(usize)) -> T) -> T {
    let (bar, mut logged) = (progress_bar(label, Some(total as u64), "{human_pos}/{human_len}"), 0);
    let result = work(&mut |done| {
        bar.set_position(done as u64);
        // A log gets a line every few seconds in place of the bar.
        if bar.is_hidden() && bar.elapsed().as_secs() / 5 > logged {
            logged = bar.elapsed().as_secs() / 5;
            note(&format!("{label}: {done} of {total}"));
        }
    });
    bar.finish_and_clear();
    result
}

pub(crate) fn note_cut(texts: usize) {
    if texts > 0 {
        note(&format!("Cut {} to the maximum length", plural(texts, "text")));
    }
}
