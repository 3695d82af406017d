//! perf's side-band records: the forks, execs, exits and executable mappings of the whole machine.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, Clock, SampleFlag, Sampler};
use rustix::event::epoll;

use super::monotonic_ns;
use super::perf_records::misc;
use crate::process::{Change, ChangeKind, FileId, Region};
use crate::recorder::Spaces;

/// Room for some 3,000 records. Up to 512 KiB a CPU, the kernel does not count it as locked memory.
const BUFFER_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct Sideband {
    buffers: BTreeMap<u32, Sampler>,
    unsorted: Vec<Change>,
    /// Every change before this time has been passed on.
    pub read_until_ns: u64,
}

#[derive(PartialEq)]
pub enum Heard {
    Nothing,
    OnlyStrangers,
    Targets,
}

impl Sideband {
    /// Each record makes `epoll` ready, so that a mapped file is opened while its process is still there.
    pub fn watch(&mut self, cpu: u32, epoll: BorrowedFd) -> io::Result<()> {
        let mut builder = Builder::new(Software::DUMMY);
        builder.any_pid().one_cpu(cpu as usize).enabled(true).wakeup_watermark(1);
        let buffer = ask_for_changes(&mut builder).build()?.sampled(BUFFER_BYTES)?;
        // SAFETY: `buffer` is open, and closing it takes it out of the epoll set.
        let descriptor = unsafe { BorrowedFd::borrow_raw(buffer.as_raw_fd()) };
        epoll::add(epoll, descriptor, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        self.buffers.insert(cpu, buffer);
        Ok(())
    }

    pub fn read(&mut self, spaces: &mut Spaces) -> Heard {
        let mut heard = Heard::Nothing;
        // A later record may depend on one that another CPU writes after its buffer has been read.
        let until = monotonic_ns();
        for buffer in self.buffers.values_mut() {
            while let Some(record) = buffer.next_record() {
                heard = Heard::OnlyStrangers;
                match record.parse_record() {
                    Ok(Record::Lost(_)) | Err(_) => {
                        self.unsorted.clear();
                        spaces.start_over();
                    }
                    Ok(parsed) => {
                        let time_ns = record.to_contiguous().last_chunk().map_or(0, |time| u64::from_ne_bytes(*time));
                        self.unsorted.extend(change(&parsed, record.misc(), time_ns));
                    }
                }
            }
        }
        self.unsorted.sort_by_key(|change| change.time_ns);
        let due = self.unsorted.partition_point(|change| change.time_ns <= until);
        for change in self.unsorted.drain(..due) {
            let pid = change.pid;
            spaces.observe(change);
            if spaces.follows(pid) {
                heard = Heard::Targets;
            }
        }
        self.read_until_ns = until;
        heard
    }
}

/// Each record ends with its time, unless more is asked for.
pub fn ask_for_changes<'a, 'b>(builder: &'a mut Builder<'b>) -> &'a mut Builder<'b> {
    builder.mmap(true).mmap2(true).comm(true).comm_exec(true).task(true);
    builder.sample(SampleFlag::TIME).sample_id_all(true).clockid(Clock::MONOTONIC)
}

fn change(record: &Record, misc: u16, time_ns: u64) -> Option<Change> {
    let (pid, kind) = match record {
        Record::Fork(fork) if fork.pid == fork.tid => (fork.pid, ChangeKind::Forked { parent: fork.ppid }),
        Record::Exit(exit) if exit.pid == exit.tid => (exit.pid, ChangeKind::LeaderExited),
        Record::Comm(comm) if misc & misc::EXEC != 0 => (comm.pid, ChangeKind::Executed),
        Record::Mmap2(map) => {
            let file = match map.ino()? {
                0 => FileId::None,
                inode => FileId::Inode { device: rustix::fs::makedev(map.maj()?, map.min()?), inode },
            };
            let path = map.filename_os().into();
            let region = Region { tid: map.tid, start: map.addr, length: map.len, offset: map.pgoff, path, file };
            (map.pid, ChangeKind::Mapped(region))
        }
        _ => return None,
    };
    // 0 is a process outside bprof's PID namespace.
    (pid != 0).then_some(Change { time_ns, pid, kind })
}
