//! An event to count or sample, under perf's names, and whether this machine can deliver it.

mod generic;
mod pmu;
mod tracefs;

use std::io;

use anyhow::{Context, Result, bail, ensure};
use perf_event::Builder;
use perf_event::events::Software;
pub use tracefs::Tracefs;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Hardware,
    Cache,
    Software,
    Pmu,
    Tracepoint,
}

/// What `perf_event_attr` calls `type` and `config` to `config2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding {
    pub pmu: u32,
    pub config: [u64; 3],
}

impl Encoding {
    const HARDWARE: u32 = 0;
    const SOFTWARE: u32 = 1;
    const TRACEPOINT: u32 = 2;
    const CACHE: u32 = 3;
    const RAW: u32 = 4;

    /// It has no samples, and only carries records of mappings and tasks.
    pub const DUMMY: Self = Self::new(Self::SOFTWARE, 9);

    const fn new(pmu: u32, config: u64) -> Self {
        Self { pmu, config: [config, 0, 0] }
    }

    /// Whether it counts nanoseconds on a CPU.
    pub fn is_clock(self) -> bool {
        self.pmu == Self::SOFTWARE && self.config[0] <= 1
    }

    /// Whether both are one event on the two kinds of core of a hybrid CPU, which the high bits tell apart.
    pub fn is_twin_of(self, other: Self) -> bool {
        let common = |of: Self| (of.pmu, of.config[0] as u32);
        matches!(self.pmu, Self::HARDWARE | Self::CACHE) && self != other && common(self) == common(other)
    }

    /// perf's name for it, if every machine knows it by that name.
    pub fn generic_name(self) -> Option<String> {
        generic::all().find(|known| known.encoding == self).map(|known| known.name)
    }
}

#[derive(Clone, Debug)]
pub struct Event {
    name: String,
    encoding: Encoding,
    /// perf's letters, such as `u` for user space alone.
    modifiers: String,
    traits: pmu::Traits,
}

/// An entry of the list of events.
pub struct Listed {
    pub kind: Kind,
    pub name: String,
    pub alias: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    Works,
    Missing,
    Denied,
}

impl Support {
    /// What a failure to open an event says about the event. None if it is about something else.
    pub fn from_error(error: &io::Error) -> Option<Self> {
        match error.raw_os_error()? {
            libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV | libc::ENXIO | libc::EINVAL => Some(Self::Missing),
            libc::EACCES | libc::EPERM | libc::ENOSYS => Some(Self::Denied),
            _ => None,
        }
    }
}

const MODIFIERS: &str = "ukhGHpP";

impl Event {
    pub fn cpu_clock() -> Self {
        Self::new("cpu-clock", Encoding::new(Encoding::SOFTWARE, 0))
    }

    fn new(name: &str, encoding: Encoding) -> Self {
        Self { name: name.into(), encoding, modifiers: String::new(), traits: pmu::Traits::default() }
    }

