//! perf's side-band records: the forks, execs, exits and executable mappings of the whole machine.
//!
//! A record wakes no one, which would cost a bystander more than its mapping does. The programs tell of a target's.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::BorrowedFd;

use perf_event::events::Software;
use perf_event::{Builder, Sampler};
use profiler_common::records::NewCode;
use rustix::process::{Resource, getrlimit};

use crate::events::Event;
use crate::process::Change;
use crate::sources::Sink;
use crate::sources::perf_records::{self, Layout, Record, decode};
use crate::units::Nanos;

/// Room for some 3,000 records. Up to 512 KiB a CPU, the kernel does not count it as locked memory.
const BUFFER_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct Sideband {
    buffer_bytes: usize,
    buffers: BTreeMap<u32, (Sampler, Layout)>,
    unsorted: Vec<Change>,
    /// Every change before this time has been passed on.
    pub read_until: Nanos,
    /// When a mapping that is under way will have been made.
    expected: Nanos,
}

impl Sideband {
    /// Other buffers take `other_bytes` in all, which have to fit under `ulimit -l` or else beside these.
    pub fn new(other_bytes: u64) -> Self {
        let may_lock = getrlimit(Resource::Memlock).current.is_none_or(|limit| limit >= other_bytes);
        Self { buffer_bytes: if may_lock { BUFFER_BYTES } else { BUFFER_BYTES / 2 }, ..Self::default() }
    }

    /// A buffer that is filling makes `epoll` ready.
    pub fn watch(&mut self, cpu: u32, epoll: BorrowedFd) -> io::Result<()> {
        let mut builder = Builder::new(Software::DUMMY);
        builder.any_pid().one_cpu(cpu as usize).enabled(true).wakeup_watermark(self.buffer_bytes / 8);
        let buffer = perf_records::ask_for_changes(&mut builder).build()?.sampled(self.buffer_bytes)?;
        perf_records::wake_for_records(epoll, &buffer)?;
        self.buffers.insert(cpu, (buffer, perf_records::layout_of(&builder)));
        Ok(())
    }

    pub fn hear_of(&mut self, new_code: &NewCode, sink: &mut dyn Sink) {
        let time = Nanos(new_code.time_ns);
        if new_code.more_may_follow != 0 {
            self.expected = self.expected.max(time + Nanos(NewCode::FOLLOWED_FOR_NS));
        }
        if time > self.read_until {
            self.read(sink);
        }
        sink.pace();
    }

    /// When to read again without being woken.
    pub fn alarm(&self) -> Option<Nanos> {
        (self.expected > self.read_until).then_some(self.expected)
    }

    pub fn read(&mut self, sink: &mut dyn Sink) {
        // A later record may depend on one that another CPU writes after its buffer has been read.
        let until = crate::process::now();
        for (buffer, layout) in self.buffers.values_mut() {
            while let Some(record) = perf_records::next_record(buffer) {
                let time = layout.time(&record);
                match decode(&record, layout) {
                    Ok(Record::Lost(_)) | Err(_) => {
                        self.unsorted.clear();
                        sink.emit(Event::ChangesLost);
                    }
                    Ok(record) => self.unsorted.extend(record.into_change(time)),
                }
                sink.pace();
                // A buffer that fills as fast as it is read must not keep us here.
                if time > until {
                    break;
                }
            }
        }
        self.unsorted.sort_by_key(|change| change.time);
        let due = self.unsorted.partition_point(|change| change.time <= until);
        self.unsorted.drain(..due).for_each(|change| sink.emit(Event::Change(change)));
        self.read_until = until;
    }

    /// False if a record from after `read_until` has been seen, and others may wait behind it.
    pub fn is_empty(&self) -> bool {
        self.unsorted.is_empty()
    }
}
