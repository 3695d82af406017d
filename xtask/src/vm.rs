//! Runs the `guest` tests on Debian's kernels, for each architecture. QEMU emulates the machine, so this needs
//! neither KVM nor root, and the tests may change what they like in it.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::arch::Arch;
use crate::guests::{GUESTS, Guest, musl_flags, pack};

const SOURCES: &str = "profiler-user/tests/programs";
const PROGRAMS: [&str; 7] = ["calls", "cpu", "holder", "machine", "objects", "stalling", "waits"];
/// The builds of `frames.c` that are single-stepped. Each is also made with signed return addresses, where there are any.
const STEPPED: [(&str, &str); 2] = [
    ("lazy", "-Wl,-z,lazy -fstack-clash-protection"),
    ("bare", "-static -fno-asynchronous-unwind-tables -fno-unwind-tables"),
];
/// What `init.sh` prints after the tests have passed.
const PASSED: &str = "guest verdict: 0";
const TIME_LIMIT: &str = "15m";
/// A guest is booted again only if QEMU itself has crashed it.
const MAX_BOOTS: usize = 5;

#[derive(clap::Args)]
pub struct Options {
    /// Boot only this guest
    #[arg(long, value_parser = GUESTS.map(|guest| guest.name))]
    kernel: Option<String>,
    /// Run all the tests that each guest can, which takes about twice as long
    #[arg(long)]
    all: bool,
    /// Run only the tests with one of these in their name, each with its module: `modes::wall`
    filters: Vec<String>,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let (mut failed, mut booted) = (Vec::new(), 0);
    let guests = GUESTS.iter().filter(|guest| options.kernel.as_ref().is_none_or(|only| only == guest.name));
    for guests in Vec::from_iter(guests).chunk_by(|one, next| one.arch == next.arch) {
        let (arch, root) = (guests[0].arch, tempfile::tempdir()?);
        crate::packages::install(sh, &format!("cpio default-jdk-headless golang-go xz-utils {}", arch.qemu_package))?;
        let fetch = |sh: &Shell| guests.iter().try_for_each(|guest| guest.kernel(sh).and(guest.system(sh)).map(drop));
        crate::side_by_side(sh, |sh| lay_out(sh, arch, root.path()), fetch)?;
        for guest in guests {
            let Some(filters) = filters(guest, options) else { continue };
            booted += 1;
            failed.extend((!passes(sh, guest, root.path(), &filters)?).then_some(guest.name));
        }
    }
    ensure!(booted > 0, "no guest has those tests: give each with its module, as in modes::wall");
    ensure!(failed.is_empty(), "the guest tests did not pass on {}", failed.join(" and "));
    Ok(())
}

/// The test program's arguments. None if the guest has none of the tests that are named.
fn filters(guest: &Guest, Options { all, filters: named, .. }: &Options) -> Option<String> {
    let own = guest.more.filter(|_| *all || !named.is_empty()).map_or(guest.tests.join(" "), String::from);
    let can_run = |name: &&str| own.split_whitespace().any(|part| name.contains(part));
    let chosen = Vec::from_iter(named.iter().map(String::as_str).filter(can_run)).join(" ");
    Some(if named.is_empty() { own } else { chosen }).filter(|filters| !filters.is_empty())
}

/// What is put over a guest's system: bprof, the tests and their fixtures.
fn lay_out(sh: &Shell, arch: Arch, root: &Path) -> Result<()> {
    let (bin, gcc) = (sh.create_dir(root.join("fixtures"))?, arch.tool("gcc"));
    let build =
        arch.cargo(sh, "test")?.args(["--test", "guest", "--no-run", "--message-format=json-render-diagnostics"]);
    for line in build.args(arch.is_native().then_some("--workspace")).read()?.lines() {
        let message: serde_json::Value = serde_json::from_str(line)?;
        if let (Some(file), Some(name)) = (message["executable"].as_str(), message["target"]["name"].as_str()) {
            // The tests know bprof by the path at which it was built.
            let path = if name == "bprof" { root.join(&file[1..]) } else { bin.join(name) };
            cmd!(sh, "install -D {file} {path}").quiet().run()?;
        }
    }
    cmd!(sh, "install -m755 xtask/src/init.sh {root}/init").quiet().run()?;
    let compile = |source: &str, name: &str, flags: &str| {
        let command = cmd!(sh, "{gcc} -O2 -fomit-frame-pointer -pthread {SOURCES}/{source}.c -o {bin}/{name}");
        command.args(flags.split_whitespace()).quiet().run()
    };
    let signing = arch.signing.join(" ");
    PROGRAMS.iter().try_for_each(|program| compile(program, program, &signing))?;
    compile("cpu", "cpu-framed", "-fno-omit-frame-pointer")?;
    for (entry, bytes) in [("first", "200"), ("other", "900")] {
        compile("plugin", &format!("{entry}.so"), &format!("-shared -fPIC -DENTRY={entry} -DFRAME_BYTES={bytes}"))?;
    }
    for (name, flags) in STEPPED {
        compile("frames", name, flags)?;
        compile("frames", &format!("{name}-signed"), &format!("{flags} {signing}"))?;
    }
    let musl = musl_flags(sh, arch)?;
    compile("frames", "musl", &format!("{musl} -static -s -fno-asynchronous-unwind-tables -fno-unwind-tables"))?;
    compile("gil", "gil", &format!("{musl} -static-pie -Wl,--export-dynamic"))?;
    cmd!(sh, "javac --release 17 -encoding UTF-8 -d {bin} {SOURCES}/Orders.java").quiet().run()?;
    cmd!(sh, "cp {SOURCES}/orders.js {bin}").quiet().run()?;
    for program in ["orders", "cgo"] {
        let go = cmd!(sh, "go build -o {bin}/{program} {SOURCES}/{program}.go").quiet();
        go.envs([("GOARCH", arch.debian), ("CGO_ENABLED", "1"), ("CC", &gcc)]).run()?;
    }
    Ok(cmd!(sh, "chmod -R a+rX {root}").quiet().run()?)
}

