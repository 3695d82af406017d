//! What perf recorded, read back: perf.data in each of its forms, and the text of `perf script`.

use std::fs;

use bprof::engine::read_perf_data;
use bprof::formats::perf_script;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::support::{BPROF, CPU_SLACK, INCOMPLETE, LOST, Lab, has, most, near, text};

/// `-N` keeps perf from copying every file into the home folder.
const RECORD: &str = "perf record -q -N -e cpu-clock -F 499";

fn lab_with(flags: &[&str], script: &str) -> Lab {
    let lab = Lab::new();
    lab.build("cpu.c", flags);
    lab.run(&["sh", "-ec", &script.replace("RECORD", RECORD).replace("BPROF", BPROF)]);
    lab
}

#[test]
fn dwarf_stacks_are_read_plain_compressed_and_piped() {
    for script in [
        "RECORD --call-graph dwarf -o perf.data ./cpu split",
        "RECORD --call-graph dwarf -z -o perf.data ./cpu split",
        "RECORD --call-graph dwarf --buildid-mmap -o - sh -c './cpu split; true' >perf.data",
        "RECORD --call-graph dwarf -z -o - ./cpu split | BPROF report - -o saved.pb.gz; mv saved.pb.gz perf.data",
    ] {
        lab_with(&[], script).record(&["report", "-i", "perf.data"]).folded.check_split();
    }
}

#[test]
fn frame_pointer_stacks_have_kernel_names() {
    let lab = lab_with(&["-fno-omit-frame-pointer"], "RECORD -g -o perf.data sh -c './cpu split; ./cpu kernel'");
    let folded = lab.record(&["report"]).folded;
    near("sixty", folded.under(&["cpu", "main", "stage", "sixty"]), 600_000, CPU_SLACK);
    near("in the kernel", folded.under(&["cpu", "main", r"vfs_read_\[k\]"]), 500_000, CPU_SLACK);
}

#[test]
fn dwarf_stacks_have_kernel_names_and_count_as_unwound_here() {
    let lab = lab_with(&[], "RECORD --call-graph dwarf -o perf.data ./cpu kernel");
    let folded = lab.record(&["report"]).folded;
    near("in the kernel", folded.under(&["cpu", "main", r"vfs_read_\[k\]"]), 500_000, CPU_SLACK);
    let summary = lab.run(&["sh", "-c", &format!("{BPROF} report -o - --format json 2>/dev/null")]);
    let summary: serde_json::Value = serde_json::from_str(&summary).unwrap();
    assert_eq!(summary["unwinding"]["in_kernel"], 0, "{summary}");
}

#[test]
fn diff_and_annotate_read_it_too() {
    let lab = lab_with(&["-g"], "RECORD --call-graph dwarf -o old ./cpu split; RECORD -o new ./cpu signal");
    assert!(lab.run(&[BPROF, "annotate", "old", "-S", "sixty"]).contains("BURN_MS(600)"));
    let changes = lab.run(&[BPROF, "diff", "old", "new"]);
    assert!(changes.contains("sixty") && changes.contains("spin"), "{changes}");
    assert!(lab.record(&["report", "new"]).screen().contains("took no stacks"));
}

#[test]
fn one_of_several_events_is_shown_in_its_own_unit() {
    let events = "-e page-faults/period=10/ --call-graph dwarf,1024";
    let lab = lab_with(&[], &format!("RECORD {events} -m 16M -o perf.data ./cpu faults; perf script >script"));
    for file in ["perf.data", "script"] {
        assert!(lab.record(&["report", file]).screen().contains("--sample-type"));
        let faults = lab.record(&["report", file, "--sample-type", "page-faults/period=10/"]).folded;
        near(file, faults.under(&["cpu", "_start", "main", "touch_pages"]), 20_000, 0.02);
    }
}

#[test]
fn a_rebuilt_program_lends_no_names() {
    for options in ["", "-z"] {
        let lab = lab_with(&[], &format!("RECORD {options} --call-graph dwarf -o perf.data ./cpu signal"));
        lab.build_as("cpu", "gcc", "waits.c", &[]);
        // perf's cache in the real home folder may hold this very build.
        let folded = lab.record_under(&["env", "HOME=."], &["report", "perf.data"]).folded;
        most("unnamed", folded.under(&[INCOMPLETE, r"cpu\+0x.*"]), folded.total(), 0.9);
    }
}

