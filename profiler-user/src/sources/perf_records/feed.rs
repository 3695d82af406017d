//! Turns records into events. It keeps what the records leave to their reader: each thread's name.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use profiler_common::unwind::MAX_FRAMES;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::Record;
use super::layout::{Sample, words};
use crate::arch;
use crate::events::{
    Comm, Count, Doing, Event, Hash, Observation, Position, Rest, Role, StackName, StackRef, Thread, ThreadSerial,
    UserStack,
};
use crate::profile::Truncation;
use crate::sources::Sink;
use crate::units::{Nanos, Pid, Tid, VirtualAddress};
use crate::unwind::{Method, StackCopy};

/// In a call chain, the markers before the kernel's and the user's frames, and the lowest of all markers.
const KERNEL_FRAMES: u64 = -128i64 as u64;
const USER_FRAMES: u64 = -512i64 as u64;
/// The word after it is a cookie.
const DEFERRED: u64 = -640i64 as u64;
const MARKERS: u64 = -4095i64 as u64;
/// `PERF_SAMPLE_REGS_ABI_64`.
const NATIVE_ABI: u64 = 2;
const MAX_POSTPONED: usize = 4096;

#[derive(Default)]
pub struct Feed {
    threads: FxHashMap<Tid, Known>,
    serials: u64,
    /// The threads and kernel stacks that have been sent in this window.
    sent: FxHashSet<Hash>,
    samples: u64,
    pub weight: u64,
    /// What the samples are of.
    pub doing: Doing,
    /// Whether they are from another architecture, so that nothing shows where a chain has ended.
    pub is_foreign: bool,
    /// Samples that wait for their user chain, by its cookie.
    deferred: BTreeMap<u64, Vec<Taken>>,
    /// While the kernel's symbols are being read: the events that need them. User stacks are unwound meanwhile.
    postponed: Option<Vec<Event>>,
}

/// A sample, but for its user stack.
struct Taken {
    thread: Hash,
    serial: ThreadSerial,
    pid: Pid,
    time: Nanos,
    kernel: StackRef,
    weight: u64,
    doing: Doing,
}

/// The frames that were found, how, and what lies beyond them.
type UserSide = (Vec<VirtualAddress>, Method, Rest);

#[derive(Clone, Copy)]
struct Known {
    serial: ThreadSerial,
    name: Comm,
    /// An exiting thread is still sampled, so it is kept to the end of the window.
    has_exited: bool,
}

impl Feed {
    pub fn name(&mut self, tid: Tid, name: Comm) {
        self.known(tid).name = name;
    }

    /// Holds back the first samples that have kernel frames, until `flush` at the latest.
    pub fn postpone_kernel_stacks(&mut self) {
        self.postponed.get_or_insert_default();
    }

    fn known(&mut self, tid: Tid) -> &mut Known {
        self.threads.entry(tid).or_insert_with(|| {
            self.serials += 1;
            let name = Comm::new(if tid == Tid(0) { b"swapper" } else { b"[unknown]" });
            Known { serial: ThreadSerial(self.serials), name, has_exited: false }
        })
    }

    /// `period` is the weight of a sample that states none. Records of losses are for the caller.
    pub fn take(&mut self, record: Record, time: Nanos, period: u64, sink: &mut dyn Sink) {
        match record {
            Record::Sample(sample) => return self.sample(&sample, time, period, sink),
            Record::DeferredChain { cookie, chain } => {
                // Not every kernel begins it with the marker.
                let user = Chain::parse(&[&USER_FRAMES.to_le_bytes(), chain].concat()).user;
                let samples = self.deferred.remove(&cookie).unwrap_or_default();
                return samples.iter().for_each(|taken| self.emit(taken, by_frame_pointers(user.clone()), sink));
            }
            Record::Named { tid, name, .. } => *self.known(tid) = Known { name, has_exited: false, ..*self.known(tid) },
            Record::Forked { tid, parent_tid, .. } => {
                let name = self.threads.get(&parent_tid).map(|parent| parent.name);
                self.threads.remove(&tid);
                let thread = self.known(tid);
                thread.name = name.unwrap_or(thread.name);
            }
            Record::Exited { tid, .. } => _ = self.threads.entry(tid).and_modify(|thread| thread.has_exited = true),
            _ => {}
        }
        record.into_change(time).into_iter().for_each(|change| sink.emit(Event::Change(change)));
    }

