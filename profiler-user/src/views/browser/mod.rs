//! The terminal browser of `report` and `top`: what it shows, and what each key does. It touches no terminal itself.
//! `Browser` holds the reader's place by names, so that it survives when `top` puts a new profile under it.

mod flame;
mod list;
mod outline;
mod screen;
mod strip;

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
pub use screen::Screen;

use super::summary;
use crate::profile::Profile;
use crate::profile::analysis::ViewOptions;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Tab {
    Summary,
    Functions,
    Flame,
    Threads,
    Waits,
    Calls,
    Stalls,
}

impl Tab {
    fn all(profile: &Profile) -> Vec<Self> {
        let own = [
            (Self::Waits, profile.has_waits()),
            (Self::Calls, profile.has_calls()),
            (Self::Stalls, profile.can_have_stalls()),
        ];
        let own = own.into_iter().filter_map(|(tab, is_there)| is_there.then_some(tab));
        [Self::Summary, Self::Functions, Self::Flame, Self::Threads].into_iter().chain(own).collect()
    }

    fn name(self) -> &'static str {
        ["Summary", "Functions", "Flame graph", "Threads", "Waits", "System calls", "Stalls"][self as usize]
    }
}

/// What the browser needs its owner to do.
#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    Quit,
    /// Make a new `Screen`: a setting has changed.
    Rebuild,
    Save,
    /// Start a live view from zero.
    Reset,
    NextMode,
    /// The function's name and its module's.
    Annotate(String, String),
}

#[derive(Default)]
pub struct Browser {
    pub view: ViewOptions,
    pub keep_idle: bool,
    pub summary: summary::Options,
    pub live: bool,
    pub paused: bool,
    /// Shown in place of the keys, until the next key.
    pub message: Option<String>,
    /// None until the reader picks one: then the mode decides.
    tab: Option<Tab>,
    search: String,
    typing: bool,
    /// Help or an annotation, over the tab.
    overlay: Option<(Vec<String>, list::Cursor)>,
    cursors: [list::Cursor; 7],
    outline: outline::Position,
    flame: flame::Focus,
}

const HELP: &str = "Keys
 Tab, 1-6        the next tab, or that one
 arrows, h j k l move; also Page Up, Page Down, Home and End
 /               search; Enter keeps the search and Esc drops it
 Enter           open a function, a wait, a call or a stall; zoom in to a frame (Esc zooms out)
 e               open the heaviest path below the row
 r               callers or callees; in the flame graph, reverse it
 o               order by self, children, name or module
 a               annotate the function: its source lines and instructions
 t, w, c         draw threads, wakers, causes
 i               put waiting for work back, or set it aside
 s               save what is shown, as a profile and a flame graph
 p, z, m         in top: pause; start from zero; the next mode
 q, Ctrl-C       quit";

impl Browser {
    pub fn new(view: ViewOptions, keep_idle: bool, summary: summary::Options) -> Self {
        Self { view, keep_idle, summary, ..Self::default() }
    }

    /// Covers the tab with these lines until the reader closes them.
    pub fn show(&mut self, lines: Vec<String>, selected: usize) {
        self.overlay = Some((lines, list::Cursor::at(selected)));
    }

    fn tab(&self, profile: &Profile) -> Tab {
        let by_function = profile.has_only_stacks() && self.summary.groups.is_empty();
        self.tab.filter(|tab| Tab::all(profile).contains(tab)).unwrap_or(if by_function {
            Tab::Functions
        } else {
            Tab::Summary
        })
    }

    pub fn press(&mut self, key: KeyEvent, screen: &mut Screen) -> Option<Request> {
        self.message = None;
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return (key.code == KeyCode::Char('c')).then_some(Request::Quit);
        }
        if self.typing {
            self.edit_search(key.code);
            screen.search_changed(self);
            return None;
        }
        let code = match key.code {
            KeyCode::Char('h') => KeyCode::Left,
            KeyCode::Char('j') => KeyCode::Down,
            KeyCode::Char('k') => KeyCode::Up,
            KeyCode::Char('l') => KeyCode::Right,
            code => code,
        };
        if let Some((lines, cursor)) = &mut self.overlay {
            cursor.press(code, lines.len());
            let is_for_tabs = matches!(code, KeyCode::Tab | KeyCode::BackTab | KeyCode::Char('1'..='9'));
            self.overlay.take_if(|_| is_for_tabs || matches!(code, KeyCode::Esc | KeyCode::Left | KeyCode::Char('q')));
            if !is_for_tabs {
                return None;
            }
        }
        let tabs = Tab::all(screen.profile());
        let tab = self.tab(screen.profile());
        let place = tabs.iter().position(|each| *each == tab).unwrap_or(0);
        let toggle = |setting: &mut bool| {
            *setting = !*setting;
            Some(Request::Rebuild)
        };
        match code {
            KeyCode::Char('q') => return Some(Request::Quit),
            KeyCode::Char('s') => return Some(Request::Save),
            KeyCode::Char('z') if self.live => return Some(Request::Reset),
            KeyCode::Char('m') if self.live => return Some(Request::NextMode),
            KeyCode::Char('p' | ' ') if self.live => self.paused = !self.paused,
            KeyCode::Char('t') => return toggle(&mut self.view.threads),
            KeyCode::Char('w') => return toggle(&mut self.view.wakers),
            KeyCode::Char('c') => return toggle(&mut self.view.causes),
            KeyCode::Char('i') => return toggle(&mut self.keep_idle),
            KeyCode::Char('r') if tab == Tab::Flame => return toggle(&mut self.view.reverse),
            KeyCode::Char('?') => self.show(HELP.lines().map(|line| format!(" {}", line.trim())).collect(), 0),
            KeyCode::Char('/') => self.typing = true,
            KeyCode::Esc if !self.search.is_empty() => {
                self.search.clear();
                screen.search_changed(self);
            }
            KeyCode::Tab => self.tab = Some(tabs[(place + 1) % tabs.len()]),
            KeyCode::BackTab => self.tab = Some(tabs[(place + tabs.len() - 1) % tabs.len()]),
            KeyCode::Char(digit @ '1'..='9') => {
                self.tab = tabs.get(digit as usize - '1' as usize).copied().or(self.tab)
            }
            code => return screen.press(self, code),
        }
        None
    }

    fn edit_search(&mut self, code: KeyCode) {
        match code {
            KeyCode::Char(c) => self.search.push(c),
            KeyCode::Backspace => drop(self.search.pop()),
            KeyCode::Esc => self.search.clear(),
            _ => {}
        }
        self.typing = !matches!(code, KeyCode::Enter | KeyCode::Esc);
    }
}

/// A search without capitals ignores case.
fn matches(text: &str, search: &str) -> bool {
    text.contains(search) || text.to_lowercase().contains(search)
}
