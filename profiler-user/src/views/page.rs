//! Sentences and tables, apart from their layout, so that the terminal and the HTML report say the same.

use anstyle::{AnsiColor, Style};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::profile::analysis::printable;

/// The width of text that does not go to a terminal, and the most that a terminal's is used.
pub const WIDTH: usize = 100;
const GUTTER: &str = "  ";
/// Text columns shrink to fit, but not below this.
const NARROWEST: usize = 10;
/// A table is laid out for so many of its first rows.
const DECIDING_ROWS: usize = 10;

#[derive(Clone, Debug)]
pub enum Block {
    Title(String),
    Text(String),
    Warning(String),
    Table(Table),
    Space,
}

#[derive(Clone, Debug, Default)]
pub struct Table {
    pub headers: Vec<String>,
    /// For each column: whether it is aligned to the right, and never cut.
    pub numeric: Vec<bool>,
    pub rows: Vec<Vec<String>>,
    /// How many lines may be added, so that a row's last cell goes below the one before it and neither is cut.
    pub spare_lines: usize,
}

impl Table {
    /// A header that starts with `>` is that of a numeric column.
    pub fn new(headers: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        Self {
            headers: headers.iter().map(|header| header.trim_start_matches('>').into()).collect(),
            numeric: headers.iter().map(|header| header.starts_with('>')).collect(),
            rows: rows.into_iter().collect(),
            spare_lines: 0,
        }
    }

    /// Text may run on over the empty cells that end its row.
    fn runs_on(&self, row: &[String], column: usize) -> bool {
        !self.numeric[column] && column + 1 < row.len() && row[column + 1..].iter().all(String::is_empty)
    }

    /// With the last cell of each row moved down where it does not fit. The first rows have the first say in that.
    fn folded(&self, width: usize) -> Self {
        let (last, cell_width) = (self.headers.len() - 1, |cell: &String| printable(cell).width());
        let widest = |column: usize| self.rows.iter().chain([&self.headers]).map(|row| cell_width(&row[column])).max();
        let before: usize = (0..last - 1).map(|column| widest(column).unwrap_or(0) + GUTTER.len()).sum();
        let room = width.saturating_sub(1 + before).max(2 * NARROWEST);
        let fits = |row: &Vec<String>, first: usize| {
            cell_width(&row[last - 1]) <= first && first + GUTTER.len() + cell_width(&row[last]) <= room
        };
        let fitting =
            |first: &usize| self.rows.iter().take(DECIDING_ROWS).map(|row| fits(row, *first)).collect::<Vec<_>>();
        let first = (0..room).rev().max_by_key(fitting).unwrap_or(0);
        let (mut table, mut spare) = (Self { rows: Vec::new(), spare_lines: 0, ..self.clone() }, self.spare_lines);
        for mut row in self.rows.iter().cloned() {
            let moved = if fits(&row, first) { String::new() } else { std::mem::take(&mut row[last]) };
            table.rows.push(row);
            for line in clauses(&moved, room - GUTTER.len()).iter().take(spare) {
                table.rows.push_mut(vec![String::new(); last + 1])[last - 1] = format!("{GUTTER}{line}");
                spare -= 1;
            }
        }
        if table.rows.iter().all(|row| row[last].is_empty()) {
            table.headers[last].clear();
        }
        table
    }

