//! The kernel programs' records, as events.

use anyhow::{Result, bail};
use bytemuck::Pod;
use bytes::BytesMut;
use profiler_common::calls;
use profiler_common::records::{
    self, CopySlot, CountKey, StackIds, ending, id, purpose, role, runtime_ending, state, tag,
};
use rustc_hash::FxHashMap;
use rustix::fs::FileType;

use crate::events::{
    Call, Code, Comm, Doing, Event, Hash, Interval, Observation, Position, Rest, Role, RuntimeFrame, RuntimeStack,
    Sleep, StackName, StackRef, Thread, ThreadSerial, ThreadTotals, UserStack,
};
use crate::profile::Truncation;
use crate::units::{CgroupId, Nanos, Pid, Tid, VirtualAddress};
use crate::unwind::{Method, StackCopy};

/// Pieces whose stack has not come by this much later, by the ring's own time, were given up by the kernel.
const PIECES_KEPT: Nanos = Nanos::from_millis(5000);
const BLOCK_BYTES: usize = 96 << 10;

#[derive(Default)]
pub struct Decoder {
    /// Copies whose pieces are still coming in, with the time that they were taken.
    arriving: FxHashMap<CopySlot, (Nanos, StackCopy)>,
    /// Those whose native frames come next.
    runtime_stacks: FxHashMap<CopySlot, (Nanos, Box<RuntimeStack>)>,
    /// The rest of a block that pieces share. To allocate and free each takes longer than to copy it.
    room: BytesMut,
    latest: Nanos,
    method: Method,
}

impl Decoder {
    pub fn new(method: Method) -> Self {
        Self { method, ..Self::default() }
    }

    /// None for a part of what comes later.
    pub fn decode(&mut self, record: &[u8]) -> Result<Option<Event>> {
        Ok(Some(match *split::<u32>(record).0 {
            tag::IDENTITY => thread(split(record).0),
            tag::RUNTIME_STACK => {
                let (header, rest) = split::<records::RuntimeStack>(record);
                self.runtime_stacks.insert(header.slot, (Nanos(header.time_ns), Box::new(runtime_stack(header, rest))));
                return Ok(None);
            }
            tag::CODE => self.code(split(record).0),
            tag::KERNEL_STACK => {
                let (header, frames) = split::<records::KernelStack>(record);
                Event::KernelStack(Hash(header.id), addresses(frames))
            }
            tag::USER_STACK => {
                let (header, frames) = split(record);
                Event::UserStack(self.user_stack(header, addresses(frames)))
            }
            tag::PIECE => {
                let (header, bytes) = split(record);
                self.add_piece(header, bytes);
                return Ok(None);
            }
            tag::OBJECT => {
                let (header, name) = split(record);
                super::objects::decode(header, name)
            }
            tag::UNANSWERED => {
                let unanswered: &records::Unanswered = split(record).0;
                Event::Unanswered(Pid(unanswered.pid), unanswered.count)
            }
            tag::INTERVAL => Event::Interval(interval(split(record).0)),
            tag::THREAD => {
                let totals: &records::ThreadTotals = split(record).0;
                let (thread, is_exiting) = (Hash(totals.identity), totals.is_exiting != 0);
                let (elapsed, ledgers) = (totals.elapsed_ns.map(Nanos), totals.ledgers);
                Event::ThreadTotals(Box::new(ThreadTotals { thread, is_exiting, elapsed, ledgers }))
            }
            other => bail!("the kernel programs sent a record of an unknown kind, {other}"),
        }))
    }

    pub fn drop_stale_pieces(&mut self) {
        self.arriving.retain(|_, (taken, _)| *taken + PIECES_KEPT > self.latest);
        self.runtime_stacks.retain(|_, (taken, _)| *taken + PIECES_KEPT > self.latest);
    }

    fn add_piece(&mut self, piece: &records::Piece, bytes: &[u8]) {
        self.latest = Nanos(piece.time_ns);
        let (taken, copy) = self.arriving.entry(piece.slot).or_default();
        if std::mem::replace(taken, self.latest) != self.latest {
            *copy = StackCopy::default();
        }
        if self.room.capacity() < bytes.len() {
            self.room.reserve(BLOCK_BYTES);
        }
        self.room.extend_from_slice(bytes);
        copy.add(VirtualAddress(piece.address), self.room.split());
    }

    fn take_copy(&mut self, slot: CopySlot, time: Nanos) -> StackCopy {
        self.arriving.remove(&slot).filter(|(taken, _)| *taken == time).unwrap_or_default().1
    }

    fn code(&mut self, record: &records::Code) -> Event {
        let (pid, time, [name, file, lines]) =
            (Pid(record.pid), Nanos(record.time_ns), record.parts.map(VirtualAddress));
        let (first_line, memory) = (record.first_line, self.take_copy(record.slot, time));
        Event::Code(Hash(record.id), Box::new(Code { pid, time, name, file, lines, first_line, memory }))
    }

