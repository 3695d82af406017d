//! User stacks. The kernel unwinds as far as it has tables, and sends a copy of the rest.

use profiler_common::arch::register::{self, FRAME_POINTER};
use profiler_common::arch::{Rule, step};
use profiler_common::records::{CopySlot, UserStack, ending, id, role, tag};
use profiler_common::settings::unwind;
use profiler_common::unwind::{MAX_FRAMES, Step};

use super::rules::Rules;
use super::window::StackWindow;
use super::{copy, generation};
use crate::arch::UserSide;
use crate::helpers::{self, Flow, mix, repeat};
use crate::python;
use crate::ring::{self, Priority};
use crate::scratch::Scratch;
use crate::settings::setting;
use crate::task::{Current, Reader, Remote, Task};
use crate::thread::Thread;

#[repr(C)]
pub struct Walk {
    window: StackWindow,
    /// The address of the thread's GIL, or 0.
    pub gil: u64,
    pub stack: Stack,
    rules: Rules,
    pub buffer: copy::Buffer,
}

#[repr(C)]
pub struct Stack {
    pub header: UserStack,
    frames: [u64; MAX_FRAMES],
    /// The low half of each frame's stack pointer, by which a runtime's frames find their places.
    pub pointers: [u32; MAX_FRAMES],
    /// The hash of those frames, or 0 if the process has no runtime that is read.
    runtime: u64,
}

/// `slot` names the copy, should one be needed.
#[inline(always)]
pub fn of_current(thread: &Thread, slot: CopySlot, scratch: &mut Scratch) -> u64 {
    (scratch.user.stack.header.pid, scratch.user.stack.header.slot) = (thread.pid, slot);
    walk_user_stack(scratch.lend())
}

/// Of a task that need not be the running one.
#[inline(always)]
pub fn of_sleeper(task: Task, thread: &Thread, scratch: &mut Scratch, reader: Remote) -> u64 {
    (scratch.user.stack.header.pid, scratch.user.stack.header.slot) = (thread.pid, thread.slot(role::WAIT));
    if !scratch.user.begin(task) {
        return id::NONE;
    }
    scratch.user.stack.runtime = python::walk(task, scratch, reader);
    send(task, scratch, reader)
}

/// An exported function is verified once, and not again for each way that leads to it.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn walk_user_stack(index: u64) -> u64 {
    let Some(scratch) = Scratch::at(index) else { return id::LOST };
    if !scratch.user.begin(Task::current()) {
        return id::NONE;
    }
    scratch.user.stack.runtime = python::walk_python(scratch.lend());
    let walk = &mut scratch.user;
    if walk.stack.header.ending == ending::COPIED && setting!(unwind) != unwind::BY_COPY {
        walk.window.clear();
        let this = &mut *walk;
        repeat(MAX_FRAMES + 1, move |_| this.unwind_frame());
        if walk.stack.header.ending == ending::COPIED && walk.stack.header.depth > 0 {
            walk.load_saved_registers();
        }
    }
    // Both are found again, as to keep them would take room on the stack, which Linux 6.1 is short of here.
    let Some(scratch) = Scratch::at(helpers::opaque(index as usize) as u64) else { return id::LOST };
    send(Task::current(), scratch, Current)
}

impl Walk {
    /// False if the task has no user stack.
    #[inline(always)]
    fn begin(&mut self, task: Task) -> bool {
        self.gil = 0;
        let header = &mut self.stack.header;
        if !task.has_user_side() {
            return false;
        }
        header.ending = match task.user_registers(&mut header.registers) {
            UserSide::None => return false,
            UserSide::Compat => ending::COMPAT,
            UserSide::Native => ending::COPIED,
        };
        header.tag = tag::USER_STACK;
        header.depth = 0;
        header.generation = generation::observe(task, header.pid);
        header.time_ns = helpers::monotonic_ns();
        header.id = mix(mix(0, header.generation), header.pid.into());
        self.rules.begin(header.id);
        true
    }

