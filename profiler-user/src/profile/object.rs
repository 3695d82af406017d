//! What a thread waited on.

use super::table_id;

table_id!(ObjectId, Object, objects);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Object {
    pub kind: ObjectKind,
    /// A path as the target sees it, `10.0.0.7:5432`, a lock's symbol or address, a child's name, or a cgroup's path.
    pub name: String,
    /// Whether the thread waited to write to it.
    pub is_output: bool,
    /// Of a mutex that was still awaited at the end: the TID in its owner's field.
    pub owner: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ObjectKind {
    File,
    Device,
    Pipe,
    /// An eventfd, a signalfd, a timerfd or the like.
    Event,
    /// A connection that this side opened, by the peer's address.
    Peer,
    /// A connection that this side accepted, by the address that it listens on.
    Client,
    Listener,
    /// Any other socket.
    Socket,
    Mutex,
    /// Any other futex.
    Condition,
    Child,
    /// A cgroup's limit on CPU time.
    Quota,
}

impl Object {
    /// The name of the one that stands for all of its kind that a profile has no room for.
    pub const OTHERS: &str = "[others]";

    /// What a system call that waits for the GIL is on.
    pub const GIL: &str = "the GIL";

    pub fn gil() -> Self {
        Self { kind: ObjectKind::Mutex, name: Self::GIL.into(), is_output: false, owner: None }
    }

    pub fn label(&self) -> String {
        [self.prefix(), &self.name].concat()
    }

    /// What its label has before its name.
    pub fn prefix(&self) -> &'static str {
        if self.kind == ObjectKind::Quota { "quota of " } else { "" }
    }
}