    /// Reads `NAME[:MODIFIERS]`, `rHEX[:MODIFIERS]`, `SYSTEM:TRACEPOINT[:MODIFIERS]` or `PMU/TERMS/[MODIFIERS]`.
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(!text.contains(['{', '}']), "event groups are not supported: name the events of {text} one by one");
        let (event, modifiers) = match text.rsplit_once('/') {
            Some((described, modifiers)) => {
                let (pmu, terms) = described.split_once('/').with_context(|| format!("{text} lacks its closing /"))?;
                (pmu::event(pmu, terms, text).with_context(|| format!("event {text}"))?, modifiers.trim_matches(':'))
            }
            None => {
                let is_modifiers = |letters: &str| letters.chars().all(|letter| MODIFIERS.contains(letter));
                let (name, modifiers) = text
                    .rsplit_once(':')
                    .filter(|(name, rest)| is_modifiers(rest) || name.contains(':') || generic::find(name).is_some())
                    .unwrap_or((text, ""));
                (Self::named(name, text)?, modifiers)
            }
        };
        if let Some(letter) = modifiers.chars().find(|letter| !MODIFIERS.contains(*letter)) {
            bail!("{text} has the unknown modifier {letter}. Use u, k, h, G, H, p or P");
        }
        Ok(Self { modifiers: modifiers.into(), ..event })
    }

    fn named(name: &str, text: &str) -> Result<Self> {
        let raw = || Some(Encoding::new(Encoding::RAW, u64::from_str_radix(name.strip_prefix('r')?, 16).ok()?));
        if let Some(encoding) = generic::find(name).or_else(raw) {
            return Ok(Self::new(text, encoding));
        }
        if name.contains(':') {
            return Ok(Self::new(text, Encoding::new(Encoding::TRACEPOINT, Tracefs::open()?.id(name)?)));
        }
        match pmu::aliases().into_iter().find(|(_, alias)| alias == name) {
            Some((pmu, alias)) => pmu::event(&pmu, &alias, text),
            None => bail!("there is no event named {name:?}. `bprof list` shows this machine's"),
        }
    }

    /// Reads events separated by commas. A tracepoint's name may hold `*`.
    pub fn parse_list(text: &str) -> Result<Vec<Self>> {
        let mut within_terms = false;
        let mut events = Vec::new();
        for name in text.split(|letter| {
            within_terms ^= letter == '/';
            letter == ',' && !within_terms
        }) {
            if !(name.contains('*') && name.contains(':')) {
                events.push(Self::parse(name)?);
                continue;
            }
            let (tracefs, pattern, before) = (Tracefs::open()?, wildcard(name, true)?, events.len());
            for name in tracefs.names()?.iter().filter(|name| pattern.is_match(name)) {
                events.push(Self::new(name, Encoding::new(Encoding::TRACEPOINT, tracefs.id(name)?)));
            }
            ensure!(events.len() > before, "no tracepoint matches {name}. `bprof list tracepoint` shows them");
        }
        Ok(events)
    }

    /// Every event but the tracepoints, which `Tracefs` lists.
    pub fn listed() -> Vec<Listed> {
        let generic = generic::all().map(|known| Listed { kind: known.kind, name: known.name, alias: known.alias });
        let described = pmu::aliases().into_iter().map(|(pmu, alias)| format!("{pmu}/{alias}/"));
        generic.chain(described.map(|name| Listed { kind: Kind::Pmu, name, alias: None })).collect()
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn encoding(&self) -> Encoding {
        self.encoding
    }

    pub fn is_clock(&self) -> bool {
        self.encoding.is_clock()
    }

    pub fn is_tracepoint(&self) -> bool {
        self.encoding.pmu == Encoding::TRACEPOINT
    }

    /// Whether the kernel's own code counts it, so that a program can run at each hit.
    pub fn comes_hit_by_hit(&self) -> bool {
        self.is_tracepoint() || self.encoding.pmu == Encoding::SOFTWARE && !self.is_clock()
    }

    /// Whether all of it is lost to `:u`.
    pub fn happens_in_kernel(&self) -> bool {
        let of_scheduler = |name: String| name.ends_with("-switches") || name == "cpu-migrations";
        self.is_tracepoint() || self.encoding.generic_name().is_some_and(of_scheduler)
    }

    /// The worth of one count and its unit, where a count is not the unit: 2^-32 Joules, say.
    pub fn scale(&self) -> Option<(f64, &str)> {
        if self.is_clock() { Some((1e-6, "msec")) } else { self.traits.scale.as_ref().map(|(by, unit)| (*by, &**unit)) }
    }

    /// The CPUs to open it on, if it belongs to a whole package and not to a task.
    pub fn package_cpus(&self) -> Option<&[usize]> {
        self.traits.cpus.as_deref()
    }

    /// On a hybrid CPU, opening it on a core of another kind fails.
    pub fn exists_on(&self, cpu: usize) -> bool {
        self.traits.cores.as_ref().is_none_or(|cores| cores.contains(&cpu))
    }

    /// Whether it counts at a level of privilege: `u`, `k` or `h`.
    fn covers(&self, level: char) -> bool {
        self.modifiers.contains(level) || !self.modifiers.contains(['u', 'k', 'h'])
    }

    /// The same event in user space alone, which takes less privilege. None if its modifiers ask for another level.
    pub fn user_only(&self) -> Option<Self> {
        if self.modifiers.contains(['k', 'h']) {
            return None;
        }
        let mut narrowed = self.clone();
        if !self.modifiers.contains('u') {
            narrowed.name += if self.modifiers.is_empty() && !self.name.ends_with('/') { ":u" } else { "u" };
            narrowed.modifiers.push('u');
        }
        Some(narrowed)
    }

    /// Disabled, and for the calling thread, until told otherwise.
    pub fn builder(&self) -> Builder<'static> {
        let has = |letter| self.modifiers.contains(letter);
        let mut builder = Builder::new(Software::DUMMY);
        builder.exclude_user(!self.covers('u')).exclude_kernel(!self.covers('k')).exclude_hv(!self.covers('h'));
        builder.exclude_guest(has('H') && !has('G')).exclude_host(has('G') && !has('H'));
        let attrs = builder.attrs_mut();
        attrs.type_ = self.encoding.pmu;
        [attrs.config, attrs.config1, attrs.config2] = self.encoding.config;
        attrs.set_precise_ip(self.modifiers.matches('p').count().min(3) as u64);
        if has('P') {
            let mut trial = builder.clone();
            let most = (1..=3).rev().find(|precision| {
                trial.sample_period(1 << 20).attrs_mut().set_precise_ip(*precision);
                trial.build().is_ok()
            });
            builder.attrs_mut().set_precise_ip(most.unwrap_or(0));
        }
        builder
    }

    /// Whether this user can count it here, if only in user space.
    pub fn support(&self) -> Support {
        self.probe(|_| {})
    }

    fn probe(&self, prepare: impl Fn(&mut Builder)) -> Support {
        let open = |event: &Self| {
            let mut builder = event.builder();
            prepare(&mut builder);
            if let Some(&[cpu, ..]) = event.package_cpus() {
                builder.any_pid().one_cpu(cpu);
            }
            builder.build().err().and_then(|error| Support::from_error(&error)).unwrap_or(Support::Works)
        };
        match (open(self), self.user_only()) {
            (Support::Denied, Some(narrowed)) if narrowed.encoding.generic_name().is_some() => open(&narrowed),
            (Support::Denied, Some(narrowed)) if open(&narrowed) == Support::Works => Support::Works,
            (support, _) => support,
        }
    }

    /// The event to sample in its place, with a note for the user if that is another.
    pub fn or_fallback(self) -> Result<(Self, Option<String>)> {
        // A lack of privilege is for the checks to explain.
        if self.is_clock() || self.probe(|builder| _ = builder.sample_period(1 << 20)) != Support::Missing {
            return Ok((self, None));
        }
        ensure!(
            self.encoding == Encoding::new(Encoding::HARDWARE, 0),
            "this machine cannot sample {}. `bprof list` marks the events that work here",
            self.name
        );
        let note = format!("This machine cannot sample {}, so the CPU clock was sampled instead.", self.name);
        Ok((Self { modifiers: self.modifiers.replace(['p', 'P'], ""), ..Self::cpu_clock() }, Some(note)))
    }
}

/// Matches names against a pattern in which `*` stands for anything: all of a name, or any part in any case.
pub fn wildcard(pattern: &str, whole: bool) -> Result<regex::Regex> {
    let pattern = regex::escape(pattern).replace(r"\*", ".*");
    Ok(regex::Regex::new(&if whole { format!("^{pattern}$") } else { format!("(?i){pattern}") })?)
}
