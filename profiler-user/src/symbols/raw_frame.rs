//! A frame before it has a name: its kind, and what its address meant when it was recorded.

use std::path::PathBuf;
use std::sync::Arc;

use super::{JitSite, RuntimeProcess};
use crate::process::Binary;
use crate::profile::{CodeKind, Location};
use crate::units::{ElfAddress, FileOffset};

/// An address always lies inside the instruction that was under way.
#[derive(Clone)]
pub enum RawFrame {
    Native(NativeFrame),
    /// None where the kernel hides its symbols.
    Kernel(Option<KernelSymbol>),
    /// Code that a runtime generated.
    Runtime {
        process: Arc<RuntimeProcess>,
        site: Arc<JitSite>,
    },
    /// A frame that an interpreter keeps for itself. The line is 0 if it is not known.
    Interpreted {
        function: Arc<SourceFunction>,
        line: u32,
    },
    /// A frame on the thread's stack that its runtime has described.
    Described(Arc<SourceLocation>),
    /// In the place of frames that are missing in the middle of a stack.
    Gap,
    /// A frame that has its final name, and so no longer holds a file or a process.
    Named(Location),
}

#[derive(Clone)]
pub enum NativeFrame {
    InBinary { binary: Arc<Binary>, address: ElfAddress },
    InUnopened { file: Arc<UnopenedFile>, offset: FileOffset },
    Unmapped,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct SourceFunction {
    /// These two are empty if they could not be read.
    pub name: String,
    pub file: String,
    /// 0 unless it is a part of the name, as in JavaScript.
    pub first_line: u32,
    /// `Jit` for a runtime's own stub.
    pub kind: CodeKind,
    pub host: Host,
}

/// The file that runs a function.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Host {
    pub path: Arc<str>,
    /// What it is: "Python 3.12".
    pub runtime: Arc<str>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct SourceLocation {
    /// The real function, then those inlined into it, each with its line or 0. Never empty.
    pub lines: Vec<(Arc<SourceFunction>, u32)>,
    /// The runtime does not say what is inlined here.
    pub hides_inlined: bool,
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
