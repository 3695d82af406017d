//! Addresses in, names out. A name is given only where a file states it: all else is `file+0xSTART`, with the reason.

mod catalog;
mod debug_files;
mod debuginfod;
mod downloads;
mod dwarf;
mod file_names;
mod fill_in;
mod function;
mod jit;
mod listing;
mod open_files;
mod plt;
mod raw_frame;
mod symbolizer;
mod variables;

use std::borrow::Cow;
use std::path::{Path, PathBuf};

pub use debuginfod::Debuginfod;
pub use fill_in::fill_in;
pub use jit::{Birth, JitSite, RuntimeProcess};
pub use listing::{Instruction, listing};
pub use raw_frame::{Host, KernelSymbol, NativeFrame, RawFrame, SourceFunction, SourceLocation, UnopenedFile};
pub use symbolizer::{Naming, Symbolizer};

use crate::profile::Profile;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Searched before `/usr/lib/debug`.
    pub debug_dirs: Vec<PathBuf>,
    pub debuginfod: Option<Debuginfod>,
}

impl Options {
    fn note_failures(&self, profile: &mut Profile) {
        add_notes(profile, self.debuginfod.iter().flat_map(Debuginfod::failures));
    }
}

/// Each once, and no more than leave the summary its room.
fn add_notes(profile: &mut Profile, notes: impl IntoIterator<Item = String>) {
    const MOST: usize = 4;
    let mut notes: Vec<String> = notes.into_iter().collect();
    if let more @ 2.. = notes.len().saturating_sub(MOST - 1) {
        notes.truncate(MOST - 1);
        notes.push(format!("{more} more notes of this kind are left out."));
    }
    notes.retain(|note| !profile.notes.contains(note));
    profile.notes.extend(notes);
}

fn file_name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
