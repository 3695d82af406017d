//! One profile as the browser shows it. Each tab is worked out when it is first looked at.

use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::widgets::{Tabs, Widget};

use super::flame::Icicle;
use super::list::put;
use super::outline::Outline;
use super::strip::Strip;
use super::{Browser, Request, Tab, matches};
use crate::profile::Profile;
use crate::profile::analysis::{Analysis, printable, total};
use crate::views::page::{self, Block, Table};
use crate::views::summary::{self, calls, groups, stalls, threads, waits};

pub struct Screen<'a> {
    analysis: &'a Analysis<'a>,
    outline: Option<Outline<'a>>,
    icicle: Option<Icicle<'a>>,
    sheet: Option<Sheet>,
    strip: Option<Strip>,
}

/// A tab that is only lines of text.
struct Sheet {
    tab: Tab,
    width: u16,
    header: String,
    /// Those that match the search, each with its place among all.
    lines: Vec<(usize, String)>,
    /// For each place: the wait, the call or the stall that Enter opens there.
    rows: Vec<Option<usize>>,
}

impl<'a> Screen<'a> {
    pub fn new(analysis: &'a Analysis) -> Self {
        Self { analysis, outline: None, icicle: None, sheet: None, strip: None }
    }

    pub(super) fn profile(&self) -> &'a Profile {
        self.analysis.profile
    }

    pub(super) fn search_changed(&mut self, browser: &mut Browser) {
        self.sheet = None;
        if let Some(outline) = &mut self.outline {
            outline.lay_out(browser);
        }
    }

    fn outline(&mut self, browser: &mut Browser) -> &mut Outline<'a> {
        self.outline.get_or_insert_with(|| Outline::new(self.analysis, browser))
    }

    fn icicle(&mut self, browser: &Browser) -> &Icicle<'a> {
        self.icicle.get_or_insert_with(|| Icicle::new(self.analysis, browser.view))
    }

    pub(super) fn press(&mut self, browser: &mut Browser, code: KeyCode) -> Option<Request> {
        let annotate = |frame| {
            let frame = &self.analysis.frames[frame];
            Request::Annotate(frame.name.clone(), frame.module.clone())
        };
        match (browser.tab(self.profile()), code) {
            (Tab::Functions, KeyCode::Char('a')) => {
                return self.outline.as_ref()?.selected(&browser.outline).map(annotate);
            }
            (Tab::Flame, KeyCode::Char('a')) => return self.icicle.as_ref()?.selected(&browser.flame).map(annotate),
            (Tab::Functions, code) => self.outline(browser).press(browser, code),
            (Tab::Flame, code) => self.icicle(browser).press(&mut browser.flame, code),
            (tab, KeyCode::Enter) => {
                let sheet = self.sheet.as_ref()?;
                let (place, _) = sheet.lines.get(browser.cursors[tab as usize].row)?;
                let blocks = self.details(tab, (*sheet.rows.get(*place)?)?)?;
                browser.show(page::render(&blocks, sheet.width.into(), false).lines().map(String::from).collect(), 0);
            }
            (tab, code) => browser.cursors[tab as usize].press(code, self.sheet.as_ref()?.lines.len()),
        }
        None
    }

    fn details(&self, tab: Tab, row: usize) -> Option<Vec<Block>> {
        if tab == Tab::Stalls {
            return Some(stalls::details(self.analysis, self.analysis.stall_accounts().get(row)?));
        }
        if tab != Tab::Calls {
            return Some(waits::details(self.analysis, waits::rows(self.analysis, &self.analysis.shown()).get(row)?));
        }
        let call = self.analysis.calls().into_iter().nth(row)?;
        let mut blocks = vec![Block::Title(calls::name(&call))];
        blocks.extend(calls::details(self.analysis, &call).into_iter().map(Block::Text));
        blocks.extend([Block::Space, Block::Table(calls::histogram(&call.totals))]);
        Some(blocks)
    }

    fn sheet(&self, browser: &Browser, tab: Tab, width: u16) -> Sheet {
        let (analysis, samples) = (self.analysis, self.analysis.shown());
        let table = |table: Table| table.lines(width.into());
        let mut lines = match tab {
            Tab::Threads if self.profile().threads.is_empty() => table(groups::table(
                analysis,
                &samples,
                &[groups::GroupBy::Thread, groups::GroupBy::Process],
                usize::MAX,
            )),
            Tab::Threads => table(threads::table(analysis, &analysis.threads())),
            Tab::Waits => table(waits::table(analysis, &waits::rows(analysis, &samples), total(&samples))),
            Tab::Calls => table(calls::table(&analysis.calls())),
            Tab::Stalls => table(stalls::table(analysis)),
            // The summary's title is on the screen already.
            _ => {
                let text = page::render(&summary::summary(analysis, &browser.summary)[1..], width.into(), false);
                text.lines().map(String::from).collect()
            }
        };
        let header = if tab == Tab::Summary { String::new() } else { lines.remove(0) };
        let rows = match tab {
            Tab::Waits | Tab::Calls | Tab::Stalls => (0..lines.len()).map(Some).collect(),
            Tab::Summary => waits::rows_of_lines(&lines),
            _ => Vec::new(),
        };
        let lines = lines.into_iter().enumerate().filter(|(_, line)| matches(line, &browser.search)).collect();
        Sheet { tab, width, header, lines, rows }
    }

    pub fn draw(&mut self, browser: &mut Browser, area: Rect, buffer: &mut Buffer) {
        let line = Constraint::Length(1);
        let profile = self.profile();
        let if_timed = Constraint::Length((!profile.timeline.spans.is_empty()).into());
        let [title, strip, tabs, body, footer] =
            Layout::vertical([line, if_timed, line, Constraint::Fill(1), line]).areas(area);
        if !strip.is_empty() {
            self.strip.take_if(|known| known.width != area.width);
            self.strip.get_or_insert_with(|| Strip::new(self.analysis, area.width)).draw(strip, buffer);
        }
        let state = if browser.paused {
            "[paused] "
        } else if browser.live {
            "[live] "
        } else {
            ""
        };
        put(title, buffer, &format!("{state}{}", printable(&summary::title(profile))), Style::new().bold());
        let (all, tab) = (Tab::all(profile), browser.tab(profile));
        Tabs::new((1..).zip(&all).map(|(number, tab)| format!("{number} {}", tab.name())))
            .select(all.iter().position(|each| *each == tab))
            .render(tabs, buffer);
        put(footer, buffer, &printable(&footer_text(browser, tab)), Style::new().dim());

        if let Some((lines, cursor)) = &mut browser.overlay {
            return cursor.draw(body, buffer, lines.len(), |row| (lines[row].clone(), Style::new()));
        }
        match tab {
            Tab::Functions if !profile.samples.is_empty() => self.outline(browser).draw(browser, body, buffer),
            Tab::Flame if !profile.samples.is_empty() => {
                self.icicle(browser).draw(&browser.flame, &browser.search, body, buffer)
            }
            _ => {
                let known = self.sheet.take().filter(|sheet| (sheet.tab, sheet.width) == (tab, body.width));
                let sheet = known.unwrap_or_else(|| {
                    self.sheet(
                        browser,
                        if profile.samples.is_empty() && tab != Tab::Calls { Tab::Summary } else { tab },
                        body.width,
                    )
                });
                let header_height = Constraint::Length((!sheet.header.is_empty()).into());
                let [header, rows] = Layout::vertical([header_height, Constraint::Fill(1)]).areas(body);
                put(header, buffer, &sheet.header, Style::new().dim());
                let line = |row: usize| (sheet.lines[row].1.clone(), Style::new());
                browser.cursors[tab as usize].draw(rows, buffer, sheet.lines.len(), line);
                self.sheet = Some(sheet);
            }
        }
    }
}

fn footer_text(browser: &Browser, tab: Tab) -> String {
    if let Some(message) = &browser.message {
        return message.clone();
    }
    let keys = match tab {
        _ if browser.typing => return format!("/{}_", browser.search),
        _ if let Some((lines, _)) = &browser.overlay => return format!("Esc back  {}", lines[0]),
        Tab::Functions => "Enter open  r callers  a annotate",
        Tab::Flame => "Enter zoom  r reverse  c causes",
        Tab::Calls => "Enter callers and histogram",
        Tab::Waits => "Enter stacks, objects and causes  i idle",
        Tab::Stalls => "Enter where its time went",
        Tab::Summary | Tab::Threads => "Tab next  i idle  s save",
    };
    let search = if browser.search.is_empty() { " search" } else { &browser.search };
    format!("q quit  ? help  /{search}  {}{keys}", if browser.live { "p pause  m mode  " } else { "" })
}
