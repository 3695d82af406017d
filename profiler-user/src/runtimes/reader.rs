//! The interface of a runtime that keeps its frames on the thread's stack, and describes its code in its own memory.

use std::sync::Arc;

use profiler_common::arch::Registers;
use rustc_hash::FxHashSet;

use super::cache::Sight;
use super::memory::Memory;
use crate::profile::CodeKind;
use crate::symbols::{Host, SourceFunction, SourceLocation};
use crate::unwind::{JitLayout, StackReader};

/// The set of locations starts afresh at this size.
const MAX_LOCATIONS: usize = 500_000;

/// Such a runtime, as it is in a file.
pub trait Engine: Send + Sync {
    /// `bias` is what the process adds to the file's addresses.
    fn reader(&self, memory: Memory, bias: u64) -> Result<Box<dyn Reader>, Unread>;
}

/// Why a process's runtime is not read.
pub enum Unread {
    NotStarted,
    /// With a sentence for the profile.
    Unsupported(String),
}

/// Reads one process.
pub trait Reader: JitLayout {
    fn sight(&mut self) -> &mut Sight;

    /// What the frame was running, if the runtime knows. Of a frame that is in no copy, only `ip` is known.
    fn locate(&mut self, frame: &Frame, stack: &mut StackReader) -> Option<Arc<SourceLocation>>;

    /// The runtime's own name for the thread with this `pthread_t`.
    fn thread_name(&mut self, _thread_pointer: u64) -> Option<String> {
        None
    }
}

pub struct Frame<'a> {
    pub registers: &'a Registers,
    pub caller: Option<&'a Registers>,
    /// Or else it is in a file's code.
    pub is_jit: bool,
}

/// Each location once, so that a method has the same stacks in every tier.
#[derive(Default)]
pub struct Locations(FxHashSet<Arc<SourceLocation>>);

impl Locations {
    /// For a stub, or with an empty name for a function that could not be read.
    pub fn without_source(&mut self, name: &str, kind: CodeKind, host: &Host) -> Arc<SourceLocation> {
        let function =
            SourceFunction { name: name.into(), file: String::new(), first_line: 0, kind, host: host.clone() };
        self.intern(vec![(Arc::new(function), 0)], false)
    }

    pub fn intern(&mut self, lines: Vec<(Arc<SourceFunction>, u32)>, hides_inlined: bool) -> Arc<SourceLocation> {
        let location = SourceLocation { lines, hides_inlined };
        if let Some(known) = self.0.get(&location) {
            return known.clone();
        }
        if self.0.len() >= MAX_LOCATIONS {
            self.0.clear();
        }
        let location = Arc::new(location);
        self.0.insert(location.clone());
        location
    }
}
