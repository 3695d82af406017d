//! Profiles made by hand or by chance, whose answers are known exactly.

use bprof::formats::{folded, json, pprof};
use bprof::profile::analysis::{Analysis, ViewOptions};
use bprof::profile::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

pub const MODES: [&str; 4] = ["oncpu", "offcpu", "wall", "syscalls"];
pub const MS: u64 = 1_000_000;
pub const EVERYTHING: ViewOptions =
    ViewOptions { threads: true, wakers: true, causes: true, reverse: false, native: true };

pub struct Made(pub Profile);

impl Made {
    pub fn new(mode: Mode) -> Self {
        let module = |path: &str, kind| Module { path: path.into(), build_id: String::new(), kind, unnamed_hint: None };
        let program = Module { unnamed_hint: Some("app is stripped".into()), ..module("/bin/app", CodeKind::Native) };
        let modules = vec![program, module("/lib/libc.so.6", CodeKind::Native), module("[kernel]", CodeKind::Kernel)];
        Self(Profile { mode, target: "app".into(), duration_ns: 1000 * MS, modules, ..Profile::default() })
    }

    /// A thread that is blocked for one second.
    pub fn thread(&mut self, name: &str) -> IdentityId {
        let id = self.0.identities.len() as u32;
        self.0.identities.push(ThreadIdentity {
            is_goroutines: false,
            labels: None,
            thread: id,
            count: 1,
            pid: 1,
            tid: id + 1,
            process_name: "app".into(),
            thread_name: name.into(),
        });
        self.0.threads.push(ThreadTimes {
            identity: IdentityId(id),
            start_ns: 0,
            running_ns: 0,
            runnable_ns: 0,
            blocked_ns: 1000 * MS,
        });
        IdentityId(id)
    }

    /// Frames are joined by spaces. `c:` marks libc's and `k:` the kernel's. `@N` says which of its calls it is in.
    /// Equal frames have one location.
    pub fn trace(&mut self, frames: &str) -> Trace {
        let mut stack = StackId::EMPTY;
        for frame in frames.split(' ').filter(|frame| !frame.is_empty()) {
            let marked = [("c:", 1), ("k:", 2)].iter().find_map(|(mark, id)| Some((frame.strip_prefix(mark)?, *id)));
            let (name, module) = marked.unwrap_or((frame, 0));
            let (name, call) =
                name.split_once('@').and_then(|(name, call)| Some((name, call.parse().ok()?))).unwrap_or((name, 0u64));
            let (module, named, full_name) = (ModuleId(module), !name.contains("+0x"), format!("{name}(int)"));
            let function = Function { name: name.into(), full_name, file: String::new(), module, named };
            let lines = vec![Line { function: FunctionId(number_in(&mut self.0.functions, function)), number: 1 }];
            let location = number_in(&mut self.0.locations, Location { address: 0x1000 + call, lines });
            stack = self.0.stacks.extend(stack, [LocationId(location)]);
        }
        Trace { stack, truncation: None }
    }

    pub fn add(&mut self, identity: IdentityId, frames: &str, state: State, weight: u64) -> &mut Sample {
        let trace = self.trace(frames);
        self.0.samples.push_mut(Sample::new(identity, trace, state, weight, 10))
    }

    pub fn object(&mut self, kind: ObjectKind, name: &str) -> Option<ObjectId> {
        let object = Object { kind, name: name.into(), is_output: false, owner: None };
        Some(ObjectId(number_in(&mut self.0.objects, object)))
    }

    pub fn saved(&self) -> Vec<u8> {
        written(|out| pprof::write(&self.0, out))
    }
}

fn number_in<T: PartialEq>(table: &mut Vec<T>, item: T) -> u32 {
    let index = table.iter().position(|known| *known == item).unwrap_or_else(|| {
        table.push(item);
        table.len() - 1
    });
    index as u32
}

pub fn blocked(reason: Reason) -> State {
    State::Blocked { reason, uninterruptible: reason == Reason::Disk }
}

pub fn waker(kind: WakerKind, identity: Option<IdentityId>) -> Option<Waker> {
    Some(Waker { kind, identity, trace: Trace::default() })
}

pub fn written(write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes).unwrap();
    bytes
}

pub fn folded_text(profile: &Profile, view: ViewOptions) -> String {
    String::from_utf8(written(|out| folded::write(&Analysis::new(profile, false), view, out))).unwrap()
}

pub fn json_value(profile: &Profile) -> serde_json::Value {
    serde_json::from_slice(&written(|out| json::write(&Analysis::new(profile, false), out))).unwrap()
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() }
}

pub fn any_profile() -> impl Strategy<Value = Profile> {
    let stack = || "((main|f|g;h|c:read|k:schedule|app\\+0x10|<é\u{1b}>|#) ){0,5}";
    let sample = (0..3u32, stack(), stack(), 0..6usize, 0..4usize, 1..5_000u64);
    proptest::collection::vec(sample, 0..25).prop_map(|samples| {
        let mut made = Made::new(Mode::Wall);
        for name in ["a", "a", "# b\n"] {
            made.thread(name);
        }
        for (identity, own, other, state, truncation, weight) in samples {
            let state = [State::Running, State::Runnable, blocked(Reason::Lock), blocked(Reason::Disk)][state % 4];
            let (identity, trace) = (IdentityId(identity), made.trace(&other));
            let object = made.object([ObjectKind::Peer, ObjectKind::Client][weight as usize % 2], &other);
            let lengths = Some(LengthsId(made.0.lengths.len() as u32));
            made.0.lengths.push_mut(Lengths::default()).add(weight, if weight % 3 == 0 { 1 } else { 10 });
            let sample = made.add(identity, &own, state, weight);
            sample.trace.truncation = [None, None, Some(Truncation::NoRule), Some(Truncation::Lost)][truncation];
            if matches!(state, State::Blocked { .. }) {
                (sample.object, sample.lengths) = (object, lengths);
                sample.waker = Some(Waker { kind: WakerKind::Profiled, identity: Some(IdentityId(2)), trace });
                sample.cause = (weight % 2 == 0).then_some(Cause { identity, trace, state: blocked(Reason::Pipe) });
            }
        }
        made.0
    })
}
