//! `--from` and `--to`: a time in a recording, from its start or by the clock.

use std::ops::Range;
use std::time::Duration;

use jiff::civil::{DateTime, Time};
use jiff::{SignedDuration, Timestamp};

use super::failure::Failure;
use super::plan::parse_duration;
use crate::profile::Profile;
use crate::views::units;

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct RangeArgs {
    /// Leave out what came before this: a duration from the start, as in 2.5 or 90s, or a time of day, as in 14:03:07.1
    #[arg(long, value_name = "TIME", value_parser = parse)]
    from: Option<Moment>,
    /// Leave out what came after this
    #[arg(long, value_name = "TIME", value_parser = parse)]
    to: Option<Moment>,
}

#[derive(Clone, Copy, Debug)]
enum Moment {
    After(Duration),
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
        false => parse_duration(&text.trim_start_matches('+').replace(' ', "")).ok().map(Moment::After),
    };
    moment.ok_or("a time looks like 2.5, 90s, 14:03:07.1 or 2027-01-31T14:03")
}

impl Moment {
    /// From the start of the recording, in nanoseconds.
    fn offset_in(self, profile: &Profile) -> Result<i128, Failure> {
        let timeless = || Failure::Usage("this profile does not say when it began: give a duration, as in 2.5".into());
        let date = |offset_ns| units::date(profile, offset_ns).ok_or_else(timeless);
        let offset = match self {
            Self::After(duration) => return Ok(duration.as_nanos() as i128),
            Self::Absolute(time) => date(0)?.timestamp().duration_until(time),
            Self::Dated(time) => date(0)?.datetime().duration_until(time),
            Self::OfDay(time) => {
                // Of the days around, on that which puts it nearest to the middle of the recording.
                let (half, day) = (profile.duration_ns / 2, SignedDuration::from_hours(24).as_nanos());
                let from_middle = date(half)?.time().duration_until(time).as_nanos();
                return Ok(i128::from(half) + (from_middle + day / 2).rem_euclid(day) - day / 2);
            }
        };
        Ok(offset.as_nanos())
    }
}

impl RangeArgs {
    /// With a sentence that says so. None if all is wanted.
    pub fn of(&self, profile: &Profile) -> Result<Option<(Range<u64>, String)>, Failure> {
        if self.from.or(self.to).is_none() {
            return Ok(None);
        }
        if !profile.has_time_axis() {
            return Err(Failure::Usage(
                "--from and --to need a time axis. Only perf.data and what this release records have one".into(),
            ));
        }
        let whole = i128::from(profile.duration_ns);
        let from = self.from.map_or(Ok(0), |from| from.offset_in(profile))?;
        let to = self.to.map_or(Ok(whole), |to| to.offset_in(profile))?;
        if self.from.and(self.to).is_some() && from >= to {
            return Err(Failure::Usage("--from is not before --to, so nothing would be left".into()));
        }
        let between = |time: Range<u64>| {
            format!("from {} to {}", units::moment(profile, time.start), units::moment(profile, time.end))
        };
        if from >= whole || to <= 0 {
            let all = between(0..profile.duration_ns);
            return Err(Failure::Usage(format!("that time is outside the recording, which runs {all}")));
        }
        let time = from.max(0) as u64..to.min(whole) as u64;
        let mut note = format!("This is the part {}.", between(time.clone()));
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
