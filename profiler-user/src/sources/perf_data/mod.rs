//! Reads what `perf record` wrote, through bprof's own unwinder and symbols.
//!
//! The container is read here and not by linux-perf-data, which allocates whatever size a damaged file states,
//! unpacks without bound, and takes a cut pipe for a whole one.

mod header;
mod stream;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use perf_event::SampleFlag;

use self::header::{Header, Recorded};
use super::Sink;
use super::event::Encoding;
use super::perf_records::{Feed, Fields, Kallsyms, Layout, Mapped, Order, Record, decode, split};
use crate::events::{Doing, Event, KernelNames, Sleep, WindowEnd};
use crate::formats::limits;
use crate::process::FileId;
use crate::profile::{Mode, Profile, Unit};
use crate::units::{FileOffset, Nanos};

/// The types of perf's own records.
const FIRST_OF_PERF: u32 = 64;
const EVENT: u32 = 64;
const BUILD_ID: u32 = 67;
const END_OF_ROUND: u32 = 68;
const FEATURE: u32 = 80;
/// The time that `perf record --off-cpu` gives the totals that it writes at the end.
const OFF_CPU_TOTALS: Nanos = Nanos(u64::MAX << 32);

pub fn is_perf_data(start: &[u8]) -> bool {
    start.starts_with(b"PERFILE2") || start.starts_with(b"2ELIFREP")
}

/// Where the events of a file go.
pub trait Reader: Sink {
    /// Called if the file turns out to be from this kernel, before any stack in it.
    fn name_kernel_with(&mut self, names: Box<dyn KernelNames>);
}

/// Emits the samples of the event that is named, or else of the first, as one window. Gives what the recording is.
pub fn read(file: &[u8], event: Option<&str>, reader: &mut dyn Reader) -> Result<Profile> {
    let (header, records) = Header::read(file)?;
    let mut import = Import {
        header,
        wanted: event,
        chosen: None,
        reader,
        feed: Feed::default(),
        others: BTreeMap::new(),
        lost_meanwhile: 0,
        lost_at_end: 0,
        span: None,
        names_kernel: false,
    };
    let mut order = Order::default();
    stream::for_each(records, |record| {
        let due = match split(&record)? {
            (END_OF_ROUND, ..) => order.end_round(),
            (kind @ FIRST_OF_PERF.., misc, fields) => return import.describe(kind, misc, fields),
            _ => {
                order.add(import.event_of(&record)?.layout.time(&record), record);
                order.overflow()
            }
        };
        import.take_all(due)
    })?;
    import.take_all(order.rest())?;
    import.finish()
}

struct Import<'a> {
    header: Header,
    wanted: Option<&'a str>,
    /// An index into the header's events.
    chosen: Option<usize>,
    reader: &'a mut dyn Reader,
    feed: Feed,
    /// The samples of the events that are left out, by index.
    others: BTreeMap<usize, u64>,
    /// perf tells of lost samples twice: as they happen, and since 6.1 at the end too.
    lost_meanwhile: u64,
    lost_at_end: u64,
    /// The times of the first and the last sample.
    span: Option<(Nanos, Nanos)>,
    names_kernel: bool,
}

