//! CPython. The kernel reads its frames; this finds it in a file, says how to read it, and makes sense of what was read.

mod layout;
mod lines;
mod objects;
mod symbols;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use profiler_common::arch::register;
use profiler_common::python::{Layout, Lesson, runs};

pub use self::layout::{KNOWN_VERSIONS, Version};
pub use self::lines::Lines;
use self::symbols::Symbols;
use crate::arch;
use crate::events::Code;
use crate::profile::CodeKind;
use crate::symbols::{Host, SourceFunction};
use crate::units::{ElfAddress, VirtualAddress};
use crate::unwind::UnwindInfo;

/// A program or a library that has CPython in it.
pub struct Interpreter {
    path: Arc<str>,
    /// None if it does not say.
    pub version: Option<Version>,
    /// None if its frames cannot be read.
    layout: Option<Layout>,
    runtime: ElfAddress,
    /// The C function that runs frames, and the parts that the compiler has split off it.
    eval: Vec<Range<u64>>,
}

/// Reads up to so many bytes of the process.
pub type Read<'a> = &'a dyn Fn(VirtualAddress, usize) -> Vec<u8>;

impl Interpreter {
    /// By its symbols, because the file can have any name.
    pub fn find(info: &UnwindInfo) -> Option<Self> {
        let binary = info.binary();
        let symbols = Symbols::of(binary)?;
        let runtime = symbols.runtime()?;
        let version = Version::of(binary, runtime, &symbols);
        let layout = version.and_then(|version| version.layout(binary.bytes_at(runtime)));
        let eval = symbols.find("_PyEval_EvalFrameDefault").map(|eval| with_cold_parts(info, eval)).unwrap_or_default();
        // Frames that leave no marker are placed by counting its calls.
        let layout = layout.filter(|layout| layout.runs != runs::OF_ONE || !eval.is_empty());
        Some(Self { path: binary.path().to_string_lossy().into(), version, layout, runtime: ElfAddress(runtime), eval })
    }

    /// `bias` is what the process adds to the file's addresses.
    pub fn lesson(&self, bias: u64) -> Option<Lesson> {
        Some(Lesson { runtime: self.runtime.0.wrapping_add(bias), layout: self.layout? })
    }

    /// A sentence for the profile, if its frames cannot be read.
    pub fn why_unread(&self) -> Option<String> {
        let file = self.path.rsplit('/').next().unwrap_or_default();
        let why = match self.version {
            _ if self.layout.is_some() => return None,
            Some(version) if version.is_known() => format!("is a build of {version} that bprof cannot read"),
            Some(version) => format!("is {version}, and bprof reads {KNOWN_VERSIONS}"),
            None => format!("is a Python that does not state its version, and bprof reads {KNOWN_VERSIONS}"),
        };
        Some(format!("{file} {why}, so only its native frames are shown."))
    }

    pub fn runs_frames_at(&self, address: ElfAddress) -> bool {
        self.eval.iter().any(|part| part.contains(&address.0))
    }

    /// Whether its frames say where on the C stack they belong.
    pub fn leaves_markers(&self) -> bool {
        self.layout.is_some_and(|layout| layout.runs != runs::OF_ONE)
    }

    /// None for code that the interpreter has made for its own use. A part that cannot be read stays empty.
    pub fn function(&self, code: &Code, read: Read) -> Option<(SourceFunction, Lines)> {
        let (layout, version) = self.layout.as_ref().zip(self.version)?;
        let [name, file] =
            [code.name, code.file].map(|it| objects::string(it, layout, version, read).unwrap_or_default());
        let table = objects::bytes(code.lines, layout, read);
        let lines = table.map(|table| Lines::parse(&table, code.first_line, version)).unwrap_or_default();
        // From 3.13, a frame of this name checks what a class's own `__init__` returns.
        let is_shim = name == "__init__" && file == name;
        (!is_shim).then(|| {
            let host = Host { path: self.path.clone(), runtime: version.to_string().into() };
            (SourceFunction { name, file, first_line: 0, kind: CodeKind::Python, host }, lines)
        })
    }
}

/// Whether the file is greenlet's, which gevent and eventlet run on.
pub fn switches_stacks(file: &Path) -> bool {
    file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"_greenlet."))
}

/// A cold part has no symbol in a stripped file. It is where a jump leads without leaving the function's frame.
fn with_cold_parts(info: &UnwindInfo, function: Range<u64>) -> Vec<Range<u64>> {
    /// Ten times the largest that has been seen.
    const MAX_BYTES: u64 = 1 << 20;
    const MAX_PARTS: usize = 16;
    let code = info.binary().bytes_at(function.start);
    let code = &code[..code.len().min((function.end - function.start).min(MAX_BYTES) as usize)];
    let mut parts = vec![function.clone()];
    for target in arch::code::jump_targets(code, function.start) {
        if parts.len() < MAX_PARTS
            && !parts.iter().any(|part| part.contains(&target))
            && let Some(part) = info.described_at(target)
            && let [(_, rule)] = info.rules_in(target..target.saturating_add(1))[..]
            && (rule.base != register::SP || rule.offset > 16)
        {
            parts.push(part);
        }
    }
    parts
}
