//! Shell scripts around bprof, and the text that they give.

use std::fs;

use super::{BPROF, Lab, text};

/// A profile that the first release saved: `cpu split`, `waits three` twice, and `calls`.
pub fn saved(mode: &str) -> String {
    format!("{}/tests/saved/{mode}.pb.gz", env!("CARGO_MANIFEST_DIR"))
}

impl Lab {
    pub fn put(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn get(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Runs a shell script in which `$0` is bprof.
    #[track_caller]
    pub fn script(&self, script: &str) -> String {
        self.run(&["bash", "-o", "pipefail", "-ec", script, BPROF])
    }

    /// Runs a script whose last command has to fail with this status, and gives its message.
    #[track_caller]
    pub fn refusal(&self, script: &str, status: i32) -> String {
        let output = self.command(&["bash", "-ec", script, BPROF]).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{script}: {}", text(&output.stderr));
        text(&output.stderr)
    }
}

/// Runs of spaces count as one, so that a check does not depend on the width of a column.
pub fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
pub fn has(text: &str, wanted: &[&str]) {
    for part in wanted {
        assert!(squeezed(text).contains(part), "`{part}` is not in:\n{text}");
    }
}
