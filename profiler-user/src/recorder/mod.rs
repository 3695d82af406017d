//! Raw events in, a `Profile` out. Every mode and every source goes through this one recorder.

mod calls;
mod causes;
mod files;
mod identities;
mod kernel;
mod lessons;
mod places;
mod reason;
mod spaces;
mod tally;
mod user;

use std::collections::VecDeque;

use profiler_common::records::{self, Count, Event, Key, Slot, ThreadTotals, UserStack, id, purpose, role, state};

pub use self::calls::{CallSummary, calls_named};
use self::causes::Causes;
use self::identities::Identities;
pub use self::kernel::{KernelNames, KernelSymbol};
use self::kernel::{KernelStacks, KernelTrace};
pub use self::lessons::Lesson;
use self::places::Places;
pub use self::spaces::{Follow, Spaces};
use self::tally::{Activity, Tally};
use self::user::UserStacks;
use crate::profile::{
    IdentityId, LocationId, Profile, Slowest, StackId, Stacks, State, Trace, Truncation, Unwinding, Waker, WakerKind,
};
use crate::symbols::{self, Symbols};

/// How long an exited thread is remembered: a wait that it ended is reported only when the waiter runs.
const AFTERLIFE_NS: u64 = 3_000_000_000;

pub struct Recorder {
    pub spaces: Spaces,
    identities: Identities,
    user: UserStacks,
    kernel: KernelStacks,
    places: Places,
    stacks: Stacks,
    tally: Tally,
    causes: Causes,
    symbols: Symbols,
    unwinding: Unwinding,
    /// Threads that have exited, with the time of the tick before.
    exited: VecDeque<(u64, IdentityId)>,
    last_tick_ns: u64,
}

impl Recorder {
    /// With `teaches`, it prepares a `Lesson` for each piece of code that a copied stack passes through.
    pub fn new(spaces: Spaces, symbols: symbols::Options, teaches: bool) -> Self {
        Self {
            spaces,
            identities: Identities::default(),
            user: UserStacks::new(teaches),
            kernel: KernelStacks::default(),
            places: Places::default(),
            stacks: Stacks::default(),
            tally: Tally::default(),
            causes: Causes::default(),
            symbols: Symbols::new(symbols),
            unwinding: Unwinding::default(),
            exited: VecDeque::new(),
            last_tick_ns: 0,
        }
    }

    pub fn identity(&mut self, record: &records::ThreadIdentity) {
        let identity = self.identities.add(record);
        if record.profiled != 0 {
            self.causes.introduce(self.identities.thread_of(identity), record.since_ns);
        }
    }

    pub fn kernel_stack(&mut self, id: u64, frames: &[u64], names: &mut impl KernelNames) {
        self.kernel.add(id, frames, names, &mut self.places);
    }

    pub fn stack_piece(&mut self, slot: Slot, time_ns: u64, address: u64, bytes: &[u8]) {
        self.user.add_piece(slot, time_ns, address, bytes);
    }

    pub fn user_stack(&mut self, record: &UserStack, frames: &[u64]) {
        self.user.add(record, frames, &mut self.spaces, &mut self.places, &mut self.stacks);
    }

    pub fn count(&mut self, key: &Key, count: &Count) {
        if let Some(activity) = self.activity(key) {
            self.add(activity, key, count);
        }
    }

    pub fn event(&mut self, event: &Event) {
        let Some(activity) = self.activity(&event.key) else { return };
        if event.purposes & purpose::COUNT != 0 {
            self.add(activity, &event.key, &event.count);
        }
        if event.purposes & purpose::TIMELINE != 0 {
            self.causes.add(activity, event, &self.identities);
        }
        if let (State::InCall(call), true) = (activity.state, event.purposes & purpose::SLOWEST != 0) {
            let slowest = Slowest { identity: activity.identity, trace: activity.trace };
            self.tally.offer_slowest(call, event.end_ns - event.start_ns, slowest);
        }
    }

    pub fn thread(&mut self, totals: &ThreadTotals) {
        let identity = self.identities.get(totals.identity);
        self.tally.set_totals(
            identity,
            self.identities.since_ns(identity),
            totals,
            self.identities.thread_of(identity),
        );
        if totals.is_exiting != 0 {
            self.exited.push_back((self.last_tick_ns.max(self.identities.since_ns(identity)), identity));
        }
    }

    /// Weight that was measured, and of which nothing else is known.
    pub fn lost(&mut self, weight: u64) {
        let trace = Trace { stack: StackId::EMPTY, truncation: Some(Truncation::Lost) };
        let activity = Activity { identity: self.identities.get(id::LOST), trace, state: State::Running, waker: None };
        self.tally.add(activity, false, &Count { weight, intervals: 0, stacks: 0 });
    }

