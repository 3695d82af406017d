//! Builds fixtures, runs bprof, and reads what it wrote.

mod calls;
mod folded;
mod pushed;
mod running;
mod script;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

pub use folded::Folded;
pub use pushed::pushed;
pub use running::Running;
pub use script::*;
use serde_json::Value;
use tempfile::TempDir;

pub const BPROF: &str = env!("CARGO_BIN_EXE_bprof");
pub const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");
pub const INCOMPLETE: &str = r"\[incomplete\]";
pub const LOST: &str = r"\[lost\]";
/// A prefix under which "the whole system" is only the test's own processes.
pub const OWN_PIDS: [&str; 5] = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"];
/// Prefixes that run a command as `nobody`: without privilege, and with exactly CAP_BPF and CAP_PERFMON.
pub const ORDINARY_USER: [&str; 4] = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
pub const WITH_BPF: [&str; 6] = {
    let [setpriv, user, group, groups] = ORDINARY_USER;
    [setpriv, user, group, groups, "--inh-caps=-all,+bpf,+perfmon", "--ambient-caps=-all,+bpf,+perfmon"]
};
/// A prefix for the hooks of Linux 6.1.
pub const OLDEST_HOOKS: &[&str] = &["env", "BPROF_OLDEST_HOOKS=1"];
/// The same, with what it has under `PREEMPT_RT`.
pub const REAL_TIME_HOOKS: &[&str] = &["env", "BPROF_OLDEST_HOOKS=sys_exit"];
/// In a virtual machine the sampling clock runs through stolen time, and a program's own clock does not.
pub const CPU_SLACK: f64 = 0.2;

/// An empty folder that anyone may write to, in which everything runs.
pub struct Lab(TempDir);

pub struct Recording {
    pub folded: Folded,
    pub json: Value,
    pub output: Output,
}

impl Lab {
    pub fn new() -> Self {
        let folder = TempDir::with_prefix("bprof-test-").unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        Self(folder)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(&self.0).env("TRUTH", self.path("truth"));
        // The tests themselves may run under sudo.
        for name in ["SUDO_UID", "SUDO_GID", "SUDO_USER", "DEBUGINFOD_URLS", "RUST_BACKTRACE"] {
            command.env_remove(name);
        }
        command
    }

    /// Runs a command that has to succeed, and gives its standard output.
    #[track_caller]
    pub fn run(&self, words: &[&str]) -> String {
        let output = self.command(words).output().unwrap_or_else(|error| panic!("{words:?}: {error}"));
        assert!(output.status.success(), "{words:?}: {}\n{}", output.status, text(&output.stderr));
        text(&output.stdout)
    }

    #[track_caller]
    pub fn sh(&self, script: &str) {
        self.run(&["sh", "-ec", script]);
    }

    /// Compiles a Go fixture. Gives `./NAME`.
    pub fn build_go(&self, name: &str, flags: &[&str]) -> String {
        self.run(&[&["go", "build"], flags, &[&format!("{PROGRAMS}/{name}.go")]].concat());
        format!("./{name}")
    }

    /// Compiles a C fixture as a release build would: optimised, without frame pointers. Gives `./NAME`.
    pub fn build(&self, source: &str, flags: &[&str]) -> String {
        self.build_as(Path::new(source).file_stem().unwrap().to_str().unwrap(), "gcc", source, flags)
    }

    /// A C fixture that guests have too, where it is on the path already.
    pub fn fixture(&self, name: &str) -> String {
        if is_guest() { name.into() } else { self.build(&format!("{name}.c"), &[]) }
    }

    pub fn build_as(&self, name: &str, compiler: &str, source: &str, flags: &[&str]) -> String {
        let source = format!("{PROGRAMS}/{source}");
        self.run(&[&[compiler, "-O2", "-fomit-frame-pointer", "-pthread", &source, "-o", name], flags].concat());
        format!("./{name}")
    }

    /// A copy of bprof that any user can run, wherever the checkout is.
    pub fn own_copy(&self) -> String {
        if !self.path("bprof").exists() {
            self.run(&["cp", BPROF, "bprof"]);
        }
        "./bprof".into()
    }

    /// Runs `bprof MODE ...`, which has to succeed.
    #[track_caller]
    pub fn record(&self, arguments: &[&str]) -> Recording {
        self.record_under(&[], arguments)
    }

