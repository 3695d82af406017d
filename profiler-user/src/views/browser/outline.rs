//! The table of functions, in which each row opens into its callees or its callers.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use unicode_width::UnicodeWidthStr;

use super::list::{Cursor, put};
use super::{Browser, matches};
use crate::profile::Sample;
use crate::profile::analysis::{Analysis, CallTree, FrameId, FrameKind, FunctionTotal, NodeId, total};
use crate::views::page::shorten;
use crate::views::summary::functions::Order;
use crate::views::units::percent;

/// A hash of the names on the way to a row.
type RowId = u64;

#[derive(Default)]
pub struct Position {
    open: FxHashSet<RowId>,
    /// None while the first row is selected: in `top`, that stays the hottest.
    selected: Option<RowId>,
    callers: bool,
    cursor: Cursor,
}

struct Row {
    key: RowId,
    depth: usize,
    weights: FunctionTotal,
    opens: bool,
}

pub struct Outline<'a> {
    analysis: &'a Analysis<'a>,
    samples: Vec<&'a Sample>,
    whole: u64,
    functions: Vec<FunctionTotal>,
    relatives: FxHashMap<(FrameId, bool), CallTree>,
    rows: Vec<Row>,
}

impl<'a> Outline<'a> {
    pub fn new(analysis: &'a Analysis, browser: &mut Browser) -> Self {
        let samples = analysis.shown();
        let (whole, functions) = (total(&samples), analysis.functions_by_site(&samples));
        let mut outline =
            Self { analysis, samples, whole, functions, relatives: FxHashMap::default(), rows: Vec::new() };
        outline.lay_out(browser);
        outline
    }

    pub fn selected(&self, position: &Position) -> Option<FrameId> {
        self.rows.get(position.cursor.row).map(|row| row.weights.frame)
    }

    pub fn lay_out(&mut self, browser: &mut Browser) {
        let (analysis, position) = (self.analysis, &mut browser.outline);
        let key = |parent: RowId, frame: FrameId| {
            FxBuildHasher.hash_one((parent, &analysis.frames[frame].name, &analysis.frames[frame].module))
        };
        self.rows.clear();
        for weights in browser.summary.order.sorted(analysis, self.functions.clone()) {
            let frame = &analysis.frames[weights.frame];
            if !matches(&frame.name, &browser.search) && !matches(&frame.module, &browser.search) {
                continue;
            }
            let top = key(0, weights.frame);
            self.rows.push(Row { key: top, depth: 0, weights, opens: true });
            if !position.open.contains(&top) {
                continue;
            }
            let tree = &*(self.relatives.entry((weights.frame, position.callers)))
                .or_insert_with(|| analysis.relatives(&self.samples, weights.frame, position.callers));
            let lightest_first = |node: NodeId, parent: RowId, depth: usize| {
                let mut children = tree.children(node).to_vec();
                children.sort_by_key(|child| (tree[*child].total, Reverse(tree[*child].frame)));
                children.into_iter().map(move |child| (child, key(parent, tree[child].frame), depth + 1))
            };
            let mut pending: Vec<_> =
                tree.children(CallTree::ROOT).iter().flat_map(|node| lightest_first(*node, top, 0)).collect();
            while let Some((node, key, depth)) = pending.pop() {
                let own = if position.callers { 0 } else { tree.own(node) };
                let weights = FunctionTotal { frame: tree[node].frame, own, total: tree[node].total };
                self.rows.push(Row { key, depth, weights, opens: !tree.children(node).is_empty() });
                if position.open.contains(&key) {
                    pending.extend(lightest_first(node, key, depth));
                }
            }
        }
        position.cursor.row = self.rows.iter().position(|row| Some(row.key) == position.selected).unwrap_or(0);
    }

    pub fn press(&mut self, browser: &mut Browser, code: KeyCode) {
        let position = &mut browser.outline;
        let at = position.cursor.row;
        let Some(row) = self.rows.get(at) else { return };
        position.selected = Some(row.key);
        match code {
            KeyCode::Enter | KeyCode::Left if position.open.remove(&row.key) => {}
            KeyCode::Enter | KeyCode::Right | KeyCode::Char('+') => drop(position.open.insert(row.key)),
            KeyCode::Left => {
                let parent = self.rows[..at].iter().rfind(|above| above.depth < row.depth);
                position.selected = Some(parent.unwrap_or(row).key);
            }
            KeyCode::Char('e') => return self.open_heaviest(browser),
            KeyCode::Char('r') => {
                position.callers = !position.callers;
                position.selected = self.rows[..=at].iter().rfind(|row| row.depth == 0).map(|row| row.key);
            }
            KeyCode::Char('o') => {
                let orders = [Order::Total, Order::Name, Order::Module, Order::Own];
                browser.summary.order = orders[browser.summary.order as usize];
                position.selected = None;
            }
            code => {
                position.cursor.press(code, self.rows.len());
                position.selected = (position.cursor.row > 0).then(|| self.rows[position.cursor.row].key);
                return;
            }
        }
        self.lay_out(browser);
    }

    fn open_heaviest(&mut self, browser: &mut Browser) {
        const LEVELS: usize = 64;
        let (first, depth) = (browser.outline.cursor.row, self.rows[browser.outline.cursor.row].depth);
        for level in 0..LEVELS {
            let Some(row) = self.rows.get(first + level).filter(|row| row.depth == depth + level) else { break };
            browser.outline.open.insert(row.key);
            self.lay_out(browser);
        }
    }

    pub fn draw(&self, browser: &mut Browser, area: Rect, buffer: &mut Buffer) {
        let position = &mut browser.outline;
        let [header, body] = Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(area);
        let module_width = usize::from(area.width / 5).min(24);
        let name_width = usize::from(area.width).saturating_sub(module_width + 21);
        let line = |total: &str, own: &str, name: &str, module: &str| {
            let padding = " ".repeat(name_width.saturating_sub(name.width()));
            format!("{total:>9} {own:>7}  {name}{padding}  {}", shorten(module, module_width))
        };
        let order = browser.summary.order;
        let heading = |name: &str, of: Order| format!("{}{name}", if order == of { "↓" } else { "" });
        let function = heading(
            if position.callers { "function, and its callers" } else { "function, and its callees" },
            Order::Name,
        );
        let headings = line(
            &heading("children", Order::Total),
            &heading("self", Order::Own),
            &function,
            &heading("module", Order::Module),
        );
        put(header, buffer, &headings, Style::new().dim());
        position.cursor.draw(body, buffer, self.rows.len(), |index| {
            let row = &self.rows[index];
            let frame = &self.analysis.frames[row.weights.frame];
            let share = |part| if part == 0 { String::new() } else { format!("{:.2}%", percent(part, self.whole)) };
            let sign = if !row.opens {
                ' '
            } else if position.open.contains(&row.key) {
                '-'
            } else {
                '+'
            };
            let indent = row.depth.min(name_width / 2);
            let name = format!("{:indent$}{sign} {}", "", shorten(&frame.name, name_width.saturating_sub(indent + 2)));
            let colour = if frame.kind == FrameKind::Kernel { Color::Yellow } else { Color::Reset };
            (line(&share(row.weights.total), &share(row.weights.own), &name, &frame.module), Style::new().fg(colour))
        });
    }
}
