//! Gives raw frames their locations. A worker does all the reading, so a file that stalls costs only its own names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rustc_hash::FxHashMap;

use super::catalog::{Catalog, Frame};
use super::downloads::Ticket;
use super::open_files::{Found, OpenFiles};
use super::{JitSite, NativeFrame, Options, RawFrame, RuntimeProcess, SourceFunction, file_name, hex};
use crate::demangle::Name;
use crate::process::{Binary, BinaryId};
use crate::profile::{CodeKind, Function, Location, Profile};
use crate::workers::Worker;

/// How many files stay parsed for a live view.
const FILES_KEPT_OPEN: usize = 12;
/// A live view forgets a binary's names after this many calls without a frame in it.
const CALLS_REMEMBERED: u64 = 40;
/// For windows that stand alone: how many files stay parsed, for how many windows without a new address, and how many
/// names are remembered. A whole machine has more files in use than one program.
const FILES_OF_WINDOWS: usize = 32;
const WINDOWS_KEPT_OPEN: u64 = 3;
const MOST_FUNCTIONS: usize = 50_000;
const MOST_ADDRESSES: usize = 100_000;
/// The worker's answers hold each name in full, so it is asked for a part at a time.
const ADDRESSES_AT_ONCE: usize = 512;
/// A try can get stuck on a debug file or its folder, which the next one then leaves out.
const TRIES: usize = 4;

#[derive(Clone)]
pub struct Naming {
    pub location: Location,
    /// False if a later call may give a better name: after a download, or when a runtime has listed its code.
    pub is_final: bool,
}

pub struct Symbolizer {
    options: Arc<Options>,
    catalog: Catalog,
    worker: Worker<OpenFiles>,
    /// None unless the caller keeps coming back with the frames of new windows.
    known: Option<FxHashMap<(BinaryId, u64), Known>>,
    /// Whether each call is for a profile of its own.
    windows_stand_alone: bool,
    calls: u64,
    has_stalled: bool,
    notes: BTreeSet<String>,
    runtimes: BTreeSet<String>,
}

#[derive(Default)]
struct Known {
    locations: FxHashMap<u64, Location>,
    awaits: Option<Ticket>,
    last_call: u64,
    /// The last that had to read its file.
    last_read: u64,
}

/// Indexes into the frames, each with its address.
type Batch = Vec<(usize, u64)>;

impl Symbolizer {
    /// For one window. It waits for downloads, and holds one file at a time.
    pub fn new(options: Options) -> Self {
        let (options, worker) = (Arc::new(options), Worker::new("bprof-names"));
        Self {
            options,
            catalog: Catalog::default(),
            worker,
            known: None,
            windows_stand_alone: false,
            calls: 0,
            has_stalled: false,
            notes: BTreeSet::new(),
            runtimes: BTreeSet::new(),
        }
    }

    /// For one window after another. It remembers names, and downloads in the background.
    pub fn live(options: Options) -> Self {
        let debuginfod = options.debuginfod.map(|debuginfod| debuginfod.in_background());
        Self { known: Some(FxHashMap::default()), ..Self::new(Options { debuginfod, ..options }) }
    }

    /// The same where no profile holds more than one window, so that all may be forgotten.
    pub fn for_windows(options: Options) -> Self {
        Self { windows_stand_alone: true, ..Self::live(options) }
    }

    fn begin_window(&mut self) {
        (self.notes, self.runtimes, self.has_stalled) = Default::default();
        let addresses: usize = self.known.iter().flat_map(|known| known.values()).map(|it| it.locations.len()).sum();
        if self.catalog.functions.len() + self.catalog.modules.len() > MOST_FUNCTIONS || addresses > MOST_ADDRESSES {
            (self.catalog, self.known) = (Catalog::default(), Some(FxHashMap::default()));
        }
    }

