//! What a perf.data file says about itself (`perf.data-file-format.txt` in Linux). A file has it in sections; a
//! pipe sends the same as records.

use anyhow::{Context, Result, bail, ensure};
use perf_event::{ReadFormat, SampleFlag};
use rustc_hash::FxHashMap;

use crate::sources::event::Encoding;
use crate::sources::perf_records::{Fields, Layout, words};

pub const CUT: &str = "it is cut short. Copy it again, or record again and let perf finish";
const MAX_EVENTS: usize = 65_536;

mod feature {
    pub const BUILD_IDS: u64 = 2;
    pub const RELEASE: u64 = 4;
    pub const ARCHITECTURE: u64 = 6;
    pub const COMMAND_LINE: u64 = 11;
    pub const EVENT_NAMES: u64 = 12;
    pub const STAT: u64 = 19;
    pub const FOLDER: u64 = 24;
}

pub struct Recorded {
    pub name: String,
    pub encoding: Encoding,
    pub layout: Layout,
    /// Of a sample that does not state its own.
    pub period: u64,
    pub is_monotonic: bool,
}

impl Recorded {
    /// The event of `perf record --off-cpu`, whose samples are waits.
    pub fn is_off_cpu(&self) -> bool {
        self.name.starts_with("offcpu-time")
    }
}

#[derive(Default)]
pub struct Header {
    pub events: Vec<Recorded>,
    /// Indexes into `events`.
    pub by_id: FxHashMap<u64, usize>,
    /// By path. Old versions of perf pad them with zeros to 20 bytes.
    pub build_ids: FxHashMap<Vec<u8>, Vec<u8>>,
    pub kernel_release: String,
    /// The architecture, unless it is this machine's.
    pub foreign: Option<String>,
    pub command_line: Vec<String>,
}

impl Header {
    /// Also returns the records.
    pub fn read(file: &[u8]) -> Result<(Self, &[u8])> {
        let mut fields = Fields(file);
        ensure!(
            fields.take(8).context(CUT)? == b"PERFILE2",
            "it is from a big-endian machine. Give bprof the output of `perf script`"
        );
        let mut header = Self::default();
        if fields.u64().context(CUT)? == 16 {
            return Ok((header, fields.0));
        }
        let section = |fields: &mut Fields| -> Result<&[u8]> {
            let (offset, size) = (fields.u64().context(CUT)?, fields.u64().context(CUT)?);
            file.get(offset as usize..offset.saturating_add(size) as usize).context(CUT)
        };
        let entry_size = fields.u64().context(CUT)? as usize;
        let (entries, records) = (section(&mut fields)?, section(&mut fields)?);
        fields.take(16).context(CUT)?;
        let features: Vec<_> = words(fields.words(4).context(CUT)?).collect();
        ensure!(!records.is_empty(), "perf record was killed before it finished the file, or is still writing it");
        ensure!(entry_size > 16, "its header is damaged");

        let mut id_bytes = 0;
        for entry in entries.chunks_exact(entry_size) {
            let (attributes, ids) = entry.split_at(entry_size - 16);
            let ids = section(&mut Fields(ids))?;
            id_bytes += ids.len();
            ensure!(id_bytes <= file.len(), "its header is damaged");
            header.add_event(attributes, ids)?;
        }
        let mut sections = Fields(&file[records.as_ptr_range().end.addr() - file.as_ptr().addr()..]);
        for feature in (0..256).filter(|bit| features[*bit as usize / 64] >> (bit % 64) & 1 != 0) {
            header.add_feature(feature, Fields(section(&mut sections)?))?;
        }
        Ok((header, records))
    }

    /// `attributes` is a `perf_event_attr` of any version: the fields that it lacks are 0.
    pub fn add_event(&mut self, attributes: &[u8], ids: &[u8]) -> Result<()> {
        ensure!(self.events.len() < MAX_EVENTS, "it has more than {MAX_EVENTS} events");
        let word = |index| words(attributes).nth(index).unwrap_or(0);
        let encoding = Encoding { pmu: word(0) as u32, config: [word(1), word(7), word(8)] };
        let (by_frequency, has_trailer) = (word(5) & 1 << 10 != 0, word(5) & 1 << 18 != 0);
        self.by_id.extend(words(ids).map(|id| (id, self.events.len())));
        self.events.push(Recorded {
            name: encoding.generic_name().unwrap_or_else(|| "events".into()),
            encoding,
            layout: Layout {
                sample: SampleFlag::from_bits_retain(word(3)),
                read: ReadFormat::from_bits_retain(word(4)),
                branches: word(9),
                registers: word(10),
                has_trailer,
                has_build_ids: word(5) & 1 << 34 != 0,
            },
            is_monotonic: word(5) & 1 << 25 != 0 && word(11) >> 32 == libc::CLOCK_MONOTONIC as u64,
            period: match (by_frequency, encoding.is_clock()) {
                (false, _) => word(2),
                (true, true) => 1_000_000_000 / word(2).max(1),
                (true, false) => 1,
            },
        });
        Ok(())
    }

    pub fn add_feature(&mut self, feature: u64, mut fields: Fields) -> Result<()> {
        match feature {
            feature::BUILD_IDS => {
                while !fields.0.is_empty() {
                    let (_kind, misc, size) = (fields.u32()?, fields.u16()?, fields.u16()?);
                    self.add_build_id(misc, Fields(fields.take(size.saturating_sub(8).into())?))?;
                }
            }
            feature::RELEASE => self.kernel_release = string(&mut fields)?,
            feature::ARCHITECTURE => self.foreign = Some(string(&mut fields)?).filter(|it| it != crate::arch::NAME),
            feature::COMMAND_LINE => {
                self.command_line = (0..fields.u32()?.min(1000)).map(|_| string(&mut fields)).collect::<Result<_>>()?;
            }
            feature::EVENT_NAMES => {
                let (count, attributes_size) = (fields.u32()?, fields.u32()?);
                for event in self.events.iter_mut().take(count as usize) {
                    fields.take(attributes_size.into())?;
                    let ids = fields.u32()?;
                    event.name = string(&mut fields)?;
                    fields.words(ids.into())?;
                }
            }
            feature::STAT => bail!("it holds the counts of `perf stat record`, and no samples"),
            feature::FOLDER => {
                bail!("it is part of a `perf record --threads` folder. Give bprof `perf script`'s output")
            }
            _ => {}
        }
        Ok(())
    }

    pub fn add_build_id(&mut self, misc: u16, mut fields: Fields) -> Result<()> {
        const STATES_SIZE: u16 = 1 << 15;
        let (_pid, id) = (fields.u32()?, fields.take(24)?);
        let size = if misc & STATES_SIZE == 0 { 20 } else { usize::from(id[20]).min(20) };
        self.build_ids.insert(fields.text().into(), id[..size].into());
        Ok(())
    }
}

fn string(fields: &mut Fields) -> Result<String> {
    let length = fields.u32()?;
    Ok(String::from_utf8_lossy(Fields(fields.take(length.into())?).text()).into())
}
