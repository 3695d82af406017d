//! A process under ptrace, as the unwinder wants to see it. It needs no privilege and no BPF.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Arc;

use bprof::process::Binary;
use bprof::profile::Truncation;
use bprof::units::{ElfAddress, FileOffset, Nanos, VirtualAddress};
use bprof::unwind::{AddressSpace, Code, Method, StackCopy, UnwindInfo, Unwinder, Unwound};
use procfs::process::{MMPermissions, MMapPath, Process};
use profiler_common::arch::Registers;

use crate::arch::UNDEFINED;

/// Executable memory. That of a file has its unwind information, and the ELF address of its start.
type Mapping = (Range<u64>, Option<(UnwindInfo, ElfAddress)>);

pub struct Tracee {
    child: Child,
    memory: File,
    code: Vec<Mapping>,
    stack_top: u64,
    pub vdso: Range<u64>,
    unwinder: Unwinder,
}

impl Tracee {
    /// Stopped at its first instruction.
    pub fn start(command: &mut Command) -> Self {
        // SAFETY: ptrace is safe between fork and exec.
        unsafe { command.pre_exec(|| Ok(_ = libc::ptrace(libc::PTRACE_TRACEME, 0, 0, 0))) };
        let child = command.spawn().unwrap();
        assert_eq!(wait(child.id()), Some(libc::SIGTRAP));
        let memory = File::options().read(true).write(true).open(format!("/proc/{}/mem", child.id())).unwrap();
        let mut tracee =
            Self { child, memory, code: Vec::new(), stack_top: 0, vdso: 0..0, unwinder: Unwinder::default() };
        tracee.read_mappings();
        tracee
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Lets it go on, with `signal` unless that is 0. The signal that stops it next, or None if it exits.
    pub fn resume(&self, request: libc::c_uint, signal: i32) -> Option<i32> {
        // SAFETY: these requests take no pointer.
        assert_eq!(unsafe { libc::ptrace(request, self.pid(), 0usize, signal as usize) }, 0);
        wait(self.pid())
    }

    /// Lets it run at full speed, up to the instruction at this address.
    pub fn run_to(&self, address: u64) {
        let own = self.read(address..address + UNDEFINED.len() as u64);
        self.memory.write_all_at(UNDEFINED, address).unwrap();
        assert_eq!((self.resume(libc::PTRACE_CONT, 0), self.registers().ip), (Some(libc::SIGILL), address));
        self.memory.write_all_at(&own, address).unwrap();
    }

    pub fn read_mappings(&mut self) {
        for map in Process::new(self.pid() as i32).unwrap().maps().unwrap() {
            let range = map.address.0..map.address.1;
            if map.pathname == MMapPath::Stack {
                self.stack_top = range.end;
            } else if map.pathname == MMapPath::Vdso {
                self.vdso = range.clone();
            }
            if !map.perms.contains(MMPermissions::EXECUTE) || self.code.iter().any(|(known, _)| *known == range) {
                continue;
            }
            let binary = match &map.pathname {
                MMapPath::Path(path) => Some(Binary::at(path).unwrap()),
                MMapPath::Vdso => Some(Binary::from_bytes("[vdso]", &self.read(range.clone())).unwrap()),
                _ => None,
            };
            let file = binary.and_then(|binary| {
                let address = binary.segments().address_of_mapping(FileOffset(map.offset), range.end - range.start)?;
                Some((UnwindInfo::new(Arc::new(binary)), address))
            });
            self.code.insert(0, (range, file));
        }
    }

    pub fn read(&self, range: Range<u64>) -> Vec<u8> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let length = self.read_code(VirtualAddress(range.start), &mut bytes);
        bytes.truncate(length);
        bytes
    }

    pub fn registers(&self) -> Registers {
        crate::arch::registers(self.pid())
    }

    /// The main thread's frames, innermost first.
    pub fn unwind(&mut self, registers: Registers) -> (Vec<u64>, Option<Truncation>) {
        const RED_ZONE: u64 = 128;
        let mut stack = StackCopy::default();
        let bottom = registers.sp() - RED_ZONE;
        // Page by page, as the bottom of a large frame may not be mapped yet.
        for page in (bottom & !0xfff..self.stack_top).step_by(0x1000) {
            stack.add(VirtualAddress(page.max(bottom)), self.read(page.max(bottom)..page + 0x1000));
        }
        let mut unwinder = std::mem::take(&mut self.unwinder);
        let Unwound { frames, truncation, gaps, .. } = unwinder.complete(
            Unwound::default(),
            Method::Tables,
            Some((&registers, &mut bprof::unwind::StackReader::new(&stack))),
            self,
            None,
        );
        self.unwinder = unwinder;
        assert!(gaps.is_empty(), "a gap in {}", self.describe(&Vec::from_iter(frames.iter().map(|frame| frame.0))));
        (frames.iter().map(|frame| frame.0).collect(), truncation)
    }

    /// For messages: the frames as `file+0xADDRESS`.
    pub fn describe(&self, frames: &[u64]) -> String {
        let describe = |frame: &u64| match self.code_at(VirtualAddress(*frame)) {
            Code::File { info, address: ElfAddress(address) } => {
                format!("{}+{address:#x} ", info.binary().path().file_name().unwrap().display())
            }
            _ => format!("{frame:#x} "),
        };
        frames.iter().map(describe).collect()
    }
}

impl AddressSpace for Tracee {
    fn id(&self) -> u64 {
        self.pid().into()
    }

    fn time(&self) -> Nanos {
        Nanos(0)
    }

    fn code_at(&self, VirtualAddress(pc): VirtualAddress) -> Code<'_> {
        match self.code.iter().find(|(range, _)| range.contains(&pc)) {
            Some((range, Some((info, start)))) => Code::File { info, address: ElfAddress(pc - range.start + start.0) },
            Some((_, None)) => Code::Jit,
            None => Code::Unknown,
        }
    }

    fn may_omit_frame_pointers(&self) -> bool {
        true
    }

    fn read_code(&self, address: VirtualAddress, into: &mut [u8]) -> usize {
        self.memory.read_at(into, address.0).unwrap_or(0)
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        if self.child.try_wait().is_ok() {
            _ = self.child.kill();
            _ = self.child.wait();
        }
    }
}

fn wait(pid: u32) -> Option<i32> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    assert_eq!(unsafe { libc::waitpid(pid as i32, &mut status, libc::WUNTRACED) }, pid as i32);
    libc::WIFSTOPPED(status).then(|| libc::WSTOPSIG(status))
}
