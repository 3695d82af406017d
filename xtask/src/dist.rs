//! Builds a tarball, a Debian package and an RPM for each architecture, and proves that each way of installing bprof on
//! this machine gives one that works.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::arch::{self, Arch};
use crate::debian::{Archive, cached};
use crate::notices;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The oldest system that bprof supports, and the minor version of its glibc. RHEL 9 has 34.
const OLDEST: (&str, u32) = ("bullseye", 31);
const UNIT: &str = "lib/systemd/system/bprof-agent.service";
const USERS: &str = "lib/sysusers.d/bprof.conf";
const SUMMARY: &str = "profiler for CPU time, waits and system calls";
const DESCRIPTION: &str = " bprof draws flame graphs of where a program runs, where it waits and why, and
 which system calls it makes. Its stacks need no frame pointers.";

#[derive(clap::Args)]
pub struct Options {
    /// Package the development build, which is enough to test the packaging
    #[arg(long)]
    debug: bool,
}

pub fn build(sh: &Shell, options: &Options) -> Result<()> {
    crate::packages::install(sh, "cpio rpm")?;
    let (profile, folder) = if options.debug { ("dev", "debug") } else { ("release", "release") };
    let (out, stage) = (sh.create_dir(crate::target_dir(sh).join("dist"))?, tempfile::tempdir()?);
    let stage = stage.path();
    lay_out_documents(sh, stage)?;
    for arch in arch::ALL {
        link_for_oldest_system(sh, arch, profile)?;
        let (built, strip) = (arch.built(sh, folder).join("bprof"), arch.tool("strip"));
        cmd!(sh, "install -D --strip --strip-program={strip} {built} {stage}/usr/bin/bprof").run()?;
        cmd!(sh, "chmod -R u=rwX,go=rX {stage}").run()?;
        check_symbol_versions(sh, &stage.join("usr/bin/bprof"))?;
        let packages = [tarball(sh, arch, stage, &out)?, deb(sh, arch, stage, &out)?, rpm(sh, arch, stage, &out)?];
        try_out(sh, arch, &packages)?;
        packages.iter().for_each(|package| println!("wrote {}", package.display()));
    }

    let (checkout, target, elsewhere) = (sh.current_dir(), crate::target_dir(sh), tempfile::tempdir()?);
    let _within = sh.push_dir(elsewhere.path());
    cmd!(sh, "cargo install --git file://{checkout} bprof --locked --profile {profile} --target-dir {target} --root .")
        .run()?;
    profiles(sh, elsewhere.path().join("bin/bprof"))
}

fn lay_out_documents(sh: &Shell, stage: &Path) -> Result<()> {
    cmd!(sh, "install -Dm644 xtask/packaging/bprof-agent.service {stage}/usr/{UNIT}").quiet().run()?;
    cmd!(sh, "install -Dm644 xtask/packaging/bprof.sysusers {stage}/usr/{USERS}").quiet().run()?;
    let documents = sh.create_dir(stage.join("usr/share/doc/bprof"))?;
    cmd!(sh, "cargo run --locked --example manuals -- {stage}/usr/share").run()?;
    cmd!(sh, "gzip -9nr {stage}/usr/share/man").run()?;
    let manual = cmd!(sh, "git ls-files :(glob)*.md docs LICENSE-*").read()?;
    cmd!(sh, "cp --parents -t {documents}").args(manual.lines()).quiet().run()?;
    sh.write_file(documents.join("copyright"), sh.read_file("LICENSE-MIT")?)?;
    Ok(sh.write_file(documents.join("THIRD-PARTY-NOTICES"), notices::collect(sh)?)?)
}

/// A program asks for the versions of the C library that it was linked with, so that is the oldest system's.
fn link_for_oldest_system(sh: &Shell, arch: Arch, profile: &str) -> Result<()> {
    let root = cached(sh, &format!("{}-{}-libc", OLDEST.0, arch.debian), |folder| {
        Archive::open(sh, OLDEST.0, arch)?.unpack(&["libc6", "libc6-dev"].map(String::from), folder)?;
        // These would lead to this machine's own libraries.
        for link in cmd!(sh, "find {folder} -lname /*").read()?.lines() {
            let target = folder.join(std::fs::read_link(link)?.strip_prefix("/")?);
            cmd!(sh, "ln --symbolic --relative --force {target} {link}").quiet().run()?;
        }
        Ok(())
    })?;
    let (root, name) = (root.display(), arch.name);
    let libraries = format!("{root}/usr/lib/{name}-linux-gnu");
    // The compiler's own `libgcc_s` needs a newer C library, which is no concern of the program's.
    let flags = [
        format!("--sysroot={root}"),
        format!("-B{libraries}"),
        format!("-L{libraries}"),
        "-Wl,--allow-shlib-undefined".into(),
    ];
    let build = arch.cargo(sh, "rustc")?.args(["--package", "bprof", "--bin", "bprof", "--profile", profile, "--"]);
    Ok(build.args(flags.map(|flag| format!("-Clink-arg={flag}"))).run()?)
}

