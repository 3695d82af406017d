//! Builds a profile from a file's contents, and holds it to the limits as it grows.

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::limits::{self, check};
use crate::profile::{
    CodeKind, Function, FunctionId, IdentityId, Line, Location, LocationId, Module, ModuleId, Profile, Sample, StackId,
    State, ThreadIdentity, Trace,
};

#[derive(Default)]
pub struct Importer {
    pub profile: Profile,
    identities: FxHashMap<(String, String, u32), IdentityId>,
    name_bytes: usize,
    frames: usize,
    /// The size of the file as it is stored, if that is packed.
    packed_bytes: Option<usize>,
    weight: u64,
    count: u64,
}

impl Importer {
    pub fn new(packed_bytes: Option<usize>) -> Self {
        Self { packed_bytes, ..Self::default() }
    }

    /// A copy of a name, charged to the budget: a file can refer to one long string a million times.
    pub fn name(&mut self, name: &str) -> Result<String> {
        self.name_bytes += name.len();
        check("bytes in one name", name.len(), limits::NAME_BYTES)?;
        check("bytes of names", self.name_bytes, limits::ALL_NAME_BYTES)?;
        Ok(name.into())
    }

    pub fn module(&mut self, path: &str, build_id: &str, kind: CodeKind) -> Result<ModuleId> {
        let module = Module { path: self.name(path)?, build_id: self.name(build_id)?, kind, unnamed_hint: None };
        push(&mut self.profile.modules, module, "modules").map(ModuleId)
    }

    pub fn function(
        &mut self,
        [name, full_name, file]: [&str; 3],
        module: ModuleId,
        named: bool,
    ) -> Result<FunctionId> {
        // Views copy the module's name into each of its frames.
        self.name_bytes += self.profile[module].path.len();
        let full_name = if full_name.is_empty() { name } else { full_name };
        let (name, full_name, file) = (self.name(name)?, self.name(full_name)?, self.name(file)?);
        push(&mut self.profile.functions, Function { name, full_name, file, module, named }, "functions")
            .map(FunctionId)
    }

    pub fn location(&mut self, address: u64, lines: Vec<Line>) -> Result<LocationId> {
        push(&mut self.profile.locations, Location { address, lines }, "locations").map(LocationId)
    }

    pub fn identity(&mut self, process: &str, thread: &str, tid: u32) -> Result<IdentityId> {
        let key = (self.name(process)?, self.name(thread)?, tid);
        if let Some(known) = self.identities.get(&key) {
            // The copies are not kept.
            self.name_bytes -= process.len() + thread.len();
            return Ok(*known);
        }
        let (process_name, thread_name, tid) = key.clone();
        let identity = ThreadIdentity {
            thread: self.identities.len() as u32,
            count: 1,
            pid: 0,
            tid,
            process_name,
            thread_name,
            is_goroutines: false,
            labels: None,
        };
        let id = IdentityId(push(&mut self.profile.identities, identity, "threads")?);
        self.identities.insert(key, id);
        Ok(id)
    }

    /// Counts a stack of this many frames, which some view will walk.
    pub fn charge(&mut self, frames: usize) -> Result<()> {
        self.frames += frames;
        check("frames in one stack", frames, limits::STACK_FRAMES)?;
        check("frames in all", self.frames, limits::ALL_FRAMES)
    }

    /// `locations` are outermost first.
    pub fn stack(&mut self, locations: &[LocationId]) -> Result<StackId> {
        self.charge(locations.iter().map(|location| self.profile[*location].lines.len()).sum())?;
        let most = limits::distinct_frames(self.packed_bytes.unwrap_or(usize::MAX));
        check("distinct frames for its size", self.profile.stacks.nodes().len(), most)?;
        Ok(self.profile.stacks.extend(StackId::EMPTY, locations.iter().copied()))
    }

    pub fn sample(&mut self, sample: Sample) -> Result<()> {
        let add = |sum: u64, more| sum.checked_add(more).filter(|sum| *sum <= limits::WEIGHT);
        (self.weight, self.count) = (add(self.weight, sample.weight).zip(add(self.count, sample.count)))
            .context("its values add up to more than 2^62")?;
        check("samples", self.profile.samples.len() + 1, limits::SAMPLES)?;
        self.profile.samples.push(sample);
        Ok(())
    }

    /// A stack of which nothing is known but its weight.
    pub fn running_sample(&mut self, identity: IdentityId, trace: Trace, weight: u64) -> Result<()> {
        self.sample(Sample::new(identity, trace, State::Running, weight, 1))
    }
}

fn push<T>(table: &mut Vec<T>, entry: T, what: &str) -> Result<u32> {
    check(what, table.len() + 1, limits::TABLE_ENTRIES)?;
    table.push(entry);
    Ok(table.len() as u32 - 1)
}
