//! The ways from one of HotSpot's frames to its caller. The slots around the frame pointer are the same everywhere.

use profiler_common::arch::register::FRAME_POINTER;
use profiler_common::arch::{Registers, Rule, step};
use profiler_common::unwind::{Memory, Step};

use super::{hotspot, returned_to};

/// How to get from a frame to its caller.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Rule(Rule),
    Parts { ip: Source, sp: Source, fp: Source },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Register(u8),
    /// At this offset from a register.
    Slot(u8, i64),
}

/// How far the interpreter is with a frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// The frame pointer is still the caller's.
    Entering,
    /// It is the frame's own, and the slots below it are being filled.
    Filling,
    Built,
    /// It is the caller's again.
    Leaving(Way),
}

impl Source {
    pub fn get(self, registers: &Registers, stack: &mut impl Memory) -> Option<u64> {
        match self {
            Self::Register(register) => registers.get(register, stack),
            Self::Slot(base, offset) => {
                let address = registers.get(base, stack)?.wrapping_add_signed(offset);
                (address >= registers.sp()).then(|| stack.read(address))?
            }
        }
    }
}

impl Way {
    /// The interpreter takes more of its caller's stack, and keeps the caller's own stack pointer in its frame.
    pub const INTERPRETED: Self = Self::by_frame_pointer(Source::Slot(FRAME_POINTER, -8));
    pub const FRAME_POINTER: Self = Self::Rule(Rule::FRAME_POINTER);
    pub const FRAMELESS: Self = Self::Rule(Rule::ON_ENTRY);

    /// A compiled frame of this size.
    pub fn sized(bytes: i32) -> Self {
        Self::Rule(hotspot::rule_of_sized(bytes))
    }

    pub(super) const fn by_frame_pointer(sp: Source) -> Self {
        Self::Parts { ip: Source::Slot(FRAME_POINTER, 8), sp, fp: Source::Slot(FRAME_POINTER, 0) }
    }

    pub(super) const fn unbuilt(ip: Source, sp: u8) -> Self {
        Self::Parts { ip, sp: Source::Register(sp), fp: Source::Register(FRAME_POINTER) }
    }

    pub fn take(self, registers: &Registers, stack: &mut impl Memory) -> Option<Registers> {
        let mut caller = *registers;
        match self {
            Self::Rule(rule) => (step(&mut caller, &rule, stack) == Step::Caller).then_some(())?,
            Self::Parts { ip, sp, fp } => {
                caller = returned_to(ip.get(registers, stack)?, sp.get(registers, stack)?, fp.get(registers, stack)?);
            }
        }
        (caller.sp() >= registers.sp() && (caller.sp(), caller.ip) != (registers.sp(), registers.ip)).then_some(caller)
    }
}

impl Phase {
    pub fn ways_out(self) -> Vec<Way> {
        match self {
            Self::Entering => hotspot::ENTERING.into(),
            Self::Filling => hotspot::FILLING.into(),
            Self::Built => vec![Way::INTERPRETED],
            Self::Leaving(way) => vec![way],
        }
    }

    /// The frame's `Method`.
    pub fn method(self, registers: &Registers, stack: &mut impl Memory) -> Option<u64> {
        const SLOT: Source = Source::Slot(FRAME_POINTER, -24);
        match self {
            Self::Entering => registers.get(hotspot::METHOD, stack),
            Self::Filling => SLOT.get(registers, stack).or_else(|| registers.get(hotspot::METHOD, stack)),
            Self::Built => SLOT.get(registers, stack),
            Self::Leaving(_) => None,
        }
    }
}

/// The callers that the stack may have within so many bytes, for where nothing says how large a frame is.
pub fn possible_callers(bytes: i32) -> impl Iterator<Item = Way> {
    (16..bytes).step_by(8).map(Way::sized)
}
