//! Kernel stacks, from the kernel's own unwinder. `bpf_get_stackid` would lose hot stacks to collisions.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::{bpf_get_stack, bpf_get_task_stack};
use profiler_common::records::{KernelStack, MAX_KERNEL_FRAMES, id, tag};

use crate::helpers::{self, Flow, mix, repeat};
use crate::ring::{self, Priority};
use crate::scratch::Scratch;
use crate::task::Task;

const FRAMES_BYTES: u32 = 8 * MAX_KERNEL_FRAMES as u32;

#[repr(C)]
pub struct Walk {
    header: KernelStack,
    frames: [u64; MAX_KERNEL_FRAMES],
}

#[inline(always)]
pub fn of_current(context: *mut c_void, scratch: &mut Scratch) -> u64 {
    // SAFETY: `context` is the program's own, and the helper writes within `frames`.
    let bytes = unsafe { bpf_get_stack(context, scratch.kernel.frames.as_mut_ptr().cast(), FRAMES_BYTES, 0) };
    identify_kernel_stack(scratch.lend(), bytes)
}

/// Of a task that is on no CPU.
#[inline(always)]
pub fn of_sleeper(task: Task, scratch: &mut Scratch) -> u64 {
    // SAFETY: the helper writes within `frames`.
    let bytes =
        unsafe { bpf_get_task_stack(task.0.cast(), scratch.kernel.frames.as_mut_ptr().cast(), FRAMES_BYTES, 0) };
    identify_kernel_stack(scratch.lend(), bytes)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn identify_kernel_stack(index: u64, bytes: i64) -> u64 {
    let Some(Scratch { kernel: walk, .. }) = Scratch::at(index) else { return id::LOST };
    if bytes <= 0 {
        return if bytes == 0 { id::NONE } else { id::LOST };
    }
    walk.header = KernelStack { tag: tag::KERNEL_STACK, depth: bytes as u32 / 8, id: 0 };
    let hashed = &mut *walk;
    repeat(bytes as usize / 8, move |index| {
        let Some(frame) = hashed.frames.get(helpers::opaque(index)) else { return Flow::Break };
        hashed.header.id = mix(hashed.header.id, *frame);
        Flow::Continue
    });
    walk.header.id |= id::HASHED;
    let send = || ring::send_part(walk, size_of::<KernelStack>() + bytes as usize, Priority::Normal, false);
    if ring::introduce(walk.header.id, send) { walk.header.id } else { id::LOST }
}
