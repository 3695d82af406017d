//! .NET.

use super::Runtime;
use crate::units::Pid;

pub struct Dotnet;

impl Runtime for Dotnet {
    fn files(&self) -> &'static [&'static str] {
        &["libcoreclr.so"]
    }

    fn perf_map_remedy(&self, _: Pid) -> String {
        "set DOTNET_PerfMapEnabled=1".into()
    }
}
