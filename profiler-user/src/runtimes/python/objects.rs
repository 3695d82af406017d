//! Strings and bytes, from a process's memory. A target can put anything there.

use profiler_common::python::Layout;
use profiler_common::records::{MAX_LINES_BYTES, MAX_NAME_CHARACTERS};

use super::{Read, Version};
use crate::elf::{u32_at, u64_at};
use crate::units::VirtualAddress;

fn exactly(read: Read, object: VirtualAddress, offset: u32, bytes: u64) -> Option<Vec<u8>> {
    Some(read(VirtualAddress(object.0.checked_add(offset.into())?), bytes as usize))
        .filter(|it| it.len() as u64 == bytes)
}

pub(super) fn bytes(object: VirtualAddress, layout: &Layout, read: Read) -> Option<Vec<u8>> {
    // The length and the hash lie between the type and the contents.
    let length = u64_at(&exactly(read, object, layout.object_type + 8, 8)?, 0).filter(|it| *it <= MAX_LINES_BYTES)?;
    exactly(read, object, layout.object_type + 24, length)
}

/// None also for an instance of a subclass, whose text lies elsewhere.
pub(super) fn string(object: VirtualAddress, layout: &Layout, version: Version, read: Read) -> Option<String> {
    let header = exactly(read, object, layout.object_type + 8, 20)?;
    // Two bits say whether it is interned, or a whole byte in free-threaded builds from 3.14.
    let state = u32_at(&header, 16)? >> if version.is_free_threaded && version.minor >= 14 { 8 } else { 2 };
    let (width, is_compact, is_ascii) = (state as usize & 7, state & 8 != 0, state & 16 != 0);
    (is_compact && matches!(width, 1 | 2 | 4)).then_some(())?;
    let longer_header = if version.minor < 12 { 24 } else { 16 };
    let start = layout.string_text + if is_ascii { 0 } else { longer_header };
    let text = exactly(read, object, start, u64_at(&header, 0)?.min(MAX_NAME_CHARACTERS) * width as u64)?;
    let code_points =
        text.chunks(width).map(|unit| unit.iter().rev().fold(0, |point, byte| point << 8 | u32::from(*byte)));
    Some(code_points.map(|point| char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
}