    /// The one loop back: what the kernel should learn, or forget.
    pub fn take_lessons(&mut self) -> Vec<Lesson> {
        std::mem::take(&mut self.spaces.lessons)
    }

    /// Called a few times a second, when all that happened before `now_ns` has been passed in.
    pub fn tick(&mut self, now_ns: u64) {
        self.spaces.tick(now_ns);
        self.causes.tick(now_ns);
        self.last_tick_ns = now_ns;
        while let Some((_, identity)) = self.exited.pop_front_if(|(time, _)| *time + AFTERLIFE_NS < now_ns) {
            self.causes.forget(self.identities.thread_of(identity));
            self.user.forget(self.identities.serial(identity));
        }
    }

    pub fn threads_seen(&self) -> usize {
        self.identities.profiled_threads()
    }

    /// How many stacks have been counted.
    pub fn stacks_taken(&self) -> u64 {
        self.tally.stacks_taken()
    }

    /// All that has been recorded so far. `outline` says what the recording is, and the rest is filled in.
    pub fn profile(&mut self, outline: Profile, calls: &[CallSummary]) -> Profile {
        self.causes.catch_up();
        let mut profile = Profile { unwinding: self.unwinding, ..outline };
        self.tally.fill(&mut profile, calls, &self.causes, &mut self.identities);
        profile.identities = self.identities.all().to_vec();
        profile.stacks = self.stacks.clone();
        self.symbols.name(self.places.all(), &mut profile);
        profile.notes.extend(self.spaces.note());
        profile
    }

    fn add(&mut self, activity: Activity, key: &Key, count: &Count) {
        self.tally.add(activity, key.sampled != 0, count);
        match key.who.user {
            id::NONE | id::LOST => {}
            id::COPIED => self.unwinding.in_user_space += count.stacks,
            _ => self.unwinding.in_kernel += count.stacks,
        }
    }

    /// None for a sample of a CPU that had nothing to do.
    fn activity(&mut self, key: &Key) -> Option<Activity> {
        let identity = self.identities.get(key.who.identity);
        let kernel = self.kernel.get(key.who.kernel);
        if !self.identities.is_profiled(identity) && !kernel.facts.serves_interrupt {
            return None;
        }
        let state = match key.state {
            state::RUNNING => State::Running,
            state::RUNNABLE => State::Runnable,
            state::BLOCKED => reason::blocked(key, &kernel.facts),
            _ => State::InCall(self.tally.call_id(key.call)),
        };
        let role = if key.state == state::RUNNING { role::SAMPLE } else { role::WAIT };
        let user = self.user.get(key.who.user, Slot { thread: self.identities.serial(identity), role });
        let frames = if key.state == state::RUNNING { kernel.frames() } else { kernel.frames_of_wait() };
        let trace = join(&mut self.stacks, user, kernel, frames);
        let waker = (key.state == state::BLOCKED && key.waker.identity != id::NONE).then(|| self.waker(key, identity));
        Some(Activity { identity, trace, state, waker })
    }

    fn waker(&mut self, key: &Key, waiter: IdentityId) -> Waker {
        let kernel = self.kernel.get(key.waker.kernel);
        if kernel.facts.serves_interrupt && key.is_exiting == 0 {
            // The task that the interrupt happened to land on has no part in it.
            let kind = if kernel.facts.runs_timer { WakerKind::Timer } else { WakerKind::Interrupt };
            let trace = join(&mut self.stacks, Trace::default(), kernel, kernel.frames_of_interrupt());
            return Waker { kind, identity: None, trace };
        }
        let identity = self.identities.get(key.waker.identity);
        let kind = match (key.is_exiting != 0, self.identities.is_profiled(identity)) {
            (true, _) => WakerKind::Exit,
            (false, true) => WakerKind::Profiled,
            (false, false) => WakerKind::NotProfiled,
        };
        let user = self.user.get(key.waker.user, Slot { thread: self.identities.serial(waiter), role: role::WAKER });
        Waker { kind, identity: Some(identity), trace: join(&mut self.stacks, user, kernel, kernel.frames()) }
    }
}

/// Half a stack would look like a whole one, so if either half is lost, all of it is.
fn join(stacks: &mut Stacks, user: Trace, kernel: &KernelTrace, frames: &[LocationId]) -> Trace {
    if kernel.truncation == Some(Truncation::Lost) || user.truncation == Some(Truncation::Lost) {
        return Trace { stack: StackId::EMPTY, truncation: Some(Truncation::Lost) };
    }
    let outer =
        if kernel.truncation.is_some() { Trace { stack: StackId::EMPTY, truncation: kernel.truncation } } else { user };
    Trace { stack: stacks.extend(outer.stack, frames.iter().copied()), truncation: outer.truncation }
}
