//! Which fields an event's records have (`perf_event_open(2)`), and the reading of a sample. The libraries misread
//! samples without user registers or with counter values, both of which `perf record` writes.

use anyhow::{Context, Result};
use perf_event::{ReadFormat, SampleFlag};

use crate::units::{Nanos, Pid, Tid};

pub const HEADER_BYTES: usize = 8;

/// The types of the kernel's records.
pub mod kind {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const LOST_SAMPLES: u32 = 13;
    pub const DEFERRED_CHAIN: u32 = 22;
}

/// Bits of a record's `misc`.
pub mod misc {
    pub const MODE: u16 = 7;
    pub const KERNEL: u16 = 1;
    pub const USER: u16 = 2;
    pub const EXEC: u16 = 1 << 13;
    pub const DATA: u16 = 1 << 13;
    pub const BUILD_ID: u16 = 1 << 14;
    /// Of lost samples that `perf record --filter` dropped.
    pub const FILTERED: u16 = 1 << 15;
}

/// Little-endian numbers and byte strings, taken from the front.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn take(&mut self, length: u64) -> Result<&'a [u8]> {
        self.0.split_off(..length as usize).context("a field runs past the end of its record")
    }

    pub fn u16(&mut self) -> Result<u16> {
        Ok(bytemuck::pod_read_unaligned(self.take(2)?))
    }

    pub fn u32(&mut self) -> Result<u32> {
        Ok(bytemuck::pod_read_unaligned(self.take(4)?))
    }

    pub fn u64(&mut self) -> Result<u64> {
        Ok(bytemuck::pod_read_unaligned(self.take(8)?))
    }

    pub fn words(&mut self, count: u64) -> Result<&'a [u8]> {
        self.take(count.saturating_mul(8))
    }

    /// The text up to the first NUL.
    pub fn text(self) -> &'a [u8] {
        self.0.split(|byte| *byte == 0).next().unwrap_or_default()
    }
}

pub fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word))
}

/// A record's type, its `misc` flags and what follows its header.
pub fn split(record: &[u8]) -> Result<(u32, u16, Fields<'_>)> {
    let mut fields = Fields(record);
    let (kind, misc, _size) = (fields.u32()?, fields.u16()?, fields.u16()?);
    Ok((kind, misc, fields))
}

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub sample: SampleFlag,
    pub read: ReadFormat,
    pub branches: u64,
    pub registers: u64,
    /// Whether other records than samples end in their task, time and event.
    pub has_trailer: bool,
    /// Whether the event asked for build IDs in its mappings.
    pub has_build_ids: bool,
}

#[derive(Default)]
pub struct Sample<'a> {
    pub ip: Option<u64>,
    pub is_in_kernel: bool,
    pub is_in_user_space: bool,
    pub pid: Pid,
    pub tid: Tid,
    pub period: Option<u64>,
    /// Words: addresses, innermost first, among markers of where they lie.
    pub chain: Option<&'a [u8]>,
    pub raw: Option<&'a [u8]>,
    /// With `--call-graph lbr`: the calls that have not returned, innermost first. Each is three words, the first its address.
    pub calls: Option<&'a [u8]>,
    /// 0 without a user side, 1 for a 32-bit task, 2 for a 64-bit one.
    pub abi: u64,
    /// Words: one for each bit of `register_mask`.
    registers: &'a [u8],
    register_mask: u64,
    /// None unless the event copies stacks.
    pub stack: Option<&'a [u8]>,
}

impl Sample<'_> {
    /// Since Linux 6.16, `perf record --off-cpu` packs a wait's thread, length and stack into the raw data.
    pub fn unpack_wait(&mut self) -> Result<()> {
        if let Some(mut raw) = self.raw.map(Fields) {
            (self.pid, self.tid, self.period) = (Pid(raw.u32()?), Tid(raw.u32()?), Some(raw.u64()?));
            let length = raw.u64()?;
            (self.chain, self.stack) = (Some(raw.words(length)?), None);
        }
        // Its address and its mode are those of perf's own BPF program, or none at all.
        self.ip = None;
        Ok(())
    }

    /// By perf's number for it.
    pub fn register(&self, number: u32) -> Option<u64> {
        let before = (self.register_mask & ((1 << number) - 1)).count_ones();
        words(self.registers).nth(before as usize).filter(|_| self.register_mask >> number & 1 != 0)
    }
}