impl Import<'_> {
    /// Takes what a pipe sends in place of a header.
    fn describe(&mut self, kind: u32, misc: u16, mut fields: Fields) -> Result<()> {
        match kind {
            EVENT => {
                let size = Fields(fields.0.get(4..).unwrap_or_default()).u32()?;
                self.header.add_event(fields.take(size.into())?, fields.0)
            }
            FEATURE => self.header.add_feature(fields.u64()?, fields),
            BUILD_ID => self.header.add_build_id(misc, fields),
            _ => Ok(()),
        }
    }

    fn index_of(&self, record: &[u8]) -> Result<usize> {
        let first = self.header.events.first().context("it is damaged: it describes no event")?;
        Ok(first.layout.id(record).and_then(|id| self.header.by_id.get(&id).copied()).unwrap_or(0))
    }

    fn event_of(&self, record: &[u8]) -> Result<&Recorded> {
        Ok(&self.header.events[self.index_of(record)?])
    }

    fn chosen(&mut self) -> Result<usize> {
        let events = &self.header.events;
        let is_wanted = |event: &Recorded| match self.wanted {
            Some(name) => event.name == name || event.name.strip_prefix(name).is_some_and(|rest| rest.starts_with(':')),
            None => event.encoding != Encoding::DUMMY,
        };
        self.chosen = self.chosen.or_else(|| events.iter().position(is_wanted));
        self.chosen.with_context(|| {
            let names: Vec<_> = events.iter().take(20).map(|event| format!("{:?}", event.name)).collect();
            format!("it has no event {}: it has {}", self.wanted.unwrap_or("with samples"), names.join(", "))
        })
    }

    fn take_all(&mut self, records: Vec<(Nanos, Cow<[u8]>)>) -> Result<()> {
        records.iter().try_for_each(|(time, record)| self.take(*time, record))
    }

    fn take(&mut self, time: Nanos, record: &[u8]) -> Result<()> {
        let index = self.index_of(record)?;
        let Recorded { layout, period, encoding, .. } = self.header.events[index];
        // The mappings that perf reads from `/proc` belong to no event.
        let has_build_ids = self.header.events.iter().take(100).any(|event| event.layout.has_build_ids);
        let mut record = decode(record, &Layout { has_build_ids, ..layout }).context("it is damaged")?;
        match &mut record {
            Record::Sample(sample) => {
                if time < OFF_CPU_TOTALS {
                    self.span = Some((self.span.map_or(time, |(first, _)| first), time));
                }
                let chosen = self.chosen()?;
                if index != chosen && !encoding.is_twin_of(self.header.events[chosen].encoding) {
                    *self.others.entry(index).or_default() += 1;
                    return Ok(());
                }
                if self.header.events[index].is_off_cpu() {
                    sample.unpack_wait().context("it is damaged")?;
                    self.feed.doing = Doing::Blocked(Sleep::default());
                }
                ensure!(
                    layout.sample.contains(SampleFlag::TID) || sample.raw.is_some(),
                    "its samples do not say whose they are"
                );
                if let Some(machine) = self.header.foreign.as_ref().filter(|_| sample.stack.is_some()) {
                    bail!(
                        "it has copies of stacks from {machine:?}, which only such a machine can unwind. \
                         Run `bprof report perf.data -o profile.pb.gz` on one: that file opens anywhere"
                    );
                }
                self.feed.is_foreign = self.header.foreign.is_some();
                let weight = self.feed.weight.saturating_add(sample.period.unwrap_or(period));
                ensure!(weight <= limits::WEIGHT / 2, "it is damaged: its periods add up to more than 2^61");
            }
            Record::Lost(count) => self.lost_meanwhile = self.lost_meanwhile.saturating_add(*count),
            Record::LostSamples(count) => self.lost_at_end = self.lost_at_end.saturating_add(*count),
            Record::Mapped(Mapped { is_kernel: true, .. }) if self.names_kernel => return Ok(()),
            Record::Mapped(Mapped { is_kernel: true, region, .. }) => {
                // Its offset is the address of that symbol, or 0 if perf was not allowed to see it.
                let is_text =
                    matches!(region.path.to_str(), Some("[kernel.kallsyms]_text" | "[kernel.kallsyms]_stext"));
                if is_text && region.offset.0 != 0 && self.is_this_kernel() {
                    self.reader
                        .name_kernel_with(Box::new(Kallsyms::of_running_kernel(Some(region.offset.0)).read_ahead()));
                    self.feed.postpone_kernel_stacks();
                    self.names_kernel = true;
                }
                return Ok(());
            }
            Record::Mapped(mapped) => self.identify_file(mapped),
            _ => {}
        }
        self.feed.take(record, time, period, self.reader);
        Ok(())
    }

    /// The file at the mapping's path may be another by now, so it gets all that the recording knows of it.
    fn identify_file(&self, Mapped { region, build_id, generation, .. }: &mut Mapped) {
        let path = region.path.as_os_str().as_bytes();
        let is_anonymous = path.starts_with(b"//") || !path.starts_with(b"/");
        if !is_anonymous || (path == b"[vdso]" && !self.is_this_kernel()) {
            let stated = Some(std::mem::take(build_id)).filter(|id| !id.is_empty());
            let build_id = stated.or_else(|| self.header.build_ids.get(path).cloned()).unwrap_or_default();
            let inode = if let FileId::Inode { device, inode } = region.file { Some((device, inode)) } else { None };
            let is_monotonic = self.header.events.first().is_some_and(|event| event.is_monotonic);
            region.offset = if is_anonymous { FileOffset(0) } else { region.offset };
            region.file = FileId::Recorded { build_id, inode, generation: *generation as u32, is_monotonic };
        }
    }

    fn is_this_kernel(&self) -> bool {
        let holds = |id: &Vec<u8>| {
            let notes = std::fs::read("/sys/kernel/notes").unwrap_or_default();
            id.is_empty() || notes.windows(id.len()).any(|bytes| bytes == id)
        };
        rustix::system::uname().release().to_bytes() == self.header.kernel_release.as_bytes()
            && self.header.build_ids.get(&b"[kernel.kallsyms]"[..]).is_none_or(holds)
    }

    fn finish(mut self) -> Result<Profile> {
        let chosen = self.chosen()?;
        self.feed.flush(self.reader);
        let event = &self.header.events[chosen];
        let lost = self.feed.weight_of(self.lost_meanwhile.max(self.lost_at_end), event.period).min(limits::WEIGHT / 2);
        // Most waits are added up in the kernel, where none is lost.
        if lost > 0 && !event.is_off_cpu() {
            self.reader.emit(Event::Lost(lost));
        }
        let mut notes = Vec::new();
        if !self.others.is_empty() {
            let told = |(index, count): (&usize, _)| format!("{count} of {}", self.header.events[*index].name);
            let others = self.others.iter().take(10).map(told).collect::<Vec<_>>().join(", ");
            notes.push(format!("Only {} is shown. --sample-type EVENT shows the other samples: {others}.", event.name));
        }
        if event.is_off_cpu() {
            notes.push("perf does not say why a thread waited, or how often: `bprof offcpu` does.".into());
        } else if !event.layout.sample.contains(SampleFlag::CALLCHAIN) {
            notes.push("perf took no stacks: record with --call-graph dwarf, or with `bprof record`.".into());
        }
        if let Some(machine) = &self.header.foreign {
            notes.push(format!(
                "It is from {machine:?}: to tell which stacks are complete, run `bprof report -o profile.pb.gz` on such a machine."
            ));
        }
        if !self.is_this_kernel() {
            notes.push("It was recorded on another kernel, whose functions have no names here.".into());
        }
        let span = self.span.map_or_else(Default::default, |(first, last)| first..last);
        self.reader.emit(Event::WindowEnd(WindowEnd { span, is_last: true, notes }));
        Ok(Profile {
            mode: if event.is_off_cpu() { Mode::OffCpu } else { Mode::OnCpu },
            unit: if event.encoding.is_clock() || event.is_off_cpu() {
                Unit::Nanoseconds
            } else {
                Unit::Count(event.name.clone())
            },
            period: self.feed.weight_of(1, event.period),
            target: title(&self.header.command_line),
            ..Profile::default()
        })
    }
}

/// The command line of perf, without its folder.
fn title(command_line: &[String]) -> String {
    let [program, arguments @ ..] = command_line else { return "perf.data".into() };
    let program = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
    format!("`{program} {}`", arguments.join(" ").chars().take(80).collect::<String>())
}
