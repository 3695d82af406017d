//! Asks the kernel for the names of its own addresses.

use std::ffi::CStr;

use aya::programs::{RawTracePoint, RawTracePointRunOptions, TestRun};
use profiler_common::records::KernelName;

use super::load::Programs;
use super::maps::Array;
use crate::events::KernelNames;
use crate::symbols::KernelSymbol;
use crate::units::VirtualAddress;

pub struct Namer {
    pub programs: Programs,
    pub answer: Array<KernelName>,
}

impl KernelNames for Namer {
    fn symbol_at(&mut self, address: VirtualAddress) -> Option<KernelSymbol> {
        let object = self.programs.lock();
        let program: &RawTracePoint = object.program("name_address")?.try_into().ok()?;
        let mut options = RawTracePointRunOptions::default();
        options.args[0] = address.0;
        program.test_run(options).ok()?;
        let answer = self.answer.get(0).ok()?;
        let text = CStr::from_bytes_until_nul(&answer).ok()?.to_str().ok().filter(|text| !text.starts_with("0x"))?;
        let (name, module) =
            text.split_once(" [").map_or((text, None), |(name, module)| (name, module.strip_suffix(']')));
        Some(KernelSymbol { name: name.to_owned(), module: module.map(str::to_owned) })
    }
}
