//! Recording with the kernel programs: drains their ring and their counts, and carries lessons back to them.

mod btf;
mod calls;
mod cpus;
mod load;
mod losses;
mod maps;
mod names;
mod teacher;

use std::collections::BTreeSet;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{MapData, RingBuf};
use aya::programs::Iter;
use bytemuck::Pod;
use profiler_common::records::{Count, KernelName, KernelStack, Key, MAX_SENT, Piece, UserStack, tag};
use profiler_common::sampling::Hits;
use profiler_common::settings::{Control, CpuState};
use rustix::event::epoll;

use self::calls::CallTables;
use self::cpus::Cpus;
use self::losses::Losses;
use self::maps::{Array, HashMap, PerCpuArray, Plain};
use self::names::Namer;
use self::teacher::Teacher;
use super::sideband::{Heard, Sideband};
use super::{Flushed, Plan, Rate, Source, Target, monotonic_ns};
use crate::profile::Mode;
use crate::recorder::Recorder;

/// How many records are taken from the ring at a time.
const BATCH: usize = 256;

/// While copies bring lessons, the sooner they are read the better. Those of JIT code never do, and wait for a tick.
const EAGER_WAKE_GAP_NS: u64 = 500_000;
const LAZY_WAKE_GAP_NS: u64 = 100_000_000;
/// After a wake-up for another process's mapping, so that a busy stranger is not preempted for each.
const PAUSE_FOR_STRANGERS: Duration = Duration::from_millis(5);

pub struct Bpf {
    mode: Mode,
    object: Ebpf,
    epoll: OwnedFd,
    ring: RingBuf<MapData>,
    sideband: Sideband,
    cpus: Cpus,
    teacher: Teacher,
    losses: Losses,
    calls: Option<CallTables>,

    control: Control,
    control_map: Array<Control>,
    cpu_states: PerCpuArray<CpuState>,
    kernel_name: Array<KernelName>,
    counts: [HashMap<Key, Count>; 2],
    sent: HashMap<u64, u8>,
    /// How many ids have come since `sent` was emptied.
    ids_received: usize,
    has_taught_since_tick: bool,
    dropped_weight: u64,
    start_ns: u64,
}

impl Bpf {
    /// Returns with the recording under way, and the processes that were already running known to the recorder.
    pub fn start(plan: &Plan, recorder: &mut Recorder) -> Result<Self> {
        let mut object = load::load(plan)?;
        let mut bpf = Self {
            mode: plan.mode,
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            ring: maps::take(&mut object, "RING")?,
            sideband: Sideband::default(),
            cpus: Cpus::new(&mut object, plan.sampling.as_ref())?,
            teacher: Teacher::new(&mut object)?,
            losses: Losses::new(&mut object)?,
            calls: plan.traces_calls().then(|| CallTables::new(&mut object)).transpose()?,
            control: Control::default(),
            control_map: maps::take(&mut object, "CONTROL")?,
            cpu_states: maps::take(&mut object, "CPUS")?,
            kernel_name: maps::take(&mut object, "KERNEL_NAME")?,
            counts: [maps::take(&mut object, "COUNTS_0")?, maps::take(&mut object, "COUNTS_1")?],
            sent: maps::take(&mut object, "SENT")?,
            ids_received: 0,
            has_taught_since_tick: false,
            dropped_weight: 0,
            start_ns: 0,
            object,
        };
        epoll::add(&bpf.epoll, &bpf.ring, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        bpf.cpus.refresh(&mut bpf.sideband, bpf.epoll.as_fd())?;
        if let Some(sampling) = plan.sampling.as_ref().filter(|sampling| sampling.event.comes_hit_by_hit()) {
            let hits = match sampling.rate {
                Rate::Period(period) => Hits::new(period, 0),
                Rate::Hertz(hertz) => Hits::new(1, 1_000_000_000 / hertz),
            };
            let state = |cpu| CpuState {
                hits: if sampling.covers(cpu) { hits } else { Hits::default() },
                ..CpuState::default()
            };
            bpf.cpu_states.set(0, maps::on_each_cpu(state)?, 0)?;
        }

        bpf.start_ns = monotonic_ns();
        bpf.set_control(Control { stop_ns: u64::MAX, counts_side: 0, wake_gap_ns: EAGER_WAKE_GAP_NS })?;
        if plan.target != Target::Command {
            for pid in bpf.visit_tasks("at_start", recorder)? {
                recorder.spaces.adopt(pid);
                bpf.drain(recorder)?;
            }
        }
        Ok(bpf)
    }

    fn set_control(&mut self, control: Control) -> Result<()> {
        self.control = control;
        Ok(self.control_map.set(0, Plain(control), 0)?)
    }

    /// Runs an iterator a few threads at a time, because it may copy their stacks. Gives the processes that it reported.
    fn visit_tasks(&mut self, name: &str, recorder: &mut Recorder) -> Result<BTreeSet<u32>> {
        let link = load::prepare(&mut self.object, name, |iterator: &mut Iter| {
            let link = iterator.attach()?;
            iterator.take_link(link)
        })?;
        let (mut output, mut pids, mut few) = (link.into_file()?, BTreeSet::new(), [0u32; 4]);
        loop {
            match output.read(bytemuck::cast_slice_mut(&mut few)) {
                Ok(0) => return Ok(pids),
                Ok(bytes) => pids.extend(&few[..bytes / 4]),
                // It pauses after a million tasks without output.
                Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINTR)) => {}
                Err(error) => return Err(error.into()),
            }
            self.drain(recorder)?;
        }
    }

    /// Everything that was in the ring at the time of the call.
    fn drain_all(&mut self, recorder: &mut Recorder) -> Result<()> {
        // A ring that keeps filling is given up on after it has been read through.
        const MOST_BATCHES: usize = (256 << 20) / 64 / BATCH;
        for _ in 0..MOST_BATCHES {
            if self.read_ring(recorder)? {
                break;
            }
        }
        Ok(())
    }

    /// The side that the programs stopped writing to a tick ago. Then they change sides.
    fn drain_counts(&mut self, recorder: &mut Recorder) -> Result<()> {
        let counts_side = 1 - self.control.counts_side;
        maps::drain(&self.counts[counts_side as usize], |key, count| recorder.count(key, count))?;
        self.set_control(Control { counts_side, ..self.control })
    }

    /// False if there is more.
    fn read_ring(&mut self, recorder: &mut Recorder) -> Result<bool> {
        self.sideband.read(&mut recorder.spaces);
        self.take_batch(recorder)
    }

    fn take_batch(&mut self, recorder: &mut Recorder) -> Result<bool> {
        let mut taken = 0;
        while taken < BATCH
            && let Some(record) = self.ring.next()
        {
            taken += 1;
            match *split::<u32>(&record).0 {
                tag::IDENTITY => {
                    recorder.identity(split(&record).0);
                    self.ids_received += 1;
                }
                tag::KERNEL_STACK => {
                    let (header, frames) = split::<KernelStack>(&record);
                    let mut namer = Namer { object: &self.object, answer: &self.kernel_name };
                    recorder.kernel_stack(header.id, bytemuck::cast_slice(frames), &mut namer);
                    self.ids_received += 1;
                }
                tag::USER_STACK => {
                    let (header, frames) = split::<UserStack>(&record);
                    if header.time_ns > self.sideband.read_until_ns {
                        self.sideband.read(&mut recorder.spaces);
                    }
                    recorder.user_stack(header, bytemuck::cast_slice(frames));
                    self.ids_received += usize::from(header.id != profiler_common::records::id::COPIED);
                }
                tag::PIECE => {
                    let (header, bytes) = split::<Piece>(&record);
                    recorder.stack_piece(header.slot, header.time_ns, header.address, bytes);
                }
                tag::EVENT => recorder.event(split(&record).0),
                tag::THREAD => recorder.thread(split(&record).0),
                other => anyhow::bail!("the kernel programs sent a record of an unknown kind, {other}"),
            }
        }
        self.teach(recorder);
        Ok(taken < BATCH)
    }

    fn teach(&mut self, recorder: &mut Recorder) {
        recorder.take_lessons().into_iter().for_each(|lesson| self.teacher.teach(lesson));
    }
}

