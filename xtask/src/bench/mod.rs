//! What bprof costs, beside its peers. Timings drift, so the tools take turns, in many rounds.

mod agent;
mod growth;
mod overhead;
mod report;
mod runtimes;
mod spread;
mod tool;
mod totals;
mod workload;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use xshell::{Shell, cmd};

const PACKAGES: &str = "bpftrace gcc libbpf-tools linux-perf redis-server redis-tools strace";

#[derive(clap::Args)]
pub struct Options {
    /// The tables to measure [default: all but `duration` and `churn`]
    tables: Vec<Table>,
    /// How often each tool runs: the short measures take four times this, and whole jobs two thirds
    #[arg(long, default_value_t = 9)]
    rounds: usize,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Table {
    Switches,
    Calls,
    Bystanders,
    Redis,
    Python,
    Jvm,
    Go,
    Totals,
    Startup,
    Growth,
    Report,
    Agent,
    /// One minute against ten
    Duration,
    /// Half an hour of the agent
    Churn,
}

/// An empty folder with the workloads built in it.
pub struct Bench<'a> {
    sh: &'a Shell,
    bprof: String,
    checkout: PathBuf,
    rounds: usize,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    ensure!(crate::is_root(sh)?, "the peers need root: run `sudo -E env PATH=\"$PATH\" cargo xtask bench`");
    crate::packages::install(sh, PACKAGES)?;
    let bprof = crate::release_binary(sh)?.display().to_string();
    let bench = Bench { sh, bprof, checkout: sh.current_dir(), rounds: options.rounds.max(3) };
    // So that the time of a tool's orphans can be counted.
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let folder = tempfile::tempdir()?;
    let _folder = sh.push_dir(folder.path());
    for program in ["storm", "cpu", "crowds"] {
        // The peers need frame pointers, and bprof does not use them.
        let source = bench.checkout.join(format!("profiler-user/tests/programs/{program}.c"));
        cmd!(sh, "gcc -O2 -fno-omit-frame-pointer -pthread {source} -o {program}").quiet().run()?;
    }

    let by_default = |table: &Table| options.tables.is_empty() && !matches!(table, Table::Duration | Table::Churn);
    for table in Table::value_variants().iter().filter(|table| by_default(table) || options.tables.contains(table)) {
        match table {
            Table::Switches => overhead::switches(&bench),
            Table::Calls => overhead::calls(&bench),
            Table::Bystanders => overhead::bystanders(&bench),
            Table::Redis => overhead::redis(&bench),
            Table::Python => runtimes::python(&bench),
            Table::Jvm => runtimes::jvm(&bench),
            Table::Go => runtimes::go(&bench),
            Table::Totals => totals::whole_jobs(&bench),
            Table::Startup => totals::startup(&bench),
            Table::Growth => growth::sizes(&bench),
            Table::Report => report::speed(&bench),
            Table::Agent => agent::busy(&bench),
            Table::Churn => agent::churn(&bench),
            Table::Duration => growth::duration(&bench),
        }?;
    }
    Ok(())
}

/// Starts a Markdown table.
fn heading(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), " --- |".repeat(columns.len()));
}
