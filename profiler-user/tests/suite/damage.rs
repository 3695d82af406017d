//! Damaged files and stacks of garbage: they may cost their own frames, and nothing else.

use std::fs;
use std::sync::Arc;

use bprof::process::Binary;
use bprof::symbols::Options;
use bprof::units::{ElfAddress, Nanos, VirtualAddress};
use bprof::unwind::{AddressSpace, Code, Method, StackCopy, UnwindInfo, Unwinder, Unwound};
use object::{Object, ObjectSection};
use profiler_common::arch::Registers;
use profiler_common::unwind::MAX_FRAMES;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::names::{Named, describe, profile_of};
use crate::support::Lab;

const STACK: u64 = 0x7000_0000;

/// The file at its own addresses, and the same bytes again as JIT code.
struct Space(UnwindInfo);

impl AddressSpace for Space {
    fn id(&self) -> u64 {
        0
    }

    fn time(&self) -> Nanos {
        Nanos(0)
    }

    fn code_at(&self, VirtualAddress(pc): VirtualAddress) -> Code<'_> {
        if pc >> 32 == 1 { Code::Jit } else { Code::File { info: &self.0, address: ElfAddress(pc) } }
    }

    fn may_omit_frame_pointers(&self) -> bool {
        true
    }

    fn read_code(&self, address: VirtualAddress, into: &mut [u8]) -> usize {
        std::io::Read::read(&mut self.0.binary().bytes_at(address.0 & 0xffff_ffff), into).unwrap()
    }
}

/// Overwrites bytes in the file's headers and in sections of it, and uses it in every way.
fn check_damaged(original: &[u8], cases: u32) {
    let elf = object::File::parse(original).unwrap();
    let text = elf.section_by_name(".text").unwrap();
    let (code, code_size) = (text.address(), text.size() as usize);
    let sections = elf.sections().filter_map(|section| section.file_range()).filter(|(_, size)| *size > 0);
    let mut parts: Vec<_> = sections.map(|(offset, size)| (offset as usize, size as usize)).collect();
    parts.extend([(0, 64), (64, 700), (original.len() - 2000, 2000)]);

    let byte = prop_oneof![any::<u8>(), Just(0), Just(0xff), Just(0x7f), Just(0x80)];
    let damage = prop::collection::vec((any::<Index>(), any::<Index>(), any::<bool>(), byte, 1..9usize), 1..40);
    let config = Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let input = (damage, prop::collection::vec(any::<Index>(), 64));
    let outcome = TestRunner::new(config).run(&input, |(damage, picks)| {
        let mut bytes = original.to_vec();
        for (part, position, in_header, byte, length) in damage {
            let (offset, size) = *part.get(&parts);
            let start = offset + position.index(if in_header { size.min(80) } else { size });
            bytes[start..(start + length).min(original.len())].fill(byte);
        }
        let binary = || Binary::from_bytes("damaged", &bytes).unwrap();
        let addresses: Vec<u64> = picks.iter().map(|pick| code + pick.index(code_size) as u64).collect();
        let space = Space(UnwindInfo::new(Arc::new(binary())));

        let start = addresses[0] & !0xffff;
        let rules = space.0.rules_in(start..start + 0x1_0000);
        prop_assert_eq!(rules[0].0, start);
        prop_assert!(rules.is_sorted_by(|left, right| left.0 < right.0 && left.1 != right.1));

        let words = addresses.iter().flat_map(|address| [*address, STACK + address % 128 * 8, address | 1 << 32]);
        let mut stack = StackCopy::default();
        stack.add(VirtualAddress(STACK), words.flat_map(u64::to_le_bytes).collect::<Vec<_>>());
        for &ip in &addresses[..8] {
            let registers = Registers { values: [STACK; _], ip, known: u16::MAX, in_memory: 0, after_call: 0 };
            let Unwound { frames, .. } = Unwinder::default().complete(
                Unwound::default(),
                Method::Tables,
                Some((&registers, &mut bprof::unwind::StackReader::new(&stack))),
                &space,
                None,
            );
            prop_assert!(frames[0].0 == ip && frames.len() <= MAX_FRAMES);
        }

        let profile = profile_of(binary(), &addresses, Options::default());
        prop_assert!((0..addresses.len()).all(|location| !describe(&profile, location).is_empty()));
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_damaged_c_program_costs_only_its_frames() {
    for flags in [&["-g"][..], &["-g", "-gz", "-fno-asynchronous-unwind-tables", "-Wl,--no-eh-frame-hdr"]] {
        let lab = Lab::new();
        check_damaged(&fs::read(lab.path(&lab.build("frames.c", flags))).unwrap(), 600);
    }
}

#[test]
fn a_damaged_go_program_costs_only_its_frames() {
    let lab = Lab::new();
    let path = lab.path(&lab.build_go("spin", &["-ldflags=-s -w"]));
    check_damaged(&fs::read(path).unwrap(), 150);
}

#[test]
fn a_section_that_expands_without_measure_is_refused() {
    let named = Named::build(&[]);
    named.lab.sh("objcopy --dump-section .debug_str=strings named; truncate -s 64M strings");
    named.lab.sh("objcopy --update-section .debug_str=strings named; objcopy --compress-debug-sections named");
    assert_eq!(describe(&named.profile(Options::default()), 0), "host");
}