#[test]
fn what_perf_lost_is_shown() {
    let script = "RECORD --call-graph dwarf -m 64 -o perf.data sh -c \
                  'kill -STOP $PPID; ./cpu signal; kill -CONT $PPID; ./cpu brief'";
    let folded = lab_with(&[], script).record(&["report", "perf.data"]).folded;
    near("kept and lost", folded.total(), 510_000, CPU_SLACK);
    most("lost", folded.under(&[LOST]), folded.total(), 0.5);
}

#[test]
fn under_sudo_root_s_perf_data_is_read_and_no_other_file_of_root_s() {
    let lab = lab_with(&[], "RECORD -g -o perf.data ./cpu brief; echo 'secret 1' >other; chmod 600 other");
    let sudo = ["env", "SUDO_UID=65534", "SUDO_GID=65534"];
    assert!(lab.record_under(&sudo, &["report", "perf.data"]).folded.under(&["spin"]) > 0);
    let refused = lab.recorder(&sudo, &["report", "other"]).output().unwrap();
    assert!(text(&refused.stderr).contains("Permission denied"));
}

#[test]
fn script_output_gives_the_same_profile() {
    let script = "RECORD --call-graph dwarf -o perf.data ./cpu split; perf script --header >plain; \
                  perf script -F +pid,+srcline | expand | sed 's/$/\\r/' >edited";
    let lab = lab_with(&["-g"], script);
    let direct = lab.record(&["report", "perf.data"]).folded;
    for file in ["plain", "edited"] {
        let folded = lab.record(&["report", file]).folded;
        folded.check_split();
        near(file, folded.total(), direct.total() - direct.under(&[LOST]), 0.001);
    }
}

#[test]
fn any_fields_and_side_records_of_script_give_the_same_samples() {
    let shown =
        "--show-mmap-events --show-task-events --show-switch-events --show-namespace-events --show-round-events";
    let choices = [
        "-F ip,sym",
        "-F comm,ip,sym,dso",
        "-F addr,ip,sym",
        "-F time,ip,sym,symoff",
        "-F comm,pid,tid,cpu,event,ip,sym,srcline,iregs",
        "-F ip,sym,srcline,insn,srccode",
        "-F comm,ip,sym,phys_addr",
        "-F -period,+misc,+tod,+addr,+data_src --ns",
        &format!("-F -period --header --deltatime {shown}"),
        &format!("-F comm,ip,sym {shown}"),
    ];
    for stacks in ["--call-graph dwarf", ""] {
        let more = "--switch-events --namespaces -d --phys-data -I --sample-cpu -k mono";
        // With `--show-round-events` perf does not sort, and has no names for samples that pass their mappings on another CPU.
        let lab = lab_with(&["-g"], &format!("taskset -c 0 RECORD {more} {stacks} -F 99 -o perf.data ./cpu split"));
        let count = |function: &str| {
            lab.script(&format!("perf script -G -F ip,sym | grep -c ' {function}$'")).trim().parse::<u64>().unwrap()
        };
        let expected = ["sixty", "thirty"].map(count);
        for choice in choices {
            lab.script(&format!("perf script {choice} >script"));
            let folded = lab.record(&["report", "script"]).folded;
            let own = |function| {
                folded.0.iter().filter(|(frames, _)| frames.last().unwrap() == function).map(|it| it.1).sum::<u64>()
            };
            assert_eq!(["sixty", "thirty"].map(own), expected, "{choice} {stacks}");
            assert_eq!(folded.under(&["main", "stage", "sixty"]) > 0, !stacks.is_empty(), "{choice}");
        }
    }
}

