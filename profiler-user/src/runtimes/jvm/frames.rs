//! Steps out of a JVM's frames, and says what each was running.

use std::rc::Rc;
use std::sync::Arc;

use profiler_common::arch::Registers;
use profiler_common::unwind::Memory as _;

use super::code_cache::{Blob, CodeCache, Kind};
use super::compiled::Compiled;
use super::interpreter::Interpreter;
use super::methods::{Method, Methods};
use super::structs::Structs;
use super::threads::Threads;
use crate::arch::hotspot;
use crate::arch::idioms::Vicinity;
use crate::arch::ways::{self, Phase, Way};
use crate::profile::{CodeKind, Truncation};
use crate::runtimes::cache::{Check, Sight};
use crate::runtimes::memory::Memory;
use crate::runtimes::reader::{Frame, Locations, Reader};
use crate::symbols::{Host, SourceLocation};
use crate::units::Nanos;
use crate::unwind::{JitLayout, Outcome, StackReader, with_room};

/// A proposed caller has to lead on through so many frames that the JVM describes, which a stale return address will not.
const PROOF: usize = 4;
/// How far above a virtual thread's frames its carrier's begin.
const MAX_BYTES_TO_CARRIER: i32 = 1024;
/// It can be long, because other code at a caller's address is unlikely to have a call at that very byte.
const LONGEST_TRUST: Nanos = Nanos::from_millis(2000);
const CARRIER: &str = "jdk.internal.vm.Continuation.run";

pub struct Frames {
    sight: Sight,
    structs: Structs,
    host: Host,
    version: u32,
    code: CodeCache,
    methods: Methods,
    locations: Locations,
    /// Where Java returns to the C++ that called it.
    call_stub: u64,
    /// These are read when they are first needed.
    interpreter: Option<Interpreter>,
    threads: Option<Threads>,
    describes_all_code: Option<bool>,
    interpreter_reads_left: u8,
}

impl Frames {
    pub fn new(structs: Structs, memory: Memory, host: Host, version: u32) -> Option<Self> {
        Some(Self {
            sight: Sight::new(memory, LONGEST_TRUST),
            code: CodeCache::new(&structs, memory, version)?,
            methods: Methods::new(&structs, host.clone(), version)?,
            call_stub: structs.value("StubRoutines::_call_stub_return_address")?,
            locations: Locations::default(),
            interpreter: None,
            threads: None,
            describes_all_code: None,
            interpreter_reads_left: 8,
            structs,
            host,
            version,
        })
    }

    fn blob(&mut self, frame: &Registers) -> Option<Rc<Blob>> {
        self.code.blob(&mut self.sight, &mut self.methods, frame.pc(), Check::of(frame))
    }

    fn phase(&mut self, frame: &Registers) -> Option<Phase> {
        if frame.after_call != 0 {
            return Some(Phase::Built);
        }
        self.interpreter.as_mut().and_then(|it| it.phase(frame.ip)).or_else(|| {
            // The first read may have come while it was being generated.
            self.interpreter_reads_left = self.interpreter_reads_left.checked_sub(1)?;
            self.interpreter = Interpreter::read(&self.structs, self.sight.memory);
            self.interpreter.as_mut()?.phase(frame.ip)
        })
    }

    /// With the index of its bytecode, which a frame in a call has to have.
    fn interpreted(&mut self, frame: &Registers, stack: &mut StackReader) -> Option<(Rc<Method>, Option<u32>)> {
        let address = self.phase(frame)?.method(frame, stack)?;
        let method = self.methods.get(&mut self.sight, address, Check::of(frame))?;
        let pointer = hotspot::bytecode_pointer(frame, stack, self.version).filter(|it| method.bytecode.contains(it));
        let index = pointer.map(|pointer| (pointer - method.bytecode.start) as u32);
        // A native method has no bytecode.
        (index.is_some() || frame.after_call == 0 || method.bytecode.is_empty()).then_some((method, index))
    }

