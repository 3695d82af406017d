//! The records that the kernel writes for a sampled perf event, live or out of a perf.data file, on their way into
//! the recorder.

mod feed;
mod kallsyms;
mod layout;
mod order;

pub use feed::{Feed, USER_REGISTERS, mapped};
pub use kallsyms::Kallsyms;
pub use layout::{Fields, HEADER_BYTES, Layout, kind, misc, split, words};
pub use order::Order;
