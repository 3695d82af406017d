//! .NET.

use super::Runtime;
use crate::units::Pid;

pub struct Dotnet;

impl Runtime for Dotnet {
    fn files(&self) -> &'static [&'static str] {
        &["libcoreclr.so"]
    }

    fn remedy_for_no_map(&self, _: Pid) -> String {
        ".NET writes them there with DOTNET_PerfMapEnabled=1, unless DOTNET_PerfMapJitDumpPath names another folder"
            .into()
    }

    fn remedy_for_unlisted_code(&self, _: Pid) -> Option<String> {
        Some("precompiled code is listed only if DOTNET_ReadyToRun=0 has it compiled anew".into())
    }

    fn keeps_frame_pointers(&self) -> bool {
        true
    }

    /// It spells out the assembly, the signature and the tier: `int64 [app] Shop.Cart::Sum(int32)[OptimizedTier1]`.
    fn short_name(&self, entry: &str) -> Option<String> {
        let (before, method) = entry.strip_suffix(']')?.split_once('(')?.0.rsplit_once("::")?;
        let class = before.rsplit_once("] ")?.1.split(['[', '`']).next()?;
        Some(format!("{class}.{method}"))
    }
}
