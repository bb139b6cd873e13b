//! CSV and TSV, as spreadsheets save them and as people type them.

use serde_json::Value;

use crate::{Columns, Data, Forms, Row};

const SEPARATORS: [u8; 3] = [b'\t', b';', b','];
/// No text holds it, so with it each row is one cell.
const NO_SEPARATOR: u8 = 0;
/// The rows with something in them among which the header must be.
const MOST_ABOVE: usize = 20;

#[derive(Clone, Copy)]
struct Dialect {
    separator: u8,
    has_quotes: bool,
}

struct Record<'a> {
    line: usize,
    cells: Vec<String>,
    /// As the file has it.
    raw: &'a str,
}

impl Record<'_> {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
    }

    fn is_header(&self, columns: &Columns, forms: Forms<'_>) -> bool {
        let names =
            Vec::from_iter(self.cells.iter().filter_map(|cell| columns.known_as(cell.trim().trim_matches('"'))));
        forms.iter().any(|form| form.iter().all(|name| names.iter().any(|own| own == name)))
    }

    /// Whether writing its cells again gives its text. The parser makes the best of a stray quote, and drops it.
    fn is_quoted_properly(&self, separator: u8) -> bool {
        let rest = self.cells.iter().try_fold(self.raw, |raw, cell| {
            let written = if raw.starts_with('"') { &format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell };
            // Typists leave a space after a closing quote, which the parser adds to the cell.
            let spaced = || {
                raw.strip_prefix(&format!("\"{}\"", cell.trim_end().replace('"', "\"\"")))
                    .map(|x| x.trim_start_matches(' '))
            };
            let rest = raw.strip_prefix(written).or_else(spaced)?;
            Some(rest.strip_prefix(char::from(separator)).unwrap_or(rest))
        });
        rest.is_some_and(|rest| rest.trim_matches(['\r', '\n']).is_empty())
    }
}

/// Those with anything in them.
fn records(text: &str, Dialect { separator, has_quotes }: Dialect) -> impl Iterator<Item = Record<'_>> {
    let mut builder = csv::ReaderBuilder::new();
    builder
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .quoting(has_quotes)
        .terminator(csv::Terminator::Any(b'\n'));
    let (mut reader, mut cells) = (builder.from_reader(text.as_bytes()), csv::StringRecord::new());
    let all = std::iter::from_fn(move || {
        let start = reader.position().clone();
        reader.read_record(&mut cells).expect("text in memory can be read").then(|| {
            let with_blanks = &text[start.byte() as usize..reader.position().byte() as usize];
            let raw = with_blanks.trim_start_matches('\n');
            let line = start.line() as usize + with_blanks.len() - raw.len();
            Record { line, cells: cells.iter().map(str::to_owned).collect(), raw }
        })
    });
    all.filter(|record| record.filled() > 0)
}

/// Whether the first line has several cells, no space after a separator, and the columns of a form.
pub(crate) fn starts_with_header(data: &Data, forms: Forms<'_>) -> bool {
    let line = data.text.lines().next().unwrap_or_default();
    let mut firsts =
        SEPARATORS.into_iter().filter_map(|separator| records(line, Dialect { separator, has_quotes: true }).next());
    firsts.any(|first| {
        first.filled() > 1 && first.is_header(&data.columns, forms) && !first.cells.iter().any(|x| x.starts_with(' '))
    })
}

/// The separator, and the number of rows above the header.
fn find_header(data: &Data, forms: Forms<'_>) -> Option<(u8, usize)> {
    let first = |separator: u8| {
        let mut rows = records(&data.text, Dialect { separator, has_quotes: true }).take(MOST_ABOVE).enumerate();
        let has_cells = |row: &Record<'_>| separator == NO_SEPARATOR || row.cells.len() > 1;
        let (above, header) = rows.find(|(_, row)| row.is_header(&data.columns, forms) && has_cells(row))?;
        // A title may be a column's name too, with the header right below it.
        let lower =
            rows.next().filter(|(_, row)| row.is_header(&data.columns, forms) && row.filled() > header.filled());
        Some((separator, lower.map_or(above, |lower| lower.0)))
    };
    let (several, single) = (SEPARATORS.into_iter().filter_map(first).min_by_key(|found| found.1), first(NO_SEPARATOR));
    several.filter(|several| single.is_none_or(|single| several.1 <= single.1 + 1)).or(single)
}

