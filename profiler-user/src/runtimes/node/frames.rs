//! Says which JavaScript each of V8's frames was running. They all keep a frame pointer.

use std::rc::{Rc, Weak};
use std::sync::Arc;

use profiler_common::arch::{Registers, Rule, step};
use profiler_common::unwind::Step;
use rustc_hash::FxHashMap;

use super::code::Code;
use super::functions::{Function, Functions};
use super::heap::{Heap, Tagged};
use super::layout::Layout;
use super::optimised::Means;
use super::owners;
use crate::arch::slots::Slots;
use crate::arch::v8;
use crate::profile::CodeKind;
use crate::runtimes::cache::{Cache, Check, Sight, TRUST};
use crate::runtimes::memory::Memory;
use crate::runtimes::reader::{Frame, Locations, Reader};
use crate::symbols::{Host, SourceLocation};
use crate::unwind::{JitLayout, Outcome, StackReader, with_room};

pub struct Frames {
    sight: Sight,
    heap: Heap,
    layout: Layout,
    host: Host,
    functions: Functions,
    code: Cache<Code>,
    locations: Locations,
    /// Each with the code or the function that it was worked out for.
    optimised: FxHashMap<(u64, bool), (Weak<Code>, Arc<SourceLocation>)>,
    rules: FxHashMap<u64, (Weak<Code>, Rule)>,
    whole: FxHashMap<*const Function, (Weak<Function>, Arc<SourceLocation>)>,
    /// For a return address in V8's own routines: whether it is the interpreter's.
    routines: FxHashMap<u64, bool>,
}

impl Frames {
    pub fn new(memory: Memory, layout: Layout, host: Host) -> Self {
        Self {
            sight: Sight::new(memory, TRUST + TRUST),
            heap: Heap::new(memory),
            functions: Functions::new(layout, host.clone()),
            code: Cache::default(),
            locations: Locations::default(),
            optimised: FxHashMap::default(),
            rules: FxHashMap::default(),
            whole: FxHashMap::default(),
            routines: FxHashMap::default(),
            layout,
            host,
        }
    }

    fn code(&mut self, frame: &Registers) -> Option<Rc<Code>> {
        self.code.get(&mut self.sight, frame.pc(), Check::of(frame), |sight, witness| {
            let means = &mut Means { sight, heap: &self.heap, layout: &self.layout, functions: &mut self.functions };
            Code::read(means, frame.pc(), witness)
        })
    }

    fn compiled(&mut self, frame: &Registers, slots: Option<&Slots>) -> Option<Arc<SourceLocation>> {
        let (code, site) = (self.code(frame)?, (frame.ip, frame.after_call != 0));
        match &*code {
            Code::Optimised(_)
                if let Some((_, known)) =
                    self.optimised.get(&site).filter(|(it, _)| it.as_ptr() == Rc::as_ptr(&code)) =>
            {
                Some(known.clone())
            }
            Code::Optimised(optimised) => {
                let means = &mut Means {
                    sight: &mut self.sight,
                    heap: &self.heap,
                    layout: &self.layout,
                    functions: &mut self.functions,
                };
                let (lines, hides_inlined) = optimised.lines(means, site.0, site.1)?;
                let location = self.locations.intern(lines, hides_inlined);
                with_room(&mut self.optimised).insert(site, (Rc::downgrade(&code), location.clone()));
                Some(location)
            }
            Code::Baseline { bytecode, .. } => self.unoptimised(frame, *bytecode, slots),
            Code::RegularExpression => {
                Some(self.locations.without_source("(regular expression)", CodeKind::Jit, &self.host))
            }
            Code::Other => self.interpreted(frame, slots?),
        }
    }

    fn unoptimised(
        &mut self,
        frame: &Registers,
        bytecode: Tagged,
        slots: Option<&Slots>,
    ) -> Option<Arc<SourceLocation>> {
        let function = self.functions.of_bytecode(&mut self.sight, &self.heap, bytecode, slots, Check::of(frame))?;
        let entry = || (Rc::downgrade(&function), self.locations.intern(vec![(function.source.clone(), 0)], false));
        Some(with_room(&mut self.whole).entry(Rc::as_ptr(&function)).or_insert_with(entry).1.clone())
    }

