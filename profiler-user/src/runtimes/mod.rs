//! Language runtimes. All that bprof knows about one is in its folder.
//!
//! The JVM and V8 are each an `Engine`, whose `Reader` makes sense of a copied stack. CPython's frames come from the kernel,
//! and Go's goroutines from a census.

mod cache;
mod dotnet;
pub mod go;
mod jvm;
mod memory;
mod node;
pub mod python;
mod reader;

use std::path::Path;
use std::sync::Arc;

pub use self::cache::TRUST;
pub use self::memory::Memory;
pub use self::reader::{Engine, Frame, Reader, Unread};
use crate::process::Binary;
use crate::units::Pid;

/// By its symbols, because the file can have any name.
pub fn find_engine(binary: &Binary) -> Option<Arc<dyn Engine>> {
    match jvm::Library::find(binary) {
        Some(library) => Some(Arc::new(library)),
        None => Some(Arc::new(node::V8::find(binary)?)),
    }
}

/// What there is to know about JIT code that only a perf map names.
pub trait Runtime: Sync {
    /// The names of its programs and libraries, without a version after a dot.
    fn files(&self) -> &'static [&'static str];

    /// What makes this process write a perf map.
    fn remedy_for_no_map(&self, pid: Pid) -> String;

    /// For code that its map leaves out.
    fn remedy_for_unlisted_code(&self, _pid: Pid) -> Option<String> {
        None
    }

    /// Whether it writes its whole map when it is asked to, and not each entry as the code is made.
    fn lists_all_at_once(&self) -> bool {
        false
    }

    /// Whether all its JIT code that calls keeps a frame pointer.
    fn keeps_frame_pointers(&self) -> bool {
        false
    }

    /// The function's own name, if this entry of a perf map has the form that the runtime writes.
    fn short_name(&self, _entry: &str) -> Option<String> {
        None
    }
}

static ALL: [&dyn Runtime; 3] = [&jvm::Jvm, &node::Node, &dotnet::Dotnet];

/// The runtime of a process that has mapped these files.
pub fn detect(files: &[&Path]) -> Option<&'static dyn Runtime> {
    let names = || files.iter().filter_map(|path| path.file_name()?.to_str());
    let is_named =
        |name: &str, own: &str| name.strip_prefix(own).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    ALL.into_iter().find(|runtime| names().any(|name| runtime.files().iter().any(|own| is_named(name, own))))
}

/// By the entry's form alone, because a runtime can be embedded in a program of any name.
pub fn short_name(entry: &str) -> Option<String> {
    ALL.into_iter().find_map(|runtime| runtime.short_name(entry)).filter(|name| !name.is_empty())
}
