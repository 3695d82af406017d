//! Reads what is new in a process's perf map and its jitdump, if they are its own.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

use super::RuntimeProcess;
use super::jitdump::Jitdump;
use super::listing::Entry;
use super::perf_map::{Look, PerfMap};
use crate::process::{self, Binary, FileId};
use crate::units::Nanos;

const MAX_MAP_BYTES: usize = 1 << 30;

#[derive(Default)]
pub(super) struct Files {
    map: PerfMap,
    dump: Jitdump,
    pub last_look: Nanos,
    pub found: Found,
    /// When the perf map was last written.
    pub written: Nanos,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Found {
    #[default]
    Nothing,
    Map,
    Dump,
    MapOfAnotherUser,
    MapOfAnEarlierProcess,
    MapTooLarge,
}

pub(super) fn now() -> Nanos {
    Nanos(nanoseconds(clock_gettime(ClockId::Monotonic)) as u64)
}

fn nanoseconds(time: Timespec) -> i128 {
    i128::from(time.tv_sec) * 1_000_000_000 + i128::from(time.tv_nsec)
}

impl Files {
    /// `began` is when the process's memory began, on the monotonic clock. It is negative if the machine has slept since.
    pub fn read(&mut self, process: &RuntimeProcess, began: Option<i128>) -> Vec<Entry> {
        let previous = std::mem::replace(&mut self.last_look, now());
        // A runtime that writes both lists the same code in them.
        self.read_dump(process, previous).or_else(|| self.read_map(process, began, previous)).unwrap_or_default()
    }

    fn read_dump(&mut self, process: &RuntimeProcess, previous: Nanos) -> Option<Vec<Entry>> {
        let region = process.jitdump.get()?;
        let Some(dump) = process::open_mapped(region, &region.path, process.root.as_ref()) else {
            return (self.found == Found::Dump).then(Vec::new);
        };
        self.found = Found::Dump;
        let seen = if process.is_live { [previous, now()] } else { [Nanos(0), Nanos::MAX] };
        // A time namespace shifts the process's clock.
        let is_same_clock = match region.file {
            FileId::Recorded { is_monotonic, .. } => is_monotonic,
            _ => !process::proc::has_own_clock(process.pid),
        };
        Some(self.dump.read(dump.bytes(), seen, |time| is_same_clock && (Nanos(1)..=seen[1]).contains(&time)))
    }

    fn read_map(&mut self, process: &RuntimeProcess, began: Option<i128>, previous: Nanos) -> Option<Vec<Entry>> {
        let path = PathBuf::from(process.map_path());
        let (map, modified) = process.root.as_ref()?.read_with(&path, |file| {
            let (copy, map) = (file.try_clone().ok()?, Binary::new(file, path.clone(), None).ok()?);
            // After the length is known, so that all of that had been written by then.
            let metadata = copy.metadata().ok()?;
            Some((map, Timespec { tv_sec: metadata.mtime(), tv_nsec: metadata.mtime_nsec() }))
        })?;
        let modified = nanoseconds(modified) - nanoseconds(clock_gettime(ClockId::Realtime)) + i128::from(now().0);
        // A file's time lags by up to a tick of the kernel's, and by more on a CPU that has just been idle.
        let lag = 2 * nanoseconds(clock_getres(ClockId::RealtimeCoarse));
        self.found = match () {
            // Anyone can create a file of that name in `/tmp`.
            () if ![0, process.uid].contains(&map.owner()) => Found::MapOfAnotherUser,
            () if map.bytes().len() > MAX_MAP_BYTES => Found::MapTooLarge,
            () if process.is_live && began.is_some_and(|began| modified + lag < began) => Found::MapOfAnEarlierProcess,
            () => Found::Map,
        };
        if self.found == Found::MapOfAnEarlierProcess {
            // The process may yet append to it.
            self.map.skip(map.bytes());
        }
        let at = |time: i128| Nanos(time.clamp(0, now().0.into()) as u64);
        let is_log = process.is_live && !process.lists_all_at_once();
        let written = if process.is_live {
            [at(modified).max(previous), at(modified + lag).max(previous)]
        } else {
            [Nanos(0), Nanos::MAX]
        };
        self.written = at(modified);
        (self.found == Found::Map).then(|| self.map.read(map.bytes(), &Look { previous, written, is_log }))
    }
}
