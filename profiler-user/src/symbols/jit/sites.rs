//! Keeps the samples at one address apart wherever its code may have changed between them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::files::Found;
use super::{Known, RuntimeProcess};
use crate::process::now;
use crate::process::proc;
use crate::units::{Nanos, VirtualAddress};

/// Between two looks for a file that is not there.
const PAUSE_WITHOUT_FILE: Nanos = Nanos::from_millis(500);
/// Reading one site's code takes about a 400th of this.
const PAUSE_FOR_EACH_SITE: u64 = 400_000;

/// An address, over a time in which nothing suggests that its code has changed.
pub struct JitSite {
    pub(super) address: u64,
    pub(super) first: Nanos,
    pub(super) last: AtomicU64,
    pub(super) was_replaced: AtomicBool,
    /// Whether its parent had the same code there when it was first sampled.
    pub(super) is_as_in_parent: bool,
}

pub(super) struct OpenSite {
    site: Arc<JitSite>,
    /// The times whose samples may join it. None when new entries may have changed that.
    stretch: Option<Range<Nanos>>,
    /// The code there, and the last look at the files before it was read.
    code: Option<(Code, Nanos)>,
}

type Code = [u8; 32];

impl RuntimeProcess {
    /// The site of a frame, for the samples from `time` until `until` that its stack may come to stand for.
    pub fn site(&self, VirtualAddress(address): VirtualAddress, [time, until]: [Nanos; 2]) -> Arc<JitSite> {
        if self.is_look_due(time) {
            self.look();
        }
        let code = self.is_read_due(address).then(|| self.code_at(address)).flatten();
        let parent = self.ancestors().next().map(|(parent, _)| parent);
        let is_as_in_parent = code.is_some() && parent.is_some_and(|parent| parent.code_at(address) == code);

        let Known { listings, sites, last_look, .. } = &mut *self.known();
        let old_code = sites.get(&address).and_then(|open| open.code);
        let has_changed = old_code.zip(code).is_some_and(|((old, _), new)| differs(&old, &new));
        let code = code.map(|code| (code, *last_look)).or(old_code);
        let mut was_as_in_parent = false;
        if let Some(open) = sites.get_mut(&address) {
            let stretch = open.stretch.get_or_insert_with(|| {
                let [one, other] = listings.each_ref().map(|listing| listing.stretch(address, open.site.first));
                one.start.max(other.start)..one.end.min(other.end)
            });
            if !has_changed && stretch.contains(&time) {
                open.code = code;
                open.site.last.fetch_max(until.0, Relaxed);
                return open.site.clone();
            }
            open.site.was_replaced.fetch_or(has_changed, Relaxed);
            was_as_in_parent = open.site.is_as_in_parent && !has_changed;
        }
        let (last, is_as_in_parent) = (until.0.into(), is_as_in_parent || was_as_in_parent);
        let site = Arc::new(JitSite { address, first: time, last, was_replaced: false.into(), is_as_in_parent });
        // The change may have come after some of the samples that are still on their way.
        let stretch = has_changed.then_some(time..*last_look);
        sites.insert(address, OpenSite { site: site.clone(), stretch, code });
        site
    }

    fn is_look_due(&self, time: Nanos) -> bool {
        let Known { last_look, found, .. } = *self.known();
        let pause = if found == Found::Nothing { PAUSE_WITHOUT_FILE } else { Nanos(0) };
        last_look == Nanos(0) || self.is_live && time > last_look + pause
    }

    /// A jitdump is often buffered, so new code shows in memory long before it does in the file.
    fn is_read_due(&self, address: u64) -> bool {
        let (known, has_dump) = (self.known(), self.jitdump.get().is_some());
        match known.sites.get(&address) {
            Some(open) => has_dump && open.code.is_some_and(|(_, look)| look < known.last_look),
            None => self.is_live,
        }
    }

    /// An entry names the code that is there when it is written, which need not be the code that was sampled before.
    /// So the sites at the `listed` addresses are read again, and all of them now and then where the map comes last.
    pub(super) fn reconsider_sites(&self, mut listed: Vec<Range<u64>>) {
        let mut known = self.known();
        if self.lists_all_at_once() && now() >= known.last_sweep + Nanos(PAUSE_FOR_EACH_SITE * known.sites.len() as u64)
        {
            known.last_sweep = now();
            listed.push(0..u64::MAX);
        }
        listed.sort_unstable_by_key(|range| range.start);
        let (mut done, mut codes) = (0, Vec::new());
        for range in listed {
            for (address, open) in known.sites.range_mut(range.start.max(done)..range.end.max(done)) {
                open.stretch = None;
                codes.extend(open.code.map(|(code, _)| (*address, code)));
            }
            done = done.max(range.end);
        }
        drop(known);
        for (address, _) in
            codes.iter().filter(|(address, old)| self.code_at(*address).is_some_and(|new| differs(old, &new)))
        {
            self.known().sites.remove(address).into_iter().for_each(|open| open.site.was_replaced.store(true, Relaxed));
        }
    }

    fn code_at(&self, address: u64) -> Option<Code> {
        let mut code = Code::default();
        (!self.is_closed() && proc::read_memory(self.pid, VirtualAddress(address), &mut code) == code.len())
            .then_some(code)
    }
}

/// Runtimes patch a few bytes of code that stays, such as the target of a call.
fn differs(old: &Code, new: &Code) -> bool {
    old.iter().zip(new).filter(|(old, new)| old != new).count() > old.len() / 2
}
