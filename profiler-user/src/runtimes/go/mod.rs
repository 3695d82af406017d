//! Go. A goroutine's wait never reaches the kernel, so the goroutines are read from outside, again and again.

mod census;
mod stacks;

use std::sync::Arc;

pub use self::census::{Census, Tally};
pub use self::stacks::Wait;
use crate::arch;
use crate::process::Binary;

const KNOWN_VERSIONS: std::ops::RangeInclusive<u32> = 19..=26;

/// A file with Go's runtime in it, as a process has mapped it.
#[derive(Clone)]
pub struct Program {
    pub binary: Arc<Binary>,
    /// What the process adds to the file's addresses.
    pub bias: u64,
}

/// Where the runtime keeps its goroutines.
#[derive(Clone, Copy)]
struct Layout {
    /// The address of the slice of them all, `allgs`.
    list: u64,
    /// The offset of `atomicstatus` in each.
    status: u64,
    /// And of the link register, among those that it has saved.
    link: u64,
}

impl Program {
    /// The error is a sentence for the profile.
    fn layout(&self) -> Result<Layout, String> {
        let file = self.binary.path().file_name().unwrap_or_default().to_string_lossy();
        let unread = |why: &str| format!("{file} {why}, so the waits of its goroutines are not seen.");
        let (first, last) = KNOWN_VERSIONS.into_inner();
        let version = match self.binary.go().and_then(|table| table.version) {
            Some(version) if KNOWN_VERSIONS.contains(&version) => version,
            Some(version) => return Err(unread(&format!("is Go 1.{version}, and bprof reads 1.{first} to 1.{last}"))),
            None => return Err(unread("does not state its version of Go")),
        };
        let list = self.list().ok_or_else(|| unread("lacks the names of Go's runtime"))?;
        // 1.23 added `syscallbp`, and 1.25 took `ret` out of the saved registers.
        let (status, link) = (if matches!(version, 23 | 24) { 152 } else { 144 }, if version < 25 { 96 } else { 88 });
        Ok(Layout { list: list.wrapping_add(self.bias), status, link })
    }

    /// A stripped program has no names for its variables, but the function that adds to the list has one.
    fn list(&self) -> Option<u64> {
        let mut functions = self.binary.go()?.functions_in(self.binary.bytes(), 0..u64::MAX);
        let addresses = functions.find(|function| function.name() == b"runtime.allgadd")?.addresses;
        let code = self
            .binary
            .bytes_at(addresses.start)
            .get(..addresses.end.saturating_sub(addresses.start).min(4096) as usize)?;
        let read = arch::code::words_read(code, addresses.start);
        read.iter().copied().find(|slice| [8, 16].iter().all(|offset| read.contains(&slice.wrapping_add(*offset))))
    }
}
