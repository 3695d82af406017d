//! Shows a runtime's reader the stacks of the threads that sleep.
//!
//! A wait's stack is taken when the wait ends. If the end of the process is what ends it, there is no memory left to read
//! its methods from, so the reader has to have met them before.

use profiler_common::unwind::Memory as _;
use rustc_hash::FxHashMap;

use super::jobs::Unfinished;
use crate::arch;
use crate::process::proc::{self, Asleep};
use crate::runtimes::Memory;
use crate::units::{Pid, Tid, VirtualAddress};
use crate::unwind::{Method, StackCopy, StackReader, Unwound};

/// Of each stack, from its innermost frame. Java 8 reads a socket into 64 KiB of it.
const MAX_BYTES: usize = 256 << 10;
/// `/proc` does not give the frame pointer. So many of the first slots that look like a saved one are tried.
const MAX_GUESSES: usize = 4;
const SEARCHED_SLOTS: u64 = 512;

/// Where each thread of a process slept at the last look.
#[derive(Default)]
pub struct Sleepers(FxHashMap<Tid, Asleep>);

impl Sleepers {
    /// `walk` gets the stack of each thread that sleeps in a new place, and says whether it was whole.
    pub fn look(&mut self, pid: Pid, mut walk: impl FnMut(&Unfinished) -> bool) {
        let now: FxHashMap<_, _> = proc::threads(pid).filter_map(|tid| Some((tid, proc::asleep(pid, tid)?))).collect();
        for (tid, asleep @ Asleep { sp, ip }) in now.iter().filter(|(tid, asleep)| self.0.get(tid) != Some(asleep)) {
            let mut copy = StackCopy::default();
            copy.add(VirtualAddress(*sp), Memory(pid).up_to(*sp, MAX_BYTES));
            if proc::asleep(pid, *tid) != Some(*asleep) {
                continue;
            }
            let mut slots = StackReader::new(&copy);
            let points_up = |slot: &u64| slots.read(*slot).is_some_and(|it| it.wrapping_sub(*slot) < MAX_BYTES as u64);
            let guesses = (0..SEARCHED_SLOTS).map(|slot| sp.wrapping_add(8 * slot)).filter(points_up).take(MAX_GUESSES);
            let guesses = guesses
                .filter_map(|slot| arch::sleeper_with_frame_pointer(*ip, *sp, slot, &mut StackReader::new(&copy)));
            // The C library has mostly saved it, and then none is needed.
            std::iter::once(arch::returned_to(*ip, *sp, 0)).chain(guesses).any(|registers| {
                let rest = Some((Box::new(registers), copy.clone()));
                walk(&Unfinished { found: Unwound::default(), method: Method::Tables, rest, recurs: false })
            });
        }
        self.0 = now;
    }
}
