//! The fixture `orders.py`, and its frames.

use crate::support::{Lab, Recording};

pub const DEBIANS: &str = "/usr/bin/python3";

impl Lab {
    pub fn with_orders(self) -> Self {
        self.put("orders.py", include_str!("../../programs/orders.py"));
        self
    }

    /// `arguments` are bprof's, from the mode on.
    pub fn attach(&self, hooks: &[&str], python: &str, scenario: &str, arguments: &[&str]) -> Recording {
        let target = self.start(&[python, "orders.py", scenario]);
        self.record_under(hooks, &[arguments, &["-p", &target.pid, "-d", "2"]].concat())
    }
}

/// The weight under this path. A word that starts with a dot is a function of the fixture, of any class.
pub fn under(recording: &Recording, path: &str) -> u64 {
    let pattern = |word: &str| match word.strip_prefix('.') {
        Some(function) => format!(r"(.*\.)?{function} orders\.py_\[j\]"),
        None => word.into(),
    };
    let patterns: Vec<String> = path.split(' ').map(pattern).collect();
    recording.folded.under(&patterns.iter().map(String::as_str).collect::<Vec<_>>())
}
