//! Laying out a table within a terminal's width.

use unicode_width::UnicodeWidthStr;

use super::text::{printable, push_wrapped, shorten};

const GAP: usize = 2;
/// Columns are dropped to keep this much of the names.
const NAME_ROOM: usize = 32;

/// A heading, and its rank: when the table is too wide, the column of highest rank goes first. Rank 0 always stays.
pub(super) type Column = (&'static str, u8);

/// A column of names and `N` right-aligned columns of figures.
pub(super) struct Table<const N: usize> {
    ranks: [u8; N],
    /// The headings come first.
    rows: Vec<Row<N>>,
}

struct Row<const N: usize> {
    name: String,
    cells: [String; N],
    details: Vec<String>,
}

impl<const N: usize> Table<N> {
    pub(super) fn new(names: &str, columns: [Column; N]) -> Self {
        let mut table = Self { ranks: columns.map(|column| column.1), rows: Vec::new() };
        table.push(names, columns.map(|column| column.0.to_owned()), Vec::new());
        table
    }

    /// `details` are wrapped below the row.
    pub(super) fn push(&mut self, name: &str, cells: [String; N], details: Vec<String>) {
        self.rows.push(Row { name: printable(name).into_owned(), cells, details });
    }

    pub(super) fn write(&self, out: &mut String, width: usize) {
        let widest =
            |cell: &dyn Fn(&Row<N>) -> &String| self.rows.iter().map(|row| cell(row).width()).max().unwrap_or(0);
        let mut columns = Vec::from_iter((0..N).map(|column| (column, widest(&|row| &row.cells[column]))));
        let figures = |columns: &[(usize, usize)]| columns.iter().map(|(_, width)| GAP + width).sum::<usize>();
        let names = widest(&|row| &row.name);
        while names.min(NAME_ROOM) + figures(&columns) > width {
            let Some(rank) = columns.iter().map(|&(at, _)| self.ranks[at]).max().filter(|&rank| rank > 0) else {
                break;
            };
            columns.retain(|&(at, _)| self.ranks[at] != rank);
        }
        let names = names.min(width.saturating_sub(figures(&columns))).max(1);

        for (at, row) in self.rows.iter().enumerate() {
            let mut line = shorten(&row.name, names);
            line += &" ".repeat(names.saturating_sub(line.width()));
            line.extend(columns.iter().map(|&(column, width)| format!("{:>1$}", row.cells[column], GAP + width)));
            out.extend([&shorten(&line, width), "\n"]);
            if at == 0 {
                out.extend([&"-".repeat(width.min(line.width())), "\n"]);
            }
            row.details.iter().for_each(|detail| push_wrapped(out, "    ", detail, width));
        }
    }
}
