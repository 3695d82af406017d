//! HotSpot. Its frames are on the thread's stack, and it describes its code and its own structures in its memory.

mod code_cache;
mod compiled;
mod frames;
mod interpreter;
mod methods;
mod numbers;
mod structs;
mod threads;

use std::ops::RangeInclusive;
use std::sync::Arc;

use object::{Object, ObjectSymbol};
use rustc_hash::FxHashMap;

use self::frames::Frames;
use self::structs::Structs;
use super::Runtime;
use super::memory::Memory;
use super::reader::{Engine, Reader, Unread};
use crate::elf::exported;
use crate::process::Binary;
use crate::symbols::Host;
use crate::units::Pid;

const KNOWN_VERSIONS: RangeInclusive<u32> = 8..=25;

/// A `libjvm.so`.
pub struct Library {
    path: Arc<str>,
    /// The addresses of the variables that describe its tables, by their names after `gHotSpotVM`.
    variables: FxHashMap<String, u64>,
}

impl Library {
    pub fn find(binary: &Binary) -> Option<Self> {
        let elf = binary.elf().filter(|elf| exported(elf, "gHotSpotVMStructs").is_some())?;
        let variables = elf
            .dynamic_symbols()
            .filter_map(|it| Some((it.name().ok()?.strip_prefix("gHotSpotVM")?.into(), it.address())));
        Some(Self { path: binary.path().to_string_lossy().into(), variables: variables.collect() })
    }
}

impl Engine for Library {
    fn reader(&self, memory: Memory, bias: u64) -> Result<Box<dyn Reader>, Unread> {
        let structs =
            Structs::read(memory, &|name| memory.get(*self.variables.get(name)?, bias)).ok_or(Unread::NotStarted)?;
        // The first stubs are made once the code cache is there.
        structs
            .value::<u64>("StubRoutines::_call_stub_return_address")
            .filter(|it| *it != 0)
            .ok_or(Unread::NotStarted)?;
        // Java 8's HotSpot had numbers of its own, and called itself 25.
        let version = match structs.value("Abstract_VM_Version::_vm_major_version").ok_or(Unread::NotStarted)? {
            25 if structs.get("CodeCache::_heap").is_some() => 8,
            version => version,
        };
        let host = Host { path: self.path.clone(), runtime: format!("Java {version}").into() };
        let frames = KNOWN_VERSIONS.contains(&version).then(|| Frames::new(structs, memory, host, version)).flatten();
        let (first, last) = KNOWN_VERSIONS.into_inner();
        let why = || {
            format!(
                "This JVM is Java {version}, and bprof reads HotSpot {first} to {last}, so its methods are not named."
            )
        };
        Ok(Box::new(frames.ok_or_else(|| Unread::Unsupported(why()))?))
    }
}

/// For a JVM that cannot be read, and so is known only by its perf map.
pub struct Jvm;

impl Runtime for Jvm {
    fn files(&self) -> &'static [&'static str] {
        &["libjvm.so"]
    }

    fn remedy_for_no_map(&self, pid: Pid) -> String {
        format!(
            "run `jcmd {pid} Compiler.perfmap` before the recording ends, or start java with \
             -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:+PreserveFramePointer"
        )
    }

    fn remedy_for_unlisted_code(&self, _: Pid) -> Option<String> {
        Some("it has only the code that the JVM held when it was written".into())
    }

    fn lists_all_at_once(&self) -> bool {
        true
    }

    /// It spells out the signature: `long Spin.leaf(int)`.
    fn short_name(&self, entry: &str) -> Option<String> {
        let (result, method) = entry.strip_suffix(')')?.split_once('(')?.0.split_once(' ')?;
        (!result.contains(':') && method.contains('.') && !method.contains(' ')).then(|| method.into())
    }
}
