//! The name of a window's file. It says when the window was, so that a range of time is found without reading any.

use std::ops::Range;

use jiff::Timestamp;

use crate::profile::Profile;

const TIME: &str = "%Y%m%dT%H%M%S%.3f%z";
const MS: i128 = 1_000_000;

/// As in `bprof-20270131T031000.250Z-10000ms-wall.pb.gz`. Names sort by time.
pub fn of(window: &Profile) -> String {
    format!("bprof-{}-{}ms-{}.pb.gz", stamp(window), window.duration_ns.div_ceil(MS as u64), window.mode.name())
}

/// Its start, in UTC.
pub fn stamp(window: &Profile) -> String {
    let start = Timestamp::from_millisecond(window.start_ns / MS as i64).unwrap_or_default();
    start.strftime(TIME).to_string().replace("+0000", "Z")
}

/// In nanoseconds since the Unix epoch, to within a millisecond.
pub fn time(name: &str) -> Option<Range<i128>> {
    let (start, rest) = name.strip_prefix("bprof-")?.split_once("Z-")?;
    let (length, mode) = rest.strip_suffix(".pb.gz")?.split_once("ms-")?;
    let start = Timestamp::strptime(TIME, format!("{start}+0000")).ok()?.as_nanosecond();
    // A copy that someone has given a longer name is theirs to keep.
    ["wall", "oncpu"].contains(&mode).then_some(start..start + i128::from(length.parse::<u32>().ok()?) * MS)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Mode;

    #[test]
    fn a_name_has_the_time_of_its_window() {
        let start_ns = 1_801_365_000_250_000_000;
        let name = of(&Profile { mode: Mode::Wall, start_ns, duration_ns: 9_999_000_001, ..Profile::default() });
        assert_eq!(name, "bprof-20270131T031000.250Z-10000ms-wall.pb.gz");
        assert_eq!(time(&name), Some(start_ns.into()..(start_ns + 10_000_000_000).into()));
        assert_eq!(time("bprof-wall-20270131-031000.pb.gz").or(time(&name.replace("wall", "wall-outage"))), None);
    }
}
