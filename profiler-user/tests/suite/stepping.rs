//! The unwinder against the truth at every instruction, in programs built in many ways; and against elfutils.

use std::process::{Command, Stdio};

use crate::steps::check_every_instruction;
use crate::support::Lab;
use crate::tracee::Tracee;

const NO_TABLES: [&str; 2] = ["-fno-asynchronous-unwind-tables", "-fno-unwind-tables"];

fn check_build(compiler: &str, flags: &[&str], wanted: f64) {
    let lab = Lab::new();
    check_every_instruction(&mut lab.command(&[&lab.build_as("frames", compiler, "frames.c", flags), "2"]), wanted);
}

#[test]
fn dynamic_with_lazy_binding() {
    check_build("gcc", &["-Wl,-z,lazy", "-fstack-clash-protection"], 0.999);
}

#[test]
fn lld_whose_stubs_have_no_rules() {
    check_build("gcc", &["-Wl,-z,lazy", "-fuse-ld=lld", "-B/usr/lib/llvm-19/bin"], 0.999);
}

#[test]
fn static_without_an_index() {
    check_build("gcc", &["-static", "-Wl,--no-eh-frame-hdr"], 0.999);
}

#[test]
fn debug_frame_alone() {
    check_build("gcc", &[&NO_TABLES[..], &["-static-pie", "-g", "-gz"]].concat(), 0.999);
}

#[test]
fn musl_which_has_no_tables() {
    check_build("musl-gcc", &["-static"], 0.995);
}

#[test]
fn musl_without_tables_or_symbols() {
    check_build("musl-gcc", &[&NO_TABLES[..], &["-s"]].concat(), 0.995);
}

#[test]
fn glibc_with_its_tables_removed() {
    let lab = Lab::new();
    let program = lab.build("frames.c", &["-static"]);
    // The C library's start-up reads the section, so only its name goes.
    lab.run(&["objcopy", "--rename-section", ".eh_frame=.hidden", &program]);
    check_every_instruction(&mut lab.command(&[&program, "2"]), 0.995);
}

/// Stops a real program here and there, and holds each stack against that of elfutils.
fn check_against_elfutils(program: &str, arguments: &[&str]) {
    for calls in [40, 90, 170] {
        let mut tracee = Tracee::start(Command::new(program).args(arguments).stdout(Stdio::null()));
        for _ in 0..calls {
            tracee.resume(libc::PTRACE_SYSCALL, 0).unwrap();
        }
        for _ in 0..calls * 7 + 2 {
            tracee.resume(libc::PTRACE_SINGLESTEP, 0).unwrap();
        }
        tracee.read_mappings();
        let (ours, truncation) = tracee.unwind(tracee.registers());
        // SAFETY: the process is our own child.
        unsafe { libc::kill(tracee.pid() as i32, libc::SIGSTOP) };
        assert_eq!(tracee.resume(libc::PTRACE_DETACH, 0), Some(libc::SIGSTOP));

        let mut eu_stack = Command::new("eu-stack");
        let output =
            eu_stack.args(["-q", "-n0", "-p", &tracee.pid().to_string()]).env_remove("DEBUGINFOD_URLS").output();
        let output = String::from_utf8(output.unwrap().stdout).unwrap();
        let addresses = output.lines().filter_map(|line| line.split_once(" 0x"));
        let addresses = addresses.map(|(_, address)| u64::from_str_radix(address.trim(), 16).unwrap());
        let theirs: Vec<u64> = addresses.enumerate().map(|(depth, address)| address - u64::from(depth > 0)).collect();
        // elfutils does not know where the loader's stack ends, and goes on into the arguments.
        assert!(theirs.starts_with(&ours), "ours {}\ntheirs {}", tracee.describe(&ours), tracee.describe(&theirs));
        assert!(truncation.is_none() && ours.len() > 2 && theirs.len() <= ours.len() + 2, "{output}");
    }
}

#[test]
fn agrees_with_elfutils_on_real_programs() {
    check_against_elfutils("bash", &["-c", "f() { echo $1 >/dev/null; }; while :; do f x; done"]);
    check_against_elfutils("node", &["-e", "for (;;) console.log(1)"]);
    check_against_elfutils("find", &["/usr", "-name", "*.h"]);
}
