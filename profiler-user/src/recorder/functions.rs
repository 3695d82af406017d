//! The functions of a runtime, by the hashes that its frames refer to.

use std::sync::Arc;

use profiler_common::records::MAX_SENT;
use rustc_hash::FxHashSet;

use super::recent::Recent;
use crate::events::{Hash, RuntimeFrame};
use crate::runtimes::python::Lines;
use crate::symbols::SourceFunction;

/// A target can make any number of functions with huge tables. Beyond this, the new ones have no lines.
const MAX_LINES_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Functions {
    /// None for code that is not shown.
    by_hash: Recent<Hash, Option<(Arc<SourceFunction>, Lines)>>,
    /// Each once, so that the workers of a server share their stacks.
    distinct: FxHashSet<Arc<SourceFunction>>,
    received: usize,
    lines_bytes: usize,
}

impl Functions {
    pub fn add(&mut self, hash: Hash, found: Option<(SourceFunction, Lines)>) {
        // The kernel remembers no more than so many, and sends the others again.
        self.received += 1;
        if self.received.is_multiple_of(MAX_SENT) {
            self.age();
        }
        let found = found.map(|(function, lines)| {
            let function = self.distinct.get(&function).cloned().unwrap_or_else(|| Arc::new(function));
            self.distinct.insert(function.clone());
            self.lines_bytes += lines.size();
            (function, if self.lines_bytes <= MAX_LINES_BYTES { lines } else { Lines::default() })
        });
        self.by_hash.insert(hash, found);
    }

    pub fn has(&mut self, frame: &RuntimeFrame) -> bool {
        self.by_hash.get(&frame.code).is_some()
    }

    /// With its line.
    pub fn of(&self, frame: &RuntimeFrame) -> Option<(&Arc<SourceFunction>, u32)> {
        self.by_hash.peek(&frame.code)?.as_ref().map(|(function, lines)| (function, lines.at(frame.position)))
    }

    pub fn age(&mut self) {
        self.lines_bytes = 0;
        self.by_hash.age(|found| self.lines_bytes += found.as_ref().map_or(0, |(_, lines)| lines.size()));
        self.distinct.retain(|function| Arc::strong_count(function) > 1);
    }

    pub fn len(&self) -> usize {
        self.by_hash.len()
    }
}
