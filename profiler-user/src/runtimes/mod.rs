//! The runtimes whose code is in no ELF file. All that bprof knows about one is in its folder. Those that make machine
//! code are behind `Runtime`; an interpreter's frames come from the kernel, as an `events::RuntimeStack`.

mod dotnet;
mod jvm;
mod node;
pub mod python;

use std::path::Path;

use crate::units::Pid;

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
