//! DWARF that a linker or an optimiser has left behind, and functions that their names do not tell apart.

use bprof::process::Binary;
use bprof::symbols::Options;

use crate::names::{Named, WITH_DWARF, address_of, describe, profile_of};
use crate::support::{Lab, PROGRAMS};

const LLD: [&str; 2] = ["-fuse-ld=lld", "-B/usr/lib/llvm-19/bin"];

fn frames_at(lab: &Lab, program: &str, symbol: &str) -> String {
    let path = lab.path(program);
    describe(&profile_of(Binary::at(&path).unwrap(), &[address_of(&path, symbol)], Options::default()), 0)
}

#[test]
fn a_removed_function_lends_neither_names_nor_lines() {
    let removed = format!("{PROGRAMS}/removed.h");
    let collected = ["-include", &removed, "-ffunction-sections", "-Wl,--gc-sections"];
    for flags in [&[][..], &["-gdwarf-4"], &["-fuse-ld=gold"], &["-fuse-ld=mold"], &LLD, &["-Wl,-z,noseparate-code"]] {
        let named = Named::build(&[&collected, flags].concat());
        named.lab.sh("! nm named | grep removed_function");
        assert_eq!(describe(&named.profile(Options::default()), 0), WITH_DWARF, "{flags:?}");
    }
}

#[test]
fn functions_that_were_merged_bear_both_names_and_no_inlined_ones() {
    let lab = Lab::new();
    for linker in [&["-fuse-ld=gold"][..], &LLD] {
        let program = lab.build("identical.c", &[&["-g", "-ffunction-sections", "-Wl,--icf=all"], linker].concat());
        assert_eq!(frames_at(&lab, &program, "scan"), "count or scan", "{linker:?}");
    }
    let apart = lab.build("identical.c", &["-g"]);
    assert_eq!(frames_at(&lab, &apart, "scan"), "scan identical.c:6 > in_scan identical.c:4");
}

#[test]
fn dwarf_of_code_that_has_moved_is_not_used() {
    let id = "-Wl,--build-id=0xabcdef01";
    let (named, other) = (Named::build(&[id]), Lab::new());
    other.put("other.c", "volatile int sum; __attribute__((always_inline)) inline void moved_away(void) { __asm__(\".fill 999, 1, 0x90\"); } int main() { moved_away(); }");
    other.sh(&format!(
        "gcc -O2 -g {id} other.c -o other; objcopy --only-keep-debug --strip-symbol=main other other.debug"
    ));
    std::fs::copy(other.path("other.debug"), named.lab.path("other.debug")).unwrap();
    named.lab.sh("cp named whole; strip -g named; objcopy --add-gnu-debuglink=other.debug named");
    assert_eq!(describe(&named.profile(Options::default()), 0), "host");

    for (options, frames) in [("", "host"), ("--update-debug-sections", WITH_DWARF)] {
        named.lab.put("note", format!("command line: llvm-bolt named {options}"));
        named.lab.sh("objcopy --add-section .note.bolt_info=note whole named");
        let profile = named.profile(Options::default());
        assert_eq!((&*describe(&profile, 0), profile.notes.is_empty()), (frames, frames == WITH_DWARF));
    }
}

#[test]
fn lambdas_and_methods_without_a_mangled_name_are_told_apart() {
    let lab = Lab::new();
    let variants = [
        ("-g", "true"),
        ("-flto", "true"),
        ("-gsplit-dwarf", "dwp -e lambdas -o lambdas.dwp"),
        ("-g", "cp lambdas twin; dwz -m shared lambdas twin"),
    ];
    for (flag, step) in variants {
        let program = lab.build_as("lambdas", "g++", "lambdas.cc", &["-gdwarf-4", flag]);
        lab.sh(&format!("rm -f lambdas.dwp; {step}"));
        let innermost = |mark| frames_at(&lab, &program, mark).rsplit(" > ").next().unwrap().to_owned();
        let expected = [
            "parse::{lambda 12:12} lambdas.cc:12",
            "parse::{lambda 13:12} lambdas.cc:13",
            "(anonymous namespace)::Reader::run lambdas.cc:5",
            "(anonymous namespace)::Writer::run lambdas.cc:6",
        ];
        assert_eq!(["in_first", "in_second", "in_reader", "in_writer"].map(innermost), expected, "{flag} {step}");
    }
}

#[test]
fn closures_of_one_function_are_told_apart() {
    let lab = Lab::new();
    lab.run(&["rustc", "-O", "-g", &format!("{PROGRAMS}/closures.rs")]);
    let expected = ["closures::main::{closure#0} closures.rs:12", "closures::main::{closure#1} closures.rs:14"];
    assert_eq!(
        ["in_first", "in_second"].map(|mark| frames_at(&lab, "closures", mark)
            .rsplit(" > ")
            .next()
            .unwrap()
            .to_owned()),
        expected
    );
}
