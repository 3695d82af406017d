//! Says which JavaScript each of V8's frames was running. They all keep a frame pointer.

use std::rc::Rc;
use std::sync::Arc;

use profiler_common::arch::Registers;
use rustc_hash::FxHashMap;

use super::code::Code;
use super::functions::{Function, Functions};
use super::heap::{Heap, Tagged};
use super::layout::Layout;
use crate::arch::v8::{self, Slots};
use crate::profile::CodeKind;
use crate::runtimes::cache::{Cache, Check, Sight};
use crate::runtimes::memory::Memory;
use crate::runtimes::reader::{Frame, Locations, Reader};
use crate::symbols::{Host, SourceFunction, SourceLocation};
use crate::unwind::{JitLayout, Outcome, StackReader, with_room};

pub struct Frames {
    sight: Sight,
    heap: Heap,
    layout: Layout,
    host: Host,
    functions: Functions,
    code: Cache<Code>,
    locations: Locations,
    /// By `pc`, with the code or the function that each was worked out for.
    optimised: FxHashMap<u64, (Rc<Code>, Arc<SourceLocation>)>,
    whole: FxHashMap<*const Function, (Rc<Function>, Arc<SourceLocation>)>,
    /// The return addresses that are known to be the interpreter's. Other frames may hold some stale bytecode.
    interpreter: Vec<u64>,
}

impl Frames {
    pub fn new(memory: Memory, layout: Layout, host: Host) -> Self {
        Self {
            sight: Sight::new(memory),
            heap: Heap::new(memory),
            functions: Functions::new(layout, host.clone()),
            code: Cache::default(),
            locations: Locations::default(),
            optimised: FxHashMap::default(),
            whole: FxHashMap::default(),
            interpreter: Vec::new(),
            layout,
            host,
        }
    }

    fn code(&mut self, frame: &Registers) -> Option<Rc<Code>> {
        self.code.get(&mut self.sight, frame.pc(), Check::of(frame), |sight, witness| {
            Code::read(sight, &self.heap, &self.layout, &mut self.functions, frame.pc(), witness)
        })
    }

    /// `bytecode` is None unless the frame's code says which it is.
    fn unoptimised(
        &mut self,
        frame: &Frame,
        bytecode: Option<Tagged>,
        stack: &mut StackReader,
    ) -> Option<Arc<SourceLocation>> {
        let (registers, slots) = (frame.registers, Slots::of(frame.registers, frame.caller, stack));
        let closure = slots.map(|slots| Tagged(slots.function));
        let bytecode = bytecode.or_else(|| {
            let bytecode = Tagged(slots?.bytecode?);
            if registers.after_call == 0 || !self.interpreter.contains(&registers.ip) {
                self.functions.owner(&self.heap, bytecode, closure?)?;
                let is_entry = registers.after_call != 0 && !frame.is_jit && self.interpreter.len() < 16;
                self.interpreter.extend(is_entry.then_some(registers.ip));
            }
            Some(bytecode)
        })?;
        let function =
            self.functions.of_bytecode(&mut self.sight, &self.heap, bytecode, closure, Check::of(registers))?;
        let entry = || (function.clone(), self.locations.intern(vec![(function.source.clone(), 0)], false));
        Some(with_room(&mut self.whole).entry(Rc::as_ptr(&function)).or_insert_with(entry).1.clone())
    }
}

impl JitLayout for Frames {
    fn leave(&mut self, frame: &Registers, stack: &mut StackReader) -> Option<Outcome> {
        v8::caller(frame, stack)
            .filter(|_| frame.after_call != 0)
            .map(|registers| Outcome::Caller { registers, exact_sp: false })
    }
}

impl Reader for Frames {
    fn sight(&mut self) -> &mut Sight {
        &mut self.sight
    }

    fn locate(&mut self, frame: &Frame, stack: &mut StackReader) -> Option<Arc<SourceLocation>> {
        if !frame.is_jit {
            return self.unoptimised(frame, None, stack);
        }
        let (code, pc) = (self.code(frame.registers)?, frame.registers.pc());
        match &*code {
            Code::Optimised(_)
                if let Some((_, known)) = self.optimised.get(&pc).filter(|(it, _)| Rc::ptr_eq(it, &code)) =>
            {
                Some(known.clone())
            }
            Code::Optimised(optimised) => {
                let location = self.locations.intern(optimised.lines(pc)?, false);
                with_room(&mut self.optimised).insert(pc, (code.clone(), location.clone()));
                Some(location)
            }
            Code::Baseline(bytecode) => self.unoptimised(frame, Some(*bytecode), stack),
            Code::RegularExpression => {
                let (name, host) = ("(regular expression)".into(), self.host.clone());
                let function = SourceFunction { name, file: String::new(), first_line: 0, kind: CodeKind::Jit, host };
                Some(self.locations.intern(vec![(Arc::new(function), 0)], false))
            }
            Code::Other => self.unoptimised(frame, None, stack),
        }
    }
}
