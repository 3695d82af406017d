//! The records that the kernel writes for perf events, live or out of a perf.data file, on their way to events.

mod decode;
mod feed;
mod kallsyms;
mod layout;
mod live;
mod order;

pub use decode::{Mapped, Record, decode};
pub use feed::Feed;
pub use kallsyms::Kallsyms;
pub use layout::{Fields, HEADER_BYTES, Layout, split, words};
pub use live::{ask_for_changes, layout_of, next_record, wake_for_records};
pub use order::Order;
