//! Which CPython a file is, and where that one keeps things. Up to 3.12 the offsets are those of its headers. Later ones
//! describe themselves, in the table `_Py_DebugOffsets` at the start of `_PyRuntime`.

use std::fmt;

use profiler_common::python::{CODE_BYTES, FRAME_BYTES, Layout, runs};

use super::symbols::Symbols;
use crate::elf::u64_at;
use crate::process::Binary;

pub const KNOWN_VERSIONS: &str = "3.9 to 3.15";
const COOKIE: &[u8] = b"xdebugpy";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    pub major: u8,
    pub minor: u8,
    pub is_free_threaded: bool,
    /// An alpha or a beta, whose table can differ from the release's.
    is_early: bool,
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "Python {}.{}{}", self.major, self.minor, if self.is_free_threaded { "t" } else { "" })
    }
}

impl Version {
    pub const fn released(minor: u8) -> Self {
        Self { major: 3, minor, is_free_threaded: false, is_early: false }
    }

    pub(super) fn of(binary: &Binary, runtime: u64, symbols: &Symbols) -> Option<Self> {
        if let Some(table) = binary.bytes_at(runtime).strip_prefix(COOKIE) {
            return Some(Self { is_free_threaded: u64_at(table, 8)? != 0, ..Self::from_hex(u64_at(table, 0)?) });
        }
        if let Some(stated) = symbols.find("Py_Version") {
            return u64_at(binary.bytes_at(stated.start), 0).map(Self::from_hex);
        }
        // Each is a function that this version added. 3.11 added `Py_Version` too, but a linker may have dropped that.
        let added = [(11, "PyFrame_GetLasti"), (10, "PyIter_Send"), (9, "PyCMethod_New"), (8, "Py_BytesMain")];
        let (minor, _) = added.into_iter().find(|(_, function)| symbols.find(function).is_some())?;
        (minor < 11).then_some(Self::released(minor))
    }

    /// `PY_VERSION_HEX`.
    fn from_hex(hex: u64) -> Self {
        const CANDIDATE: u8 = 0xc0;
        let [major, minor, _, level] = (hex as u32).to_be_bytes();
        Self { major, minor, is_free_threaded: false, is_early: level < CANDIDATE }
    }

    pub(super) fn is_known(self) -> bool {
        self.major == 3 && (9..=15).contains(&self.minor)
    }

    /// `runtime` is `_PyRuntime` as the file has it.
    pub(super) fn layout(self, runtime: &[u8]) -> Option<Layout> {
        let layout = match self.minor {
            _ if !self.is_known() || self.is_early => return None,
            9 => V3_9,
            10 => Layout { frame_instruction: 96, ..V3_9 },
            11 => V3_11,
            12 => V3_12,
            _ => self.described(runtime.starts_with(COOKIE).then_some(runtime)?)?,
        };
        let Layout { frame_previous, frame_code, frame_instruction, frame_mark, frame_copy, .. } = layout;
        let last = [frame_previous, frame_code, frame_instruction, frame_mark, frame_copy].into_iter().max()?;
        let frame_bytes = last / 8 * 8 + 8;
        let in_code =
            [layout.object_type, layout.code_name, layout.code_file, layout.code_first_line, layout.code_version];
        let fits = frame_bytes as usize <= FRAME_BYTES
            && layout.code_lines as usize + 8 <= CODE_BYTES
            && in_code.iter().all(|offset| *offset < layout.code_lines);
        fits.then_some(Layout { frame_bytes, ..layout })
    }

    fn described(self, table: &[u8]) -> Option<Layout> {
        /// No structure of the interpreter is nearly as large.
        const MAX_OFFSET: u64 = 1 << 24;
        // Each entry's place in the table, in words, in 3.13, 3.14 and 3.15. 0 where there is none.
        let entry = |places: [usize; 3]| match places[usize::from(self.minor - 13)] {
            0 => Some(0),
            place => u64_at(table, 8 * place).filter(|offset| *offset < MAX_OFFSET).map(|offset| offset as u32),
        };
        let first_line = entry([39, 44, 52])?;
        Some(Layout {
            runtime_interpreters: entry([5, 5, 5])?,
            interpreter_next: entry([8, 8, 8])?,
            interpreter_threads: entry([9, 9, 9])?,
            interpreter_gil: entry([14, 15, 15])?,
            gil_holder: entry([18, 19, 19])?.checked_sub(entry([15, 16, 16])?)?,
            thread_next: entry([21, 24, 24])?,
            thread_frame: entry([23, 26, 26])?,
            thread_base_frame: entry([0, 0, 27])?,
            thread_id: entry([24, 27, 30])?,
            runs: runs::SHIMMED,
            frame_previous: entry([29, 32, 40])?,
            frame_code: entry([30, 33, 41])?,
            frame_instruction: entry([31, 34, 42])?,
            frame_mark: entry([33, 36, 44])?,
            frame_copy: entry([0, 38, 46])?,
            code_file: entry([35, 40, 48])?,
            code_name: entry([37, 42, 50])?,
            code_lines: entry([38, 43, 51])?,
            code_first_line: first_line,
            // The table leaves it out.
            code_version: first_line + (V3_12.code_version - V3_12.code_first_line),
            code_size: entry([43, 48, 56])?,
            code_copies: entry([0, 49, 57])?,
            object_type: entry([45, 51, 59])?,
            string_text: entry([70, 80, 92])?,
            ..NONE
        })
    }
}

const NONE: Layout = bytemuck::zeroed();

const V3_9: Layout = Layout {
    runtime_interpreters: 32,
    runtime_gil: 352,
    interpreter_threads: 8,
    gil_holder: 8,
    thread_next: 8,
    thread_id: 176,
    thread_frame: 24,
    runs: runs::OF_ONE,
    frame_previous: 24,
    frame_code: 32,
    frame_instruction: 104,
    code_size: 176,
    code_name: 112,
    code_file: 104,
    code_lines: 120,
    code_first_line: 40,
    object_type: 8,
    string_text: 48,
    ..NONE
};

const V3_11: Layout = Layout {
    runtime_interpreters: 40,
    runtime_gil: 360,
    interpreter_threads: 16,
    thread_id: 152,
    thread_cframe: 56,
    thread_frame: 8,
    runs: runs::FLAGGED,
    frame_previous: 48,
    frame_instruction: 56,
    frame_mark: 68,
    code_size: 184,
    code_name: 128,
    code_file: 112,
    code_lines: 136,
    code_first_line: 72,
    ..V3_9
};

const V3_12: Layout = Layout {
    runtime_gil: 0,
    interpreter_gil: 384,
    interpreter_threads: 72,
    thread_id: 136,
    thread_frame: 0,
    runs: runs::SHIMMED,
    frame_previous: 8,
    frame_code: 0,
    frame_mark: 70,
    code_size: 192,
    code_first_line: 68,
    code_version: 92,
    string_text: 40,
    ..V3_11
};
