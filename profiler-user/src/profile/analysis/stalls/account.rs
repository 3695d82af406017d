//! Where the time of each stall went. Threads that one thing held up at one time share an entry.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::profile::analysis::plumbing::Class;
use crate::profile::analysis::presence::Presence;
use crate::profile::analysis::{Activity, Analysis, Author, Causes, FrameId, Site, ranked, total};
use crate::profile::{Profile, Reason, Sample, Span, Stall, State};

/// A stall's function has all but one part in this many of its running time below it.
const ELSEWHERE: u64 = 5;

pub struct StallAccount {
    pub stall: Stall,
    /// Those of the other threads that were held up with it.
    pub others: Vec<Stall>,
    /// What took its time, the most first.
    pub activities: Vec<(Activity, u64)>,
    /// Where the first of those ran or waited.
    pub site: Site,
    /// If it ran: the program's function that called the site.
    pub caller: Option<FrameId>,
    /// If it waited for other threads: what they did meanwhile.
    pub causes: Causes,
    /// Those of the first activity, with their weights during the stall.
    pub samples: Vec<Sample>,
}

impl StallAccount {
    pub fn activity(&self) -> Activity {
        self.activities[0].0
    }

    fn is_one_with(&self, other: &Self) -> bool {
        let is_same = match (self.activity(), other.activity()) {
            (Activity::Running, _) => false,
            (Activity::Blocked(_, Reason::Pause), Activity::Blocked(_, Reason::Pause)) => true,
            (one, other) => one == other,
        };
        let (own, its) = (&self.stall, &other.stall);
        is_same && own.end_ns.min(its.end_ns).saturating_sub(own.start_ns.max(its.start_ns)) > its.length_ns() / 2
    }
}

impl Analysis<'_> {
    /// The longest first.
    pub fn stall_accounts(&self) -> Vec<StallAccount> {
        let (profile, stalls) = (self.profile, self.stalls());
        if stalls.is_empty() {
            return Vec::new();
        }
        let (presence, sites) = (Presence::new(profile), self.sites(&self.all()));
        let mut accounts = Vec::<StallAccount>::new();
        for (stall, waits) in stalls.iter().zip(samples_in(profile, stalls)) {
            let mut parts = Vec::new();
            for (wait, kept) in waits {
                let activity = Activity::new(wait[0].state, sites.of(&wait[0]));
                let weights = wait.iter().zip(presence.divide(wait, &kept)).filter(|(_, weight)| *weight > 0);
                parts.extend(weights.map(|(sample, weight)| (activity, Sample { weight, ..*sample })));
            }
            // A thread runs whenever it does not wait, also where that is not sampled.
            let waits = parts.iter().filter(|(it, _)| *it != Activity::Running).map(|(it, part)| (*it, part.weight));
            let running = stall.length_ns().saturating_sub(waits.clone().map(|(_, weight)| weight).sum());
            let activities = ranked(waits.chain([(Activity::Running, running)]));
            let first = activities[0].0;
            let samples: Vec<Sample> = parts.into_iter().filter(|(it, _)| *it == first).map(|(_, it)| it).collect();
            let borrowed: Vec<&Sample> = samples.iter().collect();
            let (site, caller) = match first {
                Activity::Blocked(site, _) => (site, None),
                _ => self
                    .function_of_stall(&borrowed)
                    .map_or((None, None), |it| (Some(it), self.caller_of(it, &borrowed))),
            };
            let causes = self.causes(&borrowed, &sites);
            let account =
                StallAccount { stall: stall.clone(), others: Vec::new(), activities, site, caller, causes, samples };
            let is_in_process =
                |it: &StallAccount| profile[it.stall.identity].process_name == profile[stall.identity].process_name;
            match accounts.iter_mut().find(|longer| longer.is_one_with(&account) && is_in_process(longer)) {
                Some(longer) => longer.others.push(account.stall),
                None => accounts.push(account),
            }
        }
        accounts
    }

    /// In a program of Python, Java or JavaScript, its own function says more than the library's that it called.
    fn function_of_stall(&self, samples: &[&Sample]) -> Option<FrameId> {
        let with = |is_wanted| self.innermost_with(samples, total(samples) - total(samples) / ELSEWHERE, is_wanted);
        let is_programs = |frame: FrameId| self.frames[frame].author == Author::Program;
        let found = with(&is_programs).or_else(|| with(&|_| true)).or_else(|| self.main_function(samples));
        found.map(|(function, _)| function)
    }

    fn caller_of(&self, function: FrameId, samples: &[&Sample]) -> Option<FrameId> {
        let (callers, author) = (self.relatives(samples, function, true), self.frames[function].author);
        let mut frames = callers.pillar().into_iter().map(|node| callers[node].frame).filter(|it| *it != function);
        frames.find(|it| {
            self.class(*it) == Class::Telling && self.frames[*it].author == author && self.frames[*it].name != "main"
        })
    }
}

/// For each stall: its thread's samples in that time, each with the part of its spans that lies there.
pub fn samples_in<'p>(profile: &'p Profile, stalls: &[Stall]) -> Vec<Vec<(&'p [Sample], Vec<Span>)>> {
    let mut by_thread = FxHashMap::<u32, Vec<(Range<u64>, usize)>>::default();
    for (index, stall) in stalls.iter().enumerate() {
        by_thread.entry(profile[stall.identity].thread).or_default().push((stall.time(), index));
    }
    by_thread.values_mut().for_each(|times| times.sort_by_key(|(time, _)| time.end));
    let mut found = vec![Vec::<(&[Sample], Vec<Span>)>::new(); stalls.len()];
    for wait in profile.unsplit() {
        let Some(times) = by_thread.get(&profile[wait[0].identity].thread) else { continue };
        for span in profile.spans(&wait[0]) {
            let later = &times[times.partition_point(|(time, _)| time.end <= span.start_ns)..];
            for (time, index) in later.iter().take_while(|(time, _)| time.start <= span.end_ns) {
                // Short waits that were merged around a long one had no part in it.
                let is_around = span.is_merged && span.start_ns < time.start && span.end_ns > time.end;
                let is_its_own = !is_around || wait[0].state != State::Running && span.longest_ns == 0;
                let Some(part) = span.clip(time).filter(|_| is_its_own) else { continue };
                match found[*index].last_mut().filter(|(last, _)| std::ptr::eq(*last, wait)) {
                    Some((_, parts)) => parts.push(part),
                    None => found[*index].push((wait, vec![part])),
                }
            }
        }
    }
    found
}
