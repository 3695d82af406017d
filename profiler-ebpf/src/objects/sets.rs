//! Which of the files of a `poll`, a `select`, an `epoll` or an io_uring a wait is for: the socket that has ended it, or
//! else the one that says most about it.

use profiler_common::calls::subject;
use profiler_common::fields::Field;
use profiler_common::records::object;

use super::draft::Draft;
use super::{files, sockets};
use crate::helpers::{self, Flow, read_kernel, repeat};
use crate::task::{self, Pointer};

/// A page of entries holds fewer, and a ring's table is walked for this many steps.
const MAX_ENTRIES: usize = 512;
const POLLIN: u32 = 1;
const POLLOUT: u32 = 4;
/// No event of the kernel's: the file is known to have ended the wait.
const IS_READY: u32 = 1 << 26;
/// How far up its kernel stack a sleeper's `poll_wqueues` can lie.
const STACK_WORDS: usize = 192;

/// The later, the more a file says about the wait.
#[derive(Clone, Copy)]
enum Rank {
    QuietPeer = 1,
    Other,
    Serving,
    ReadyPipe,
    Full,
    ReplyDue,
    ReadySocket,
    Reply,
}

/// `Draft::file` is the call's first argument before, and the chosen file after. It looks at `most` files.
#[inline(always)]
pub fn choose(index: u64, draft: &mut Draft, subject: u8, most: u64) {
    let set = Pointer(draft.file).read(Field::FileData);
    (draft.file, draft.rank) = (0, 0);
    match subject {
        subject::POLL => search_poll(index, most),
        subject::EPOLL => search_epoll(index, set, most),
        _ => {
            search_ring(index, set, Pointer(set).read(Field::RingLockedBuckets));
            search_ring(index, set, Pointer(set).read(Field::RingBuckets))
        }
    };
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn consider_file(index: u64, file: u64, events: u32) -> u32 {
    let (Some(draft), file) = (Draft::at(index), Pointer(file)) else { return 0 };
    let (is_ready, is_output) = (events & IS_READY != 0, events & (POLLIN | POLLOUT) == POLLOUT);
    let rank = match file.file_type() {
        files::SOCKET => {
            let sock = sockets::sock_of(file);
            match (sockets::kind_of_socket(sock.0), is_ready || sockets::has_input(sock)) {
                (object::PEER, true) => Rank::Reply,
                (_, true) => Rank::ReadySocket,
                (object::PEER, false) if sockets::awaits_reply(sock) => Rank::ReplyDue,
                _ if is_output => Rank::Full,
                (object::PEER, false) => Rank::QuietPeer,
                (object::CLIENT | object::LISTENER, false) => Rank::Serving,
                _ => Rank::Other,
            }
        }
        files::FIFO if is_output => Rank::Full,
        files::FIFO => {
            let pipe = file.follow(Field::FileData);
            let has_input = pipe.read::<u16>(Field::PipeHead) != pipe.read::<u16>(Field::PipeTail);
            if is_ready || has_input { Rank::ReadyPipe } else { Rank::Other }
        }
        _ => Rank::Other,
    };
    if rank as u64 > draft.rank && !file.is_null() {
        (draft.file, draft.rank, draft.record.is_output) = (file.0, rank as u64, is_output.into());
    }
    0
}

/// `poll` and `select` keep their files in a `poll_wqueues` on the kernel stack. It names its task, and its first entry
/// points back at it.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn search_poll(index: u64, most: u64) -> u32 {
    let Some(draft) = Draft::at(index) else { return 0 };
    (draft.place, draft.poll_table) = (Pointer(draft.task).read(Field::KernelStackPointer), 0);
    let walk = &mut *draft;
    repeat(STACK_WORDS, move |_| {
        walk.place += 8;
        let table = Pointer(walk.place).container(Field::PollingTask);
        if read_kernel::<u64>(walk.place) != walk.task
            || Pointer(table.address_of(Field::PollEntries)).follow(Field::PollOwner) != table
        {
            return Flow::Continue;
        }
        walk.poll_table = table.0;
        Flow::Break
    });
    let table = Pointer(draft.poll_table);
    consider_entries(index, table.address_of(Field::PollEntries), table.read::<u32>(Field::PollCount).into());
    // Of the further ones, the last page.
    let page = table.follow(Field::PollPage);
    let first = page.address_of(Field::PollPageEntries);
    let count = page.read::<u64>(Field::PollPageEnd).saturating_sub(first) / task::bytes(Field::PollEntrySize).max(1);
    consider_entries(index, first, count.min(most))
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn consider_entries(index: u64, first: u64, count: u64) -> u32 {
    repeat((count as usize).min(MAX_ENTRIES), move |number| {
        let entry = Pointer(first + number as u64 * task::bytes(Field::PollEntrySize));
        consider_file(index, entry.read(Field::PollFile), entry.read(Field::PollEvents));
        Flow::Continue
    });
    0
}

/// `ep_poll_callback` puts an item on the ready list before it wakes the waiter.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn search_epoll(index: u64, set: u64, most: u64) -> u32 {
    let (Some(draft), set) = (Draft::at(index), Pointer(set)) else { return 0 };
    let ready = set.follow(Field::EpollReady);
    if ready.0 != set.address_of(Field::EpollReady) {
        let item = ready.container(Field::EpollItemReady);
        consider_file(index, item.read(Field::EpollItemFile), item.read::<u32>(Field::EpollItemEvents) | IS_READY);
    }
    if draft.rank >= Rank::ReadySocket as u64 {
        return 0;
    }
    (draft.pending[0], draft.count) = (set.read(Field::EpollRoot), 1);
    repeat(most as usize, move |_| {
        draft.count = draft.count.wrapping_sub(1);
        let Some(node) = draft.pending.get(helpers::opaque(draft.count as usize)) else { return Flow::Break };
        let node = Pointer(*node);
        for child in [node.follow(Field::Left), node.follow(Field::Right)] {
            if let Some(slot) = draft.pending.get_mut(helpers::opaque(draft.count as usize)) {
                *slot = child.0;
                draft.count += u64::from(!child.is_null());
            }
        }
        let item = node.container(Field::EpollItemNode);
        consider_file(index, item.read(Field::EpollItemFile), item.read::<u32>(Field::EpollItemEvents) & !IS_READY);
        Flow::Continue
    });
    0
}

/// A request that waits for its file is in a hash table, from which it can be cancelled, until the woken thread runs.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn search_ring(index: u64, ring: u64, buckets: u64) -> u32 {
    let Some(draft) = Draft::at(index).filter(|_| buckets != 0) else { return 0 };
    let bits = Pointer(ring).read::<u32>(Field::RingBucketBits).min(8);
    let size = task::bytes(Field::RingBucketSize);
    (draft.place, draft.bucket, draft.count) = (0, buckets, buckets + (size << bits));
    repeat(MAX_ENTRIES, move |_| {
        let node = Pointer(draft.place);
        if !node.is_null() {
            draft.place = node.read(Field::Next);
            let request = node.container(Field::RequestNode);
            consider_file(
                index,
                request.read(Field::RequestFile),
                request.read::<u32>(Field::RequestEvents) & !IS_READY,
            );
        } else if draft.bucket < draft.count {
            draft.place = Pointer(draft.bucket).read(Field::RingBucketFirst);
            draft.bucket += task::bytes(Field::RingBucketSize);
        } else {
            return Flow::Break;
        }
        Flow::Continue
    });
    0
}