    /// The headers' line, then each row's.
    pub fn lines(&self, width: usize) -> Vec<String> {
        if self.spare_lines > 0 {
            return self.folded(width).lines(width);
        }
        let rows = || std::iter::once(&self.headers).chain(&self.rows);
        let widest = |column: usize| {
            let bound = rows().filter(|row| !self.runs_on(row, column));
            bound.map(|row| printable(&row[column]).width()).max().unwrap_or(0).min(width)
        };
        let mut widths: Vec<_> = (0..self.headers.len()).map(widest).collect();
        while widths.iter().map(|width| width + GUTTER.len()).sum::<usize>() > width + 1 {
            let text =
                widths.iter_mut().zip(&self.numeric).filter(|(width, numeric)| !**numeric && **width > NARROWEST);
            let Some((widest, _)) = text.max_by_key(|(width, _)| **width) else { break };
            *widest -= 1;
        }
        let line = |row: &Vec<String>| {
            let cells =
                row.iter().zip(&widths).zip(&self.numeric).enumerate().map(|(column, ((cell, own), numeric))| {
                    let start = 1 + widths[..column].iter().map(|width| width + GUTTER.len()).sum::<usize>();
                    let cell = shorten(
                        &printable(cell),
                        if self.runs_on(row, column) { width.saturating_sub(start) } else { *own },
                    );
                    let padding = " ".repeat(own.saturating_sub(cell.width()));
                    if *numeric { padding + &cell } else { cell + &padding }
                });
            format!(" {}", cells.collect::<Vec<_>>().join(GUTTER)).trim_end().to_owned()
        };
        rows().map(line).collect()
    }
}

/// Breaks only at commas, and not within brackets.
fn clauses(text: &str, width: usize) -> Vec<String> {
    let (mut lines, mut clause) = (Vec::<String>::new(), String::new());
    let mut parts = text.split_inclusive(", ").peekable();
    while let Some(part) = parts.next() {
        clause.push_str(part);
        if clause.matches('(').count() <= clause.matches(')').count() || parts.peek().is_none() {
            match lines.last_mut().filter(|line| line.width() + clause.trim_end().width() <= width) {
                Some(line) => line.push_str(&std::mem::take(&mut clause)),
                None => lines.push(std::mem::take(&mut clause)),
            }
        }
    }
    lines.iter().map(|line| line.trim_end().into()).collect()
}

/// Cuts out the middle: both the start and the end of a name tell it from others.
pub fn shorten(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let fitting = |chars: &mut dyn Iterator<Item = char>, mut room: usize| -> usize {
        let fits = |c: &char| room.checked_sub(c.width().unwrap_or(0)).map(|left| room = left).is_some();
        chars.take_while(fits).map(char::len_utf8).sum()
    };
    let room = width.saturating_sub(1);
    let (head, tail) = (fitting(&mut text.chars(), room / 2), fitting(&mut text.chars().rev(), room - room / 2));
    format!("{}…{}", &text[..head], &text[text.len() - tail..])
}

/// Breaks at spaces, and indents the lines after the first.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines = vec![String::new()];
    let (mut used, mut has_text) = (0, false);
    for word in printable(text).split_inclusive(' ') {
        if has_text && used + word.trim_end().width() > width {
            lines.push("  ".to_owned());
            (used, has_text) = (2, false);
        }
        let last = lines.len() - 1;
        lines[last].push_str(word);
        used += word.width();
        has_text |= !word.trim().is_empty();
    }
    lines.iter().map(|line| line.trim_end().into()).collect()
}

/// With ANSI styles if `styled`.
pub fn render(blocks: &[Block], width: usize, styled: bool) -> String {
    let mut text = String::new();
    let mut put = |lines: &[String], style: Style| {
        let style = if styled { style } else { Style::new() };
        text.extend(lines.iter().map(|line| format!("{style}{line}{style:#}\n")));
    };
    for block in blocks {
        match block {
            Block::Title(title) => put(&wrap(title, width), Style::new().bold()),
            Block::Text(text) => put(&wrap(text, width), Style::new()),
            Block::Warning(text) => put(&wrap(text, width), AnsiColor::Yellow.on_default()),
            Block::Space => put(&[String::new()], Style::new()),
            Block::Table(table) => {
                let lines = table.lines(width);
                if !lines[0].is_empty() {
                    put(&lines[..1], Style::new().dimmed());
                }
                put(&lines[1..], Style::new());
            }
        }
    }
    text
}
