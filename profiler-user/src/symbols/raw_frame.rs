//! A frame before it has a name: its kind, and what its address meant when it was recorded.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::process::{Binary, Root};
use crate::profile::Location;
use crate::runtimes::Runtime;
use crate::units::{ElfAddress, FileOffset, Pid, VirtualAddress};

/// An address always lies inside the instruction that was under way.
#[derive(Clone)]
pub enum RawFrame {
    Native(NativeFrame),
    /// None where the kernel hides its symbols.
    Kernel(Option<KernelSymbol>),
    /// Code that a runtime generated.
    Runtime {
        process: Arc<RuntimeProcess>,
        address: VirtualAddress,
    },
    /// A frame that has its final name, and so no longer holds a file or a process.
    Named(Location),
}

#[derive(Clone)]
pub enum NativeFrame {
    InBinary { binary: Arc<Binary>, address: ElfAddress },
    InUnopened { file: Arc<UnopenedFile>, offset: FileOffset },
    Unmapped,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KernelSymbol {
    pub name: String,
    /// None for the kernel's own code.
    pub module: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UnopenedFile {
    pub path: PathBuf,
    pub has_stalled: bool,
}

/// What it takes to find a process's `/tmp/perf-PID.map`, also after its exit.
#[derive(Default)]
pub struct RuntimeProcess {
    pub runtime: Option<&'static dyn Runtime>,
    pub root: Option<Arc<Root>>,
    pub pid: Pid,
    /// Its PID as it sees it itself.
    pub own_pid: u32,
    pub uid: u32,
    /// Once it is set, the map gets no more names.
    pub has_ended: AtomicBool,
}
