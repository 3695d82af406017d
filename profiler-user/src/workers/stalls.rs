//! What workers are stuck on. Stuck threads belong to the whole process, so this list does too.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::units::Pid;

/// With this many files of one file system stalled, the rest are not tried: each would cost a thread and a wait.
const MAX_FILES_OF_A_DEVICE: usize = 8;
/// With this many stuck workers, nothing is tried.
const MAX_STUCK: usize = 256;

/// An entry for each stuck worker. None if it did not say what it was reading.
static STUCK_ON: Mutex<Vec<Option<Resource>>> = Mutex::new(Vec::new());
/// Its length, which is nearly always 0 and is asked for each frame.
static STUCK: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    File {
        device: u64,
        inode: u64,
    },
    /// By a hash of its root and its path.
    Folder(u64),
    Memory(Pid),
    /// The scratch space of one of the kernel's iterators over tasks.
    Iterator(u32),
}

impl Resource {
    pub fn is_stalled(self) -> bool {
        if !is_any_stuck() {
            return false;
        }
        let stuck_on = stuck_on();
        let neighbours = stuck_on.iter().flatten().filter(|other| self.is_on_device_of(other));
        stuck_on.contains(&Some(self)) || neighbours.count() >= MAX_FILES_OF_A_DEVICE || stuck_on.len() >= MAX_STUCK
    }

    /// Whether it may well be stalled too. A file is so only if another of its file system is.
    pub(super) fn is_suspect(self) -> bool {
        match self {
            Self::File { .. } => stuck_on().iter().flatten().any(|other| self.is_on_device_of(other)),
            _ => is_any_stuck(),
        }
    }

    fn is_on_device_of(self, other: &Self) -> bool {
        matches!((self, *other), (Self::File { device: one, .. }, Self::File { device: two, .. }) if one == two)
    }
}

fn is_any_stuck() -> bool {
    STUCK.load(Ordering::Relaxed) > 0
}

pub(super) fn add(resource: Option<Resource>) {
    let mut stuck_on = stuck_on();
    stuck_on.push(resource);
    STUCK.store(stuck_on.len(), Ordering::Relaxed);
}

pub(super) fn remove(resource: Option<Resource>) {
    let mut stuck_on = stuck_on();
    if let Some(index) = stuck_on.iter().position(|other| *other == resource) {
        stuck_on.swap_remove(index);
    }
    STUCK.store(stuck_on.len(), Ordering::Relaxed);
}

fn stuck_on() -> MutexGuard<'static, Vec<Option<Resource>>> {
    STUCK_ON.lock().unwrap_or_else(PoisonError::into_inner)
}
