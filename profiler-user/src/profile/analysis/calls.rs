//! System calls by their time. A server waits for a lock in the same call as for work, so a call can have a row of each.

use std::cmp::Reverse;

use super::{Analysis, total};
use crate::profile::{Sample, Slowest, State, Syscall, SyscallId};

pub struct CallTotal<'p> {
    pub id: SyscallId,
    /// Whether it waits for work.
    pub is_idle: bool,
    /// Of `samples`. Unless those are all of the call's, its lengths come from them, and it has no errors.
    pub totals: Syscall,
    pub samples: Vec<&'p Sample>,
}

impl<'p> Analysis<'p> {
    /// Those that work come first, and of each kind the heaviest.
    pub fn calls(&self) -> Vec<CallTotal<'p>> {
        let profile = self.profile;
        let mut parts = vec![[Vec::new(), Vec::new()]; profile.syscalls.len()];
        for sample in &profile.samples {
            if let State::InCall(call) = sample.state {
                parts[call.0 as usize][usize::from(self.is_idle(sample))].push(sample);
            }
        }
        let mut rows = Vec::new();
        for (id, [working, idle]) in (0..).map(SyscallId).zip(parts) {
            // A call such as `exit` takes no time, and so has no sample.
            let has_no_samples =
                idle.is_empty() && working.is_empty() && profile[id].total_ns == 0 && !self.is_filtered();
            for (is_idle, samples) in [(false, working), (true, idle)] {
                if !samples.is_empty() || has_no_samples && !is_idle {
                    let is_whole = has_no_samples || total(&samples) >= profile[id].total_ns;
                    let totals = if is_whole { profile[id].clone() } else { self.part_of(&profile[id], &samples) };
                    rows.push(CallTotal { id, is_idle, totals, samples });
                }
            }
        }
        rows.sort_by_key(|row| (row.is_idle, Reverse(row.totals.total_ns), &profile[row.id].name));
        rows
    }

    fn part_of(&self, call: &Syscall, samples: &[&Sample]) -> Syscall {
        let lengths = self.lengths(samples).unwrap_or_default();
        let longest = |sample: &Sample| sample.lengths.map_or(sample.weight, |lengths| self.profile[lengths].max_ns);
        let slowest = samples.iter().find(|sample| longest(sample) == lengths.max_ns);
        Syscall {
            name: call.name.clone(),
            calls: samples.iter().map(|sample| sample.count).sum(),
            total_ns: total(samples),
            max_ns: lengths.max_ns,
            histogram: lengths.histogram(),
            slowest: slowest.map(|sample| Slowest { identity: sample.identity, trace: sample.trace }),
            ..Syscall::default()
        }
    }
}
