//! One set of colours for every flame graph: warm on a CPU, cold off it. A frame's shade depends on its name alone,
//! so it is the same from run to run.

use crate::profile::analysis::FrameKind;

pub type Rgb = [u8; 3];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tint {
    User,
    Inlined,
    Jit,
    Kernel,
    WaitingUser,
    WaitingKernel,
    Blocked,
    Runnable,
    Call,
    Link,
    Unknown,
    Owner,
}

impl Tint {
    pub const ALL: [Self; 12] = {
        use Tint::*;
        [User, Inlined, Jit, Kernel, WaitingUser, WaitingKernel, Blocked, Runnable, Call, Link, Unknown, Owner]
    };

    /// `waiting` says whether the code spent most of its time off the CPU.
    pub fn of(kind: FrameKind, waiting: bool) -> Self {
        match kind {
            FrameKind::Kernel if waiting => Self::WaitingKernel,
            FrameKind::Kernel => Self::Kernel,
            FrameKind::User if waiting => Self::WaitingUser,
            FrameKind::User => Self::User,
            FrameKind::Inlined if waiting => Self::WaitingUser,
            FrameKind::Inlined => Self::Inlined,
            FrameKind::Jit => Self::Jit,
            FrameKind::Owner => Self::Owner,
            FrameKind::Truncation => Self::Unknown,
            FrameKind::Blocked => Self::Blocked,
            FrameKind::Runnable => Self::Runnable,
            FrameKind::Call => Self::Call,
            FrameKind::Link => Self::Link,
        }
    }

    fn entry(self) -> (&'static str, Rgb) {
        match self {
            Self::User => ("user", [240, 128, 100]),
            Self::Inlined => ("inlined", [244, 176, 160]),
            Self::Jit => ("JIT or Python", [132, 204, 120]),
            Self::Kernel => ("kernel", [240, 184, 72]),
            Self::WaitingUser => ("user, waiting", [140, 184, 236]),
            Self::WaitingKernel => ("kernel, waiting", [176, 168, 232]),
            Self::Blocked => ("reason", [72, 196, 204]),
            Self::Runnable => ("waiting for a CPU", [220, 220, 96]),
            Self::Call => ("system call", [96, 176, 228]),
            Self::Link => ("waker or cause", [228, 148, 216]),
            Self::Unknown => ("unknown or merged", [176, 176, 176]),
            Self::Owner => ("process or thread", [212, 208, 200]),
        }
    }

    pub fn name(self) -> &'static str {
        self.entry().0
    }

    pub fn base(self) -> Rgb {
        self.entry().1
    }

    /// What is added to each channel.
    pub fn shade(self, name: &str) -> i8 {
        let hash = name.bytes().fold(0u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
        if self <= Self::WaitingKernel { (hash % 29) as i8 - 14 } else { 0 }
    }

    pub fn colour(self, name: &str) -> Rgb {
        self.base().map(|channel| channel.saturating_add_signed(self.shade(name)))
    }
}
