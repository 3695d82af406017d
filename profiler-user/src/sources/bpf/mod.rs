//! Recording with the kernel programs: drains their ring and their counts.

mod btf;
mod call_hooks;
mod calls;
mod cpus;
mod decode;
mod dither;
mod edges;
mod features;
mod load;
mod losses;
mod maps;
mod names;
mod objects;
mod preemption;
mod resume;
mod sideband;
mod tables;

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use profiler_common::records::{Count, CountKey, MAX_SENT};
use profiler_common::settings::{Control, CpuState};

pub use self::btf::KERNEL_BTF;
use self::calls::CallTables;
use self::cpus::Cpus;
use self::decode::Decoder;
pub use self::edges::{Edges, Found, MakeRoom};
use self::load::{Programs, Sizes};
use self::losses::Losses;
use self::maps::{Array, HashMap, PerCpuArray};
use self::names::Namer;
use self::resume::Interrupts;
use self::sideband::Sideband;
use self::tables::UnwindMaps;
use super::checks::{self, Obstacle};
use super::{Plan, Sink, Source, Unwind};
use crate::events::{Event, KernelNames, StackName, UserStack};
use crate::profile::Mode;
use crate::recorder::KernelTables;
use crate::units::Nanos;
use crate::unwind::Method;

/// How many bytes are taken from the ring before other things are seen to.
const BATCH_BYTES: usize = 256 << 10;
/// A stack can be a few milliseconds on its way into the ring.
const TRANSIT: Nanos = Nanos::from_millis(20);

pub struct Bpf {
    mode: Mode,
    epoll: OwnedFd,
    ring: RingBuf<MapData>,
    ring_bytes: usize,
    decoder: Decoder,
    sideband: Sideband,
    cpus: Cpus,
    losses: Losses,
    calls: Option<CallTables>,

    control: Control,
    control_map: Array<Control>,
    cpu_states: PerCpuArray<CpuState>,
    counts: [HashMap<CountKey, Count>; 2],
    sent: HashMap<u64, u8>,
    /// How many ids have come since `sent` was emptied.
    ids_received: usize,
    /// When the programs wrote to the map of counts that is drained next.
    counted: Range<Nanos>,
    /// How much of the ring may still be from before the end of that.
    unread_before_swap: usize,
    dropped_weight: u64,
    _programs: Programs,
}

/// A recording that is under way, in the parts that different threads need.
pub struct Started {
    pub source: Bpf,
    pub start: Nanos,
    pub edges: Edges,
    pub names: Box<dyn KernelNames>,
    pub tables: Box<dyn KernelTables>,
}

/// None if the kernel has all that the programs need, or does not say.
pub fn missing_features() -> Option<Obstacle> {
    let lacking = features::lacking(&btf::Btf::parse(&btf::of_kernel().ok()?).ok()?);
    (!lacking.is_empty()).then(|| features::obstacle(&lacking.join(", ")))
}

impl Bpf {
    /// The tasks that run already are no targets until `Edges::begin`. The error is an `Obstacle` if the kernel lacks or
    /// forbids something.
    pub fn start(plan: &Plan, epoll: BorrowedFd) -> Result<Started> {
        let sizes = Sizes::of_this_machine()?;
        let programs = load::load(plan, sizes).map_err(checks::as_obstacle_if_forbidden)?;
        crate::process::give_back_free_memory();
        let interrupting_cpus = if programs.use_interrupts { sizes.cpu_slots } else { 0 };
        let object = &mut *programs.lock();
        let mut source = Self {
            mode: plan.mode,
            epoll: epoll.try_clone_to_owned()?,
            ring: maps::take(object, "RING")?,
            ring_bytes: sizes.ring_bytes as usize,
            decoder: Decoder::new(if plan.unwind == Unwind::FramePointers {
                Method::FramePointers
            } else {
                Method::Tables
            }),
            sideband: Sideband::new(u64::from(interrupting_cpus) * Interrupts::buffer_bytes() as u64),
            cpus: Cpus::new(object, plan.sampling.as_ref(), programs.use_interrupts)?,
            losses: Losses::new(object, sizes.cpu_slots)?,
            calls: plan.traces_calls().then(|| CallTables::new(object, sizes.cpu_slots)).transpose()?,
            control: Control::default(),
            control_map: maps::take(object, "CONTROL")?,
            cpu_states: maps::take(object, "CPUS")?,
            counts: [maps::take(object, "COUNTS_0")?, maps::take(object, "COUNTS_1")?],
            sent: maps::take(object, "SENT")?,
            ids_received: 0,
            counted: crate::process::now()..crate::process::now(),
            unread_before_swap: 0,
            dropped_weight: 0,
            _programs: programs.clone(),
        };
        let edges = Edges::new(plan, programs.clone(), maps::take(object, "VISIT")?);
        let names = Box::new(Namer { programs: programs.clone(), answer: maps::take(object, "KERNEL_NAME")? });
        let tables = Box::new(UnwindMaps::new(object)?);

        super::wake_for(epoll, &source.ring)?;
        source.cpus.refresh(&mut source.sideband, epoll)?;
        source.cpus.dither(&mut Vec::new())?;
        let start = crate::process::now();
        source.set_control(Control { stop_ns: u64::MAX, ..Control::default() })?;
        Ok(Started { source, start, edges, names, tables })
    }