    pub fn end_window(&mut self) {
        self.sent.clear();
        self.threads.retain(|_, thread| !thread.has_exited);
    }

    /// The weight of lost samples: each weighs as the mean of those that were kept, or else as `period`.
    pub fn weight_of(&self, samples: u64, period: u64) -> u64 {
        samples.saturating_mul(self.weight.checked_div(self.samples).unwrap_or(period))
    }

    fn sample(&mut self, sample: &Sample, time: Nanos, period: u64, sink: &mut dyn Sink) {
        let weight = sample.period.unwrap_or(period);
        self.samples += 1;
        self.weight = self.weight.saturating_add(weight);

        let Known { serial, name: thread_name, .. } = *self.known(sample.tid);
        let process_name = self.threads.get(&sample.pid.leader()).map_or(thread_name, |leader| leader.name);
        let profiled_since = (sample.tid != Tid(0)).then_some(Nanos(0));
        let thread = Thread {
            serial,
            pid: sample.pid,
            tid: sample.tid,
            process_name,
            thread_name,
            profiled_since,
            ..Thread::default()
        };
        let thread = self.introduce(thread, |hash, thread| Event::Thread(hash, thread, 0), sink);

        let Chain { kernel, user, cookie } = Chain::of(sample);
        let kernel = match kernel.is_empty() {
            true => StackRef::None,
            false => StackRef::Hashed(self.introduce(kernel, Event::KernelStack, sink)),
        };
        let taken = Taken { thread, serial, pid: sample.pid, time, kernel, weight, doing: self.doing };
        match cookie {
            Some(cookie) => self.deferred.entry(cookie).or_default().push(taken),
            None => self.emit(&taken, user_side(sample, user), sink),
        }
        self.postponed.take_if(|all| all.len() >= MAX_POSTPONED).into_iter().flatten().for_each(|it| sink.emit(it));
    }

    /// Sends what was postponed, and the samples whose user chain never came, as when the thread did not return from the kernel.
    pub fn flush(&mut self, sink: &mut dyn Sink) {
        self.postponed.take().into_iter().flatten().for_each(|event| sink.emit(event));
        for taken in std::mem::take(&mut self.deferred).into_values().flatten() {
            self.emit(&taken, Some((Vec::new(), Method::FramePointers, Rest::Truncated(Truncation::Unstated))), sink);
        }
    }

    fn introduce<T: std::hash::Hash>(&mut self, value: T, event: fn(Hash, T) -> Event, sink: &mut dyn Sink) -> Hash {
        let hash = Hash(FxBuildHasher.hash_one(&value));
        if self.sent.insert(hash) {
            self.send(event(hash, value), sink);
        }
        hash
    }

    fn send(&mut self, event: Event, sink: &mut dyn Sink) {
        let needs_symbols = match &event {
            Event::KernelStack(..) => true,
            Event::Count(observation, ..) => observation.position.kernel != StackRef::None,
            _ => false,
        };
        match self.postponed.as_mut().filter(|_| needs_symbols) {
            Some(postponed) => postponed.push(event),
            None => sink.emit(event),
        }
    }

