//! Who had the CPU that a thread waited for. The task just before it is often only a brief one that followed the hog, so
//! each CPU remembers its last long turn.

use profiler_common::fields::Field;
use profiler_common::settings::CpuState;

use crate::scratch::Scratch;
use crate::task::Task;
use crate::thread::Thread;
use crate::{identities, settings};

/// Only a turn of this length costs a look at the clock.
const LONG_TURN_NS: u64 = 250_000;

/// Every switch, of any task. Gives how long the leaving one has run.
#[inline(always)]
pub fn note_switch(cpu: &mut CpuState, leaving: Task, thread: Option<&Thread>, arriving: Task) -> u64 {
    let began = core::mem::replace(&mut cpu.arrived_runtime, arriving.load(Field::Runtime));
    let was_reported =
        core::mem::replace(&mut cpu.arrived, arriving.global_tid().into()) == leaving.global_tid().into();
    let turn = if was_reported { leaving.load::<u64>(Field::Runtime).wrapping_sub(began) } else { 0 };
    if turn >= LONG_TURN_NS {
        cpu.hog_end = settings::now();
        cpu.hog_start = cpu.hog_end.saturating_sub(turn);
        identities::note(leaving, thread, &mut cpu.hog);
    }
    turn
}

/// The identity of the rival of a wait from `start` on. `leaving` has just had a turn of this length.
#[inline(always)]
pub fn identify(cpu: &CpuState, start: u64, leaving: Task, turn: u64, scratch: &mut Scratch) -> u64 {
    if cpu.hog_end.saturating_sub(cpu.hog_start.max(start)) > turn {
        identities::identify_later(&cpu.hog, scratch)
    } else {
        identities::identify(leaving, Thread::of(leaving).map(|thread| &*thread), scratch)
    }
}
