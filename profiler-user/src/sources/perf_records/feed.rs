//! Turns records into the recorder's events. It keeps what the records leave to their reader: each thread's name.

use std::ffi::OsStr;
use std::hash::BuildHasher;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use bytemuck::Zeroable;
use profiler_common::records::{self, Count, Key, Slot, Stacks, UserStack, ending, id, role};
use profiler_common::unwind::{MAX_FRAMES, Registers};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::Kallsyms;
use super::layout::{Fields, Layout, Sample, kind, misc, split, words};
use crate::process::{Change, ChangeKind, FileId, Region};
use crate::recorder::Recorder;

/// perf's number for each of DWARF's registers, and for the instruction pointer.
const PERF_NUMBERS: [u32; 16] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23];
const PERF_IP: u32 = 8;
/// All of those, as `sample_regs_user`.
pub const USER_REGISTERS: u64 = 0xff_01ff;

/// In a call chain, the markers before the kernel's and the user's frames, and the lowest of all markers.
const KERNEL_FRAMES: u64 = -128i64 as u64;
const USER_FRAMES: u64 = -512i64 as u64;
const MARKERS: u64 = -4095i64 as u64;

#[derive(Default)]
pub struct Feed {
    pub kallsyms: Kallsyms,
    threads: FxHashMap<u32, Thread>,
    serials: u64,
    /// The ids of the actors and kernel stacks that the recorder has.
    sent: FxHashSet<u64>,
    pub samples: u64,
    pub weight: u64,
    frames: [Vec<u64>; 2],
}

#[derive(Clone, Copy)]
struct Thread {
    serial: u64,
    name: [u8; 16],
}

impl Feed {
    pub fn name(&mut self, tid: u32, name: &[u8]) {
        self.thread(tid).name = comm(name);
    }

    fn thread(&mut self, tid: u32) -> &mut Thread {
        self.threads.entry(tid).or_insert_with(|| {
            self.serials += 1;
            Thread { serial: self.serials, name: comm(if tid == 0 { b"swapper" } else { b"[unknown]" }) }
        })
    }

    /// Takes a fork, an exit or a new name, and ignores any other record.
    pub fn task_record(&mut self, record: &[u8], time_ns: u64, recorder: &mut Recorder) -> Result<()> {
        let (kind @ (kind::FORK | kind::EXIT | kind::COMM), misc, mut fields) = split(record)? else { return Ok(()) };
        let pid = fields.u32()?;
        let change = if kind == kind::COMM {
            self.name(fields.u32()?, fields.text());
            (misc & misc::EXEC != 0).then_some(ChangeKind::Executed)
        } else {
            let (parent, tid, parent_tid) = (fields.u32()?, fields.u32()?, fields.u32()?);
            if kind == kind::FORK {
                let name = self.threads.get(&parent_tid).map(|parent| parent.name);
                self.threads.remove(&tid);
                let thread = self.thread(tid);
                thread.name = name.unwrap_or(thread.name);
            }
            (pid == tid).then_some(if kind == kind::FORK {
                ChangeKind::Forked { parent }
            } else {
                ChangeKind::LeaderExited
            })
        };
        if let Some(kind) = change {
            recorder.spaces.observe(Change { time_ns, pid, kind });
        }
        Ok(())
    }

    /// `period` is the weight of a sample that states none.
    pub fn sample(
        &mut self,
        record: &[u8],
        time_ns: u64,
        layout: &Layout,
        period: u64,
        recorder: &mut Recorder,
    ) -> Result<()> {
        let (_, misc, fields) = split(record)?;
        let sample = layout.sample(fields)?;
        let weight = sample.period.unwrap_or(period);
        self.samples += 1;
        self.weight = self.weight.saturating_add(weight);

        self.split_chain(&sample, misc);
        let (identity, thread) = self.identity(sample.pid, sample.tid, recorder);
        let user = self.user_stack(&sample, layout, misc, Slot { thread, role: role::SAMPLE }, time_ns, recorder);
        let [kernel_frames, _] = &self.frames;
        let kernel =
            if kernel_frames.is_empty() { id::NONE } else { FxBuildHasher.hash_one(kernel_frames) | id::HASHED };
        if kernel != id::NONE && self.sent.insert(kernel) {
            recorder.kernel_stack(kernel, kernel_frames, &mut self.kallsyms);
        }
        let key = Key { who: Stacks { identity, user, kernel }, ..Key::zeroed() };
        recorder.count(&key, &Count { weight, intervals: Count::ONE, stacks: 1 });
        Ok(())
    }

    /// The weight of lost samples: each weighs as the mean of those that were kept, or else as `period`.
    pub fn weight_of(&self, samples: u64, period: u64) -> u64 {
        samples.saturating_mul(self.weight.checked_div(self.samples).unwrap_or(period))
    }

    fn identity(&mut self, pid: u32, tid: u32, recorder: &mut Recorder) -> (u64, u64) {
        let Thread { serial, name } = *self.thread(tid);
        let process_name = self.threads.get(&pid).map_or(name, |leader| leader.name);
        let id = FxBuildHasher.hash_one((serial, name, process_name)) | id::HASHED;
        if self.sent.insert(id) {
            let (profiled, blank) = (u32::from(tid != 0), records::ThreadIdentity::zeroed());
            recorder.identity(&records::ThreadIdentity {
                id,
                profiled,
                thread: serial,
                pid,
                tid,
                thread_name: name,
                process_name,
                ..blank
            });
        }
        (id, serial)
    }

