//! Everything that a change has to pass on this machine's own kernel.

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{arch, bpf, diagnose, packages};

/// They build and run the tests' programs.
const COMPILERS: &str = "default-jdk-headless g++ gcc-12-multilib golang-go libpython3-dev lld-19 mold musl-tools";
/// The tests check bprof with them, or against them.
const TOOLS: &str = "chromium debuginfod dwz elfutils firefox-esr iproute2 libc6-dbg libcap2-bin linux-perf python3 python3-greenlet \
                     openssl redis-server redis-tools systemd tmux xz-utils";

pub fn all(sh: &Shell) -> Result<()> {
    packages::install(sh, &format!("{COMPILERS} {TOOLS}"))?;
    lint(sh)?;
    // The tests run the committed object. Another Rust version gives other bytes, so a fresh one is only built.
    arch::ALL.into_iter().try_for_each(|arch| bpf::compile(sh, arch).map(drop))?;
    cmd!(sh, "cargo test --locked --workspace --lib --bins").run()?;
    let runner = rootless_runner(sh)?;
    cmd!(sh, "cargo test --locked --workspace --test rootless {runner...}").run()?;
    // Some tests need more than a bare Debian has, and CI skips none.
    let (runner, all) = (root_runner(sh)?, sh.var_os("CI").map(|_| "--include-ignored"));
    // These tests measure time, and would disturb each other.
    cmd!(sh, "cargo test --locked --workspace --test suite {runner...} -- --test-threads=1 {all...}").run()?;
    Ok(())
}

pub fn lint(sh: &Shell) -> Result<()> {
    // A Node from elsewhere brings its own npx.
    let has_npx = cmd!(sh, "npx --version").read().is_ok();
    packages::install(sh, &format!("default-jdk-headless golang-go shellcheck {}", if has_npx { "" } else { "npm" }))?;
    crate::side_by_side(sh, lint_rust, lint_the_rest)
}

fn lint_rust(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo fmt --check --manifest-path profiler-ebpf/Cargo.toml").run()?;
    cmd!(sh, "cargo clippy --locked --workspace --all-targets --test guest -- -D warnings").run()?;
    for arch in arch::ALL {
        if !arch.is_native() {
            arch.cargo(sh, "clippy")?.args(["--lib", "--test", "guest", "--", "-D", "warnings"]).run()?;
        }
        bpf::cargo(sh, arch, "clippy")?.args(["--locked", "--", "-D", "warnings"]).run()?;
    }
    let (jobs, built) = (diagnose::RUST_JOBS, crate::target_dir(sh).join("diagnose"));
    cmd!(sh, "cargo fmt --check --manifest-path {jobs}").run()?;
    Ok(cmd!(sh, "cargo clippy --locked --manifest-path {jobs} --target-dir {built} -- -D warnings").run()?)
}

fn lint_the_rest(sh: &Shell) -> Result<()> {
    cmd!(sh, "npx --yes --package=@biomejs/biome@2.6.12 biome ci --error-on-warnings").run()?;
    cmd!(sh, "npx --yes --package=typescript@7.1.2 tsc").run()?;
    let (go, java) = (cmd!(sh, "git ls-files *.go").read()?, cmd!(sh, "git ls-files *.java").read()?);
    ensure!(cmd!(sh, "gofmt -l").args(go.lines()).read()?.is_empty(), "a Go file is not formatted: run gofmt -w on it");
    // The collector needs a newer Go than Debian's, so its test vets it.
    go.lines()
        .filter(|path| !path.contains("/collector/"))
        .try_for_each(|program| cmd!(sh, "go vet {program}").quiet().run())?;
    let classes = crate::target_dir(sh).join("classes");
    cmd!(sh, "javac -Xlint:all -Werror -encoding UTF-8 -d {classes}").args(java.lines()).run()?;
    let scripts = cmd!(sh, "git ls-files .ci/run *.sh").read()?;
    cmd!(sh, "shellcheck").args(scripts.lines()).run().context("the shell scripts did not pass shellcheck")
}

/// Cargo's arguments for running tests as root while it builds them as the user.
fn root_runner(sh: &Shell) -> Result<Vec<String>> {
    if crate::is_root(sh)? {
        return Ok(Vec::new());
    }
    // The tests need the user's compilers, and bprof must not see sudo's variables: it would give root back.
    let kept = [format!("PATH={}", sh.var("PATH")?), format!("HOME={}", sh.var("HOME")?)];
    let runner = ["sudo", "-E", "env", "-u", "SUDO_UID", "-u", "SUDO_GID", "-u", "SUDO_USER", &kept[0], &kept[1]];
    Ok(run_behind(&runner))
}

/// Root gives up its capabilities, or nothing would show that these tests need none.
fn rootless_runner(sh: &Shell) -> Result<Vec<String>> {
    Ok(if crate::is_root(sh)? {
        run_behind(&["setpriv", "--bounding-set=-all", "--inh-caps=-all"])
    } else {
        Vec::new()
    })
}

fn run_behind(prefix: &[&str]) -> Vec<String> {
    vec!["--config".into(), format!("target.'cfg(unix)'.runner = {prefix:?}")]
}
