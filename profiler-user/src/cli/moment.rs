//! `--from` and `--to`: a time in a recording, from its start or by the clock.

use std::ops::Range;
use std::time::Duration;

use jiff::civil::{DateTime, Time};
use jiff::{SignedDuration, Timestamp};

use super::failure::Failure;
use super::plan::parse_duration;
use crate::profile::Profile;
use crate::views::units;

const DAY_NS: i128 = SignedDuration::from_hours(24).as_nanos();

#[derive(clap::Args, Clone, Copy, Default)]
#[command(next_help_heading = "Filters")]
pub struct RangeArgs {
    /// Leave out what came before this: a duration from the start, as in 2.5 or 90s; one before the end, as in -5m; or a
    /// time of day, as in 14:03:07.1
    #[arg(long, value_name = "TIME", value_parser = parse, allow_hyphen_values = true)]
    from: Option<Moment>,
    /// Leave out what came after this
    #[arg(long, value_name = "TIME", value_parser = parse, allow_hyphen_values = true)]
    to: Option<Moment>,
}

#[derive(Clone, Copy, Debug)]
enum Moment {
    After(Duration),
    BeforeEnd(Duration),
    /// These two are by the recorded machine's clock.
    OfDay(Time),
    Dated(DateTime),
    Absolute(Timestamp),
}

/// It takes a stall's start as the summary prints it.
fn parse(text: &str) -> Result<Moment, &'static str> {
    let moment = match text.contains(':') {
        true => (text.parse().map(Moment::Absolute).or_else(|_| text.parse().map(Moment::Dated)).ok())
            .or_else(|| text.parse().or_else(|_| format!("0{text}").parse()).ok().map(Moment::OfDay)),
        false if let Some(rest) = text.strip_prefix('-') => parse_duration(rest).ok().map(Moment::BeforeEnd),
        false => parse_duration(&text.trim_start_matches('+').replace(' ', "")).ok().map(Moment::After),
    };
    moment.ok_or("a time looks like 2.5, 90s, -5m, 14:03:07.1 or 2027-01-31T14:03")
}

impl Moment {
    /// In nanoseconds since the Unix epoch.
    fn clock_in(self, profile: &Profile) -> Result<i128, Failure> {
        let timeless = || Failure::Usage("this profile does not say when it began: give a duration, as in 2.5".into());
        let (start, end) = (profile.clock_at(0), profile.clock_at(profile.duration_ns));
        let date = || units::date(profile, 0).ok_or_else(timeless);
        let after = |offset: i128| u64::try_from(offset).map_or(start + offset, |offset| profile.clock_at(offset));
        Ok(match self {
            Self::After(duration) => after(duration.as_nanos() as i128),
            Self::BeforeEnd(duration) => after(i128::from(profile.duration_ns) - duration.as_nanos() as i128),
            Self::Absolute(time) => start + date()?.timestamp().duration_until(time).as_nanos(),
            Self::Dated(time) => start + date()?.datetime().duration_until(time).as_nanos(),
            Self::OfDay(time) => {
                // Of the days around, on that which puts it nearest to the middle of the recording's last day.
                let middle = end - (end - start).min(DAY_NS) / 2;
                let from_middle = start + date()?.time().duration_until(time).as_nanos() - middle;
                middle + (from_middle + DAY_NS / 2).rem_euclid(DAY_NS) - DAY_NS / 2
            }
        })
    }
}

impl RangeArgs {
    /// Reads `FROM..TO`, where either may be missing.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (from, to) = text.split_once("..").ok_or("a range looks like 02:10..02:15, 30..60 or -5m..")?;
        let [from, to] = [from, to].map(|end| (!end.is_empty()).then(|| parse(end)).transpose());
        Ok(Self { from: from?, to: to? })
    }

    pub fn is_set(&self) -> bool {
        self.from.or(self.to).is_some()
    }

    /// The same ends, at these times since the Unix epoch.
    pub fn by_the_clock(&self, time: Range<i128>) -> anyhow::Result<Self> {
        let at =
            |end: Option<Moment>, time| end.map(|_| Timestamp::from_nanosecond(time).map(Moment::Absolute)).transpose();
        Ok(Self { from: at(self.from, time.start)?, to: at(self.to, time.end)? })
    }

    /// From the start of the recording.
    pub fn within(&self, profile: &Profile) -> Result<Range<u64>, Failure> {
        let (start, end) = (profile.clock_at(0), profile.clock_at(profile.duration_ns));
        let from = self.from.map_or(Ok(start), |from| from.clock_in(profile))?;
        let mut to = self.to.map_or(Ok(end), |to| to.clock_in(profile))?;
        // In a recording of days, it is the first such time after the range's start.
        if self.from.is_some() && matches!(self.to, Some(Moment::OfDay(_))) && end - start >= DAY_NS {
            to = from + (to - from).rem_euclid(DAY_NS);
        }
        let [first, last] = [from, to].map(|time| profile.offset_at(time.clamp(start, end)) as u64);
        let between = |from, to| format!("from {} to {}", spelt(profile, from), spelt(profile, to));
        Err(Failure::Usage(if self.from.and(self.to).is_some() && from >= to {
            "--from is not before --to, so nothing would be left".into()
        } else if from >= end || to <= start {
            format!("that time is outside the recording, which runs {}", between(0, profile.duration_ns))
        } else if first == last {
            format!("nothing was recorded at that time, nor at any {}", between(first.saturating_sub(1), first))
        } else {
            return Ok(first..last);
        }))
    }

    /// With a sentence that says so. None if all is wanted.
    pub fn of(&self, profile: &Profile) -> Result<Option<(Range<u64>, String)>, Failure> {
        if !self.is_set() {
            return Ok(None);
        }
        if !profile.has_time_axis() {
            return Err(Failure::Usage(
                "--from and --to need a time axis. Only perf.data and what this release records have one".into(),
            ));
        }
        let time = self.within(profile)?;
        let mut note = format!("This is the part from {} to {}.", spelt(profile, time.start), spelt(profile, time.end));
        // A thinned axis blurs an edge by up to its grain.
        if profile.timeline.grain_ns > (time.end - time.start) / 10 {
            note += &format!(
                " Short waits and CPU samples are placed to within {}.",
                units::time(profile.timeline.grain_ns)
            );
        }
        if profile.syscalls.iter().any(|call| call.errors() > 0) {
            note += " Errors are left out, as their times are not known.";
        }
        Ok(Some((time, note)))
    }
}

/// The agent's windows have no start that a reader would count from.
fn spelt(profile: &Profile, offset_ns: u64) -> String {
    if profile.labels.is_empty() { units::moment(profile, offset_ns) } else { units::day_and_time(profile, offset_ns) }
}