    /// In the order of `frames`. The locations refer to the tables that `describe` gives.
    pub fn name(&mut self, frames: &[RawFrame]) -> Vec<Naming> {
        if self.windows_stand_alone {
            self.begin_window();
        }
        let blank = Naming { location: Location { address: 0, lines: Vec::new() }, is_final: true };
        let mut namings = vec![blank; frames.len()];
        let mut binaries: BTreeMap<_, (&Arc<Binary>, Batch)> = BTreeMap::new();
        let mut processes: BTreeMap<_, (&Arc<RuntimeProcess>, Vec<_>)> = BTreeMap::new();
        for (index, frame) in frames.iter().enumerate() {
            match frame {
                RawFrame::Native(NativeFrame::InBinary { binary, address }) => {
                    let key = (binary.id().0, binary.path());
                    binaries.entry(key).or_insert((binary, Vec::new())).1.push((index, address.0));
                }
                RawFrame::Runtime { process, site } => {
                    let key = (process.pid, Arc::as_ptr(process));
                    processes.entry(key).or_insert((process, Vec::new())).1.push((index, site));
                }
                RawFrame::Native(NativeFrame::InUnopened { file, offset }) => {
                    let (path, frame) = (file.path.to_string_lossy().into(), Frame::unnamed_in(&file.path, offset.0));
                    let gone = || {
                        format!("{} was gone, replaced or unreadable when bprof came to open it", file_name(&file.path))
                    };
                    let hint = if file.has_stalled { stall_hint(&file.path) } else { gone() };
                    namings[index].location = self.without_address(path, CodeKind::Native, frame, &hint);
                }
                RawFrame::Native(NativeFrame::Unmapped) => {
                    let (frame, hint) =
                        (Frame::unnamed("[unknown]"), "no code is known to have been mapped at some addresses");
                    namings[index].location = self.without_address("[unknown]".into(), CodeKind::Native, frame, hint);
                }
                RawFrame::Kernel(symbol) => {
                    let hint = "/proc/kallsyms hides the kernel's addresses, or is about another kernel";
                    let module = symbol.as_ref().and_then(|symbol| symbol.module.as_deref()).unwrap_or("kernel");
                    let frame = symbol.as_ref().map(|symbol| Frame::named(Name::of_symbol(&symbol.name)));
                    let frame = frame.unwrap_or_else(|| Frame::unnamed("[kernel]"));
                    namings[index].location =
                        self.without_address(format!("[{module}]"), CodeKind::Kernel, frame, hint);
                }
                RawFrame::Interpreted { function, line } => {
                    namings[index].location = self.in_source(&[(function.clone(), *line)]);
                }
                RawFrame::Described(location) => {
                    namings[index].location = self.in_source(&location.lines);
                    namings[index].location.address = if location.hides_inlined { Location::HIDES_INLINED } else { 0 };
                }
                RawFrame::Gap => {
                    let frame = Frame::named(Name::verbatim(Function::GAP));
                    namings[index].location = self.without_address(String::new(), CodeKind::Native, frame, "");
                }
                RawFrame::Named(location) => namings[index].location = location.clone(),
            }
        }
        self.calls += 1;
        binaries.into_values().for_each(|(binary, batch)| self.name_in_binary(binary, batch, &mut namings));
        processes.into_values().for_each(|(process, batch)| self.name_in_process(process, batch, &mut namings));
        self.forget_unused();
        namings
    }

    /// Sets the profile's modules and functions, and adds notes on what could not be read.
    pub fn describe(&self, profile: &mut Profile) {
        (profile.modules, profile.functions) = match self.windows_stand_alone {
            true => self.catalog.excerpt(&mut profile.locations),
            false => (self.catalog.modules.clone(), self.catalog.functions.clone()),
        };
        profile.runtimes = self.runtimes.iter().cloned().collect();
        self.options.note_failures(profile);
        self.options
            .debuginfod
            .iter()
            .filter(|_| self.windows_stand_alone)
            .for_each(super::Debuginfod::forget_failures);
        super::add_notes(profile, self.notes.iter().cloned());
        let note = "A file system stopped answering while names were read from it, so some may be missing.";
        profile.notes.extend(self.has_stalled.then(|| note.to_owned()));
    }

    fn without_address(&mut self, module: String, kind: CodeKind, frame: Frame, why_unnamed: &str) -> Location {
        let module = self.catalog.module(module, String::new(), kind);
        self.catalog.location(module, 0, vec![frame], || why_unnamed.into())
    }

    fn in_source(&mut self, lines: &[(Arc<SourceFunction>, u32)]) -> Location {
        let SourceFunction { kind, host, .. } = &*lines[0].0;
        if !self.runtimes.contains(&*host.runtime) {
            self.runtimes.insert(host.runtime.to_string());
        }
        let module = match kind {
            CodeKind::Jit => self.catalog.jit_module(""),
            _ => self.catalog.module(host.path.to_string(), String::new(), *kind),
        };
        let frames = lines.iter().map(|(function, line)| Frame::in_source(function, *line)).collect();
        let hint = || {
            "some functions were moved or swapped out, or their process had ended, before bprof could read their names"
                .into()
        };
        self.catalog.location(module, 0, frames, hint)
    }

