//! The unwinder against the truth at every instruction, with this system's loader and C library.

use std::ops::Range;

use bprof::arch::audit::fit_rules_to_code;
use bprof::process::Binary;
use bprof::unwind::UnwindInfo;
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::lab;
use crate::steps::check_every_instruction;

fn check(program: &'static str, wanted: f64) {
    // On one CPU a step is a switch, and no wake-up from idle.
    let on_one_cpu = move || {
        let mut first = CpuSet::new();
        first.set(0);
        sched_setaffinity(None, &first).unwrap();
        let lab = lab();
        check_every_instruction(&mut lab.command(&[&format!("/fixtures/{program}"), "2"]), wanted);
    };
    std::thread::spawn(on_one_cpu).join().unwrap();
}

#[test]
fn dynamic_with_lazy_binding() {
    check("lazy", 0.999);
}

#[test]
fn dynamic_with_signed_return_addresses() {
    check("lazy-signed", 0.999);
}

#[test]
fn static_without_tables() {
    check("bare", 0.995);
}

#[test]
fn static_without_tables_and_with_signed_return_addresses() {
    check("bare-signed", 0.995);
}

#[test]
fn musl_without_tables_or_symbols() {
    check("musl", 0.995);
}

/// A table that is taken for wrong still gives true stacks, but from copies. LLVM's for cold code do leave out prologues.
#[test]
fn the_tables_of_rustc_and_of_gcc_are_found_to_fit_their_code() {
    for file in ["/fixtures/guest", "/bin/bash"] {
        let info = UnwindInfo::new(Binary::at(file.as_ref()).unwrap().into());
        let last = info.described_before(u64::MAX);
        let functions = std::iter::successors(last, |it| info.described_before(it.start - 1)).take(2000);
        let fits = |it: &Range<u64>| {
            fit_rules_to_code(info.binary().bytes_at(it.start), it, &info.rules_in(it.clone())).is_some()
        };
        let (good, bad): (Vec<_>, Vec<_>) = functions.partition(fits);
        assert!(good.len() > 1000 && bad.len() < good.len() / 50, "{file}: {bad:x?}");
    }
}
