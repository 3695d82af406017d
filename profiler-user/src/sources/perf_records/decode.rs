//! The one decoder of perf's records.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;

use super::layout::{Fields, Layout, Sample, kind, misc, split};
use crate::events::Comm;
use crate::process::{Change, ChangeKind, FileId, Region};
use crate::units::{FileOffset, Nanos, Pid, Tid, VirtualAddress};

pub enum Record<'a> {
    Sample(Sample<'a>),
    Mapped(Mapped),
    Forked {
        pid: Pid,
        tid: Tid,
        parent: Pid,
        parent_tid: Tid,
    },
    Exited {
        pid: Pid,
        tid: Tid,
    },
    Named {
        pid: Pid,
        tid: Tid,
        name: Comm,
        is_exec: bool,
    },
    /// So many records of any kind found no room in the buffer.
    Lost(u64),
    LostSamples(u64),
    /// The user's part of the chains of the samples that have this cookie.
    DeferredChain {
        cookie: u64,
        chain: &'a [u8],
    },
    Other,
}

/// An executable mapping.
pub struct Mapped {
    pub pid: Pid,
    pub region: Region,
    pub is_kernel: bool,
    /// Of the inode.
    pub generation: u64,
    pub build_id: Vec<u8>,
}

pub fn decode<'a>(record: &'a [u8], layout: &Layout) -> Result<Record<'a>> {
    let (kind, misc, mut fields) = split(record)?;
    Ok(match kind {
        kind::SAMPLE => Record::Sample(layout.sample(misc, fields)?),
        kind::MMAP | kind::MMAP2 if misc & misc::DATA == 0 => Record::Mapped(mapped(kind, misc, fields, layout)?),
        kind::FORK | kind::EXIT => {
            let (pid, parent) = (Pid(fields.u32()?), Pid(fields.u32()?));
            let (tid, parent_tid) = (Tid(fields.u32()?), Tid(fields.u32()?));
            if kind == kind::FORK {
                Record::Forked { pid, tid, parent, parent_tid }
            } else {
                Record::Exited { pid, tid }
            }
        }
        kind::COMM => {
            let (pid, tid) = (Pid(fields.u32()?), Tid(fields.u32()?));
            Record::Named { pid, tid, name: Comm::new(fields.text()), is_exec: misc & misc::EXEC != 0 }
        }
        kind::LOST => Record::Lost(fields.u64().and_then(|_id| fields.u64())?),
        kind::LOST_SAMPLES if misc & misc::FILTERED == 0 => Record::LostSamples(fields.u64()?),
        kind::DEFERRED_CHAIN => {
            let (cookie, length) = (fields.u64()?, fields.u64()?);
            Record::DeferredChain { cookie, chain: fields.words(length)? }
        }
        _ => Record::Other,
    })
}

fn mapped(kind: u32, misc: u16, mut fields: Fields, layout: &Layout) -> Result<Mapped> {
    let (pid, tid) = (Pid(fields.u32()?), Tid(fields.u32()?));
    let (start, length, offset) = (fields.u64()?, fields.u64()?, FileOffset(fields.u64()?));
    let (mut file, mut generation, mut build_id) = (FileId::None, 0, Vec::new());
    if kind == kind::MMAP2 {
        let mut file_id = Fields(fields.take(24)?);
        // Some kernels leave this flag from another tool's event in ours, with the device and the inode still there.
        if misc & misc::BUILD_ID != 0 && layout.has_build_ids {
            let size = file_id.take(4)?[0];
            build_id = file_id.take(size.into())?.into();
        } else if let (major, minor, inode @ 1..) = (file_id.u32()?, file_id.u32()?, file_id.u64()?) {
            (file, generation) = (FileId::Inode { device: rustix::fs::makedev(major, minor), inode }, file_id.u64()?);
        }
        let _protection_and_flags = fields.u64()?;
    }
    let (length, path) = (length.min(u64::MAX - start), OsStr::from_bytes(fields.text()).into());
    let region = Region { tid, start: VirtualAddress(start), length, offset, path, file, neighbours: Vec::new() };
    Ok(Mapped { pid, region, is_kernel: misc & misc::MODE != misc::USER, generation, build_id })
}

impl Record<'_> {
    /// What it means for its process's code.
    pub fn into_change(self, time: Nanos) -> Option<Change> {
        let (pid, kind) = match self {
            Self::Forked { pid, tid, parent, .. } if pid.leader() == tid => (pid, ChangeKind::Forked { parent }),
            Self::Exited { pid, tid } if pid.leader() == tid => (pid, ChangeKind::LeaderExited),
            Self::Named { pid, is_exec: true, .. } => (pid, ChangeKind::Executed),
            Self::Mapped(mapped) => (mapped.pid, ChangeKind::Mapped(mapped.region)),
            _ => return None,
        };
        // 0 is a process outside the reader's PID namespace.
        (pid != Pid(0)).then_some(Change { time, pid, kind })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_id_flag_that_was_not_asked_for_is_ignored() {
        let header = [kind::MMAP2, u32::from(misc::USER | misc::BUILD_ID), 7, 7];
        let fields: [u64; 7] = [0x1000, 0x2000, 0, 1 << 32 | 8, 77, 3, 5];
        let record = [bytemuck::bytes_of(&header), bytemuck::bytes_of(&fields), b"/bin/app\0"].concat();
        let layout = super::super::layout_of(&perf_event::Builder::new(perf_event::events::Software::DUMMY));
        let read = |layout: Layout| match decode(&record, &layout).unwrap() {
            Record::Mapped(mapped) => (mapped.region.file, mapped.build_id.len()),
            _ => panic!("it is a mapping"),
        };
        assert_eq!(read(layout), (FileId::Inode { device: rustix::fs::makedev(8, 1), inode: 77 }, 0));
        assert_eq!(read(Layout { has_build_ids: true, ..layout }), (FileId::None, 8));
    }
}
