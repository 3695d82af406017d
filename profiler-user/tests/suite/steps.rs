//! A program is single-stepped from its first instruction to its last while its calls and returns are counted, which
//! gives each stack without unwinding anything.

use std::collections::BTreeMap;
use std::process::Command;

use crate::arch::{self, Effect};
use crate::tracee::Tracee;

/// The vDSO reads the clock again if the kernel's tick came meanwhile. Where steps are slow, one always does.
const MAX_STEPS_IN_VDSO: u32 = 300;

/// Fails on any false frame, and if fewer than `wanted` of the stacks are complete.
pub fn check_every_instruction(command: &mut Command, wanted: f64) {
    let mut tracee = Tracee::start(command.env_clear());
    let mut callers: Vec<u64> = Vec::new();
    let mut incomplete: BTreeMap<String, usize> = BTreeMap::new();
    let (mut steps, mut steps_in_vdso, mut signal) = (0, 0, 0);
    let first_sp = tracee.registers().sp();
    loop {
        let registers = tracee.registers();
        // musl's loader never returns: it resets the stack and jumps to the program.
        if registers.sp() == first_sp && arch::return_address(&registers, 0) != callers.last().map_or(0, |it| it + 1) {
            callers.clear();
        }
        let truth: Vec<u64> = [registers.ip].into_iter().chain(callers.iter().rev().copied()).collect();
        let (frames, truncation) = tracee.unwind(registers);
        let is_true = if truncation.is_none() { truth == frames } else { truth.starts_with(&frames) };
        assert!(is_true, "found {} ({truncation:?})\ntruth {}", tracee.describe(&frames), tracee.describe(&truth));
        if let Some(truncation) = truncation {
            *incomplete
                .entry(format!("{}{truncation:?}", tracee.describe(&frames[frames.len() - 1..])))
                .or_default() += 1;
        }
        steps += 1;

        steps_in_vdso = if tracee.vdso.contains(&registers.ip) { steps_in_vdso + 1 } else { 0 };
        if steps_in_vdso > MAX_STEPS_IN_VDSO {
            let call = std::iter::from_fn(|| callers.pop()).find(|call| !tracee.vdso.contains(call)).unwrap();
            println!("the vDSO is left at full speed, from {}", tracee.describe(&truth[..1]));
            tracee.run_to(call + 1);
            continue;
        }
        let code = tracee.read(registers.ip..registers.ip + 15);
        if arch::carry_out_if_unsteppable(tracee.pid(), &code) {
            continue;
        }
        let effect = arch::effect(&code, &registers);
        let Some(stop) = tracee.resume(libc::PTRACE_SINGLESTEP, signal) else { break };
        // A fault is not passed on, and so would repeat for ever.
        let is_expected = [libc::SIGTRAP, libc::SIGUSR1, libc::SIGCHLD].contains(&stop);
        assert!(is_expected, "signal {stop} in {}", tracee.describe(&truth));
        let delivered = std::mem::replace(&mut signal, if stop == libc::SIGUSR1 { stop } else { 0 });
        match effect {
            // It stopped for a signal before the instruction ran.
            _ if stop != libc::SIGTRAP => {}
            // Some kernels report the end of a system call twice.
            _ if tracee.registers().ip == registers.ip => {}
            _ if delivered != 0 => {
                let handler = tracee.registers();
                let top = u64::from_le_bytes(tracee.read(handler.sp()..handler.sp() + 8).try_into().unwrap());
                callers.extend([registers.ip, arch::return_address(&handler, top)]);
            }
            Effect::Call(after) => callers.push(after - 1),
            Effect::Return | Effect::SignalReturn => _ = callers.pop(),
            Effect::SystemCall => tracee.read_mappings(),
            Effect::None => {}
        }
    }
    let complete = 1.0 - incomplete.values().sum::<usize>() as f64 / f64::from(steps);
    println!("{complete:.5} of {steps} stacks are complete; the others end at {incomplete:#?}");
    assert!(steps > 1000 && complete >= wanted);
}