    /// The way out of a frame that the JVM itself could walk.
    fn known_way(&self, blob: &Blob, frame: &Registers) -> Option<Way> {
        match blob.kind {
            _ if frame.after_call == 0 => None,
            Kind::Interpreter => Some(Way::INTERPRETED),
            _ => (blob.frame_bytes > 0).then(|| Way::sized(blob.frame_bytes)),
        }
    }

    fn possible_ways(&mut self, blob: &Blob, frame: &Registers) -> Rc<[Way]> {
        let (memory, in_call) = (self.sight.memory, frame.after_call != 0);
        let read = |address, into: &mut [u8]| memory.fill(address, into);
        let mut find = || match &blob.kind {
            Kind::Compiled(compiled) => {
                hotspot::ways_out_of_method(&read, frame.ip, compiled.prologue, blob.frame_bytes)
            }
            Kind::Interpreter => self.phase(frame).map(Phase::ways_out).unwrap_or_default(),
            Kind::Stub(_) => hotspot::ways_out_of_stub(&read, frame.ip, in_call, blob.frame_bytes),
        };
        blob.ways.borrow_mut().entry((frame.ip, in_call)).or_insert_with(|| find().into()).clone()
    }

    /// Whether the JVM's data bears out this caller, and so many frames in all.
    fn is_true(&mut self, mut caller: Registers, frames: usize, stack: &mut StackReader) -> bool {
        for left in (0..frames).rev() {
            if caller.ip == self.call_stub {
                return Way::FRAME_POINTER.take(&caller, stack).is_some();
            }
            let Some(blob) = self.blob(&caller) else { return false };
            let is_site = match &blob.kind {
                Kind::Interpreter => self.interpreted(&caller, stack).is_some(),
                _ if blob.locations.borrow().contains_key(&(caller.ip, true)) => true,
                Kind::Compiled(it) => it.scope_at(own_ip(it, &caller, stack)).is_some() || self.follows_call(&caller),
                Kind::Stub(_) => self.follows_call(&caller),
            };
            if !is_site || left == 0 {
                return is_site;
            }
            match self.known_way(&blob, &caller).and_then(|way| way.take(&caller, stack)) {
                // A virtual thread's frames end in a stub that no one has called.
                Some(next) if !self.is_in_stub(&next) => caller = next,
                _ => break,
            }
        }
        true
    }

    fn is_in_stub(&mut self, frame: &Registers) -> bool {
        frame.ip != self.call_stub && self.blob(frame).is_some_and(|blob| matches!(blob.kind, Kind::Stub(_)))
    }

    fn follows_call(&self, frame: &Registers) -> bool {
        let read = |address, into: &mut [u8]| self.sight.memory.fill(address, into);
        Vicinity::around(frame.ip, read).is_some_and(|it| it.follows_call())
    }

    /// The frame that has mounted a virtual thread. That thread's older frames are in the heap.
    fn carrier(&mut self, frame: &Registers, stack: &mut StackReader) -> Option<Registers> {
        ways::possible_callers(MAX_BYTES_TO_CARRIER).find_map(|way| {
            let caller = way.take(frame, stack).filter(|it| self.code.has(it.ip) && self.is_true(*it, PROOF, stack))?;
            let location = self.locate(&Frame { registers: &caller, caller: None, is_jit: true }, stack)?;
            (location.lines.last()?.0.name == CARRIER).then_some(caller)
        })
    }

    /// None if the JVM describes the place, and that cannot be read now. Its own method alone would skip callers unmarked.
    fn in_compiled(&mut self, compiled: &Compiled, ip: u64, in_call: bool) -> Option<Arc<SourceLocation>> {
        let at_site = compiled.scope_at(ip).filter(|_| in_call);
        let is_in_body = ip >= compiled.prologue[1];
        let scope = at_site.or_else(|| {
            let describes_all =
                self.describes_all_code.get_or_insert_with(|| self.structs.is_on("DebugNonSafepoints") == Some(true));
            compiled.scope_around(ip.wrapping_sub(in_call.into())).filter(|_| *describes_all && is_in_body)
        });
        let Some(scope) = scope else {
            let hides_inlined = is_in_body && self.describes_all_code != Some(true);
            return Some(self.locations.intern(vec![(compiled.method.function.clone(), 0)], hides_inlined));
        };
        let inlined = compiled.inlined(&mut self.sight, &mut self.methods, scope)?;
        let lines = inlined.iter().map(|(method, index)| (method.function.clone(), method.line(*index)));
        Some(self.locations.intern(lines.collect(), false))
    }
}