fn check_symbol_versions(sh: &Shell, bprof: &Path) -> Result<()> {
    let needed = cmd!(sh, "readelf --version-info {bprof}").read()?;
    let minor = |word: &str| word.strip_prefix("GLIBC_2.")?.parse::<u32>().ok();
    let glibc = needed.split_whitespace().filter_map(minor).max().context("the binary needs no version of glibc")?;
    ensure!(glibc <= OLDEST.1, "the binary needs glibc 2.{glibc}, and Debian's {} has 2.{}", OLDEST.0, OLDEST.1);
    Ok(())
}

fn folder_in_tarball(arch: Arch) -> String {
    format!("bprof-{VERSION}-{}-linux", arch.name)
}

fn tarball(sh: &Shell, arch: Arch, stage: &Path, out: &Path) -> Result<PathBuf> {
    let name = folder_in_tarball(arch);
    let file = out.join(format!("{name}.tar.gz"));
    cmd!(sh, "tar -czf {file} --owner=0 --group=0 --sort=name --transform s/^usr/{name}/ -C {stage} usr").run()?;
    Ok(file)
}

fn deb(sh: &Shell, Arch { debian, .. }: Arch, stage: &Path, out: &Path) -> Result<PathBuf> {
    let size = cmd!(sh, "du -sk --apparent-size {stage}/usr").read()?;
    let (size, glibc) = (size.split_whitespace().next().unwrap_or_default(), OLDEST.1);
    let control = format!(
        "Package: bprof\nVersion: {VERSION}\nArchitecture: {debian}\nMaintainer: The bprof contributors\n\
         Section: devel\nPriority: optional\nInstalled-Size: {size}\nDepends: libc6 (>= 2.{glibc}), libgcc-s1\n\
         Description: {SUMMARY}\n{DESCRIPTION}\n"
    );
    sh.write_file(stage.join("DEBIAN/control"), control)?;
    let file = out.join(format!("bprof_{VERSION}_{debian}.deb"));
    cmd!(sh, "chmod 755 {stage}/DEBIAN").quiet().run()?;
    cmd!(sh, "dpkg-deb --root-owner-group -Zgzip --build {stage} {file}").run()?;
    Ok(file)
}

/// `rpmbuild` finds the libraries that it needs by itself.
fn rpm(sh: &Shell, Arch { name, .. }: Arch, stage: &Path, out: &Path) -> Result<PathBuf> {
    let work = tempfile::tempdir()?;
    let (work, stage) = (work.path(), stage.display());
    let spec = format!(
        "%global __os_install_post %{{nil}}\n%global _build_id_links none\n%global _topdir {}\n\
         Name: bprof\nVersion: {VERSION}\nRelease: 1\nSummary: {SUMMARY}\nLicense: (MIT OR Apache-2.0) AND CDDL-1.0\n\
         %description\n{DESCRIPTION}\n%install\ncp -a {stage}/usr %{{buildroot}}\n\
         %files\n/usr/bin/bprof\n/usr/{UNIT}\n/usr/{USERS}\n%doc /usr/share/doc/bprof\n/usr/share/man/man1/*\n/usr/share/*/*completions*/*\n",
        work.display()
    );
    sh.write_file(work.join("bprof.spec"), spec)?;
    cmd!(sh, "rpmbuild --quiet -bb --target {name}-linux {work}/bprof.spec").run()?;
    let file = format!("bprof-{VERSION}-1.{name}.rpm");
    sh.copy_file(work.join("RPMS").join(name).join(&file), out)?;
    Ok(out.join(file))
}

/// Unpacks each outside the checkout. Only this machine's own can be run.
fn try_out(sh: &Shell, arch: Arch, [tarball, deb, rpm]: &[PathBuf; 3]) -> Result<()> {
    let elsewhere = tempfile::tempdir()?;
    let _within = sh.push_dir(elsewhere.path());
    cmd!(sh, "tar -xzf {tarball}").run()?;
    cmd!(sh, "dpkg-deb --extract {deb} deb").run()?;
    sh.create_dir("rpm")?;
    cmd!(sh, "cpio --quiet -idD rpm").stdin(cmd!(sh, "rpm2cpio {rpm}").output()?.stdout).run()?;
    for prefix in [&*folder_in_tarball(arch), "deb/usr", "rpm/usr"] {
        let shared =
            ["man/man1/bprof-agent.1.gz", "bash-completion/completions/bprof", "doc/bprof/THIRD-PARTY-NOTICES"];
        for file in shared.map(|file| format!("share/{file}")).into_iter().chain([UNIT, USERS].map(String::from)) {
            ensure!(sh.path_exists(format!("{prefix}/{file}")), "{prefix} lacks {file}");
        }
        if arch.is_native() {
            profiles(sh, elsewhere.path().join(prefix).join("bin/bprof"))?;
        }
    }
    Ok(())
}

/// As root this goes through the embedded BPF object; otherwise through perf events.
fn profiles(sh: &Shell, bprof: PathBuf) -> Result<()> {
    let work = "i=0; while [ $i -lt 200000 ]; do i=$((i + 1)); done";
    let stacks = cmd!(sh, "{bprof} oncpu -o - --format folded -- sh -c {work}").ignore_stderr().read()?;
    let is_whole = |stack: &str| stack.starts_with("sh;") && stack.contains(";__libc_start_main");
    ensure!(stacks.lines().any(is_whole), "{} took no whole stack of a busy shell:\n{stacks}", bprof.display());
    Ok(())
}