    /// Sets `frames` to the kernel's and the user's, innermost first.
    fn split_chain(&mut self, sample: &Sample, misc: u16) {
        self.frames.iter_mut().for_each(Vec::clear);
        let mut side = None;
        for word in words(sample.chain.unwrap_or_default()) {
            match (word, side) {
                (KERNEL_FRAMES, _) => side = Some(0),
                (USER_FRAMES, _) => side = Some(1),
                (MARKERS.., _) => side = None,
                (address, Some(side)) if self.frames[side].len() < MAX_FRAMES => self.frames[side].push(address),
                _ => {}
            }
        }
        let [kernel, user] = &mut self.frames;
        match misc & misc::MODE {
            misc::KERNEL if kernel.is_empty() => kernel.extend(sample.ip),
            misc::USER if user.is_empty() => user.extend(sample.ip),
            _ => {}
        }
        // A return address may be the first of the next function.
        user.iter_mut().skip(1).for_each(|address| *address = address.wrapping_sub(1));
    }

    /// Passes the user side on, and returns the id that it has.
    fn user_stack(
        &self,
        sample: &Sample,
        layout: &Layout,
        misc: u16,
        slot: Slot,
        time_ns: u64,
        recorder: &mut Recorder,
    ) -> u64 {
        let [_, frames] = &self.frames;
        // One id serves every chain, because each is counted before the next comes.
        let mut stack = UserStack { id: id::HASHED, pid: sample.pid, time_ns, slot, ..UserStack::zeroed() };
        let registers =
            registers(sample, layout).filter(|_| layout.sample.contains(perf_event::SampleFlag::STACK_USER));
        match registers {
            // Within exec and exit the registers describe memory that is gone.
            Some(_) if sample.stack.is_empty() && misc & misc::MODE == misc::KERNEL => id::NONE,
            Some(registers) if sample.abi == 2 => {
                (stack.ending, stack.registers) = (ending::COPIED, registers);
                recorder.stack_piece(slot, time_ns, registers.sp(), sample.stack);
                recorder.user_stack(&stack, &[]);
                id::COPIED
            }
            Some(registers) => {
                recorder.user_stack(&UserStack { ending: ending::COMPAT, ..stack }, &[registers.ip]);
                stack.id
            }
            None if frames.is_empty() => id::NONE,
            None => {
                recorder.user_stack(&UserStack { ending: ending::NO_FRAME_POINTER, ..stack }, frames);
                stack.id
            }
        }
    }
}

fn registers(sample: &Sample, layout: &Layout) -> Option<Registers> {
    let value = |number: u32| {
        let before = (layout.registers & ((1 << number) - 1)).count_ones();
        words(sample.registers).nth(before as usize).filter(|_| layout.registers >> number & 1 != 0)
    };
    let mut registers = Registers { ip: value(PERF_IP).filter(|ip| *ip != 0)?, ..Registers::zeroed() };
    for (index, value) in PERF_NUMBERS.map(value).into_iter().enumerate() {
        registers.values[index] = value.unwrap_or(0);
        registers.known |= u16::from(value.is_some()) << index;
    }
    // The `syscall` instruction leaves its return address in rcx.
    registers.after_call =
        u32::from(registers.values[usize::from(profiler_common::unwind::register::CX)] == registers.ip);
    Some(registers)
}

fn comm(name: &[u8]) -> [u8; 16] {
    std::array::from_fn(|index| name.get(index).copied().unwrap_or(0))
}

/// An executable mapping as a record states it.
pub struct Mapped {
    pub pid: u32,
    pub region: Region,
    pub is_kernel: bool,
    pub generation: u64,
    pub build_id: Vec<u8>,
}

/// None for any other record.
pub fn mapped(record: &[u8]) -> Result<Option<Mapped>> {
    let (kind @ (kind::MMAP | kind::MMAP2), misc, mut fields) = split(record)? else { return Ok(None) };
    let (pid, tid, start, length, offset) = (fields.u32()?, fields.u32()?, fields.u64()?, fields.u64()?, fields.u64()?);
    let (mut file, mut generation, mut build_id) = (FileId::None, 0, Vec::new());
    if kind == kind::MMAP2 {
        let mut file_id = Fields(fields.take(24)?);
        if misc & misc::BUILD_ID != 0 {
            let size = file_id.take(4)?[0];
            build_id = file_id.take(size.into())?.into();
        } else if let (major, minor, inode @ 1..) = (file_id.u32()?, file_id.u32()?, file_id.u64()?) {
            (file, generation) = (FileId::Inode { device: rustix::fs::makedev(major, minor), inode }, file_id.u64()?);
        }
        let _protection_and_flags = fields.u64()?;
    }
    let length = length.min(u64::MAX - start);
    let region = Region { tid, start, length, offset, path: OsStr::from_bytes(fields.text()).into(), file };
    let is_kernel = misc & misc::MODE != misc::USER;
    Ok((misc & misc::DATA == 0).then_some(Mapped { pid, region, is_kernel, generation, build_id }))
}