    /// The same, behind a command such as `env` or `unshare`.
    #[track_caller]
    pub fn record_under(&self, prefix: &[&str], arguments: &[&str]) -> Recording {
        let repeats =
            if [OLDEST_HOOKS, REAL_TIME_HOOKS].contains(&prefix) && !arguments.contains(&"-p") { 3 } else { 0 };
        self.record_until_reported(repeats, prefix, arguments)
    }

    /// Some new kernels leave a switch unreported now and then, and only the newest hooks make up for that.
    #[track_caller]
    pub fn record_until_reported(&self, repeats: usize, prefix: &[&str], arguments: &[&str]) -> Recording {
        let record = || self.recording(self.recorder(prefix, arguments).output().unwrap());
        let is_whole = |recording: &Recording| !recording.screen().contains("the kernel did not report");
        std::iter::repeat_with(record).take(repeats).find(is_whole).unwrap_or_else(record)
    }

    /// The command of `record_under`, for a test that acts while it runs.
    pub fn recorder(&self, prefix: &[&str], arguments: &[&str]) -> Command {
        let _ = fs::remove_file(self.path("truth"));
        self.command(&[prefix, &[BPROF, arguments[0], "-o", "out.folded", "-o", "out.json"], &arguments[1..]].concat())
    }

    #[track_caller]
    pub fn recording(&self, output: Output) -> Recording {
        assert!(output.status.success(), "bprof: {}\n{}", output.status, text(&output.stderr));
        let json = serde_json::from_slice(&fs::read(self.path("out.json")).unwrap()).unwrap();
        Recording { folded: Folded::read(&self.path("out.folded")), json, output }
    }

    /// What the program measured of itself: each name's values.
    pub fn truth(&self) -> BTreeMap<String, Vec<u64>> {
        let mut values: BTreeMap<String, Vec<u64>> = BTreeMap::new();
        for line in fs::read_to_string(self.path("truth")).unwrap().lines() {
            let (name, value) = line.split_once(' ').unwrap();
            values.entry(name.to_owned()).or_default().push(value.parse().unwrap());
        }
        values
    }

    /// Without the totals of `account.h`.
    pub fn truth_of_functions(&self) -> BTreeMap<String, Vec<u64>> {
        let functions = BTreeMap::from_iter(self.truth().into_iter().filter(|(name, _)| !name.starts_with("all_")));
        assert!(!functions.is_empty());
        functions
    }
}

impl Recording {
    /// The one row of a JSON table that has this name.
    #[track_caller]
    pub fn row(&self, table: &str, name: &str) -> &Value {
        let rows: Vec<&Value> = self.rows(table).filter(|row| row["name"] == name).collect();
        assert_eq!(rows.len(), 1, "rows for {name} in {}", self.json[table]);
        rows[0]
    }

    /// The heaviest row of waits at this site. Those for a CPU have none.
    #[track_caller]
    pub fn wait(&self, site: &str) -> &Value {
        let rows = self.rows("waits").filter(|wait| wait["site"] == site);
        rows.max_by_key(|wait| number(&wait["total_us"]))
            .unwrap_or_else(|| panic!("no {site} in {}", self.json["waits"]))
    }

    pub fn rows(&self, table: &str) -> impl Iterator<Item = &Value> {
        self.json[table].as_array().into_iter().flatten()
    }

    /// The summary, wherever it went.
    pub fn screen(&self) -> String {
        text(&self.output.stdout) + &text(&self.output.stderr)
    }
}

/// A prefix for each usual set of hooks that this kernel can run.
pub fn hook_sets() -> Vec<&'static [&'static str]> {
    let types = fs::read("/sys/kernel/btf/vmlinux").unwrap();
    let has_newest = regex::bytes::Regex::new("btf_trace_sched_exit_tp").unwrap().is_match(&types);
    if has_newest { vec![&[], OLDEST_HOOKS] } else { vec![OLDEST_HOOKS] }
}

pub fn all_hook_sets() -> Vec<&'static [&'static str]> {
    [hook_sets(), vec![REAL_TIME_HOOKS]].concat()
}

pub fn is_guest() -> bool {
    !Path::new(PROGRAMS).exists()
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// A JSON number, rounded.
#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number")).round() as u64
}

#[track_caller]
pub fn near(what: &str, got: u64, want: u64, within: f64) {
    assert!(got.abs_diff(want) as f64 <= within * want as f64, "{what}: {got}, expected {want} within {within}");
}

#[track_caller]
pub fn most(what: &str, part: u64, whole: u64, share: f64) {
    assert!(whole > 0 && part as f64 >= share * whole as f64, "{what}: {part} of {whole}, expected a share of {share}");
}
