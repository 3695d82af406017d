//! Node, and other programs that embed V8. Its frames are on the thread's stack, and lead to objects in its heap.

mod code;
mod frames;
mod functions;
mod heap;
mod layout;
mod maglev;
mod optimised;
mod owners;
mod positions;

use std::sync::Arc;

use self::frames::Frames;
use self::layout::{KNOWN_VERSIONS, Layout};
use super::Runtime;
use super::memory::Memory;
use super::reader::{Engine, Reader, Unread};
use crate::process::Binary;
use crate::symbols::Host;
use crate::units::Pid;

/// A program or a library that has V8 in it.
pub struct V8 {
    path: Arc<str>,
    version: [u32; 2],
    /// None if it cannot be read.
    layout: Option<Layout>,
}

impl V8 {
    pub fn find(binary: &Binary) -> Option<Self> {
        let elf = binary.elf()?;
        let version = layout::version(binary, &elf)?;
        Some(Self {
            path: binary.path().to_string_lossy().into(),
            version,
            layout: Layout::read(binary, &elf, version),
        })
    }
}

impl Engine for V8 {
    fn reader(&self, memory: Memory, _: u64) -> Result<Box<dyn Reader>, Unread> {
        let (file, [major, minor]) = (self.path.rsplit('/').next().unwrap_or_default(), self.version);
        let why = || {
            format!(
                "{file} has V8 {major}.{minor}, and bprof reads that of {KNOWN_VERSIONS} unless it compresses its pointers, so \
                 its JavaScript is not named."
            )
        };
        let layout = self.layout.ok_or_else(|| Unread::Unsupported(why()))?;
        let host = Host { path: self.path.clone(), runtime: format!("Node {}", layout.node).into() };
        Ok(Box::new(Frames::new(memory, layout, host)))
    }
}

/// For a V8 that cannot be read, and so is known only by its perf map.
pub struct Node;

impl Runtime for Node {
    fn files(&self) -> &'static [&'static str] {
        &["node", "nodejs", "libnode.so"]
    }

    fn remedy_for_no_map(&self, _: Pid) -> String {
        "start node with --perf-basic-prof --interpreted-frames-native-stack".into()
    }

    fn keeps_frame_pointers(&self) -> bool {
        true
    }

    /// It marks the tier that compiled a function: `JS:*hot /app/a.js:1:13`.
    fn short_name(&self, entry: &str) -> Option<String> {
        let name = ["JS:", "LazyCompile:", "Function:"].iter().find_map(|kind| entry.strip_prefix(kind))?;
        let name = name.trim_start_matches(['~', '^', '+', '*', '\'']);
        Some(if name.starts_with(' ') { format!("(anonymous){name}") } else { name.into() })
    }
}