    fn name_in_binary(&mut self, binary: &Arc<Binary>, mut batch: Batch, namings: &mut [Naming]) {
        let known = self.known.as_mut().and_then(|known| known.remove(&binary.module_key()));
        let mut known = known.filter(|known| !known.awaits.as_ref().is_some_and(Ticket::is_done)).unwrap_or_default();
        batch.retain(|(index, address)| {
            let Some(location) = known.locations.get(address) else { return true };
            namings[*index] = Naming { location: location.clone(), is_final: known.awaits.is_none() };
            false
        });
        let (path, build_id) = (binary.path(), hex(binary.build_id().unwrap_or_default()));
        let module = self.catalog.module(path.to_string_lossy().into(), build_id, CodeKind::Native);
        for part in batch.chunks(ADDRESSES_AT_ONCE) {
            let Some(Found { frames, why_unnamed, note, awaits }) = self.look_up(binary, part) else {
                for &(index, address) in part {
                    let frames = vec![Frame::unnamed_in(path, address)];
                    let location = self.catalog.location(module, address, frames, || stall_hint(path));
                    namings[index] = Naming { location, is_final: !binary.is_stalled() };
                }
                continue;
            };
            for (&(index, address), frames) in part.iter().zip(frames) {
                let location = self.catalog.location(module, address, frames, || why_unnamed.clone());
                known.locations.extend(self.known.as_ref().map(|_| (address, location.clone())));
                namings[index] = Naming { location, is_final: awaits.is_none() };
            }
            (known.awaits, known.last_read) = (known.awaits.or(awaits), self.calls);
            self.notes.extend(note);
        }
        if let Some(all) = &mut self.known {
            all.insert(binary.module_key(), Known { last_call: self.calls, ..known });
        }
    }

    fn look_up(&mut self, binary: &Arc<Binary>, batch: &[(usize, u64)]) -> Option<Found> {
        let most_open = match self.known {
            Some(_) if self.windows_stand_alone => FILES_OF_WINDOWS,
            Some(_) => FILES_KEPT_OPEN,
            None => 1,
        };
        (0..TRIES).take_while(|_| !binary.is_stalled()).find_map(|_| {
            let (binary, options) = (binary.clone(), self.options.clone());
            let addresses: Vec<u64> = batch.iter().map(|(_, address)| *address).collect();
            let found = self.worker.call(move |files| files.look_up(&binary, &addresses, &options, most_open));
            self.has_stalled |= found.is_err();
            found.ok()
        })
    }

    fn name_in_process(
        &mut self,
        process: &Arc<RuntimeProcess>,
        sites: Vec<(usize, &Arc<JitSite>)>,
        namings: &mut [Naming],
    ) {
        let (has_ended, shared) = (process.has_ended.load(Ordering::Relaxed), process.clone());
        let has_stalled = self.worker.call(move |_| shared.catch_up()).is_err();
        let mut caveat = None;
        for (index, site) in sites {
            let (frame, hint) = match process.name(site) {
                Ok(frame) => (frame, String::new()),
                Err(_) if has_stalled => (Frame::unnamed("[jit]"), stall_hint("the list of JIT code".as_ref())),
                Err(hint) => (Frame::unnamed("[jit]"), hint),
            };
            caveat = caveat.or_else(|| frame.named.then(|| process.caveat(site)).flatten());
            let (is_final, module) = (frame.named || has_ended, self.catalog.jit_module(&hint));
            namings[index] = Naming { location: self.catalog.location(module, 0, vec![frame], || hint), is_final };
        }
        self.notes.extend(caveat);
    }

    /// An open file keeps its file system busy.
    fn forget_unused(&mut self) {
        let mut kept = Vec::new();
        if let Some(known) = &mut self.known {
            known.retain(|_, known| known.last_call + CALLS_REMEMBERED > self.calls);
            let is_kept = |known: &Known| !self.windows_stand_alone || known.last_read + WINDOWS_KEPT_OPEN > self.calls;
            kept.extend(known.iter().filter(|(_, known)| is_kept(known)).map(|(key, _)| *key));
        }
        self.worker.tell(move |files| files.retain(&kept));
    }
}

fn stall_hint(path: &Path) -> String {
    format!("{} is on a file system that stopped answering: record again once it does", file_name(path))
}