    #[inline(always)]
    fn unwind_frame(&mut self) -> Flow {
        let header = &mut self.stack.header;
        if header.depth as usize >= MAX_FRAMES {
            header.ending = ending::TOO_DEEP;
            return Flow::Break;
        }
        if setting!(unwind) == unwind::BY_FRAME_POINTERS {
            return self.follow_frame_pointer();
        }
        let Some(rule) = self.rules.find(header.pid, header.generation, header.registers.pc()) else {
            return Flow::Break;
        };
        let (frame, sp) = (rule.frame_address(&header.registers), header.registers.sp());
        let flow = match step(&mut header.registers, rule, &mut self.window) {
            Step::Stuck => return Flow::Break,
            Step::Caller => Flow::Continue,
            Step::Entry => {
                header.ending = ending::ENTRY;
                Flow::Break
            }
        };
        self.stack.push(frame, sp);
        flow
    }

    #[inline(always)]
    fn follow_frame_pointer(&mut self) -> Flow {
        self.stack.push(self.stack.header.registers.pc(), self.stack.header.registers.sp());
        let header = &mut self.stack.header;
        let pointer = header.registers.get(FRAME_POINTER, &mut self.window);
        if pointer.is_some_and(|pointer| pointer >= header.registers.sp())
            && step(&mut header.registers, &Rule::FRAME_POINTER, &mut self.window) == Step::Caller
        {
            return Flow::Continue;
        }
        // A thread's entry clears the frame pointer.
        header.ending = if pointer == Some(0) && header.depth > 1 { ending::ENTRY } else { ending::NO_FRAME_POINTER };
        Flow::Break
    }

    /// Reads the registers that inner frames saved, because those frames are not part of the copy.
    #[inline(always)]
    fn load_saved_registers(&mut self) {
        let registers = &mut self.stack.header.registers;
        repeat(register::COUNT, move |index| {
            let index = helpers::opaque(index) % register::COUNT;
            let value = &mut registers.values[index];
            let address = *value;
            if registers.in_memory >> index & 1 != 0 && !helpers::read_user_into(bytemuck::bytes_of_mut(value), address)
            {
                registers.known &= !(1 << index);
            }
            Flow::Continue
        });
        self.stack.header.registers.in_memory = 0;
    }
}

impl Stack {
    #[inline(always)]
    fn push(&mut self, frame: u64, sp: u64) {
        let depth = helpers::opaque(self.header.depth as usize);
        if depth < MAX_FRAMES {
            (self.frames[depth], self.pointers[depth]) = (frame, sp as u32);
            self.header.depth += 1;
            self.header.id = mix(self.header.id, frame);
        }
    }
}

#[inline(always)]
fn send(task: Task, scratch: &mut Scratch, reader: impl Reader) -> u64 {
    let Walk { stack, buffer, .. } = &mut scratch.user;
    if stack.header.ending == ending::COPIED {
        if copy::send(task, &stack.header, buffer, reader) {
            stack.header.id = id::COPIED;
            // The sooner user space sees it, the sooner it loads the missing table.
            let is_urgent = ring::may_wake(stack.header.time_ns);
            return if send_frames(scratch, is_urgent) { id::COPIED } else { id::LOST };
        }
        stack.header.ending = ending::BUFFER_FULL;
    }
    if matches!(stack.header.ending, ending::BUFFER_FULL | ending::COMPAT) {
        stack.push(stack.header.registers.pc(), stack.header.registers.sp());
    }
    let id = mix(stack.header.id ^ stack.runtime, stack.header.ending.into()) | id::HASHED;
    stack.header.id = id;
    if ring::introduce(id, || send_frames(scratch, false)) { id } else { id::LOST }
}

#[inline(always)]
fn send_frames(scratch: &mut Scratch, urgent: bool) -> bool {
    (scratch.user.stack.runtime == 0 || python::send_python(scratch.lend()) != 0) && {
        let stack = &scratch.user.stack;
        ring::send_part(stack, size_of::<UserStack>() + 8 * stack.header.depth as usize, Priority::Normal, urgent)
    }
}