impl Layout {
    fn count(&self, flags: SampleFlag) -> usize {
        self.sample.intersection(flags).bits().count_ones() as usize
    }

    /// The word that has `before` ahead of it in a sample, and `after` behind it in a trailer.
    fn word(&self, record: &[u8], field: SampleFlag, before: SampleFlag, after: SampleFlag) -> Option<u64> {
        let (kind, _, fields) = split(record).ok().filter(|_| self.sample.contains(field))?;
        let index = match kind {
            kind::SAMPLE => self.count(before),
            _ => (fields.0.len() / 8).checked_sub(self.count(after) + 1).filter(|_| self.has_trailer)?,
        };
        Fields(fields.0.get(index * 8..)?).u64().ok()
    }

    /// 0 if it has none.
    pub fn time(&self, record: &[u8]) -> Nanos {
        use SampleFlag as F;
        let (before, after) = (F::IDENTIFIER | F::IP | F::TID, F::ID | F::STREAM_ID | F::CPU | F::IDENTIFIER);
        Nanos(self.word(record, F::TIME, before, after).unwrap_or(0))
    }

    /// The number of the event that wrote it. All events of a recording have it in the same place.
    pub fn id(&self, record: &[u8]) -> Option<u64> {
        use SampleFlag as F;
        self.word(record, F::IDENTIFIER, F::empty(), F::empty())
            .or_else(|| self.word(record, F::ID, F::IP | F::TID | F::TIME | F::ADDR, F::STREAM_ID | F::CPU))
    }

    pub(super) fn sample<'a>(&self, misc: u16, mut fields: Fields<'a>) -> Result<Sample<'a>> {
        use SampleFlag as F;
        let has = |flag| self.sample.contains(flag);
        let mut sample = Sample {
            is_in_kernel: misc & misc::MODE == misc::KERNEL,
            is_in_user_space: misc & misc::MODE == misc::USER,
            register_mask: self.registers,
            stack: has(F::STACK_USER).then_some(&[]),
            ..Sample::default()
        };
        fields.words(self.count(F::IDENTIFIER) as u64)?;
        sample.ip = has(F::IP).then(|| fields.u64()).transpose()?;
        if has(F::TID) {
            (sample.pid, sample.tid) = (Pid(fields.u32()?), Tid(fields.u32()?));
        }
        fields.words(self.count(F::TIME | F::ADDR | F::ID | F::STREAM_ID | F::CPU) as u64)?;
        sample.period = has(F::PERIOD).then(|| fields.u64()).transpose()?;
        if has(F::READ) {
            let count = |flags| u64::from(self.read.intersection(flags).bits().count_ones());
            let values = if self.read.contains(ReadFormat::GROUP) { fields.u64()? } else { 1 };
            fields.words(count(ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING))?;
            fields.words(values.saturating_mul(1 + count(ReadFormat::ID | ReadFormat::LOST)))?;
        }
        if has(F::CALLCHAIN) {
            let length = fields.u64()?;
            sample.chain = Some(fields.words(length)?);
        }
        if has(F::RAW) {
            let length = fields.u32()?;
            sample.raw = Some(fields.take(length.into())?);
        }
        if has(F::BRANCH_STACK) {
            const CALL_STACK: u64 = 1 << 11;
            const HARDWARE_INDEX: u64 = 1 << 17;
            const COUNTERS: u64 = 1 << 19;
            let extra = |bit| u64::from(self.branches & bit != 0);
            let length = fields.u64()?;
            fields.words(extra(HARDWARE_INDEX))?;
            sample.calls = Some(fields.words(length.saturating_mul(3))?).filter(|_| extra(CALL_STACK) != 0);
            fields.words(length * extra(COUNTERS))?;
        }
        if has(F::REGS_USER) {
            sample.abi = fields.u64()?;
            sample.registers = fields.words(if sample.abi == 0 { 0 } else { self.registers.count_ones().into() })?;
        }
        if has(F::STACK_USER)
            && let room @ 1.. = fields.u64()?
        {
            let mut stack = Fields(fields.take(room)?);
            sample.stack = Some(stack.take(fields.u64()?)?);
        }
        Ok(sample)
    }
}
