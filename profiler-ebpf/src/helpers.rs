//! Safe forms of the BPF helpers that have no map to hang on.

use core::ffi::c_void;
use core::ptr;

use aya_ebpf::helpers::generated as raw;
use bytemuck::Pod;

#[inline(always)]
pub fn monotonic_ns() -> u64 {
    // SAFETY: it takes no arguments.
    unsafe { raw::bpf_ktime_get_ns() }
}

/// A hash of the time serves as a random number, and saves the call of `bpf_get_prandom_u32`.
#[inline(always)]
pub fn random(now: u64) -> u32 {
    (mix(mix(0, now), 0) >> 32) as u32
}

/// Zeros if the address is bad, so that a chain of reads needs one check, at its end.
#[inline(always)]
pub fn read_kernel<T: Pod>(address: u64) -> T {
    let mut value = core::mem::MaybeUninit::<T>::uninit();
    // SAFETY: the helper fills all of `value`, also when it fails.
    unsafe {
        raw::bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, address as *const c_void);
        value.assume_init()
    }
}

#[inline(always)]
pub fn read_kernel_into(into: &mut [u8], address: u64) {
    // SAFETY: the helper writes `into` and no more.
    unsafe { raw::bpf_probe_read_kernel(into.as_mut_ptr().cast(), into.len() as u32, address as *const c_void) };
}

/// Leaves what follows the string's NUL as it was.
#[inline(always)]
pub fn read_kernel_string<T: Pod>(value: &mut T, address: u64) {
    let (into, size) = (ptr::from_mut(value).cast(), size_of::<T>() as u32);
    // SAFETY: the helper writes within `value`.
    unsafe { raw::bpf_probe_read_kernel_str(into, size, address as *const c_void) };
}

/// Gives the length of the string, with its NUL; or 0 if the address is bad.
#[inline(always)]
pub fn read_kernel_text(into: &mut [u8], address: u64) -> u32 {
    let (into, size) = (into.as_mut_ptr().cast(), into.len() as u32);
    // SAFETY: the helper writes `into` and no more.
    unsafe { raw::bpf_probe_read_kernel_str(into, size, address as *const c_void) }.max(0) as u32
}

/// From the current task's memory. It cannot fault pages in.
#[inline(always)]
pub fn read_user_into(into: &mut [u8], address: u64) -> bool {
    // SAFETY: the helper writes `into` and no more.
    unsafe { raw::bpf_probe_read_user(into.as_mut_ptr().cast(), into.len() as u32, address as *const c_void) == 0 }
}

#[derive(PartialEq)]
pub enum Flow {
    Continue,
    Break,
}

/// `bpf_loop`: the body is verified once, however often it runs.
#[inline(always)]
pub fn repeat<F: FnMut(usize) -> Flow>(times: usize, mut body: F) {
    extern "C" fn turn<F: FnMut(usize) -> Flow>(index: u32, body: &mut F) -> u64 {
        u64::from(body(index as usize) == Flow::Break)
    }
    // SAFETY: the kernel calls `turn` with this pointer, before it returns.
    unsafe { raw::bpf_loop(times as u32, turn::<F> as *mut c_void, ptr::from_mut(&mut body).cast(), 0) };
}

/// Hides a value's origin from the compiler, which would otherwise drop or move a bounds check that the verifier needs.
#[inline(always)]
pub fn opaque(value: usize) -> usize {
    // SAFETY: it reads a local.
    unsafe { ptr::read_volatile(&value) }
}

/// Before a call of an exported function that finds this value by itself. Unless the compiler is told that its address
/// has escaped, it drops or delays the stores that the function has to see, and misses those that it makes.
#[inline(always)]
pub fn expose<T>(value: &mut T) {
    // SAFETY: it changes nothing. Without an instruction, its line would make the debug information invalid.
    unsafe { core::arch::asm!("{0} = {0}", in(reg) ptr::from_mut(value)) };
}

/// One round of a 64-bit hash. Each step is a bijection, so inputs that differ in one word never collide.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (product ^ product >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93).rotate_left(29)
}

/// An atomic swap. `core::sync::atomic` has none for this target.
#[inline(always)]
pub fn exchange(word: &mut u64, mut value: u64) -> u64 {
    // SAFETY: it touches `word` alone.
    unsafe { core::arch::asm!("{0} = xchg_64({1} + 0, {0})", inout(reg) value, in(reg) word) };
    value
}

/// An atomic compare-and-swap. True if `word` held `old`, and now holds `new`.
#[inline(always)]
pub fn replace_if(word: &mut u64, old: u64, new: u64) -> bool {
    let found: u64;
    // SAFETY: it touches `word` alone.
    unsafe {
        core::arch::asm!("r0 = cmpxchg_64({0} + 0, r0, {1})", in(reg) word, in(reg) new, inout("r0") old => found);
    }
    found == old
}

/// An atomic increment, which gives the value before it.
#[inline(always)]
pub fn take_number(counter: &mut u64) -> u64 {
    let mut value = 1;
    // SAFETY: it touches `counter` alone.
    unsafe { core::arch::asm!("{0} = atomic_fetch_add((u64 *)({1} + 0), {0})", inout(reg) value, in(reg) counter) };
    value
}
