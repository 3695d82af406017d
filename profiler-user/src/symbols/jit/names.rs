//! The name of a site, or the reason why it has none.

use std::sync::atomic::Ordering::Relaxed;

use super::files::Found;
use super::listing::{Entry, Unnamed};
use super::{JitSite, RuntimeProcess};
use crate::demangle::Name;
use crate::symbols::catalog::Frame;
use crate::units::Nanos;

/// `/proc` rounds the time of a fork down by up to this.
const FORK_ROUNDING: Nanos = Nanos::from_millis(10);

impl RuntimeProcess {
    /// Else the cause and the remedy.
    pub(in crate::symbols) fn name(&self, site: &JitSite) -> Result<Frame, String> {
        let (times, has_stayed) = ([site.first, Nanos(site.last.load(Relaxed))], !site.was_replaced.load(Relaxed));
        let frame = |entry: &Entry| {
            let rows = entry.lines.partition_point(|(offset, ..)| *offset <= site.address - entry.addresses.start);
            let (file, line) = entry
                .lines
                .get(rows.saturating_sub(1))
                .map(|(_, file, line)| (file.to_string(), *line))
                .unwrap_or_default();
            Frame { file, line, ..Frame::named(Name::of_jit_entry(&entry.name)) }
        };
        let mut named = self.owner(site.address, times, has_stayed);
        let was_fork_seen = self.birth.get().is_some_and(|birth| birth.was_seen);
        for (ancestor, fork) in self.ancestors() {
            // What an ancestor listed after the fork says nothing of this process, unless both have that code.
            let is_inherited = |entry: &Entry| {
                site.is_as_in_parent || entry.appeared[1] <= fork + FORK_ROUNDING && (was_fork_seen || entry.is_dated)
            };
            for time in [fork, fork + FORK_ROUNDING] {
                if matches!(named, Err(Unnamed::Unlisted)) {
                    named = ancestor
                        .owner(site.address, [time; 2], true)
                        .ok()
                        .filter(is_inherited)
                        .ok_or(Unnamed::Unlisted);
                }
            }
        }
        named.as_ref().map(frame).map_err(|why| self.why_unnamed(*why))
    }

    fn owner(&self, address: u64, times: [Nanos; 2], has_stayed: bool) -> Result<Entry, Unnamed> {
        let [dump, map] = &self.known().listings;
        match dump.owner(address, times, has_stayed) {
            Err(Unnamed::Unlisted) => map.owner(address, times, has_stayed).cloned(),
            owner => owner.cloned(),
        }
    }

    fn why_unnamed(&self, why: Unnamed) -> String {
        let path = self.map_path();
        match (why, self.known().found) {
            (Unnamed::Ambiguous, _) => {
                "other JIT code took the same address, and it is not known which of them ran".into()
            }
            (_, Found::MapOfAnotherUser) => format!("{path} belongs to another user than the process: remove it"),
            (_, Found::MapOfAnEarlierProcess) => {
                format!("{path} is from an earlier process with the same PID: remove it")
            }
            (_, Found::MapTooLarge) => format!("{path} is larger than 1 GiB: restart the process"),
            (_, found @ (Found::Map | Found::Dump)) => {
                let remedy = self.runtime.and_then(|runtime| runtime.remedy_for_unlisted_code(self.pid));
                let file = if found == Found::Map { &path } else { "the jitdump" };
                format!(
                    "{file} does not list all JIT code{}",
                    remedy.map(|remedy| format!(": {remedy}")).unwrap_or_default()
                )
            }
            (_, Found::Nothing) if self.is_read.load(Relaxed) => {
                "some JIT code is WebAssembly, or was gone before bprof could read it".into()
            }
            (_, Found::Nothing) => {
                let remedy = self
                    .runtime
                    .map_or("have the runtime write one".into(), |runtime| runtime.remedy_for_no_map(self.pid));
                format!("JIT code has no names, as there is no {path} and no jitdump: {remedy}")
            }
        }
    }

    /// A sentence, where names rest on a map that nothing ties to the time of this site.
    pub(in crate::symbols) fn caveat(&self, site: &JitSite) -> Option<String> {
        let (known, path) = (self.known(), self.map_path());
        match known.found {
            Found::Map if !self.is_live => Some(format!(
                "JIT names are from {path} as it is now, which a later process with that PID may have written."
            )),
            Found::Map if self.lists_all_at_once() && known.map_written < site.first => Some(format!(
                "{path} is older than some samples, so code that was compiled since may have the name of what it replaced. Have it written at the end."
            )),
            _ => None,
        }
    }
}
