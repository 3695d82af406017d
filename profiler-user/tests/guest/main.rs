//! The tests that `cargo xtask vm` runs in a guest: every mode on an older kernel, and all that must not be done to
//! a machine that others use. The fixtures are already built there, and on the path.

#[path = "../suite/arch/mod.rs"]
mod arch;
mod machine;
mod modes;
#[path = "../suite/objects.rs"]
mod objects;
#[path = "../suite/python/orders.rs"]
mod orders;
mod privilege;
mod programs;
#[path = "../suite/python/waits.rs"]
mod python;
mod quotas;
mod runtimes;
mod stalls;
mod stepping;
#[path = "../suite/steps.rs"]
mod steps;
#[path = "../suite/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the suite uses the rest")]
mod support;
#[path = "../suite/tracee.rs"]
mod tracee;
mod without_bpf;

use std::fs;

use support::{Folded, Lab, most, near};

/// Emulation stretches every interrupt, and the host takes the CPUs away at will.
const SLACK: f64 = 0.35;
/// For totals: a period longer than the host's time slices, so that no sample falls between them.
const STEADY_RATE: &str = "23";

fn require_guest() {
    let boot = fs::read_to_string("/proc/cmdline").unwrap();
    assert!(boot.contains("bprof.guest"), "these tests change the whole machine: run them with `cargo xtask vm`");
}

fn lab() -> Lab {
    require_guest();
    Lab::new()
}

/// The path has its true time, in whole stacks.
#[track_caller]
fn sampled(folded: &Folded, path: &[&str], true_time: u64) {
    let time = folded.under(path);
    near(&format!("{path:?}"), time, true_time, SLACK);
    most("whole stacks", time, folded.under(&path[path.len() - 1..]), 0.99);
}

/// A kernel setting that is put back when this is dropped.
struct Setting(String, String);

fn set(path: &str, value: impl ToString) -> Setting {
    require_guest();
    let setting = Setting(path.into(), fs::read_to_string(path).unwrap());
    fs::write(path, value.to_string()).unwrap();
    setting
}

impl Drop for Setting {
    fn drop(&mut self) {
        fs::write(&self.0, &self.1).unwrap();
    }
}
