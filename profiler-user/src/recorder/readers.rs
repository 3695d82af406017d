//! The readers of the JVMs and V8s that are being profiled, one for each process. They run on a worker.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use profiler_common::arch::Registers;
use rustc_hash::FxHashMap;

use super::jobs::Snapshot;
use crate::process;
use crate::runtimes::{Frame, Memory, Reader};
use crate::symbols::{RuntimeProcess, SourceLocation};
use crate::units::Nanos;
use crate::unwind::{AddressSpace, Code, StackCopy, StackReader, Unwound};

/// Between two tries to read a runtime that has yet to start.
const PAUSE: Nanos = Nanos::from_millis(5);

#[derive(Default)]
pub struct Readers(FxHashMap<u64, Entry>);

struct Entry {
    process: Weak<RuntimeProcess>,
    /// As `Engine::reader` gives it.
    reader: Result<Box<dyn Reader>, String>,
    tried: Nanos,
}

impl Readers {
    /// The error is a sentence for the profile, or is empty.
    pub fn of(&mut self, space: &Snapshot) -> Result<&mut (dyn Reader + 'static), &str> {
        let (Some(process), Some((engine, bias)), Some(pid)) = (&space.runtime, &space.engine, space.live_pid) else {
            return Err("");
        };
        let new = || Entry { process: Arc::downgrade(process), reader: Err(String::new()), tried: Nanos(0) };
        let entry = self.0.entry(space.id).or_insert_with(new);
        if entry.reader.as_ref().is_err_and(String::is_empty) && space.time > entry.tried + PAUSE {
            (entry.reader, entry.tried) = (engine.reader(Memory(pid), *bias), process::now());
        }
        let reader = entry.reader.as_mut().map_err(|why| why.as_str())?;
        process.is_read.store(true, Relaxed);
        reader.sight().time = space.time;
        Ok(&mut **reader)
    }

    pub fn release_unused(&mut self) {
        self.0.retain(|_, entry| entry.process.upgrade().is_some_and(|it| !it.has_ended.load(Relaxed)));
    }
}

/// For each frame. The first `from_source` are in no copy.
pub fn locate(
    reader: &mut dyn Reader,
    unwound: &Unwound,
    from_source: usize,
    copy: &StackCopy,
    space: &Snapshot,
) -> Vec<Option<Arc<SourceLocation>>> {
    let stack = &mut StackReader::new(copy);
    let location = |(index, pc): (usize, &crate::units::VirtualAddress)| {
        let in_copy = |index: usize| unwound.registers.get(index.checked_sub(from_source)?);
        let after_call = u32::from(index > 0);
        let bare = Registers { ip: pc.0.wrapping_add(after_call.into()), after_call, ..bytemuck::Zeroable::zeroed() };
        let is_jit = match space.code_at(*pc) {
            Code::Jit => true,
            Code::File { info, address } if info.is_v8_routine(address) => false,
            _ => return None,
        };
        reader.locate(&Frame { registers: in_copy(index).unwrap_or(&bare), caller: in_copy(index + 1), is_jit }, stack)
    };
    unwound.frames.iter().enumerate().map(location).collect()
}
