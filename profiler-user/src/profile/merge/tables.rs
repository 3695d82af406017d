//! Enters the code, stacks and objects of one profile into the tables of the sum, each once.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::profile::{
    Cause, Function, FunctionId, IdentityId, Labels, LabelsId, Line, Location, LocationId, Module, ModuleId, Object,
    ObjectId, Profile, Sample, StackId, State, Syscall, SyscallId, ThreadIdentity, Trace, Waker,
};

/// The index of each entry in the sum's tables.
#[derive(Default)]
pub struct Tables {
    /// Without the hint, which only some parts may have.
    modules: FxHashMap<Module, u32>,
    functions: FxHashMap<Function, u32>,
    locations: FxHashMap<Location, u32>,
    objects: FxHashMap<Object, u32>,
    labels: FxHashMap<Labels, u32>,
    identities: FxHashMap<ThreadIdentity, u32>,
    calls: FxHashMap<String, u32>,
}

fn intern<T: Clone + Eq + Hash>(indexes: &mut FxHashMap<T, u32>, table: &mut Vec<T>, entry: T) -> u32 {
    *indexes.entry(entry).or_insert_with_key(|entry| {
        table.push(entry.clone());
        table.len() as u32 - 1
    })
}

impl Tables {
    pub fn labels(&mut self, labels: &Labels, sum: &mut Profile) -> LabelsId {
        LabelsId(intern(&mut self.labels, &mut sum.labels, labels.clone()))
    }

    pub fn identity(&mut self, identity: ThreadIdentity, sum: &mut Profile) -> IdentityId {
        IdentityId(intern(&mut self.identities, &mut sum.identities, identity))
    }
}

/// Gives the sum's ids for those of one part.
pub struct Transfer<'a> {
    pub from: &'a Profile,
    pub to: &'a mut Profile,
    tables: &'a mut Tables,
    identities: Vec<IdentityId>,
    objects: Vec<ObjectId>,
    stacks: Vec<StackId>,
}

impl<'a> Transfer<'a> {
    pub fn new(from: &'a Profile, identities: Vec<IdentityId>, tables: &'a mut Tables, to: &'a mut Profile) -> Self {
        let modules = Vec::from_iter(from.modules.iter().map(|module| {
            // Each reason for JIT code to have no name has a module of its own.
            let unnamed_hint = module.unnamed_hint.clone().filter(|_| module.path == "[jit]");
            let index = intern(&mut tables.modules, &mut to.modules, Module { unnamed_hint, ..module.clone() });
            let hint = &mut to.modules[index as usize].unnamed_hint;
            *hint = hint.take().or_else(|| module.unnamed_hint.clone());
            ModuleId(index)
        }));
        let functions = Vec::from_iter(from.functions.iter().map(|function| {
            let function = Function { module: modules[function.module.0 as usize], ..function.clone() };
            FunctionId(intern(&mut tables.functions, &mut to.functions, function))
        }));
        let locations = Vec::from_iter(from.locations.iter().map(|Location { address, lines }| {
            let lines = lines.iter().map(|line| Line { function: functions[line.function.0 as usize], ..*line });
            let location = Location { address: *address, lines: lines.collect() };
            LocationId(intern(&mut tables.locations, &mut to.locations, location))
        }));
        let mut stacks = vec![StackId::EMPTY];
        for (caller, location) in from.stacks.nodes() {
            stacks.push(to.stacks.extend(stacks[caller.number()], [locations[location.0 as usize]]));
        }
        let objects = from.objects.iter().map(|it| ObjectId(intern(&mut tables.objects, &mut to.objects, it.clone())));
        Self { from, objects: objects.collect(), to, tables, identities, stacks }
    }

    pub fn identity(&self, identity: IdentityId) -> IdentityId {
        self.identities[identity.0 as usize]
    }

    pub fn trace(&self, trace: Trace) -> Trace {
        Trace { stack: self.stacks[trace.stack.number()], ..trace }
    }

    pub fn call(&mut self, name: &str) -> SyscallId {
        SyscallId(*self.tables.calls.entry(name.into()).or_insert_with(|| {
            self.to.syscalls.push(Syscall { name: name.into(), ..Syscall::default() });
            self.to.syscalls.len() as u32 - 1
        }))
    }

    pub fn cause(&mut self, Cause { identity, trace, state }: Cause) -> Cause {
        let state =
            if let State::InCall(call) = state { State::InCall(self.call(&self.from[call].name)) } else { state };
        Cause { identity: self.identity(identity), trace: self.trace(trace), state }
    }

    /// All that tells a wait from others, but for its cause and the verdict on that. It has no weight.
    pub fn kind(&mut self, sample: &Sample) -> Sample {
        let &Sample { identity, trace, state, waker, object, .. } = sample;
        let Cause { identity, trace, state } = self.cause(Cause { identity, trace, state });
        let waker = waker.map(|Waker { kind, identity, trace }| Waker {
            kind,
            identity: identity.map(|identity| self.identity(identity)),
            trace: self.trace(trace),
        });
        let object = object.map(|object| self.objects[object.0 as usize]);
        Sample { waker, object, ..Sample::new(identity, trace, state, 0, 0) }
    }
}
