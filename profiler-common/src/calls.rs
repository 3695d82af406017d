//! System calls: how they are identified, and their totals and latency histograms.

use bytemuck::{Pod, Zeroable};

use crate::sampling::Ledger;

/// A call is its number, with this bit if it came in through the 32-bit ABI.
pub const COMPAT: u64 = 1 << 32;
/// Not in a call.
pub const NONE: u64 = u64::MAX;
/// The row for all calls that find the table full.
pub const OTHER: u64 = 1 << 33;

/// The key of a call's totals on one CPU, which is known by its slot. A per-CPU map would take memory for every CPU
/// that could ever be plugged in.
#[inline(always)]
pub fn row(call: u64, slot: u32) -> u64 {
    call | u64::from(slot) << SLOT_SHIFT
}

#[inline(always)]
pub fn call_of_row(row: u64) -> u64 {
    row & ((1 << SLOT_SHIFT) - 1)
}

const SLOT_SHIFT: u32 = 40;

pub const INDICES: usize = 2048;

/// A small number for filters. All numbers that no kernel defines share the last one of their ABI.
#[inline(always)]
pub fn index(call: u64) -> usize {
    let half = INDICES / 2;
    (call as u32 as usize).min(half - 1) + if call & COMPAT == 0 { 0 } else { half }
}

/// How to find what a call waits on.
pub mod subject {
    pub const NONE: u8 = 0;
    /// These three have a descriptor as their first argument.
    pub const INPUT: u8 = 1;
    pub const OUTPUT: u8 = 2;
    pub const FILE_LOCK: u8 = 3;
    pub const FUTEX: u8 = 4;
    /// From here on, it can only be found while the thread sleeps.
    pub const POLL: u8 = 5;
    pub const EPOLL: u8 = 6;
    pub const RING: u8 = 7;
    pub const CHILD: u8 = 8;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct CallTotals {
    pub ledger: Ledger,
    pub unfinished: u64,
    pub interrupted: u64,
    pub max_ns: u64,
    pub buckets: [u64; BUCKETS],
}

impl CallTotals {
    /// Adds those of another CPU, or of another window.
    pub fn add(&mut self, other: &Self) {
        self.ledger.add(&other.ledger);
        self.unfinished += other.unfinished;
        self.interrupted += other.interrupted;
        self.max_ns = self.max_ns.max(other.max_ns);
        self.buckets.iter_mut().zip(&other.buckets).for_each(|(sum, count)| *sum += count);
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct CallError {
    pub row: u64,
    pub errno: u64,
}

/// 16 buckets to each doubling, so a bucket's middle is within 3.2% of its members. The last starts at 38 hours.
pub const BUCKETS: usize = 16 * 44;

#[inline(always)]
pub fn bucket(nanoseconds: u64) -> usize {
    let doublings = (nanoseconds | 16).ilog2() - 4;
    (16 * doublings as usize + (nanoseconds >> doublings) as usize).min(BUCKETS - 1)
}

pub fn bucket_middle(bucket: usize) -> u64 {
    let doublings = (bucket / 16).saturating_sub(1);
    ((bucket - 16 * doublings) << doublings) as u64 + (1 << doublings) / 2
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_bucket_stands_for_its_members_within_4_percent(bits in 0..1u64 << 47, shift in 0..47) {
            let latency = bits >> shift;
            prop_assert!(bucket_middle(bucket(latency)).abs_diff(latency) * 1000 <= latency * 32);
            prop_assert!(bucket(latency) <= bucket(latency + 1));
        }
    }
}
