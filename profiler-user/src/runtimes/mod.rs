//! The runtimes whose code is in no ELF file. All that bprof knows about one is in its folder, behind `Runtime`.

mod dotnet;
mod jvm;
mod node;
mod python;

use std::path::Path;

use crate::units::Pid;

pub trait Runtime: Sync {
    /// How the names of its programs and libraries begin.
    fn files(&self) -> &'static [&'static str];

    /// What makes this process write a perf map.
    fn perf_map_remedy(&self, pid: Pid) -> String;

    /// The function's own name, if this entry of a perf map has the form that the runtime writes.
    fn short_name(&self, _entry: &str) -> Option<String> {
        None
    }
}

static ALL: [&dyn Runtime; 4] = [&jvm::Jvm, &node::Node, &python::Python, &dotnet::Dotnet];

/// The runtime of a process that has mapped these files.
pub fn detect(files: &[&Path]) -> Option<&'static dyn Runtime> {
    let names = || files.iter().filter_map(|path| path.file_name()?.to_str());
    ALL.into_iter().find(|runtime| names().any(|name| runtime.files().iter().any(|start| name.starts_with(start))))
}

/// By the entry's form alone, because a runtime can be embedded in a program of any name.
pub fn short_name(entry: &str) -> Option<String> {
    ALL.into_iter().find_map(|runtime| runtime.short_name(entry)).filter(|name| !name.is_empty())
}
