//! Sends the rest of a stack to user space, a page at a time, for it to finish.

use profiler_common::arch::{PAGE_BYTES as PAGE, RED_ZONE, register};
use profiler_common::fields::Field;
use profiler_common::records::{Piece, UserStack, tag};

use crate::cpu;
use crate::helpers::{self, Flow, repeat};
use crate::ring::{self, Priority};
use crate::task::{Reader, Task};

const MAX_BYTES: u64 = 2 << 20;
/// Of a stack whose top is not known, such as a coroutine's. The copy also ends at the first hole.
const MAX_BLIND_BYTES: u64 = 256 << 10;
/// A top that is further away than this is another stack's.
const MAX_STACK_BYTES: u64 = 1 << 28;

#[repr(C)]
pub struct Buffer {
    header: Piece,
    bytes: [u8; PAGE as usize],
}

/// False if the ring has no room for all of it.
#[inline(always)]
pub fn send(task: Task, stack: &UserStack, buffer: &mut Buffer, reader: impl Reader) -> bool {
    let sp = stack.registers.sp();
    let height = height(task, stack, reader);
    let is_blind = height > MAX_STACK_BYTES;
    let end = sp.wrapping_add(if is_blind { MAX_BLIND_BYTES } else { height.min(MAX_BYTES) + 8 });
    buffer.header = Piece {
        tag: tag::PIECE,
        unused: 0,
        slot: stack.slot,
        time_ns: stack.time_ns,
        address: sp.wrapping_sub(RED_ZONE),
    };

    repeat((MAX_BYTES / PAGE) as usize + 2, move |_| {
        let address = buffer.header.address;
        let next = (address | (PAGE - 1)).wrapping_add(1).min(end);
        let last = next.wrapping_sub(address).wrapping_sub(1);
        if last >= PAGE {
            return Flow::Break;
        }
        // An older verifier does not carry a range check across an addition, so it gets a mask.
        let length = helpers::opaque(last as usize) % PAGE as usize + 1;
        let bytes = &mut buffer.bytes[..length];
        let goes_on = if reader.read(task, bytes, address) {
            ring::send_part(buffer, size_of::<Piece>() + length, Priority::Low, false)
        } else {
            // A large frame can hold pages that were never touched.
            !is_blind || next <= sp
        };
        buffer.header.address = next;
        if goes_on { Flow::Continue } else { Flow::Break }
    });
    if ring::is_filling()
        && let Some(cpu) = cpu::state()
    {
        cpu.limiter.brake(stack.time_ns);
    }
    ring::has_room(Priority::Low)
}

/// From the stack pointer to the nearest address above it that is known to lie beyond the stack's frames.
#[inline(always)]
fn height(task: Task, stack: &UserStack, reader: impl Reader) -> u64 {
    let sp = stack.registers.sp();
    let main_thread = task.pointer().follow(Field::Mm).read::<u64>(Field::StartStack).wrapping_sub(sp);
    // glibc and musl put a thread's control block on top of its stack.
    let other_thread = task.pointer().read::<u64>(Field::ThreadPointer).wrapping_sub(sp);
    let height = main_thread.min(other_thread);
    if height <= MAX_STACK_BYTES {
        return height;
    }
    // A goroutine's descriptor starts with the bounds of its stack, whose size is a power of two.
    let mut bounds = [0u64; 2];
    reader.read(task, bytemuck::bytes_of_mut(&mut bounds), stack.registers.values[usize::from(register::GOROUTINE)]);
    let [low, high] = bounds;
    let size = high.wrapping_sub(low);
    if sp.wrapping_sub(low) < size && size & (size - 1) == 0 { high - sp } else { height }
}
