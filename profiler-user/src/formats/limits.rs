//! How large a profile may be. Each limit lies well above what real recordings reach, and keeps a damaged or
//! hostile file from taking the machine's memory.

use std::io::{self, Read};

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;

pub const FILE_BYTES: u64 = 2 << 30;
/// A compressed file may unpack to this many times its size, or to `ANY_RATIO_BYTES` if that is more.
const RATIO: u64 = 250;
const ANY_RATIO_BYTES: u64 = 64 << 20;

pub const SAMPLES: usize = 10_000_000;
/// Of functions, of locations, of mappings and of strings.
pub const TABLE_ENTRIES: usize = 10_000_000;
pub const STACK_FRAMES: usize = 100_000;
pub const ALL_FRAMES: usize = 1_000_000_000;
pub const LABELS: usize = 30;
pub const NAME_BYTES: usize = 1 << 20;
/// A hint holds at most two paths.
pub const HINT_BYTES: usize = 64 << 10;
pub const ALL_NAME_BYTES: usize = 1 << 30;
pub const WEIGHT: u64 = crate::profile::Profile::MOST_WEIGHT;

/// Frames that are not shared with an earlier stack. Each takes memory, and in a real file each takes some bits too.
pub fn distinct_frames(stored_bytes: usize) -> usize {
    stored_bytes.saturating_mul(20).clamp(1_000_000, 50_000_000)
}

pub fn check(what: &str, count: usize, limit: usize) -> Result<()> {
    ensure!(count <= limit, "it has more than {limit} {what}, which is the most that bprof reads");
    Ok(())
}

/// Unpacks gzip, and leaves anything else as it is.
pub fn unpack(bytes: Vec<u8>) -> Result<Vec<u8>> {
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return Ok(bytes);
    }
    let limit = (bytes.len() as u64).saturating_mul(RATIO).clamp(ANY_RATIO_BYTES, FILE_BYTES);
    // Measured before anything is kept, so that a bomb costs no memory.
    let size = io::copy(&mut MultiGzDecoder::new(&*bytes).take(limit + 1), &mut io::sink())
        .context("it is damaged or cut short (copy it again, or record anew)")?;
    ensure!(
        size <= limit,
        "it unpacks to more than {} MiB, the limit for a file of its size. If you trust it, unpack it with gunzip first",
        limit >> 20
    );
    let mut unpacked = Vec::with_capacity(size as usize);
    MultiGzDecoder::new(&*bytes).read_to_end(&mut unpacked)?;
    Ok(unpacked)
}
