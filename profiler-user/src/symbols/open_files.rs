//! The naming worker's side: binaries whose symbols and DWARF are parsed, and the names that they give.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Options;
use super::catalog::Frame;
use super::downloads::Ticket;
use super::file_names::FileNames;
use crate::process::{Binary, BinaryId};

/// The most recently used is last.
#[derive(Default)]
pub(super) struct OpenFiles(VecDeque<OpenFile>);

struct OpenFile {
    module: (BinaryId, u64),
    names: FileNames,
    awaits: Option<Ticket>,
}

pub(super) struct Found {
    /// For each address: the real function, then those inlined into it.
    pub frames: Vec<Vec<Frame>>,
    pub why_unnamed: String,
    pub note: Option<String>,
    /// A download that may bring better names.
    pub awaits: Option<Ticket>,
}

impl OpenFiles {
    /// At most `most_open` files stay parsed, and this one in any case.
    pub fn look_up(&mut self, binary: &Arc<Binary>, addresses: &[u64], options: &Options, most_open: usize) -> Found {
        let open = self.0.iter().position(|file| file.module == binary.module_key()).and_then(|at| self.0.remove(at));
        self.0.drain(..self.0.len().saturating_sub(most_open.saturating_sub(1)));
        let is_current = |file: &OpenFile| !file.awaits.as_ref().is_some_and(Ticket::is_done) && binary.is_unchanged();
        let file = open.filter(is_current).unwrap_or_else(|| OpenFile {
            module: binary.module_key(),
            names: FileNames::open(binary, options),
            awaits: options.debuginfod.as_ref().and_then(|debuginfod| debuginfod.take_awaited()),
        });
        let frames = addresses.iter().map(|address| file.names.frames(*address)).collect();
        let found = Found {
            frames,
            why_unnamed: file.names.why_unnamed(),
            note: file.names.note(),
            awaits: file.awaits.clone(),
        };
        self.0.push_back(file);
        found
    }

    pub fn retain(&mut self, modules: &[(BinaryId, u64)]) {
        self.0.retain(|file| modules.contains(&file.module));
    }
}