    fn set_control(&mut self, control: Control) -> Result<()> {
        self.control = control;
        Ok(self.control_map.set(0, control)?)
    }

    /// Takes at least `bytes` from the ring, or all that it has. True if it is empty.
    fn read_ring(&mut self, bytes: usize, sink: &mut dyn Sink) -> Result<bool> {
        let mut taken = 0;
        while taken < bytes {
            let Some(record) = self.ring.next() else {
                self.unread_before_swap = 0;
                return Ok(true);
            };
            taken += record.len();
            if let Some(new_code) = decode::new_code(&record) {
                self.sideband.hear_of(new_code, sink);
                continue;
            }
            let Some(event) = self.decoder.decode(&record)? else {
                sink.pace();
                continue;
            };
            let time_in_process = match &event {
                Event::UserStack(stack) => Some(stack.time),
                Event::Code(_, code) => Some(code.time),
                Event::Object(_, object) => object.place.map(|(_, time, _)| time),
                _ => None,
            };
            if time_in_process.is_some_and(|time| time > self.sideband.read_until) {
                self.sideband.read(sink);
            }
            self.ids_received += usize::from(matches!(
                event,
                Event::Thread(..)
                    | Event::KernelStack(..)
                    | Event::Code(..)
                    | Event::Object(..)
                    | Event::UserStack(UserStack { name: StackName::Hashed(_), .. })
            ));
            sink.emit(event);
        }
        self.unread_before_swap = self.unread_before_swap.saturating_sub(taken);
        Ok(false)
    }

    /// Drains the side that the programs stopped writing to at the last swap, and swaps again. Counts refer to
    /// stacks that came through the ring, so that has to have been read as far as the last swap.
    fn swap_counts(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let counts_side = 1 - self.control.counts_side;
        maps::drain(&self.counts[counts_side as usize], |key, count| {
            sink.emit(Event::Count(decode::observation(key), *count, self.counted.clone()));
        })?;
        (self.counted, self.unread_before_swap) = (self.counted.end..crate::process::now(), self.ring_bytes);
        self.set_control(Control { counts_side, ..self.control })
    }

    /// From now on the programs send each thread and stack again before they refer to it.
    fn forget_ids(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.ids_received = 0;
        Ok(maps::drain(&self.sent, |_, _| sink.pace())?)
    }

    fn cpu_states(&self) -> Result<Vec<CpuState>> {
        Ok(self.cpu_states.get(0)?)
    }
}

impl Source for Bpf {
    fn drain(&mut self, sink: &mut dyn Sink) -> Result<bool> {
        self.cpus.dither(sink)?;
        // Changes are read even without room: they are few, and to lose one costs every address space.
        self.sideband.read(sink);
        Ok(sink.has_room() && self.read_ring(BATCH_BYTES, sink)? && self.sideband.is_empty())
    }

    fn tick(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let (now, last_swap) = (crate::process::now(), self.counted.end);
        let is_empty = self.drain(sink)?;
        if self.unread_before_swap == 0 {
            self.swap_counts(sink)?;
            sink.emit(Event::Tick(if is_empty { now } else { last_swap } - TRANSIT));
        }
        if self.ids_received > MAX_SENT * 3 / 4 {
            self.forget_ids(sink)?;
        }
        self.decoder.drop_stale_pieces();
        self.cpus.drop_dead_events(&self.cpu_states)?;
        if self.cpus.refresh(&mut self.sideband, self.epoll.as_fd())? {
            sink.emit(Event::ChangesLost);
        }
        Ok(())
    }

    fn alarm(&self) -> Option<Nanos> {
        self.cpus.alarm().into_iter().chain(self.sideband.alarm()).min()
    }

    fn is_woken_by_strangers(&self) -> bool {
        false
    }

    fn stop(&mut self, now: Nanos, _: &mut dyn Sink) -> Result<()> {
        self.set_control(Control { stop_ns: now.0, ..self.control })
    }

    fn flush(&mut self, sink: &mut dyn Sink) -> Result<()> {
        // One part that fails must not cost the others.
        let mut outcome = Ok(());
        for _side in 0..2 {
            self.sideband.read(sink);
            outcome = outcome.and(self.read_ring(self.ring_bytes, sink).map(drop)).and(self.swap_counts(sink));
        }
        outcome = outcome.and(self.calls.as_ref().map_or(Ok(()), |calls| calls.read(sink)));
        if self.control.stop_ns == u64::MAX {
            self.forget_ids(sink)?;
        }
        let dropped_weight = self.cpu_states()?.iter().map(|cpu| cpu.dropped_weight).sum();
        // In the other modes it shows against the exact totals.
        if self.mode == Mode::OnCpu && dropped_weight > self.dropped_weight {
            sink.emit(Event::Lost(dropped_weight - std::mem::replace(&mut self.dropped_weight, dropped_weight)));
        }
        outcome
    }

    fn notes(&mut self) -> Vec<String> {
        let cpus = self.cpu_states().unwrap_or_default();
        self.losses.notes(&cpus)
    }
}
