//! Runs the `guest` tests on Debian's kernels, from the oldest to the newest. QEMU emulates the machine, so this needs
//! neither KVM nor root, and the tests may change what they like in it.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::kernels::KERNELS;

const PROGRAMS: [&str; 7] = ["calls", "cpu", "holder", "machine", "objects", "stalling", "waits"];
/// What `init.sh` prints after the tests have passed.
const PASSED: &str = "guest verdict: 0";
const TIME_LIMIT: &str = "10m";
/// A guest is booted again only if QEMU itself has crashed it.
const MAX_BOOTS: usize = 5;

#[derive(clap::Args)]
pub struct Options {
    /// Boot only this kernel
    #[arg(long, value_parser = KERNELS.map(|kernel| kernel.series))]
    kernel: Option<String>,
    /// Run only the tests with one of these in their name
    filters: Vec<String>,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    crate::packages::install(sh, "busybox-static cpio python3 qemu-system-x86 xz-utils")?;
    let root = tempfile::tempdir()?;
    lay_out(sh, root.path())?;
    let mut failed = Vec::new();
    for kernel in KERNELS.iter().filter(|kernel| options.kernel.as_ref().is_none_or(|only| only == kernel.series)) {
        let filters = match &options.filters[..] {
            [] => vec![kernel.tests.to_owned()],
            named => named.iter().filter(|name| name.contains(kernel.tests)).cloned().collect(),
        };
        if !filters.is_empty() && !passes(sh, root.path(), &kernel.fetch(sh)?, &filters)? {
            failed.push(kernel.series);
        }
    }
    ensure!(failed.is_empty(), "the guest tests did not pass on Linux {}", failed.join(" and "));
    Ok(())
}

/// The guest's whole file system.
fn lay_out(sh: &Shell, root: &Path) -> Result<()> {
    let bin = sh.create_dir(root.join("bin"))?;
    cmd!(sh, "install -m755 xtask/src/init.sh {root}/init").quiet().run()?;
    cmd!(sh, "chmod 755 {root}").quiet().run()?;
    for program in PROGRAMS {
        cmd!(sh, "gcc -O2 -fomit-frame-pointer -pthread profiler-user/tests/programs/{program}.c -o {bin}/{program}")
            .quiet()
            .run()?;
    }
    for (entry, bytes) in [("first", "200"), ("other", "900")] {
        let source = "profiler-user/tests/programs/plugin.c";
        cmd!(sh, "gcc -O2 -shared -fPIC -DENTRY={entry} -DFRAME_BYTES={bytes} {source} -o {bin}/{entry}.so")
            .quiet()
            .run()?;
    }
    let build =
        cmd!(sh, "cargo test --locked --workspace --test guest --no-run --message-format=json-render-diagnostics");
    for line in build.read()?.lines() {
        let message: serde_json::Value = serde_json::from_str(line)?;
        if let (Some(file), Some(name)) = (message["executable"].as_str(), message["target"]["name"].as_str()) {
            sh.copy_file(file, bin.join(name))?;
            // The tests know bprof by the path at which it was built.
            if name == "bprof" {
                cmd!(sh, "install -D {file} {root}{file}").quiet().run()?;
            }
        }
    }
    for tool in ["busybox", "setpriv"] {
        let path = cmd!(sh, "which {tool}").read().with_context(|| format!("install {tool}"))?;
        sh.copy_file(path, bin.join(tool))?;
    }
    let library = cmd!(sh, "/usr/bin/python3 -c 'import os; print(os.path.dirname(os.__file__))'").read()?;
    let parts = sh.read_dir(&library)?.into_iter().filter(|part| !part.to_string_lossy().contains("/config-"));
    cmd!(sh, "cp -r --preserve=timestamps --parents {parts...} {root}").quiet().run()?;
    cmd!(sh, "install -D /usr/bin/python3 {root}/usr/bin/python3").quiet().run()?;
    let extensions = sh.read_dir(format!("{library}/lib-dynload"))?;
    let programs = [sh.read_dir(&bin)?, extensions, vec!["/usr/bin/python3".into()]].concat();
    let needed = cmd!(sh, "ldd {programs...}").ignore_status().ignore_stderr().read()?;
    let libraries = needed.split_whitespace().filter(|word| word.starts_with('/') && !word.ends_with(':'));
    let libraries = std::collections::BTreeSet::from_iter(libraries);
    Ok(cmd!(sh, "cp --dereference --parents {libraries...} {root}").quiet().run()?)
}

/// A guest that hangs, panics or says nothing has not passed.
fn passes(sh: &Shell, root: &Path, kernel: &Path, filters: &[String]) -> Result<bool> {
    sh.remove_path(root.join("modules"))?;
    cmd!(sh, "cp -r {kernel}/modules {root}").quiet().run()?;
    let initramfs = tempfile::NamedTempFile::new()?;
    let (initramfs, _within) = (initramfs.path(), sh.push_dir(root));
    let files = cmd!(sh, "find .").read()?;
    cmd!(sh, "cpio --quiet --create --format=newc --owner=0:0 -O {initramfs}").stdin(files).quiet().run()?;

    let boot = format!(
        "console=ttyS0 quiet panic=-1 oops=panic mitigations=off no_timer_check possible_cpus=64 bprof.guest=1 -- {}",
        filters.join(" ")
    );
    let qemu = cmd!(
        sh,
        "timeout --foreground {TIME_LIMIT} qemu-system-x86_64 -accel tcg -smp 2,sockets=64,cores=1,maxcpus=64 -m 2G -nodefaults -display none
         -serial stdio -no-reboot -kernel {kernel}/vmlinuz -initrd {initramfs} -append {boot}"
    );
    let mut qemu = Command::from(qemu);
    for _ in 0..MAX_BOOTS {
        let (has_exited_well, console) = run_guest(&mut qemu)?;
        if !ran_stale_breakpoint(&console) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_breakpoint_that_is_not_in_the_code_is_laid_to_qemu() {
        let is_stale = |oops: &str, code: &str| ran_stale_breakpoint(&[oops.into(), format!("[ 26.1] Code: {code}")]);
        assert!(is_stale("test a ... [ 26.0] Oops: int3: 0000 [#1] PREEMPT SMP", "44 00 00 e9 <d4> 01 00"));
        assert!(!is_stale("[ 26.0] int3: 0000 [#1] SMP", "44 00 00 cc <d4> 01 00"));
        assert!(!is_stale("[ 26.0] Oops: 0002 [#1] SMP", "44 00 00 e9 <d4> 01 00"));
    }
}