/// An error continues the file's name.
pub(crate) fn rows(data: &Data, forms: Forms<'_>) -> Result<Vec<Row>, String> {
    let Some((separator, above)) = find_header(data, forms) else {
        let wanted = Vec::from_iter(forms.iter().map(|form| format!("{:?}", form.join("\" and \"")).replace('\\', "")))
            .join(", or ");
        let first = data.text.lines().find(|line| line.contains(char::is_alphanumeric)).unwrap_or_default();
        let advice =
            if data.columns.is_empty() { Columns::advice(forms[0][0]) } else { "check the names in --columns".into() };
        return Err(format!(" has no header with {wanted}. It starts with {:?}; {advice}", format!("{first:.80}")));
    };
    let mut all = Vec::from_iter(records(&data.text, Dialect { separator, has_quotes: true }));
    let mut has_quotes = true;
    // Programs write TSV, and people a single column, with quotes as plain characters.
    if matches!(separator, b'\t' | NO_SEPARATOR) && !all.iter().all(|row| row.is_quoted_properly(separator)) {
        let literal = Vec::from_iter(records(&data.text, Dialect { separator, has_quotes: false }));
        if literal.get(above).is_some_and(|header| header.cells == all[above].cells) && !data.text.contains("\"\"") {
            (all, has_quotes) = (literal, false);
        }
    }
    let (header, rows) = all[above..].split_first().expect("it was found");
    let names = Vec::from_iter(header.cells.iter().map(|name| name.trim().trim_matches('"')));
    if let Some(row) = all[..above].iter().find(|row| row.filled() >= header.filled().max(3)) {
        return Err(format!(
            ", line {}: this row lies above the header in line {}; move or delete it",
            row.line, header.line
        ));
    } else if let Some(missing) = data.columns.missing(names.iter().copied()) {
        return Err(format!(", line {}: the header has no column {missing:?}", header.line));
    }
    let is_spaced =
        header.cells.len() > 1 && header.cells[1..].iter().all(|name| name.starts_with(' ') || name.is_empty());
    let width = header.cells.iter().rposition(|name| !name.trim().is_empty()).map_or(0, |last| last + 1);
    let fields = |row: &Record<'_>| {
        let is_late_quote = |cell: &String| cell.starts_with(' ') && cell.trim_start().starts_with('"');
        if has_quotes && !row.is_quoted_properly(separator) {
            return Err(
                "a cell starts with a quote that does not end it; put it in quotes, and double those within".into()
            );
        } else if is_spaced && has_quotes && row.cells.iter().skip(1).any(is_late_quote) {
            return Err("a space comes before a cell's opening quote; remove the spaces after the separators".into());
        } else if row.cells.iter().skip(width).any(|cell| !cell.trim().is_empty()) {
            let separator = char::from(separator);
            return Err(format!(
                "it has more cells than the header's {width}; put a cell that holds {separator:?} in quotes"
            ));
        }
        let cells = row.cells.iter().map(|cell| if is_spaced { cell.trim() } else { cell });
        let matters = |name: &str| forms.iter().any(|form| form.contains(&name));
        data.columns.fields(names.iter().copied().zip(cells.map(Value::from)), &matters)
    };
    // Files that were joined repeat their header. In a single column, the same word may well be a text.
    let rows = rows.iter().filter(|row| width == 1 || row.cells != header.cells);
    Ok(rows.map(|row| Row { line: row.line, fields: fields(row) }).collect())
}
