//! The step from a frame to its caller: each kind of rule, and what holds for any rule at all.

use profiler_common::arch::register::{AX, BP, BX, DI, SP};
use profiler_common::arch::{Registers, Rule, kind, step};
use profiler_common::unwind::{Memory, Step};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// Below `END`, the word at each address is `WORD` plus that address.
struct Stack;
const WORD: u64 = 0x1000;
const END: u64 = 0x8000;

impl Memory for Stack {
    fn read(&mut self, address: u64) -> Option<u64> {
        (address < END).then(|| WORD + address)
    }
}

fn frame(ip: u64) -> Registers {
    let mut values = [0x77; _];
    (values[SP as usize], values[BP as usize]) = (0x100, 0x200);
    Registers { values, ip, known: u16::MAX, in_memory: 0, after_call: 0 }
}

fn caller(ip: u64, rule: Rule) -> Registers {
    let mut registers = frame(ip);
    assert_eq!(step(&mut registers, &rule, &mut Stack), Step::Caller);
    registers
}

#[test]
fn a_call_frame_restores_what_it_saved_and_forgets_scratch_registers() {
    let mut rule = Rule::offset_from(SP, 0x20);
    (rule.saved[1], rule.saved[2]) = (-2, Rule::LOST);
    let caller = caller(1, rule);
    assert_eq!((caller.sp(), caller.ip, caller.pc()), (0x120, WORD + 0x118, WORD + 0x117));
    let values = [BP, BX, 12, 13, AX].map(|register| caller.get(register, &mut Stack));
    assert_eq!(values, [Some(0x200), Some(WORD + 0x110), None, Some(0x77), None]);
}

#[test]
fn a_frame_pointer_leads_to_the_next() {
    let caller = caller(1, Rule::FRAME_POINTER);
    assert_eq!((caller.sp(), caller.ip, caller.get(BP, &mut Stack)), (0x210, WORD + 0x208, Some(WORD + 0x200)));
}

#[test]
fn a_realigned_frame_is_found_through_its_saved_pointer() {
    let mut rule = Rule { kind: kind::INDIRECT, addend: 8, saved_base: BP, ..Rule::offset_from(BP, -8) };
    rule.saved[0] = 0;
    let caller = caller(1, rule);
    assert_eq!((caller.sp(), caller.get(BP, &mut Stack)), (WORD + 0x1f8 + 8, Some(WORD + 0x200)));
}

#[test]
fn a_lazy_stub_has_one_more_word_after_its_push() {
    let rule = Rule { kind: kind::PLT, addend: 11, ..Rule::offset_from(SP, 8) };
    assert_eq!([0x40, 0x4a, 0x4b].map(|ip| caller(ip, rule).sp()), [0x108, 0x108, 0x110]);
}

#[test]
fn a_return_address_in_a_register_takes_no_room() {
    let caller = caller(1, Rule { return_in: DI, ..Rule::offset_from(SP, 0) });
    assert_eq!((caller.sp(), caller.ip), (0x100, 0x77));
}

#[test]
fn a_signal_frame_gives_back_every_register_and_an_exact_address() {
    let caller = caller(1, Rule::SIGNAL);
    assert_eq!((caller.sp(), caller.pc()), (WORD + 0x100 + 160, WORD + 0x100 + 168));
    assert_eq!([AX, BP].map(|it| caller.get(it, &mut Stack)), [Some(WORD + 0x100 + 144), Some(WORD + 0x100 + 120)]);
}

#[test]
fn what_cannot_be_true_is_stuck() {
    let unusable = [Rule::UNKNOWN, Rule::offset_from(SP, 0), Rule::offset_from(SP, -8), Rule::offset_from(SP, 0x9000)];
    for rule in unusable {
        assert_eq!(step(&mut frame(1), &rule, &mut Stack), Step::Stuck, "{rule:?}");
    }
    assert_eq!(step(&mut Registers { known: 1 << SP, ..frame(1) }, &Rule::FRAME_POINTER, &mut Stack), Step::Stuck);
    assert_eq!(step(&mut frame(1), &Rule::ENTRY, &mut Stack), Step::Entry);
}

proptest! {
    #![proptest_config(Config { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// User space takes over from the registers at which the kernel got stuck.
    #[test]
    fn registers_change_only_on_the_way_to_a_caller(
        bytes in any::<[u8; 16]>(),
        (kind, base, offset, return_in) in (0..7u8, 0..18u8, -64..0x9000, 14..18u8),
        values in prop::array::uniform16(prop_oneof![0..END, any::<u64>()]),
        (ip, known, in_memory) in any::<(u64, u16, u16)>(),
    ) {
        let rule = Rule { kind, base, offset, return_in, ..bytemuck::pod_read_unaligned(&bytes) };
        let before = Registers { values, ip, known, in_memory, after_call: 0 };
        let mut after = before;
        let moved = step(&mut after, &rule, &mut Stack) == Step::Caller;
        prop_assert_eq!(moved, bytemuck::bytes_of(&after) != bytemuck::bytes_of(&before));
    }
}
