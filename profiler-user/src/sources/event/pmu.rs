//! Events as a performance monitoring unit describes them in sysfs: `cpu/event=0xc0,umask=1/`, `msr/tsc/`.
//! perf-event2's reader fails on a field that lies in two ranges of bits, as AMD's `event` does.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::{Encoding, Event};

const DEVICES: &str = "/sys/bus/event_source/devices";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Traits {
    pub scale: Option<(f64, String)>,
    /// One CPU of each package, if the PMU belongs to packages.
    pub cpus: Option<Vec<usize>>,
    /// On a hybrid CPU, the cores of the PMU's own kind.
    pub cores: Option<Vec<usize>>,
}

/// Each PMU's name with each of its events' names.
pub fn aliases() -> Vec<(String, String)> {
    let names = |folder: &Path| {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    };
    let is_property = |name: &str| [".scale", ".unit", ".per-pkg", ".snapshot"].iter().any(|end| name.ends_with(end));
    let mut found = Vec::new();
    for pmu in names(Path::new(DEVICES)) {
        let events = names(&Path::new(DEVICES).join(&pmu).join("events"));
        found.extend(events.filter(|name| !is_property(name)).map(|name| (pmu.clone(), name)));
    }
    found.sort();
    found
}

pub fn event(pmu: &str, terms: &str, name: &str) -> Result<Event> {
    ensure!(!pmu.is_empty() && !terms.contains('/'), "write it as PMU/TERMS/");
    describe(&Path::new(DEVICES).join(pmu), terms, name)
}

fn describe(pmu: &Path, terms: &str, name: &str) -> Result<Event> {
    let read = |file: &str| fs::read_to_string(pmu.join(file)).ok().map(|text| text.trim().to_owned());
    let number = read("type").and_then(|text| text.parse().ok());
    let number = number.context("this machine has no such PMU. `bprof list pmu` shows its own")?;
    let mut event = Event::new(name, Encoding::new(number, 0));
    let cpus = |file| Some(ranges(&read(file)?).ok()?.into_iter().map(|cpu| cpu as usize).collect());
    (event.traits.cpus, event.traits.cores) = (cpus("cpumask"), cpus("cpus"));

    let mut settings = Vec::new();
    for term in terms.split(',').filter(|term| !term.is_empty()) {
        let Some(meaning) = read(&format!("events/{term}")) else {
            settings.push(term.to_owned());
            continue;
        };
        // A `?` marks a field that is left to the user.
        settings.extend(meaning.split(',').filter(|setting| !setting.ends_with('?')).map(String::from));
        let scale = read(&format!("events/{term}.scale")).and_then(|text| text.parse().ok());
        event.traits.scale = scale.map(|scale| (scale, read(&format!("events/{term}.unit")).unwrap_or_default()));
    }
    for setting in &settings {
        let (field, value) = setting.split_once('=').unwrap_or((setting, "1"));
        let format = match field {
            "name" => {
                event.name = value.into();
                continue;
            }
            "config" | "config1" | "config2" => format!("{field}:0-63"),
            _ => read(&format!("format/{field}")).with_context(|| format!("the PMU has no event or field {field}"))?,
        };
        let value = value.strip_prefix("0x").map_or_else(|| value.parse(), |hex| u64::from_str_radix(hex, 16));
        let value = value.with_context(|| format!("{field} takes a number"))?;
        spread(&mut event.encoding.config, &format, value).with_context(|| setting.clone())?;
    }
    Ok(event)
}

/// Spreads a value over the bits that a format such as `config:0-7,32-35` names.
fn spread(config: &mut [u64; 3], format: &str, mut value: u64) -> Result<()> {
    let (word, bits) = match format.split_once(':') {
        Some(("config", bits)) => (&mut config[0], bits),
        Some(("config1", bits)) => (&mut config[1], bits),
        Some(("config2", bits)) => (&mut config[2], bits),
        _ => bail!("a field at {format} is not supported"),
    };
    for bit in ranges(bits)?.into_iter().filter(|bit| *bit < u64::BITS) {
        *word = *word & !(1 << bit) | (value & 1) << bit;
        value >>= 1;
    }
    ensure!(value == 0, "the value is too large for its field");
    Ok(())
}

/// The numbers in a list of the kernel's, such as `0-7,32`.
fn ranges(list: &str) -> Result<Vec<u32>> {
    let mut numbers = Vec::new();
    for range in list.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        numbers.extend(first.parse::<u32>()?..=last.parse()?);
    }
    Ok(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(terms: &str) -> Result<Event> {
        let pmu = tempfile::tempdir()?;
        for folder in ["format", "events"] {
            fs::create_dir(pmu.path().join(folder))?;
        }
        for (file, text) in [
            ("type", "11"),
            ("cpumask", "0,8"),
            ("cpus", "4-7"),
            ("format/event", "config:0-7,32-35"),
            ("format/umask", "config:8-15"),
            ("format/edge", "config:18"),
            ("format/ldlat", "config1:0-15"),
            ("events/energy", "event=0x02,umask=0x7,ldlat=?"),
            ("events/energy.scale", "2.5e-10"),
            ("events/energy.unit", "Joules"),
        ] {
            fs::write(pmu.path().join(file), format!("{text}\n"))?;
        }
        describe(pmu.path(), terms, "typed")
    }

    #[test]
    fn a_field_may_lie_in_two_ranges() {
        let event = described("event=0x28f,umask=3,edge,ldlat=30,name=mine").unwrap();
        assert_eq!(event.encoding, Encoding { pmu: 11, config: [0x2_0004_038f, 30, 0] });
        assert_eq!(event.name(), "mine");
    }

    #[test]
    fn a_named_event_brings_its_unit_and_later_terms_override_it() {
        let event = described("energy,umask=8").unwrap();
        assert_eq!(event.encoding.config, [0x0802, 0, 0]);
        assert_eq!((event.scale(), event.package_cpus()), (Some((2.5e-10, "Joules")), Some(&[0, 8][..])));
    }

    #[test]
    fn a_hybrid_pmu_s_event_exists_only_on_its_own_cores() {
        let event = described("event=1").unwrap();
        assert_eq!([3, 4, 7, 8].map(|cpu| event.exists_on(cpu)), [false, true, true, false]);
        assert!(Event::cpu_clock().exists_on(3));
    }

    #[test]
    fn bad_terms_are_named() {
        for (terms, cause) in [("umask=256", "too large"), ("mask=1", "field mask"), ("event=x", "takes a number")] {
            let message = format!("{:#}", described(terms).unwrap_err());
            assert!(message.contains(cause), "{message}");
        }
    }
}
