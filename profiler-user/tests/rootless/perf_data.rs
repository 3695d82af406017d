//! Kinds of perf.data that take a newer perf or other hardware to record. They are made here, in the form of a pipe.

use bprof::engine::read_perf_data;
use bprof::profile::analysis::ViewOptions;
use bprof::profile::{Mode, Profile, Truncation};

use crate::made::folded_text;

/// Bits of `sample_type`.
const IP: u64 = 1;
const TID_AND_TIME: u64 = 6;
const CHAIN: u64 = 1 << 5;
const PERIOD: u64 = 1 << 8;
const RAW: u64 = 1 << 10;
const BRANCHES: u64 = 1 << 11;
/// Marks in a chain.
const KERNEL: u64 = -128i64 as u64;
const USER: u64 = -512i64 as u64;
const DEFERRED: u64 = -640i64 as u64;
/// PID and TID 7.
const TASK: u64 = 7 << 32 | 7;

struct Pipe(Vec<u8>);

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

impl Pipe {
    /// A process `app` that has the file `gone` at 0x1000.
    fn new(event: &str, fields: u64, branches: u64) -> Self {
        let mut pipe = Self([b"PERFILE2", &bytes(&[16])[..]].concat());
        let attributes = bytes(&[96 << 32 | 1, 0, 1000, fields | TID_AND_TIME, 0, 0, 0, 0, 0, branches, 0, 0]);
        pipe.record(64, 0, &attributes);
        let name = format!("{event:\0<16}");
        pipe.record(
            80,
            0,
            &[&bytes(&[12, 96 << 32 | 1])[..], &attributes, &bytes(&[16 << 32]), name.as_bytes()].concat(),
        );
        pipe.record(3, 0, &[&bytes(&[TASK])[..], b"app\0\0\0\0\0"].concat());
        pipe.record(1, 2, &[&bytes(&[TASK, 0x1000, 0x1000, 0])[..], b"/gone\0\0\0"].concat());
        pipe
    }

    fn record(&mut self, kind: u32, misc: u16, body: &[u8]) {
        self.0.extend(
            [&kind.to_le_bytes()[..], &misc.to_le_bytes(), &(body.len() as u16 + 8).to_le_bytes(), body].concat(),
        );
    }

    fn sample(&mut self, words: &[u64]) {
        self.record(9, 2, &bytes(words));
    }

    fn read(&self) -> (Profile, String) {
        let profile = read_perf_data(&self.0, None, Default::default()).unwrap();
        let text = folded_text(&profile, ViewOptions::default());
        (profile, text)
    }
}

#[test]
fn off_cpu_samples_are_waits_and_their_stamp_is_no_time() {
    const AT_THE_END: u64 = u64::MAX << 32;
    let mut old = Pipe::new("offcpu-time", IP | PERIOD | CHAIN, 0);
    old.sample(&[0x1010, TASK, AT_THE_END, 5_000_000, 3, USER, 0x1010, 0x1021]);
    let mut new = Pipe::new("offcpu-time", IP | PERIOD | RAW, 0);
    let wait = [&60u32.to_le_bytes()[..], &bytes(&[TASK, 2_500_000, 3, USER, 0x1010, 0x1021, 1]), &[0; 4]].concat();
    for time in [1000, AT_THE_END] {
        new.record(9, 1, &[&bytes(&[u64::MAX - 9999, 99 << 32 | 99, time, 1])[..], &wait].concat());
    }
    for (profile, text) in [old.read(), new.read()] {
        assert_eq!(text, "app;[incomplete];gone+0x20;gone+0x10;[other] 5000\n");
        assert_eq!((profile.mode, profile.duration_ns), (Mode::OffCpu, 0));
    }
}

#[test]
fn samples_that_a_filter_dropped_are_not_lost() {
    let mut pipe = Pipe::new("cpu-clock", IP, 0);
    pipe.sample(&[0x1010, TASK, 1]);
    pipe.record(13, 1 << 15, &bytes(&[50]));
    pipe.record(13, 0, &bytes(&[2]));
    assert_eq!(pipe.read().1, "[unknown];[lost] 2\napp;[incomplete];gone+0x10 1\n");
}

#[test]
fn a_deferred_chain_goes_to_each_sample_that_waits_for_it() {
    let mut pipe = Pipe::new("cpu-clock", CHAIN, 0);
    for (time, cookie) in [(1, 41), (2, 41), (3, 42)] {
        pipe.sample(&[TASK, time, 2, DEFERRED, cookie]);
    }
    // Without a time of its own it would be sorted ahead of the samples, so a round ends twice.
    (0..2).for_each(|_| pipe.record(68, 0, &[]));
    pipe.record(22, 2, &bytes(&[41, 2, 0x1010, 0x1021]));
    assert_eq!(pipe.read().1, "app;[incomplete] 1\napp;[incomplete];gone+0x20;gone+0x10 2\n");
}

#[test]
fn samples_that_wait_for_the_kernel_s_symbols_keep_their_own_user_stacks() {
    const TEXT: u64 = 0xffff_ffff_8100_0000;
    let mut pipe = Pipe::new("cpu-clock", CHAIN, 0);
    let release = format!("{:\0<68}", rustix::system::uname().release().to_str().unwrap());
    pipe.record(80, 0, &[&bytes(&[4])[..], &68u32.to_le_bytes(), release.as_bytes()].concat());
    pipe.record(1, 1, &[&bytes(&[u64::MAX, TEXT, 1 << 24, TEXT])[..], b"[kernel.kallsyms]_text\0\0"].concat());
    // More than are ever held back.
    for time in 1..=9000 {
        match time % 3 {
            0 => pipe.sample(&[TASK, time, 2, USER, 0x1030]),
            turn => pipe.sample(&[TASK, time, 4, KERNEL, TEXT, USER, 0x1000 + 0x10 * turn]),
        }
    }
    let (profile, text) = pipe.read();
    assert_eq!(profile.notes, [""; 0]);
    let lines: Vec<_> =
        text.lines().map(|line| (&line[17..26], line.contains("_[k]"), line.ends_with(" 3000"))).collect();
    assert_eq!(lines, [("gone+0x10", true, true), ("gone+0x20", true, true), ("gone+0x30", false, true)], "{text}");
}

#[test]
fn the_cpu_s_record_of_calls_is_a_stack_and_that_of_jumps_is_none() {
    const CALL_STACK: u64 = 1 << 11;
    for (kind, expected) in [(CALL_STACK, "gone+0x30;gone+0x20;gone+0x10"), (8, "gone+0x10")] {
        let mut pipe = Pipe::new("cpu-clock", IP | CHAIN | BRANCHES, kind);
        pipe.sample(&[0x1010, TASK, 1, 2, USER, 0x1010, 2, 0x1020, 0x1008, 0, 0x1030, 0x1018, 0]);
        let (profile, text) = pipe.read();
        assert_eq!(text, format!("app;[incomplete];{expected} 1\n"));
        assert_eq!(profile.samples[0].trace.truncation == Some(Truncation::FewBranches), kind == CALL_STACK);
    }
}