/// A guest that hangs, panics or says nothing has not passed.
fn passes(sh: &Shell, guest: &Guest, root: &Path, filters: &str) -> Result<bool> {
    let (kernel, system, folder) = (guest.kernel(sh)?, guest.system(sh)?, tempfile::tempdir()?);
    sh.remove_path(root.join("modules"))?;
    cmd!(sh, "cp -r {kernel}/modules {root}").quiet().run()?;
    let (own, initramfs) = (folder.path().join("own"), folder.path().join("whole"));
    pack(sh, root, &own)?;
    std::io::copy(&mut File::open(system)?.chain(File::open(own)?), &mut File::create(&initramfs)?)?;

    let Arch { name, qemu_options, boot_options, .. } = guest.arch;
    let boot = format!("{boot_options} quiet panic=-1 oops=panic mitigations=off bprof.guest=1 -- {filters}");
    let qemu = cmd!(
        sh,
        "timeout --foreground {TIME_LIMIT} qemu-system-{name} -accel tcg -m 3G -nodefaults -display none
         -serial stdio -no-reboot -kernel {kernel}/vmlinuz -initrd {initramfs} -append {boot}"
    );
    let mut qemu = Command::from(qemu.args(qemu_options.split(' ')));
    for _ in 0..MAX_BOOTS {
        let (has_exited_well, console) = run_guest(&mut qemu)?;
        if !ran_stale_breakpoint(&console) && !hung_on_stale_breakpoint(&console) {
            return Ok(has_exited_well && console.iter().any(|line| line == PASSED));
        }
        println!("QEMU ran a breakpoint that the kernel had already removed, so this boot does not count.");
    }
    Ok(false)
}

/// Whether QEMU ended well, and the lines of the guest's console.
fn run_guest(qemu: &mut Command) -> Result<(bool, Vec<String>)> {
    let mut guest = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let mut console = Vec::new();
    for line in BufReader::new(guest.stdout.take().context("QEMU has no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        println!("{line}");
        console.push(line);
    }
    Ok((guest.wait()?.success(), console))
}

/// The kernel patches its code behind a breakpoint. QEMU can translate that code for one CPU while another removes the
/// breakpoint, and keep the old translation. The oops then shows an `int3` at a byte that is no `int3`.
fn ran_stale_breakpoint(console: &[String]) -> bool {
    let mut oops = console.iter().skip_while(|line| !line.contains("int3: 0000 [#1]"));
    // `<..>` marks the byte after the one that trapped.
    let before = oops.find_map(|line| line.split_once("Code: ")?.1.split_once(" <"));
    before.is_some_and(|(bytes, _)| !bytes.ends_with("cc"))
}

/// Linux 6.1 takes such a breakpoint for a kprobe that was just removed, and runs the instruction again, for ever. The CPU
/// is then found in the handler, or at a `nop` that the kernel patches.
fn hung_on_stale_breakpoint(console: &[String]) -> bool {
    let signs = ["exc_int3+", "int3_handler+", "<0f> 1f 44 00 00", "<66> 90"];
    let mut stacks = console.iter().skip_while(|line| !line.contains("soft lockup"));
    stacks.any(|line| signs.iter().any(|sign| line.contains(sign)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_breakpoint_that_is_not_in_the_code_is_laid_to_qemu() {
        let is_stale = |oops: &str, code: &str| ran_stale_breakpoint(&[oops.into(), format!("[ 26.1] Code: {code}")]);
        assert!(is_stale("test a ... [ 26.0] Oops: int3: 0000 [#1] PREEMPT SMP", "44 00 00 e9 <d4> 01 00"));
        assert!(!is_stale("[ 26.0] int3: 0000 [#1] SMP", "44 00 00 cc <d4> 01 00"));
        assert!(!is_stale("[ 26.0] Oops: 0002 [#1] SMP", "44 00 00 e9 <d4> 01 00"));
        let hangs = |line: &str| hung_on_stale_breakpoint(&["watchdog: BUG: soft lockup - CPU#1".into(), line.into()]);
        assert!(hangs("Code: 48 89 df <0f> 1f 44 00 00 5b") && hangs(" asm_exc_int3+0x35/0x40"));
        assert!(!hangs("Code: 0f 1f 44 00 00 <f3> 90 8b 07"));
    }
}
