//! The way to user space. When the ring fills up, what matters least gives way first.

use core::ffi::c_void;
use core::ptr;

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::btf_maps::{Array, HashMap, RingBuf};
use aya_ebpf::helpers::generated::{bpf_ringbuf_output, bpf_ringbuf_query};
use aya_ebpf::macros::btf_map;
use profiler_common::records::MAX_SENT;

use crate::cpu;
use crate::settings::setting;

#[btf_map]
static RING: RingBuf<u64, 4096> = RingBuf::new();
/// The ids that user space has been told about.
#[btf_map]
static SENT: HashMap<u64, u8, MAX_SENT> = HashMap::new();
/// The least time between two wake-ups of user space for a copy, from one CPU. Each may preempt a target.
#[btf_map]
static WAKE_SPACING_NS: Array<u64, 1> = Array::new();

/// The value is how many sixteenths of the ring may be full.
#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    /// Copies of stacks, and timelines.
    Low = 12,
    /// Frames and weights.
    Normal = 15,
    /// Names and totals.
    High = 16,
}

#[inline(always)]
fn map() -> *mut c_void {
    ptr::from_ref(&RING).cast_mut().cast()
}

#[inline(always)]
fn sixteenths_full() -> u64 {
    // SAFETY: it only reads the ring's positions.
    16 * unsafe { bpf_ringbuf_query(map(), BPF_RB_AVAIL_DATA.into()) } / setting!(ring_bytes).max(1)
}

#[inline(always)]
pub fn has_room(priority: Priority) -> bool {
    sixteenths_full() < priority as u64
}

#[inline(always)]
pub fn is_filling() -> bool {
    sixteenths_full() >= 2
}

#[inline(always)]
pub fn may_wake(now: u64) -> bool {
    let (Some(cpu), Some(spacing)) = (cpu::state(), WAKE_SPACING_NS.get(0)) else { return false };
    let is_due = now >= cpu.last_wake_ns + spacing;
    if is_due {
        cpu.last_wake_ns = now;
    }
    is_due
}

/// Sends the first `bytes` of `record`. Unless it is `urgent` or the ring fills, user space finds it at its next tick.
#[inline(always)]
pub fn send_part<T>(record: &T, bytes: usize, priority: Priority, urgent: bool) -> bool {
    let full = sixteenths_full();
    let bytes = crate::helpers::opaque(bytes);
    if full >= priority as u64 || bytes > size_of::<T>() {
        return false;
    }
    let wake = if urgent || full > 0 { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    // SAFETY: `bytes` lies within the record.
    unsafe { bpf_ringbuf_output(map(), ptr::from_ref(record).cast_mut().cast(), bytes as u64, wake.into()) == 0 }
}

#[inline(always)]
pub fn send<T>(record: &T, priority: Priority) -> bool {
    send_part(record, size_of::<T>(), priority, false)
}

/// Makes sure that user space knows `id`, by calling `send` unless that was done before. Sending twice is harmless.
#[inline(always)]
pub fn introduce(id: u64, send: impl FnOnce() -> bool) -> bool {
    if SENT.get_ptr(id).is_some() {
        return true;
    }
    let sent = send();
    if sent {
        let _ = SENT.insert(id, 0, 0);
    }
    sent
}