/// Where a frame was before its code was thrown away.
fn own_ip(compiled: &Compiled, frame: &Registers, stack: &mut StackReader) -> u64 {
    let is_deoptimised = frame.after_call != 0 && compiled.deoptimisers.contains(&frame.ip);
    is_deoptimised.then(|| stack.read(frame.sp().wrapping_add(compiled.original_pc_slot))).flatten().unwrap_or(frame.ip)
}

impl JitLayout for Frames {
    fn leave(&mut self, frame: &Registers, stack: &mut StackReader) -> Option<Outcome> {
        if frame.ip == self.call_stub {
            return Some(Outcome::Caller { registers: Way::FRAME_POINTER.take(frame, stack)?, exact_sp: true });
        }
        let blob = self.blob(frame)?;
        let known = self.known_way(&blob, frame).and_then(|way| way.take(frame, stack));
        let caller = known.filter(|caller| self.is_true(*caller, 1, stack)).or_else(|| {
            let ways = self.possible_ways(&blob, frame);
            ways.iter().find_map(|way| way.take(frame, stack).filter(|caller| self.is_true(*caller, PROOF, stack)))
        });
        Some(match (caller, &blob.kind) {
            (Some(registers), _) => Outcome::Caller { registers, exact_sp: true },
            _ if self.version >= 19
                && let Some(carrier) = self.carrier(frame, stack) =>
            {
                Outcome::Ancestor(carrier)
            }
            // C calls some stubs, and those are left as any code is.
            (None, Kind::Stub(_)) => return None,
            (None, _) => Outcome::Stuck(Truncation::NoFramePointer),
        })
    }
}

impl Reader for Frames {
    fn sight(&mut self) -> &mut Sight {
        &mut self.sight
    }

    fn locate(
        &mut self,
        &Frame { registers: frame, is_jit, .. }: &Frame,
        stack: &mut StackReader,
    ) -> Option<Arc<SourceLocation>> {
        let (blob, in_call) = (is_jit.then(|| self.blob(frame))??, frame.after_call != 0);
        let ip = match &blob.kind {
            Kind::Compiled(compiled) => own_ip(compiled, frame, stack),
            Kind::Interpreter if let Some((method, index)) = self.interpreted(frame, stack) => {
                let line = index.map_or(0, |index| method.line(index));
                return Some(method.location(line, &mut self.locations));
            }
            _ => frame.ip,
        };
        let mut locations = blob.locations.borrow_mut();
        if let Some(known) = locations.get(&(ip, in_call)) {
            return Some(known.clone());
        }
        let location = match &blob.kind {
            Kind::Compiled(compiled) => self.in_compiled(compiled, ip, in_call)?,
            Kind::Interpreter => self.locations.without_source("Interpreter", CodeKind::Jit, &self.host),
            Kind::Stub(_) if ip == self.call_stub => {
                self.locations.without_source("call_stub", CodeKind::Jit, &self.host)
            }
            Kind::Stub(name) => self.locations.without_source(name, CodeKind::Jit, &self.host),
        };
        with_room(&mut locations).insert((ip, in_call), location.clone());
        Some(location)
    }

    fn thread_name(&mut self, thread_pointer: u64) -> Option<String> {
        if self.threads.is_none() {
            self.threads = Threads::new(&self.structs, self.sight.memory, self.version);
        }
        self.threads.as_mut()?.name(thread_pointer)
    }
}
