//! A flame graph in character cells, with its root at the top.

use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};

use super::list::put;
use super::matches;
use crate::profile::analysis::{Analysis, CallTree, Frame, FrameId, NodeId, ViewOptions};
use crate::views::flame::palette::Tint;
use crate::views::units;

#[derive(Default)]
pub struct Focus {
    /// The frames on the way to the selected one.
    selected: Vec<Frame>,
    /// How many of them lead to the frame that fills the width.
    zoom: usize,
}

pub struct Icicle<'a> {
    analysis: &'a Analysis<'a>,
    tree: CallTree,
}

impl<'a> Icicle<'a> {
    pub fn new(analysis: &'a Analysis, view: ViewOptions) -> Self {
        Self { analysis, tree: analysis.tree(&analysis.shown(), view) }
    }

    fn frame(&self, node: NodeId) -> &Frame {
        &self.analysis.frames[self.tree[node].frame]
    }

    /// The nodes from the root to the selected one, as far as this tree has them.
    fn path(&self, focus: &Focus) -> Vec<NodeId> {
        let mut path = vec![CallTree::ROOT];
        for frame in &focus.selected {
            let children = self.tree.children(path[path.len() - 1]);
            let Ok(found) = children.binary_search_by(|child| self.frame(*child).cmp(frame)) else { break };
            path.push(children[found]);
        }
        path
    }

    pub fn selected(&self, focus: &Focus) -> Option<FrameId> {
        self.path(focus)[1..].last().map(|node| self.tree[*node].frame)
    }

    pub fn press(&self, focus: &mut Focus, code: KeyCode) {
        let mut path = self.path(focus);
        let (depth, node) = (path.len() - 1, path[path.len() - 1]);
        let siblings = self.tree.children(self.tree[node].parent);
        match code {
            KeyCode::Down => path.extend(self.tree.children(node).iter().max_by_key(|child| self.tree[**child].total)),
            KeyCode::Up => path.truncate(depth.max(1)),
            KeyCode::Left | KeyCode::Right if depth > 0 => {
                let at = siblings.iter().position(|sibling| *sibling == node).unwrap_or(0);
                let step = if code == KeyCode::Left { siblings.len() - 1 } else { 1 };
                path[depth] = siblings[(at + step) % siblings.len()];
            }
            KeyCode::Enter => focus.zoom = depth,
            KeyCode::Esc | KeyCode::Backspace => focus.zoom = 0,
            KeyCode::Home => path.truncate(1),
            _ => {}
        }
        focus.zoom = focus.zoom.min(path.len() - 1);
        focus.selected = path[1..].iter().map(|node| self.frame(*node).clone()).collect();
    }

    pub fn draw(&self, focus: &Focus, search: &str, area: Rect, buffer: &mut Buffer) {
        let [graph, footer] = Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(area);
        let path = self.path(focus);
        let (selected, zoom) = (path[path.len() - 1], focus.zoom.min(path.len() - 1));
        let name = |node| if node == CallTree::ROOT { "all" } else { &self.frame(node).name };
        let column = |weight: u64| {
            (weight as f64 / self.tree[path[zoom]].total.max(1) as f64 * f64::from(graph.width)).round() as u16
        };
        // The selected frame stays in sight, with some of what it calls.
        let hidden = (path.len() - zoom).saturating_sub(usize::from(graph.height * 2 / 3).max(1));
        let mut pending = vec![(path[zoom], 0, 0)];
        while let Some((node, start, depth)) = pending.pop() {
            let (left, right) = (column(start), column(start + self.tree[node].total));
            if left == right || depth >= hidden + usize::from(graph.height) {
                continue;
            }
            if depth >= hidden {
                let kind = if node == CallTree::ROOT {
                    Tint::Owner
                } else {
                    Tint::of(self.frame(node).kind, self.tree.is_mostly_marked(node))
                };
                let found = !search.is_empty() && matches(name(node), search);
                let [r, g, b] = if found { [230, 0, 230] } else { kind.colour(name(node)) };
                let style = Style::new().fg(Color::Black).bg(Color::Rgb(r, g, b));
                let style = if node == selected { style.reversed().bold() } else { style };
                let cells = Rect::new(graph.x + left, graph.y + (depth - hidden) as u16, right - left, 1);
                put(cells, buffer, &format!("▏{}", name(node)), style);
            }
            pending.extend(self.tree.children(node).iter().scan(start, |next, child| {
                Some((*child, std::mem::replace(next, *next + self.tree[*child].total), depth + 1))
            }));
        }
        let (weight, whole) = (self.tree[selected].total, self.tree[CallTree::ROOT].total);
        let size = units::weight(weight, &self.analysis.profile.unit);
        let module = if selected == CallTree::ROOT { "" } else { &self.frame(selected).module };
        let line = format!("{:.2}%  {size}  {}  {module}", units::percent(weight, whole), name(selected));
        put(footer, buffer, &line, Style::new().bold());
    }
}
