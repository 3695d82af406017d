//! Stacks, as ids that user space has been told about.

mod copy;
pub mod generation;
pub mod kernel;
mod rules;
pub mod trail;
pub mod user;
mod window;

use profiler_common::records::{Event, ThreadIdentity};

use crate::maps;
use crate::targets::Search;

/// One hook can interrupt another on the same CPU, so each has its own scratch space.
#[derive(Clone, Copy)]
pub enum Hook {
    Sample,
    Switch,
    Wake,
    Resume,
    Enter,
    Fork,
    Exec,
    Exit,
    Edge,
}

impl Hook {
    pub const COUNT: usize = Self::Edge as usize + 1;
}

/// What does not fit the 512 bytes of a program's stack.
#[repr(C)]
pub struct Scratch {
    pub event: Event,
    pub identity: ThreadIdentity,
    pub search: Search,
    kernel: kernel::Walk,
    user: user::Walk,
}

impl Scratch {
    #[inline(always)]
    pub fn of(hook: Hook) -> Option<&'static mut Self> {
        maps::value(maps::SCRATCH.get_ptr_mut(hook as u32))
    }
}
