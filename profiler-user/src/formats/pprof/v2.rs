//! Version 2 of the saved profile's comment. It has the keys of version 1, and two more words for a gap. In its long
//! tables, the numbers that rise from row to row are written as the step from the row before, which packs far better.

use super::extension::Extension;
use super::v1;

pub const VERSION: u32 = 2;

pub fn read(json: &str) -> serde_json::Result<Extension> {
    let mut extension = v1::read(json)?;
    for_each_column(&mut extension, add_step);
    Ok(extension)
}

pub fn write(mut extension: Extension) -> serde_json::Result<String> {
    for_each_column(&mut extension, take_step);
    v1::write(extension)
}

pub(super) fn add_step(previous: u32, step: &mut u32) -> u32 {
    *step = step.wrapping_add(previous);
    *step
}

pub(super) fn take_step(previous: u32, value: &mut u32) -> u32 {
    std::mem::replace(value, value.wrapping_sub(previous))
}

/// `change` gets the true value of the row before, and gives that of this row.
fn for_each_column(extension: &mut Extension, change: fn(u32, &mut u32) -> u32) {
    extension.identities.iter_mut().map(|identity| &mut identity.thread).fold(0, change);
    extension.identities.iter_mut().map(|identity| &mut identity.pid).fold(0, change);
    extension.identities.iter_mut().map(|identity| &mut identity.tid).fold(0, change);
    extension.threads.iter_mut().map(|times| &mut times.identity.0).fold(0, change);
    extension.contexts.iter_mut().map(|(identity, ..)| &mut identity.0).fold(0, change);
}
