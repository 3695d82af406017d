//! One process between two execs: its code, and what the kernel has been told about that.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use profiler_common::unwind_table::MAX_MAPPINGS;

use super::jobs::{Credentials, Origin, Snapshot};
use super::mapping::{Backing, Mapping, Mappings};
use crate::process::Region;
use crate::runtimes;
use crate::symbols::{Birth, RuntimeProcess};
use crate::units::{Nanos, Pid, VirtualAddress};

#[derive(Default)]
pub struct AddressSpace {
    id: u64,
    pid: Pid,
    is_live: bool,
    birth: Option<Birth>,
    pub mappings: Mappings,
    pub origin: Origin,
    pub has_jit_code: bool,
    /// Some of it could not be read because of a stall, so it is read anew when that has passed.
    pub has_stalled: bool,
    runtime: OnceCell<Arc<RuntimeProcess>>,
    pub loaded: LoadedMappings,
    /// How many threads have been introduced.
    pub threads: usize,
    /// The time of its exec or its fork, if that was seen.
    pub began: Option<Nanos>,
}

impl AddressSpace {
    /// `birth` is the time of its exec or its fork, if that was seen.
    pub fn new(id: u64, pid: Pid, is_live: bool, birth: Option<Nanos>) -> Self {
        let mut space = Self::default();
        (space.id, space.pid, space.is_live, space.began) = (id, pid, is_live, birth);
        space.birth = birth.map(|time| Birth { time: Some(time.0.into()), was_seen: true, parent: None });
        space
    }

    pub fn inherit_from(&mut self, parent: &Self) {
        (self.mappings, self.origin) = (parent.mappings.clone(), parent.origin.inherited());
        (self.has_jit_code, self.has_stalled) = (parent.has_jit_code, parent.has_stalled);
        if let Some(birth) = self.birth.as_mut().filter(|_| parent.has_jit_code) {
            birth.parent = Some(parent.runtime_process().clone());
        }
    }

    pub fn map(&mut self, mapping: Mapping) {
        // V8's interpreter runs without any.
        self.has_jit_code |= matches!(mapping.backing, Backing::Jit) || self.origin.engine.is_some();
        self.has_stalled |= matches!(&mapping.backing, Backing::Unopened(file) if file.has_stalled);
        self.mappings.insert(mapping);
    }

    pub fn snapshot(&self, time: Nanos) -> Snapshot {
        let (live_pid, runtime) =
            (self.is_live.then_some(self.pid), self.has_jit_code.then(|| self.runtime_process().clone()));
        Snapshot {
            id: self.id,
            live_pid,
            time,
            mappings: self.mappings.clone(),
            runtime,
            engine: self.origin.engine.clone(),
        }
    }

    /// None unless it has been needed.
    pub fn known_runtime_process(&self) -> Option<&Arc<RuntimeProcess>> {
        self.runtime.get()
    }

    pub fn runtime_process(&self) -> &Arc<RuntimeProcess> {
        let process = self.runtime.get_or_init(|| {
            let files = self.mappings.all().filter_map(|mapping| match &mapping.backing {
                Backing::Elf(info) => Some(info.binary().path()),
                _ => None,
            });
            let Credentials { own_pid, uid } =
                self.origin.credentials.unwrap_or_else(|| Credentials::like_bprofs(self.pid));
            Arc::new(RuntimeProcess {
                runtime: runtimes::detect(&files.collect::<Vec<_>>()),
                root: self.origin.root.clone().map(|(_, root)| root),
                pid: self.pid,
                own_pid,
                uid,
                is_live: self.is_live,
                birth: self.birth.clone().map(OnceLock::from).unwrap_or_default(),
                ..RuntimeProcess::default()
            })
        });
        if let Some(region) = &self.origin.jitdump {
            process.jitdump.get_or_init(|| Region::clone(region));
        }
        process
    }
}

impl Drop for AddressSpace {
    fn drop(&mut self) {
        self.runtime.get().into_iter().for_each(|process| process.has_ended.store(true, Ordering::Relaxed));
    }
}

/// The mappings that the kernel has for this process, which hold for one generation.
#[derive(Default)]
pub struct LoadedMappings {
    generation: u64,
    mappings: Vec<Mapping>,
    /// Addresses whose code was replaced without the kernel noticing.
    replaced: Vec<Range<VirtualAddress>>,
    /// The kernel has been made to end this generation.
    is_void: bool,
}

impl LoadedMappings {
    /// False if the kernel can be told nothing more under this generation.
    pub fn enter(&mut self, generation: u64) -> bool {
        if generation > self.generation {
            *self = Self { generation, ..Self::default() };
        }
        generation == self.generation && self.replaced.is_empty() && !self.is_void
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// False if that generation has been given up already.
    pub fn give_up(&mut self, generation: u64) -> bool {
        self.enter(generation) && !std::mem::replace(&mut self.is_void, true)
    }

    pub fn all(&self) -> &[Mapping] {
        &self.mappings
    }

    /// Adds the mapping that holds `pc`, unless there is one. False if there is no room for it.
    pub fn cover(&mut self, pc: VirtualAddress, mapping: &Mapping) -> bool {
        let is_covered = self.mappings.iter().any(|known| (known.start..known.end).contains(&pc));
        let has_room = self.mappings.len() < MAX_MAPPINGS;
        if !is_covered && has_room {
            self.mappings.push(mapping.clone());
        }
        is_covered || has_room
    }

    /// The kernel notices an unmapping by itself. This is the backstop, for code mapped straight over other code.
    pub fn is_contradicted_by(&mut self, new: &Mapping) -> bool {
        let is_contradicted = self.mappings.iter().any(|old| old.contradicts(new));
        if is_contradicted {
            self.replaced.push(new.start..new.end);
        }
        is_contradicted
    }

    /// Whether the kernel has stepped out of this frame by the rules of code that was no longer there.
    pub fn has_misled(&self, generation: u64, pc: VirtualAddress) -> bool {
        generation == self.generation && self.replaced.iter().any(|range| range.contains(&pc))
    }
}
