//! Reads what the loader set, and the recording's clock.

use aya_ebpf::Global;
use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use bytemuck::Zeroable;
use profiler_common::settings::{Control, Settings};

use crate::helpers;

#[btf_map]
static CONTROL: Array<Control, 1> = Array::new();

#[unsafe(no_mangle)]
static SETTINGS: Global<Settings> = Global::new(bytemuck::zeroed());

/// `Global::load` would copy all of it to the stack.
#[inline(always)]
pub fn read<T: Zeroable>(field: impl FnOnce(&Settings) -> &T) -> T {
    // SAFETY: `Global` is transparent. The read is volatile because the loader replaces the zeros.
    unsafe { core::ptr::read_volatile(field(&*core::ptr::from_ref(&SETTINGS).cast())) }
}

macro_rules! setting {
    ($($field:tt)+) => {
        $crate::settings::read(|all| &all.$($field)+)
    };
}
pub(crate) use setting;

/// Reads one of the values that user space changes during the recording.
#[inline(always)]
pub fn control(field: impl FnOnce(&Control) -> u64) -> u64 {
    CONTROL.get(0).map_or(0, field)
}

#[inline(always)]
pub fn stop_ns() -> u64 {
    control(|control| control.stop_ns)
}

/// The time, which stands still once the recording has ended: every later interval is empty.
#[inline(always)]
pub fn now() -> u64 {
    helpers::monotonic_ns().min(stop_ns())
}

#[inline(always)]
pub fn is_recording() -> bool {
    stop_ns() == u64::MAX
}

#[inline(always)]
pub fn is_wanted_length(length: u64) -> bool {
    length >= setting!(min_ns) && length <= setting!(max_ns)
}

/// The rate limiter's clock. It runs slower where fewer stacks are wanted.
#[inline(always)]
pub fn limiter_time(now: u64) -> u64 {
    now >> (setting!(rate_halvings) & 63)
}
