//! The project's chores, as `cargo xtask TASK`.

mod arch;
mod bench;
mod bpf;
mod completeness;
mod debian;
mod demo;
mod diagnose;
#[path = "../../profiler-user/bpf/digest.rs"]
mod digest;
mod dist;
mod guests;
mod jvm;
mod notices;
mod packages;
mod python;
mod test;
mod vm;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Measure what bprof costs, beside perf, libbpf-tools, bpftrace, strace, py-spy and async-profiler
    Bench(bench::Options),
    /// Build the BPF objects that bprof embeds
    Bpf,
    /// Print the share of complete stacks on real programs, beside those of perf and each language's profiler (as root)
    Completeness {
        /// The tables to measure [default: all]
        tables: Vec<completeness::Table>,
    },
    /// Build bprof, and draw a flame graph of a shell pipeline
    Demo,
    /// Plant a problem in each of some real servers, and see whether the first screen names it (as root)
    Diagnose(diagnose::Options),
    /// Run rustfmt, clippy and the script linters
    Lint,
    /// Lint, build the BPF object afresh and run every test
    Test,
    /// Run real profiles on Debian's kernels, for each architecture, under QEMU
    Vm(vm::Options),
    /// Build the tarballs, the Debian packages and the RPMs, and try each way of installing
    Dist(dist::Options),
}

fn main() -> Result<()> {
    let task = Task::parse();
    // `cargo run` sets these for xtask. Build scripts watch them, so an inner cargo would rebuild what is fresh.
    let is_ours = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_ours)) {
        // SAFETY: there is no other thread yet.
        unsafe { env::remove_var(name) };
    }
    let sh = Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask lies in the checkout")?);
    match task {
        Task::Bench(options) => bench::run(&sh, &options),
        Task::Bpf => bpf::build(&sh),
        Task::Completeness { tables } => completeness::run(&sh, &tables),
        Task::Demo => demo::run(&sh),
        Task::Diagnose(options) => diagnose::run(&sh, &options),
        Task::Lint => test::lint(&sh),
        Task::Test => test::all(&sh),
        Task::Vm(options) => vm::run(&sh, &options),
        Task::Dist(options) => dist::build(&sh, &options),
    }
}

/// Where fetched tools and kernels stay, out of the reach of `cargo clean`.
fn cache() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(base.context("set HOME or XDG_CACHE_HOME")?.join("bprof-xtask"))
}

/// So that a download, which mostly waits, does not hold up a build.
fn side_by_side(
    sh: &Shell,
    build: impl FnOnce(&Shell) -> Result<()>,
    download: impl FnOnce(&Shell) -> Result<()> + Send,
) -> Result<()> {
    let other = sh.clone();
    std::thread::scope(|scope| {
        let downloading = scope.spawn(move || download(&other));
        build(sh).and(downloading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// The binary to measure: the one that `BPROF` names, or a release build.
fn release_binary(sh: &Shell) -> Result<PathBuf> {
    if let Some(path) = env::var_os("BPROF") {
        return Ok(std::path::absolute(path)?);
    }
    xshell::cmd!(sh, "cargo build --release --locked").run()?;
    Ok(target_dir(sh).join("release/bprof"))
}

fn is_root(sh: &Shell) -> Result<bool> {
    Ok(xshell::cmd!(sh, "id -u").read()? == "0")
}

fn target_dir(sh: &Shell) -> PathBuf {
    sh.current_dir().join(sh.var("CARGO_TARGET_DIR").unwrap_or("target".into()))
}
