//! Reads the kernel's tables of system calls, and adds up the CPUs.

use std::collections::BTreeMap;

use anyhow::Result;
use aya::Ebpf;
use bytemuck::Zeroable;
use profiler_common::calls::{self, CallError, CallTotals};

use super::maps::{self, HashMap};
use crate::events::{Call, CallSummary, Event};
use crate::sources::Sink;

pub struct CallTables {
    totals: HashMap<u64, CallTotals>,
    errors: HashMap<CallError, u64>,
}

impl CallTables {
    pub fn new(object: &mut Ebpf, slots: u32) -> Result<Self> {
        let mut tables = Self { totals: maps::take(object, "CALLS")?, errors: maps::take(object, "ERRORS")? };
        for slot in 0..slots {
            tables.totals.insert(calls::row(calls::OTHER, slot), CallTotals::zeroed())?;
        }
        Ok(tables)
    }

    pub fn read(&self, sink: &mut dyn Sink) -> Result<()> {
        let mut summaries = BTreeMap::new();
        for entry in maps::entries(&self.totals) {
            let (row, part) = entry?;
            let call = Call(calls::call_of_row(row));
            let empty = || CallSummary { call, totals: bytemuck::zeroed_box(), errnos: BTreeMap::new() };
            summaries.entry(call).or_insert_with(empty).totals.add(&part);
            sink.pace();
        }
        for entry in maps::entries(&self.errors) {
            let (CallError { row, errno }, count) = entry?;
            if let Some(summary) = summaries.get_mut(&Call(calls::call_of_row(row))) {
                *summary.errnos.entry(errno).or_default() += count;
            }
            sink.pace();
        }
        summaries.into_values().for_each(|summary| sink.emit(Event::CallTotals(summary)));
        Ok(())
    }
}