impl Source for Bpf {
    fn readiness(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    fn drain(&mut self, recorder: &mut Recorder) -> Result<bool> {
        let heard = self.sideband.read(&mut recorder.spaces);
        let is_empty = self.take_batch(recorder)?;
        let has_taught = self.teacher.teach_a_range();
        if has_taught && !std::mem::replace(&mut self.has_taught_since_tick, true) {
            self.set_control(Control { wake_gap_ns: EAGER_WAKE_GAP_NS, ..self.control })?;
        }
        let is_done = is_empty && !has_taught;
        if is_done && heard == Heard::OnlyStrangers {
            std::thread::sleep(PAUSE_FOR_STRANGERS);
        }
        Ok(is_done)
    }

    fn tick(&mut self, recorder: &mut Recorder) -> Result<()> {
        let now = monotonic_ns();
        // Counts refer to stacks that came through the ring, so they wait until it has been read to its end.
        if !self.read_ring(recorder)? {
            return Ok(());
        }
        if !std::mem::take(&mut self.has_taught_since_tick) {
            self.control.wake_gap_ns = LAZY_WAKE_GAP_NS;
        }
        self.drain_counts(recorder)?;
        if self.ids_received > MAX_SENT * 3 / 4 {
            maps::drain(&self.sent, |_, _| ())?;
            self.ids_received = 0;
        }
        // A stack can be a few milliseconds on its way into the ring.
        recorder.tick(now.saturating_sub(20_000_000));
        if self.cpus.refresh(&mut self.sideband, self.epoll.as_fd())? {
            recorder.spaces.start_over();
        }
        self.teach(recorder);
        Ok(())
    }

    fn stop(&mut self) -> Result<()> {
        self.set_control(Control { stop_ns: monotonic_ns(), ..self.control })
    }

    fn flush(&mut self, recorder: &mut Recorder) -> Result<Flushed> {
        let duration_ns = monotonic_ns().min(self.control.stop_ns) - self.start_ns;
        self.drain_all(recorder)?;
        if self.mode != Mode::OnCpu {
            self.visit_tasks("at_end", recorder)?;
        }
        for _ in &[0, 1] {
            self.drain_all(recorder)?;
            self.drain_counts(recorder)?;
        }

        let cpus: Vec<CpuState> = self.cpu_states.get(&0, 0)?.iter().map(|cpu| cpu.0).collect();
        let dropped_weight = cpus.iter().map(|cpu| cpu.dropped_weight).sum();
        // In the other modes it shows against the exact totals.
        if self.mode == Mode::OnCpu && dropped_weight > self.dropped_weight {
            recorder.lost(dropped_weight - std::mem::replace(&mut self.dropped_weight, dropped_weight));
        }
        let calls = self.calls.as_ref().map(CallTables::read).transpose()?.unwrap_or_default();
        Ok(Flushed { duration_ns, calls, notes: self.losses.notes(&self.object, &cpus) })
    }
}

/// The ring aligns each record to 8 bytes, and the programs were built with these very types.
fn split<T: Pod>(record: &[u8]) -> (&T, &[u8]) {
    let (head, rest) = record.split_at(size_of::<T>());
    (bytemuck::from_bytes(head), rest)
}
