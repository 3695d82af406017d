//! What a window's ids refer to: its frames, stacks, threads, objects and calls. Each window has tables of its own.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::mapping::{Backing, Mapping};
use super::objects::{Objects, RawObject};
use crate::events::{Call, Thread};
use crate::process::BinaryId;
use crate::profile::{
    Cause, IdentityId, Location, LocationId, ObjectId, StackId, Stacks, State, SyscallId, Trace, Waker,
};
use crate::symbols::{KernelSymbol, NativeFrame, RawFrame, SourceFunction};
use crate::units::{ElfAddress, FileOffset, VirtualAddress};

/// What a thread did, as finely as a profile tells it apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Activity {
    pub identity: IdentityId,
    pub trace: Trace,
    pub state: State,
    pub waker: Option<Waker>,
    pub object: Option<ObjectId>,
}

#[derive(Clone, Default)]
pub struct Tables {
    /// By `LocationId`.
    frames: Vec<RawFrame>,
    frame_ids: FxHashMap<FrameKey, LocationId>,
    pub stacks: Stacks,
    /// By `IdentityId`.
    threads: Vec<Thread>,
    thread_ids: FxHashMap<Thread, IdentityId>,
    pub objects: Objects,
    /// By `SyscallId`.
    calls: Vec<Call>,
}

/// Equal for frames that get the same name.
#[derive(Clone, PartialEq, Eq, Hash)]
enum FrameKey {
    InBinary((BinaryId, u64), u64),
    /// By the address of an `Arc` in bprof's own memory, which the frame keeps from being reused.
    Within(usize, u64),
    Kernel(Option<Box<KernelSymbol>>),
    Unmapped,
    Gap,
    Named(Box<Location>),
}

impl FrameKey {
    fn within<T>(owner: &Arc<T>, address: u64) -> Self {
        Self::Within(Arc::as_ptr(owner).addr(), address)
    }

    fn of(frame: &RawFrame) -> Self {
        match frame {
            RawFrame::Native(NativeFrame::InBinary { binary, address }) => {
                Self::InBinary(binary.module_key(), address.0)
            }
            RawFrame::Native(NativeFrame::InUnopened { file, offset }) => Self::within(file, offset.0),
            RawFrame::Native(NativeFrame::Unmapped) => Self::Unmapped,
            RawFrame::Kernel(symbol) => Self::Kernel(symbol.clone().map(Box::new)),
            RawFrame::Runtime { site, .. } => Self::within(site, 0),
            RawFrame::Interpreted { function, line } => Self::within(function, (*line).into()),
            RawFrame::Described(location) => Self::within(location, 0),
            RawFrame::Gap => Self::Gap,
            RawFrame::Named(location) => Self::Named(Box::new(location.clone())),
        }
    }
}

impl Tables {
    pub fn frames(&self) -> &[RawFrame] {
        &self.frames
    }

    pub fn threads(&self) -> &[Thread] {
        &self.threads
    }

    pub fn calls(&self) -> &[Call] {
        &self.calls
    }

    pub fn thread(&self, identity: IdentityId) -> &Thread {
        &self.threads[identity.0 as usize]
    }

    pub fn frame_id(&mut self, frame: RawFrame) -> LocationId {
        self.intern(FrameKey::of(&frame), || frame)
    }

    /// As `frame_id`, for a frame that is probably known.
    pub fn known_frame_id(&mut self, frame: &RawFrame) -> LocationId {
        self.intern(FrameKey::of(frame), || frame.clone())
    }

    pub fn interpreted_frame_id(&mut self, function: &Arc<SourceFunction>, line: u32) -> LocationId {
        self.intern(FrameKey::within(function, line.into()), || RawFrame::Interpreted {
            function: function.clone(),
            line,
        })
    }

    /// The frame at `pc`, which lies in `mapping`.
    pub fn native_frame_id(&mut self, pc: VirtualAddress, mapping: Option<&Mapping>) -> LocationId {
        let Some(mapping) = mapping else { return self.frame_id(RawFrame::Native(NativeFrame::Unmapped)) };
        let within = mapping.position_of(pc);
        match &mapping.backing {
            // Nearly every frame comes this way and is known already, so no `Arc` is cloned to look it up.
            Backing::Elf(info) => self.intern(FrameKey::InBinary(info.binary().module_key(), within), || {
                RawFrame::Native(NativeFrame::InBinary { binary: info.binary().clone(), address: ElfAddress(within) })
            }),
            Backing::Unopened(file) => self
                .frame_id(RawFrame::Native(NativeFrame::InUnopened { file: file.clone(), offset: FileOffset(within) })),
            Backing::Jit => self.frame_id(RawFrame::Native(NativeFrame::Unmapped)),
        }
    }

