//! Numbers that must not be mistaken for each other.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(out)
            }
        }
    };
}

number!(
    /// A process, as bprof's PID namespace sees it. 0 is any process outside it.
    Pid(u32)
);
number!(
    /// A thread, likewise.
    Tid(u32)
);
number!(
    /// An address in a process's memory, or in the kernel's.
    VirtualAddress(u64)
);
number!(
    /// An address as an ELF file numbers it, wherever the file is loaded.
    ElfAddress(u64)
);
number!(FileOffset(u64));
number!(
    /// A length of time, or a time on the kernel's monotonic clock. Sums and differences saturate.
    Nanos(u64)
);

impl Pid {
    pub fn own() -> Self {
        Self(std::process::id())
    }

    /// Its first thread.
    pub fn leader(self) -> Tid {
        Tid(self.0)
    }
}

impl Nanos {
    pub const MAX: Self = Self(u64::MAX);

    pub const fn from_millis(milliseconds: u64) -> Self {
        Self(milliseconds * 1_000_000)
    }
}

impl From<Nanos> for Duration {
    fn from(time: Nanos) -> Self {
        Self::from_nanos(time.0)
    }
}

impl Add for Nanos {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Nanos {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

/// The inode of a cgroup's folder (v2). 0 if it is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CgroupId(pub u64);