    /// For one of V8's own routines in a function's frame. None if that function is built in.
    fn interpreted(&mut self, frame: &Registers, slots: &Slots) -> Option<Arc<SourceLocation>> {
        let (bytecode, in_call) = (Tagged(slots.bytecode.unwrap_or(0)), frame.after_call != 0);
        let found = match self.routines.get(&frame.ip).filter(|_| in_call) {
            Some(false) => return None,
            Some(true) => self.unoptimised(frame, bytecode, Some(slots)),
            // Any other frame may hold stale bytecode, so the closure has to bear that out.
            None => match self.closure(slots) {
                Some((_, false)) => {
                    // A closure that has moved may have left its place to a built-in one.
                    let is_sure = in_call && self.heap.type_of(bytecode) != Some(self.layout.types.bytecode);
                    with_room(&mut self.routines).extend(is_sure.then_some((frame.ip, false)));
                    return None;
                }
                Some((shared, true)) if owners::is_owner(&self.heap, &self.layout, shared, bytecode) => {
                    with_room(&mut self.routines).extend(in_call.then_some((frame.ip, true)));
                    self.unoptimised(frame, bytecode, Some(slots))
                }
                // The routine has no frame, and this is the frame of the optimised code that called it.
                Some((_, true)) => self.by_closure(slots),
                None => None,
            },
        };
        found.or_else(|| Some(self.locations.without_source("", CodeKind::JavaScript, &self.host)))
    }

    /// For a frame whose code cannot be read. If its closure has moved, what lies there now has another context.
    fn by_closure(&mut self, slots: &Slots) -> Option<Arc<SourceLocation>> {
        let (shared, _) = self.closure(slots)?;
        self.heap.field(Tagged(slots.function), self.layout.function_context).filter(|it| it.0 == slots.context)?;
        let function = self.functions.get(&mut self.sight, &self.heap, shared)?;
        Some(self.locations.intern(vec![(function.source.clone(), 0)], true))
    }

    /// Its `SharedFunctionInfo`, and whether that has a script.
    fn closure(&self, slots: &Slots) -> Option<(Tagged, bool)> {
        let shared = self.heap.field(Tagged(slots.function), self.layout.function_shared)?;
        let script =
            self.heap.field(self.heap.of_type(shared, self.layout.types.shared)?, self.layout.shared_script)?;
        Some((shared, self.heap.type_of(script)? == self.layout.types.script))
    }
}

impl JitLayout for Frames {
    fn leave(&mut self, frame: &Registers, stack: &mut StackReader) -> Option<Outcome> {
        let (code, memory) = (self.code(frame)?, self.heap.memory);
        let (start, bytecode) = match &*code {
            Code::Optimised(optimised) => (optimised.start, None),
            Code::Baseline { start, bytecode } => (*start, Some(bytecode.0)),
            _ => return None,
        };
        let read = |address, into: &mut [u8]| memory.fill(address, into);
        let is_interrupted = frame.after_call == 0;
        let known = self.rules.get(&frame.ip).filter(|(it, _)| is_interrupted && it.as_ptr() == Rc::as_ptr(&code));
        let (rule, is_sure) = known.map(|(_, rule)| (*rule, true)).unwrap_or_else(|| {
            let rule = v8::rule(frame, start, bytecode, &read, stack);
            // Once the process has ended, nothing shows whether this frame was built.
            let is_sure = !is_interrupted || memory.get::<u8>(frame.ip, 0).is_some();
            with_room(&mut self.rules)
                .extend((is_interrupted && is_sure).then(|| (frame.ip, (Rc::downgrade(&code), rule))));
            (rule, is_sure)
        });
        let mut registers = *frame;
        (step(&mut registers, &rule, stack) == Step::Caller).then_some(())?;
        Some(if is_sure { Outcome::Caller { registers, exact_sp: false } } else { Outcome::Ancestor(registers) })
    }
}

impl Reader for Frames {
    fn sight(&mut self) -> &mut Sight {
        &mut self.sight
    }

    fn locate(
        &mut self,
        &Frame { registers: frame, caller, is_jit }: &Frame,
        stack: &mut StackReader,
    ) -> Option<Arc<SourceLocation>> {
        let slots = Slots::of(frame, caller, stack);
        if !is_jit {
            return self.interpreted(frame, &slots?);
        }
        // V8 drops what it knows of code that it has thrown away.
        self.compiled(frame, slots.as_ref()).or_else(|| self.by_closure(&slots?))
    }
}