    fn emit(&mut self, taken: &Taken, user: Option<UserSide>, sink: &mut dyn Sink) {
        let &Taken { thread, serial, pid, time, kernel, weight, doing } = taken;
        let place_in_queue = self.postponed.as_ref().filter(|_| kernel != StackRef::None).map(Vec::len);
        let user = user.map_or(StackRef::None, |(frames, method, rest)| {
            let rest = if self.is_foreign { Rest::Truncated(Truncation::Unstated) } else { rest };
            // One hash serves every chain that is counted before the next comes.
            let hash = Hash(place_in_queue.map_or(0, |place| place as u64 + 1));
            let (name, user) = match (&rest, place_in_queue) {
                (Rest::Copy(..), None) => (StackName::Latest(serial, Role::Sample), StackRef::Latest),
                (Rest::Copy(..), Some(_)) => (StackName::Hashed(hash), StackRef::HashedCopy(hash)),
                _ => (StackName::Hashed(hash), StackRef::Hashed(hash)),
            };
            sink.emit(Event::UserStack(UserStack {
                name,
                pid,
                time,
                generation: 0,
                method,
                frames,
                rest,
                runtime: None,
            }));
            user
        });
        let observation = Observation::new(Position { thread, user, kernel }, doing);
        let count = Count { weight, intervals: Count::ONE, stacks: 1, max_ns: 0 };
        self.send(Event::Count(observation, count, time..time), sink);
    }
}

/// Frames are innermost first.
#[derive(Default)]
struct Chain {
    kernel: Vec<VirtualAddress>,
    user: Vec<VirtualAddress>,
    /// Set if the user's frames come in a later record.
    cookie: Option<u64>,
}

impl Chain {
    fn parse(chain: &[u8]) -> Self {
        let (mut parsed, mut marker) = (Self::default(), 0);
        for word in words(chain) {
            match (word, marker) {
                (MARKERS.., _) => marker = word,
                (cookie, DEFERRED) => parsed.cookie = Some(cookie),
                (address, KERNEL_FRAMES) if parsed.kernel.len() < MAX_FRAMES => {
                    parsed.kernel.push(VirtualAddress(address))
                }
                // A return address may be the first of the next function.
                (address, USER_FRAMES) if parsed.user.len() < MAX_FRAMES => {
                    parsed.user.push(VirtualAddress(address.wrapping_sub(u64::from(!parsed.user.is_empty()))));
                }
                _ => {}
            }
        }
        parsed
    }

    fn of(sample: &Sample) -> Self {
        let mut chain = Self::parse(sample.chain.unwrap_or_default());
        for (frames, is_there) in [(&mut chain.kernel, sample.is_in_kernel), (&mut chain.user, sample.is_in_user_space)]
        {
            frames.extend(sample.ip.filter(|_| is_there && frames.is_empty()).map(VirtualAddress));
        }
        chain
    }
}

/// None if the sample has no user stack.
fn user_side(sample: &Sample, mut chain: Vec<VirtualAddress>) -> Option<UserSide> {
    match sample.stack.zip(arch::perf::registers(|number| sample.register(number))) {
        // Within exec and exit the registers describe memory that is gone.
        Some(([], _)) if sample.is_in_kernel => None,
        Some((bytes, registers)) if sample.abi == NATIVE_ABI => {
            let mut copy = StackCopy::default();
            copy.add(VirtualAddress(registers.sp()), bytes.to_vec());
            Some((Vec::new(), Method::Tables, Rest::Copy(Box::new(registers), copy)))
        }
        Some((_, registers)) => {
            Some((vec![VirtualAddress(registers.ip)], Method::Tables, Rest::Truncated(Truncation::Compat)))
        }
        None if let Some(calls) = sample.calls.filter(|calls| !calls.is_empty()) => {
            // Without a user address, the function that the last call went to stands in.
            chain.truncate(1);
            chain.extend(words(calls).nth(1).filter(|_| chain.is_empty()).map(VirtualAddress));
            chain.extend(words(calls).step_by(3).take(MAX_FRAMES - 1).map(VirtualAddress));
            Some((chain, Method::Branches, Rest::Truncated(Truncation::FewBranches)))
        }
        None => {
            let (chain, method, rest) = by_frame_pointers(chain)?;
            let link = arch::perf::link(|number| sample.register(number));
            Some((chain, link.map_or(method, Method::FramePointersAndLink), rest))
        }
    }
}

fn by_frame_pointers(chain: Vec<VirtualAddress>) -> Option<UserSide> {
    (!chain.is_empty()).then_some((chain, Method::FramePointers, Rest::Truncated(Truncation::NoFramePointer)))
}