#[test]
fn script_names_keep_their_spaces_and_parentheses() {
    let script = "Web Content 2 17/18 [003] 5.5: 7 cycles:u: \n\
                  \tffffffff81000010 vfs_read+0x10 ([kernel.kallsyms])\n\
                  \t12 inner+0x2 (inlined)\n\
                  \t12 run(int (*)(), char)+0x2 (/opt/my app (deleted))\n\
                  \t40 hot (/tmp/perf-17.map)\n\n\
                  \x20 sh 9 6.0: 3 cycles:u:  4010 main+0x4 (/bin/sh)\n";
    let lab = Lab::new();
    fs::write(lab.path("script"), script).unwrap();
    let mut lines: Vec<_> =
        lab.run(&[BPROF, "report", "script", "--format", "folded"]).lines().map(String::from).collect();
    lines.sort();
    assert_eq!(lines, ["Web Content 2;hot_[j];run(int (*)(), char);inner_[i];vfs_read_[k] 7", "sh;main 3"]);
}

#[test]
fn from_another_architecture_chains_are_read_and_copies_refused() {
    let lab = lab_with(
        &["-fno-omit-frame-pointer"],
        "RECORD -g -o chains ./cpu split; RECORD --call-graph dwarf -o copies ./cpu brief",
    );
    // The name is padded with zeros, and the kernel's release may end in it too.
    let own = regex::bytes::Regex::new(&format!(r"(?-u)\x00{}\x00\x00", bprof::arch::NAME)).unwrap();
    for name in ["chains", "copies"] {
        let other = format!("\0{:\0<width$}", "sparc", width = bprof::arch::NAME.len() + 2);
        lab.put(name, own.replace(&fs::read(lab.path(name)).unwrap(), other.as_bytes()));
    }
    let recording = lab.record(&["report", "chains"]);
    near("sixty", recording.folded.under(&["sixty"]), 600_000, CPU_SLACK);
    has(&recording.screen(), &["It is from \"sparc\""]);
    has(&lab.refusal("$0 report copies --stdio", 1), &["copies of stacks from \"sparc\"", "-o profile.pb.gz"]);
}

fn refusal(file: &[u8]) -> String {
    format!("{:#}", read_perf_data(file, None, Default::default()).unwrap_err())
}

#[test]
fn cut_unfinished_and_explosive_files_are_refused() {
    let lab = lab_with(&[], "RECORD -g -o file ./cpu brief; RECORD -g -o - ./cpu brief >pipe");
    let [mut file, pipe] = ["file", "pipe"].map(|name| fs::read(lab.path(name)).unwrap());
    for cut in [&file[..12], &file[..100], &file[..file.len() / 2], &file[..file.len() - 1], &pipe[..pipe.len() - 3]] {
        assert!(refusal(cut).contains("cut short"), "{}", refusal(cut));
    }
    file[48..56].fill(0);
    assert!(refusal(&file).contains("before it finished"));

    let packed = zstd::bulk::compress(&[68, 0, 0, 0, 0, 0, 8, 0].repeat(1 << 20), 1).unwrap();
    let header = [&81u32.to_le_bytes()[..], &[0; 2], &(packed.len() as u16 + 8).to_le_bytes()].concat();
    assert!(refusal(&[pipe, header, packed].concat()).contains("bomb"));
}

#[test]
fn damaged_files_are_read_or_refused_without_a_panic() {
    let script = "RECORD --call-graph dwarf,64 -o file ./cpu brief; RECORD -g -o - ./cpu brief >pipe; \
                  RECORD -g -z -o packed ./cpu brief; perf script -i file >script";
    let lab = lab_with(&[], script);
    for name in ["file", "pipe", "packed", "script"] {
        let whole = fs::read(lab.path(name)).unwrap();
        let damage =
            prop::collection::vec((0..whole.len(), prop_oneof![Just(0), Just(255), any::<u8>()], 1..9usize), 1..20);
        let config = ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() };
        let holds = TestRunner::new(config).run(&damage, |damage| {
            let mut bytes = whole.clone();
            for (start, byte, length) in damage {
                bytes.iter_mut().skip(start).take(length).for_each(|old| *old = byte);
            }
            let read = match name {
                "script" => perf_script::read(&bytes, None, None),
                _ => read_perf_data(&bytes, None, Default::default()),
            };
            let weights = read.iter().flat_map(|profile| &profile.samples).map(|sample| u128::from(sample.weight));
            prop_assert!(weights.sum::<u128>() <= bprof::formats::limits::WEIGHT.into());
            Ok(())
        });
        holds.unwrap();
    }
}
