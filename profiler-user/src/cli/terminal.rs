//! Runs the browser on the terminal, and gives the terminal back however that ends.

use std::io::{self, IsTerminal};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::annotate::Annotator;
use super::output::Outputs;
use crate::profile::Profile;
use crate::profile::analysis::Analysis;
use crate::symbols;
use crate::views::browser::{Browser, Request, Screen};
use crate::views::{annotate::Heat, page};

/// How soon a signal is noticed.
const PATIENCE: Duration = Duration::from_millis(100);

/// Why browsing one profile ended.
#[derive(PartialEq, Eq)]
pub enum End {
    Quit,
    Refresh,
    Reset,
    NextMode,
}

pub struct Terminal<'o> {
    /// Its own `drop` panics if the terminal has hung up.
    terminal: ManuallyDrop<DefaultTerminal>,
    browser: Browser,
    outputs: &'o Outputs,
    symbols: symbols::Options,
    signalled: Arc<AtomicBool>,
    events: mpsc::Receiver<io::Result<Event>>,
}

impl<'o> Terminal<'o> {
    pub fn open(outputs: &'o Outputs, symbols: symbols::Options) -> Result<Self> {
        let signalled = Arc::default();
        for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&signalled))?;
        }
        let terminal = ManuallyDrop::new(ratatui::try_init().context("cannot use the terminal")?);
        // crossterm never returns from reading a terminal that has hung up, so it gets a thread that can be left behind.
        let (sender, events) = mpsc::sync_channel(0);
        thread::spawn(move || while sender.send(event::read()).is_ok() {});
        let browser = Browser::new(outputs.view, outputs.keep_idle, outputs.summary.clone());
        Ok(Self { terminal, browser, outputs, symbols, signalled, events })
    }

    pub fn set_live(&mut self, live: bool) {
        if std::mem::replace(&mut self.browser.live, live) && !live {
            self.say("The target has ended.".into());
        }
    }

    pub fn say(&mut self, message: String) {
        self.browser.message = Some(message);
    }

    /// Shows a profile until the reader quits or, unless paused, until `refresh`.
    pub fn browse(&mut self, profile: &Profile, refresh: Option<Instant>) -> Result<End> {
        loop {
            let profile = self.outputs.filter.apply(profile, self.browser.view);
            if let Some(end) = self.show(&profile.analyse(self.browser.keep_idle), refresh)? {
                return Ok(end);
            }
        }
    }

    /// None if a setting has changed.
    fn show(&mut self, analysis: &Analysis, refresh: Option<Instant>) -> Result<Option<End>> {
        let mut screen = Screen::new(analysis);
        loop {
            self.terminal.draw(|frame| screen.draw(&mut self.browser, frame.area(), frame.buffer_mut()))?;
            let event = loop {
                let left =
                    refresh.filter(|_| !self.browser.paused).map(|at| at.saturating_duration_since(Instant::now()));
                // A terminal that has hung up no longer answers as one.
                if self.signalled.load(Ordering::Relaxed) || !io::stdout().is_terminal() {
                    return Ok(Some(End::Quit));
                }
                match self.events.recv_timeout(left.map_or(PATIENCE, |left| left.min(PATIENCE))) {
                    Ok(event) => break event.context("cannot read the keyboard")?,
                    Err(_) if left == Some(Duration::ZERO) => return Ok(Some(End::Refresh)),
                    Err(_) => {}
                }
            };
            let Event::Key(key) = event else { continue };
            match self.browser.press(key, &mut screen) {
                None => {}
                Some(Request::Quit) => return Ok(Some(End::Quit)),
                Some(Request::Reset) => return Ok(Some(End::Reset)),
                Some(Request::NextMode) => return Ok(Some(End::NextMode)),
                Some(Request::Rebuild) => return Ok(None),
                Some(Request::Save) => self.browser.message = Some(self.outputs.save(analysis, self.browser.view)),
                Some(Request::Annotate(name, module)) => {
                    let annotation = Heat::of(analysis, Some(&name), Some(&module))
                        .and_then(|heat| Annotator::default().annotate(&heat, &self.symbols, &self.outputs.invoker));
                    match annotation {
                        Ok(annotation) => self.browser.show(annotation.lines, annotation.hottest),
                        Err(error) => {
                            self.browser.show(page::wrap(&format!("{error:#}"), self.terminal.size()?.width.into()), 0)
                        }
                    }
                }
            }
        }
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        // A terminal that has hung up cannot be restored, and need not be.
        let _ = ratatui::try_restore().and_then(|()| self.terminal.show_cursor());
    }
}
