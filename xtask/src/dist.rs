//! Builds a tarball and a Debian package, and proves that each way of installing bprof gives one that works.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::notices;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const DESCRIPTION: &str = "profiler for CPU time, waits and system calls
 bprof draws flame graphs of where a program runs, where it waits and why, and
 which system calls it makes. Its stacks need no frame pointers.";

#[derive(clap::Args)]
pub struct Options {
    /// Package the development build, which is enough to test the packaging
    #[arg(long)]
    debug: bool,
}

pub fn build(sh: &Shell, options: &Options) -> Result<()> {
    let (profile, folder) = if options.debug { ("dev", "debug") } else { ("release", "release") };
    let target = crate::target_dir(sh);
    let out = sh.create_dir(target.join("dist"))?;
    let stage = tempfile::tempdir()?;
    let (stage, usr) = (stage.path(), stage.path().join("usr"));
    let documents = sh.create_dir(usr.join("share/doc/bprof"))?;

    cmd!(sh, "cargo build --locked --profile {profile} --bins --example manuals").run()?;
    cmd!(sh, "install -D --strip {target}/{folder}/bprof {usr}/bin/bprof").run()?;
    cmd!(sh, "{target}/{folder}/examples/manuals {usr}/share").run()?;
    cmd!(sh, "gzip -9nr {usr}/share/man").run()?;
    let manual = cmd!(sh, "git ls-files :(glob)*.md docs LICENSE-*").read()?;
    cmd!(sh, "cp --parents -t {documents}").args(manual.lines()).quiet().run()?;
    sh.write_file(documents.join("copyright"), sh.read_file("LICENSE-MIT")?)?;
    sh.write_file(documents.join("THIRD-PARTY-NOTICES"), notices::collect(sh)?)?;
    sh.write_file(stage.join("DEBIAN/control"), control(sh, &usr)?)?;
    cmd!(sh, "chmod -R u=rwX,go=rX {stage}").run()?;

    let name = format!("bprof-{VERSION}-x86_64-linux");
    let (tarball, deb) = (out.join(format!("{name}.tar.gz")), out.join(format!("bprof_{VERSION}_amd64.deb")));
    cmd!(sh, "tar -czf {tarball} --owner=0 --group=0 --sort=name --transform s/^usr/{name}/ -C {stage} usr").run()?;
    cmd!(sh, "dpkg-deb --root-owner-group --build {stage} {deb}").run()?;

    let elsewhere = tempfile::tempdir()?;
    let (checkout, _within) = (sh.current_dir(), sh.push_dir(elsewhere.path()));
    cmd!(sh, "tar -xzf {tarball}").run()?;
    cmd!(sh, "dpkg-deb --extract {deb} .").run()?;
    cmd!(
        sh,
        "cargo install --git file://{checkout} bprof --locked --profile {profile} --target-dir {target} --root git"
    )
    .run()?;
    for prefix in [&*name, "usr"] {
        for file in ["man/man1/bprof-offcpu.1.gz", "bash-completion/completions/bprof", "doc/bprof/THIRD-PARTY-NOTICES"]
        {
            ensure!(sh.path_exists(format!("{prefix}/share/{file}")), "{prefix} lacks {file}");
        }
    }
    [&*name, "usr", "git"]
        .iter()
        .try_for_each(|prefix| profiles(sh, elsewhere.path().join(prefix).join("bin/bprof")))?;
    println!("wrote {} and {}", tarball.display(), deb.display());
    Ok(())
}

fn control(sh: &Shell, usr: &Path) -> Result<String> {
    let needed = cmd!(sh, "objdump -p {usr}/bin/bprof").read()?;
    let minor = |word: &str| word.strip_prefix("GLIBC_2.")?.parse::<u32>().ok();
    let glibc = needed.split_whitespace().filter_map(minor).max().context("the binary needs no version of glibc")?;
    let size = cmd!(sh, "du -sk --apparent-size {usr}").read()?;
    let size = size.split_whitespace().next().unwrap_or_default();
    Ok(format!(
        "Package: bprof\nVersion: {VERSION}\nArchitecture: amd64\nMaintainer: The bprof contributors\n\
         Section: devel\nPriority: optional\nInstalled-Size: {size}\nDepends: libc6 (>= 2.{glibc}), libgcc-s1\n\
         Description: {DESCRIPTION}\n"
    ))
}

/// As root this goes through the embedded BPF object; otherwise through perf events.
fn profiles(sh: &Shell, bprof: PathBuf) -> Result<()> {
    let work = "i=0; while [ $i -lt 200000 ]; do i=$((i + 1)); done";
    let stacks = cmd!(sh, "{bprof} oncpu -o - --format folded -- sh -c {work}").ignore_stderr().read()?;
    let is_whole = |stack: &str| stack.starts_with("sh;") && stack.contains(";__libc_start_main");
    ensure!(stacks.lines().any(is_whole), "{} took no whole stack of a busy shell:\n{stacks}", bprof.display());
    Ok(())
}