    fn user_stack(&mut self, record: &records::UserStack, frames: Vec<VirtualAddress>) -> UserStack {
        let time = Nanos(record.time_ns);
        let copy = self.take_copy(record.slot, time);
        let runtime = self.runtime_stacks.remove(&record.slot).filter(|(taken, _)| *taken == time).map(|(_, it)| it);
        let rest = match record.ending {
            ending::ENTRY => Rest::Nothing,
            ending::COPIED => Rest::Copy(Box::new(record.registers), copy),
            ending::TOO_DEEP => Rest::Truncated(Truncation::TooDeep),
            ending::COMPAT => Rest::Truncated(Truncation::Compat),
            ending::BUFFER_FULL => Rest::Truncated(Truncation::BufferFull),
            _ => Rest::Truncated(Truncation::NoFramePointer),
        };
        let latest = |role| StackName::Latest(ThreadSerial(record.slot.thread), role);
        let name = match (record.id, record.slot.role) {
            (id::COPIED, role::SAMPLE) => latest(Role::Sample),
            (id::COPIED, role::WAIT) => latest(Role::Wait),
            (id::COPIED, _) => latest(Role::Waker),
            (hash, _) => StackName::Hashed(Hash(hash)),
        };
        UserStack {
            name,
            pid: Pid(record.pid),
            time,
            generation: record.generation,
            method: self.method,
            frames,
            rest,
            runtime,
        }
    }
}

/// It makes no event.
pub fn new_code(record: &[u8]) -> Option<&records::NewCode> {
    (*split::<u32>(record).0 == tag::NEW_CODE).then(|| split(record).0)
}

fn runtime_stack(header: &records::RuntimeStack, rest: &[u8]) -> RuntimeStack {
    let (frames, pointers) = rest.split_at(header.depth as usize * size_of::<records::RuntimeFrame>());
    let frames = bytemuck::cast_slice(frames).iter().map(|&records::RuntimeFrame { code, position, marker }| {
        RuntimeFrame { code: Hash(code), position, marker: (marker != 0).then_some(marker) }
    });
    let truncation = match header.ending {
        runtime_ending::WHOLE => None,
        runtime_ending::TOO_DEEP => Some(Truncation::TooDeep),
        _ => Some(Truncation::RuntimeUnreadable),
    };
    RuntimeStack { frames: frames.collect(), truncation, pointers: bytemuck::cast_slice(pointers).into() }
}

fn thread(record: &records::ThreadIdentity) -> Event {
    let thread = Thread {
        serial: ThreadSerial(record.thread),
        pid: Pid(record.pid),
        tid: Tid(record.tid),
        process_name: Comm(record.process_name),
        thread_name: Comm(record.thread_name),
        profiled_since: (record.profiled != 0).then_some(Nanos(record.since_ns)),
        is_goroutines: false,
        cgroup: CgroupId(record.cgroup),
    };
    Event::Thread(Hash(record.id), thread, record.thread_pointer)
}

fn interval(record: &records::Interval) -> Interval {
    let serves = |purpose| record.purposes & purpose != 0;
    Interval {
        observation: observation(&record.key),
        count: record.count,
        span: Nanos(record.start_ns)..Nanos(record.end_ns),
        began: Nanos(record.began_ns),
        is_unfinished: serves(purpose::UNFINISHED),
        is_counted: serves(purpose::COUNT),
        is_wanted: serves(purpose::LENGTH),
        is_on_timeline: serves(purpose::TIMELINE),
        is_slowest: serves(purpose::SLOWEST),
    }
}

pub fn observation(key: &CountKey) -> Observation {
    let doing = match key.state {
        state::RUNNING => Doing::Running,
        state::RUNNABLE => Doing::Runnable,
        state::BLOCKED => Doing::Blocked(Sleep {
            state: key.sleep_state.into(),
            call: (key.call != calls::NONE).then_some(Call(key.call)),
            file_type: Some(FileType::from_raw_mode(u32::from(key.file_type) << 12)),
            in_iowait: key.in_iowait != 0,
            is_exiting: key.is_exiting != 0,
        }),
        _ => Doing::InCall(Call(key.call)),
    };
    let waker = (key.waker.identity != id::NONE).then(|| position(key.waker));
    let gil = (key.is_for_gil != 0).then_some(key.object);
    let object = (key.object != id::NONE && gil.is_none()).then_some(Hash(key.object));
    Observation { position: position(key.who), doing, waker, object, gil, is_sampled: key.sampled != 0 }
}

fn position(StackIds { identity, user, kernel }: StackIds) -> Position {
    let stack = |id| match id {
        id::NONE => StackRef::None,
        id::LOST => StackRef::Lost,
        id::COPIED => StackRef::Latest,
        hash => StackRef::Hashed(Hash(hash)),
    };
    Position { thread: Hash(identity), user: stack(user), kernel: stack(kernel) }
}

fn addresses(bytes: &[u8]) -> Vec<VirtualAddress> {
    bytemuck::cast_slice(bytes).iter().copied().map(VirtualAddress).collect()
}

/// The ring aligns each record to 8 bytes, and the programs were built with these very types.
fn split<T: Pod>(record: &[u8]) -> (&T, &[u8]) {
    let (head, rest) = record.split_at(size_of::<T>());
    (bytemuck::from_bytes(head), rest)
}
