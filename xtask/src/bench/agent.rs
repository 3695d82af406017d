//! What the agent costs on a machine that is busy, and on one that starts a million processes.

use anyhow::Result;
use xshell::cmd;

use super::{Bench, heading};
use crate::{jvm, python};

pub fn busy(bench: &Bench) -> Result<()> {
    crate::packages::install(bench.sh, &format!("postgresql {}", python::PACKAGES))?;
    jvm::prepare(bench.sh, &bench.checkout)?;
    heading(&["agent", "its CPU, of the machine", "peak MB", "kB a window", "switches a second"]);
    run(bench, &["busy", &python::driver(&bench.checkout, "flask"), &jvm::driver("h2")])
}

pub fn churn(bench: &Bench) -> Result<()> {
    heading(&["minutes", "processes", "MB", "peak so far", "open files", "mapped files"]);
    run(bench, &["churn", "1800"])
}

fn run(Bench { sh, bprof, checkout, .. }: &Bench, arguments: &[&str]) -> Result<()> {
    let script = checkout.join("xtask/src/bench/agent.sh");
    let command = cmd!(sh, "unshare --pid --fork --kill-child --mount-proc {script} {bprof} {arguments...}");
    Ok(command.env_remove("SUDO_UID").quiet().run()?)
}
