//! Sends the rest of a stack to user space, a page at a time, for it to finish.

use profiler_common::arch::{PAGE_BYTES as PAGE, RED_ZONE, register};
use profiler_common::fields::Field;
use profiler_common::records::{CopySlot, Piece, UserStack, tag};

use crate::cpu;
use crate::helpers::{self, Flow, repeat};
use crate::ring::{self, Priority};
use crate::settings;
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

pub enum Sent {
    Yes,
    Unreadable,
    /// There is nothing left, or no room for it.
    No,
}

impl Buffer {
    #[inline(always)]
    pub fn begin(&mut self, slot: CopySlot, time_ns: u64, address: u64) {
        self.header = Piece { tag: tag::PIECE, unused: 0, slot, time_ns, address };
    }

    /// Of the next piece.
    #[inline(always)]
    pub fn address(&self) -> u64 {
        self.header.address
    }

    /// Goes on to the end of the page, or to `end`.
    #[inline(always)]
    pub fn send_piece(&mut self, task: Task, end: u64, reader: impl Reader, priority: Priority) -> Sent {
        let address = self.header.address;
        let next = (address | (PAGE - 1)).wrapping_add(1).min(end);
        let last = next.wrapping_sub(address).wrapping_sub(1);
        if last >= PAGE {
            return Sent::No;
        }
        // An older verifier does not carry a range check across an addition, so it gets a mask.
        let length = helpers::opaque(last as usize) % PAGE as usize + 1;
        let sent = match reader.read(task, &mut self.bytes[..length], address) {
            true if ring::send_part(self, size_of::<Piece>() + length, priority, false) => Sent::Yes,
            true => Sent::No,
            false => Sent::Unreadable,
        };
        self.header.address = next;
        sent
    }
}

/// False if the ring has no room for all of it.
#[inline(always)]
pub fn send(task: Task, stack: &UserStack, buffer: &mut Buffer, reader: impl Reader) -> bool {
    let sp = stack.registers.sp();
    let height = height(task, stack, reader);
    let is_blind = height > MAX_STACK_BYTES;
    let end = sp.wrapping_add(if is_blind { MAX_BLIND_BYTES } else { height.min(MAX_BYTES) + 8 });
    buffer.begin(stack.slot, stack.time_ns, sp.wrapping_sub(RED_ZONE));
    repeat((MAX_BYTES / PAGE) as usize + 2, move |_| match buffer.send_piece(task, end, reader, Priority::Low) {
        Sent::Yes => Flow::Continue,
        // A large frame can hold pages that were never touched.
        Sent::Unreadable if !is_blind || buffer.address() <= sp => Flow::Continue,
        _ => Flow::Break,
    });
    if ring::is_filling()
        && let Some(cpu) = cpu::state()
    {
        cpu.limiter.brake(settings::limiter_time(stack.time_ns));
    }
    ring::has_room(Priority::Low)
}

/// From the stack pointer to the nearest address above it that is known to lie beyond the stack's frames.
#[inline(always)]
fn height(task: Task, stack: &UserStack, reader: impl Reader) -> u64 {
    let sp = stack.registers.sp();
    let main_thread = task.pointer().follow(Field::Mm).read::<u64>(Field::StartStack).wrapping_sub(sp);
    // glibc and musl put a thread's control block on top of its stack.
    let other_thread = task.pointer().thread_pointer().wrapping_sub(sp);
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
