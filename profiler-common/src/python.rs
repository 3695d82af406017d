//! What the kernel programs are taught about a process that runs CPython.

use bytemuck::{Pod, Zeroable};

/// The kernel reads no more than this of a frame, and of a code object.
pub const FRAME_BYTES: usize = 128;
pub const CODE_BYTES: usize = 256;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Lesson {
    /// The address of `_PyRuntime`.
    pub runtime: u64,
    pub layout: Layout,
}

/// Offsets in CPython's structures, each named by the structure that it is in. 0 stands for one that a version lacks,
/// where a comment allows that.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Layout {
    pub runtime_interpreters: u32,
    /// Up to 3.11. Later, each interpreter points to its GIL.
    pub runtime_gil: u32,
    pub interpreter_gil: u32,
    pub interpreter_next: u32,
    pub interpreter_threads: u32,
    pub gil_holder: u32,

    pub thread_next: u32,
    pub thread_id: u32,
    /// In 3.11 and 3.12, where `thread_frame` is an offset in the `_PyCFrame`.
    pub thread_cframe: u32,
    pub thread_frame: u32,
    /// From 3.15: the frame that a thread has when it runs no Python.
    pub thread_base_frame: u32,

    /// One of `runs`.
    pub runs: u32,
    /// As far as the last of the members below.
    pub frame_bytes: u32,
    pub frame_previous: u32,
    pub frame_code: u32,
    pub frame_instruction: u32,
    /// The byte that `runs` speaks of.
    pub frame_mark: u32,
    /// In free-threaded builds from 3.14, where each thread has its own copy of the bytecode.
    pub frame_copy: u32,
    pub code_copies: u32,

    /// Also what the type of code objects gives as their size. From 3.11, the bytecode begins there.
    pub code_size: u32,
    pub code_name: u32,
    pub code_file: u32,
    pub code_lines: u32,
    pub code_first_line: u32,
    /// From 3.12.
    pub code_version: u32,

    /// The length of a string follows the type of any object, and the size of a type's objects lies three words on.
    pub object_type: u32,
    /// Where the text of an ASCII string begins.
    pub string_text: u32,
    pub unused: u32,
}

/// How to tell where a run of frames ends: those that one call of the interpreter's C function runs.
pub mod runs {
    /// 3.9 and 3.10: each frame has a call of its own, and counts its instructions by a number, not by an address.
    pub const OF_ONE: u32 = 0;
    /// 3.11: the outermost frame has its mark set, and the call keeps a `_PyCFrame` on the C stack.
    pub const FLAGGED: u32 = 1;
    /// From 3.12: the call keeps an extra frame on the C stack, whose mark is `SHIM_OWNER` or more.
    pub const SHIMMED: u32 = 2;
    pub const SHIM_OWNER: u8 = 3;
}
