//! Perf's buffers on a running kernel.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use perf_event::{Builder, Clock, ReadFormat, SampleFlag, Sampler};

use super::Layout;

/// Asks for the records of forks, execs, exits and executable mappings, each with its time.
pub fn ask_for_changes<'a, 'b>(builder: &'a mut Builder<'b>) -> &'a mut Builder<'b> {
    builder.mmap(true).mmap2(true).comm(true).comm_exec(true).task(true);
    builder.sample(SampleFlag::TIME).sample_id_all(true).clockid(Clock::MONOTONIC)
}

pub fn layout_of(builder: &Builder) -> Layout {
    let attrs = builder.attrs();
    Layout {
        sample: SampleFlag::from_bits_retain(attrs.sample_type),
        read: ReadFormat::empty(),
        branches: 0,
        registers: attrs.sample_regs_user,
        has_trailer: true,
        has_build_ids: false,
    }
}

/// In one piece, with its header.
pub fn next_record(buffer: &mut Sampler) -> Option<Vec<u8>> {
    let record = buffer.next_record()?;
    let header = [&record.ty().to_le_bytes()[..], &record.misc().to_le_bytes(), &[0; 2]];
    Some([&header[..], record.data()].concat().concat())
}

pub fn wake_for_records(epoll: BorrowedFd, buffer: &Sampler) -> io::Result<()> {
    // SAFETY: `buffer` is open, and closing it takes it out of the epoll set.
    crate::sources::wake_for(epoll, unsafe { BorrowedFd::borrow_raw(buffer.as_raw_fd()) })
}