    fn intern(&mut self, key: FrameKey, frame: impl FnOnce() -> RawFrame) -> LocationId {
        *self.frame_ids.entry(key).or_insert_with(|| {
            self.frames.push(frame());
            LocationId(self.frames.len() as u32 - 1)
        })
    }

    /// Gives a frame its final name. Frames that get equal ones are merged when the tables are next copied.
    pub fn settle_frame(&mut self, index: usize, location: Location) {
        if !matches!(self.frames[index], RawFrame::Named(_)) {
            let raw = std::mem::replace(&mut self.frames[index], RawFrame::Named(location));
            self.frame_ids.remove(&FrameKey::of(&raw));
            self.frame_ids.entry(FrameKey::of(&self.frames[index])).or_insert(LocationId(index as u32));
        }
    }

    pub fn identity(&mut self, thread: Thread) -> IdentityId {
        *self.thread_ids.entry(thread).or_insert_with(|| {
            self.threads.push(thread);
            IdentityId(self.threads.len() as u32 - 1)
        })
    }

    pub fn call_id(&mut self, call: Call) -> SyscallId {
        let index = self.calls.iter().position(|known| *known == call).unwrap_or_else(|| {
            self.calls.push(call);
            self.calls.len() - 1
        });
        SyscallId(index as u32)
    }
}

/// Copies what ids refer to from one set of tables into another, and gives the new ids. What is not asked for stays behind.
pub struct Transfer<'a> {
    from: &'a Tables,
    to: &'a mut Tables,
    /// What each thread becomes.
    rename: &'a dyn Fn(Thread) -> Thread,
    frames: Vec<Option<LocationId>>,
    stacks: Vec<Option<StackId>>,
}

impl<'a> Transfer<'a> {
    pub fn new(from: &'a Tables, to: &'a mut Tables, rename: &'a dyn Fn(Thread) -> Thread) -> Self {
        let mut stacks = vec![None; from.stacks.nodes().len() + 1];
        stacks[StackId::EMPTY.number()] = Some(StackId::EMPTY);
        Self { from, to, rename, frames: vec![None; from.frames.len()], stacks }
    }

    pub fn frame(&mut self, frame: LocationId) -> LocationId {
        let index = frame.0 as usize;
        *self.frames[index].get_or_insert_with(|| self.to.frame_id(self.from.frames[index].clone()))
    }

    pub fn trace(&mut self, trace: Trace) -> Trace {
        let (mut missing, mut old) = (Vec::new(), trace.stack);
        while self.stacks[old.number()].is_none()
            && let Some((caller, frame)) = self.from.stacks.split(old)
        {
            missing.push((old, frame));
            old = caller;
        }
        let mut stack = self.stacks[old.number()].unwrap_or_default();
        for (old, frame) in missing.into_iter().rev() {
            let frame = self.frame(frame);
            stack = self.to.stacks.extend(stack, [frame]);
            self.stacks[old.number()] = Some(stack);
        }
        Trace { stack, ..trace }
    }

    pub fn thread(&self, identity: IdentityId) -> Thread {
        (self.rename)(*self.from.thread(identity))
    }

    pub fn identity(&mut self, identity: IdentityId) -> IdentityId {
        self.to.identity(self.thread(identity))
    }

    fn state(&mut self, state: State) -> State {
        match state {
            State::InCall(call) => State::InCall(self.to.call_id(self.from.calls[call.0 as usize])),
            other => other,
        }
    }

    pub fn cause(&mut self, Cause { identity, trace, state }: Cause) -> Cause {
        Cause { identity: self.identity(identity), trace: self.trace(trace), state: self.state(state) }
    }

    pub fn object(&mut self, raw: &RawObject) -> RawObject {
        RawObject { object: raw.object.clone(), variable: raw.variable.map(|frame| self.frame(frame)) }
    }

    pub fn activity(&mut self, Activity { identity, trace, state, waker, object }: Activity) -> Activity {
        let Cause { identity, trace, state } = self.cause(Cause { identity, trace, state });
        let waker = waker.map(|waker| Waker {
            kind: waker.kind,
            identity: waker.identity.map(|identity| self.identity(identity)),
            trace: self.trace(waker.trace),
        });
        let object = object.map(|id| self.object(self.from.objects.get(id)));
        Activity { identity, trace, state, waker, object: object.map(|raw| self.to.objects.id(raw, trace.stack)) }
    }
}
