//! Reads what is new in a process's perf map and its jitdump, if they are its own.

use std::path::PathBuf;
use std::time::SystemTime;

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

use super::jitdump::{self, Jitdump};
use super::listing::Entry;
use super::perf_map::{Look, PerfMap};
use super::{Birth, RuntimeProcess};
use crate::process::now;
use crate::process::{self, Binary, FileId};
use crate::units::Nanos;

const MAX_MAP_BYTES: usize = 1 << 30;
const LOWEST_RANDOM_ADDRESS: u64 = 1 << 36;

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

fn nanoseconds(time: Timespec) -> i128 {
    i128::from(time.tv_sec) * 1_000_000_000 + i128::from(time.tv_nsec)
}

impl Files {
    /// The new entries of the jitdump, and those of the perf map.
    pub fn read(&mut self, process: &RuntimeProcess, birth: &Birth) -> [Vec<Entry>; 2] {
        let previous = std::mem::replace(&mut self.last_look, now());
        [self.read_dump(process, birth, previous), self.read_map(process, birth.time, previous)]
            .map(Option::unwrap_or_default)
    }

    fn read_dump(&mut self, process: &RuntimeProcess, birth: &Birth, previous: Nanos) -> Option<Vec<Entry>> {
        let region = process.jitdump.get()?;
        let dump = process::open_mapped(region, &region.path, process.root.as_ref())?;
        // A child inherits the mapping, and its parent goes on writing to the file.
        if let Some(parent) =
            birth.parent.as_ref().filter(|_| jitdump::writer(dump.bytes()).is_some_and(|pid| pid != process.own_pid))
        {
            parent.jitdump.get_or_init(|| region.clone());
            return None;
        }
        if self.found == Found::Nothing {
            self.found = Found::Dump;
        }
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
        let (map, metadata) = process.root.as_ref()?.read_with(&path, |file| {
            let (copy, map) = (file.try_clone().ok()?, Binary::new(file, path.clone(), None).ok()?);
            // After the length is known, so that all of that had been written by then.
            Some((map, copy.metadata().ok()?))
        })?;
        let monotonic = |time: std::io::Result<SystemTime>| {
            let since_epoch = time.ok()?.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as i128;
            Some(since_epoch - nanoseconds(clock_gettime(ClockId::Realtime)) + i128::from(now().0))
        };
        let modified = monotonic(metadata.modified())?;
        // A file's time lags by up to a tick of the kernel's, and by more on a CPU that has just been idle.
        let lag = 2 * nanoseconds(clock_getres(ClockId::RealtimeCoarse));
        let precedes_process = |time: i128| process.is_live && began.is_some_and(|began| time + lag < began);
        // The runtimes that bprof knows empty an old file. Others may append to it.
        let may_start_stale = self.map.is_unread()
            && process.runtime.is_none()
            && monotonic(metadata.created()).is_some_and(precedes_process);
        self.found = match () {
            // Anyone can create a file of that name in `/tmp`.
            () if ![0, process.uid].contains(&map.owner()) => Found::MapOfAnotherUser,
            () if map.bytes().len() > MAX_MAP_BYTES => Found::MapTooLarge,
            () if precedes_process(modified) => Found::MapOfAnEarlierProcess,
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
        let mut entries =
            (self.found == Found::Map).then(|| self.map.read(map.bytes(), &Look { previous, written, is_log }))?;
        // Only the last line is then sure to be this process's. But at a random address, an old one meets no code.
        let last = entries.pop();
        entries.retain(|entry| !may_start_stale || entry.addresses.start >= LOWEST_RANDOM_ADDRESS);
        entries.extend(last);
        Some(entries)
    }
}
