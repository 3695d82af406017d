//! The agent's log: lines on standard error, with the levels that the journal reads. What keeps happening is said once an hour.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use log::{Level, LevelFilter, Metadata, Record};

use crate::profile::analysis::printable;
use crate::profile::notes;

const QUIET: Duration = Duration::from_secs(3600);

/// By their text without its digits: the messages that were lately said.
struct Log(Mutex<BTreeMap<String, Said>>);

struct Said {
    at: Instant,
    level: Level,
    /// How many like it have been held back since, and the last of those.
    repeats: u64,
    last: String,
}

pub fn start() {
    static LOG: Log = Log(Mutex::new(BTreeMap::new()));
    let _ = log::set_logger(&LOG).map(|()| log::set_max_level(LevelFilter::Info));
}

impl log::Log for Log {
    /// A library's messages could hold a secret.
    fn enabled(&self, about: &Metadata) -> bool {
        about.target().starts_with("bprof::")
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let (text, level) = (record.args().to_string(), record.level());
        let mut said = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        said.extract_if(.., |_, said| said.at.elapsed() >= QUIET).for_each(|(_, said)| said.sum_up());
        let kind = notes::kind(&text);
        if let Some(said) = said.get_mut(&kind) {
            (said.repeats, said.last) = (said.repeats + 1, text);
        } else {
            print(level, &text);
            said.insert(kind, Said { at: Instant::now(), level, repeats: 0, last: text });
        }
    }

    fn flush(&self) {
        std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner)).values().for_each(Said::sum_up);
    }
}

impl Said {
    fn sum_up(&self) {
        if self.repeats > 0 {
            let since = humantime::format_duration(Duration::from_secs(self.at.elapsed().as_secs().max(1)));
            print(self.level, &format!("{} more in the last {since}, the latest: {}", self.repeats, self.last));
        }
    }
}

fn print(level: Level, text: &str) {
    let (priority, word) = match level {
        Level::Error => (3, "error"),
        Level::Warn => (4, "warning"),
        _ => (6, "info"),
    };
    let head = if is_journal() { format!("<{priority}>") } else { format!("{:.0} {word}: ", jiff::Timestamp::now()) };
    // A log that has gone away must not end the recording.
    let _ = io::stderr().write_all(format!("{head}{}\n", printable(text)).as_bytes());
}

fn is_journal() -> bool {
    let stream = rustix::fs::fstat(io::stderr()).map(|file| format!("{}:{}", file.st_dev, file.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}
