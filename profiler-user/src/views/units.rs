//! Numbers as people read them: two or three digits and a unit.

use crate::profile::{Profile, Unit};

pub fn time(nanoseconds: u64) -> String {
    match nanoseconds {
        0..1_000 => format!("{nanoseconds} ns"),
        1_000..999_500 => scaled(nanoseconds, 1e3, " us"),
        999_500..999_500_000 => scaled(nanoseconds, 1e6, " ms"),
        _ => scaled(nanoseconds, 1e9, " s"),
    }
}

/// A time from the start of the recording.
pub fn offset(nanoseconds: u64) -> String {
    format!("+{:.2} s", nanoseconds as f64 / 1e9)
}

/// The same as the recorded machine's clock had it. None if the profile does not say when it began.
pub fn date(profile: &Profile, offset_ns: u64) -> Option<jiff::ZonedDateTime> {
    let zone = jiff::tz::Offset::from_seconds(profile.timeline.utc_offset_s).ok()?.to_time_zone();
    let time = jiff::Timestamp::from_nanosecond(profile.clock_at(offset_ns)).ok()?;
    (profile.start_ns != 0).then(|| jiff::ZonedDateTime::new(time, zone))
}

/// As in "+2.41 s (14:03:07.112)".
pub fn moment(profile: &Profile, offset_ns: u64) -> String {
    let of_day = date(profile, offset_ns).map(|date| format!(" ({})", date.strftime("%H:%M:%S%.3f")));
    offset(offset_ns) + &of_day.unwrap_or_default()
}

/// As in "2027-01-31 14:03:07.112", if the profile says when it began.
pub fn day_and_time(profile: &Profile, offset_ns: u64) -> String {
    date(profile, offset_ns).map_or_else(|| offset(offset_ns), |date| date.strftime("%F %H:%M:%S%.3f").to_string())
}

/// A character for each value, as high as its part of `full`. Only nothing is blank.
pub fn strip(values: impl Iterator<Item = f64>, full: f64) -> String {
    let bar = |value: f64| match (8.0 * value / full).round().min(8.0) as usize {
        0 if value > 0.0 => '▁',
        eighths => [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][eighths],
    };
    values.map(bar).collect()
}

pub fn count(count: u64) -> String {
    match count {
        0..10_000 => count.to_string(),
        10_000..999_500 => scaled(count, 1e3, "k"),
        999_500..999_500_000 => scaled(count, 1e6, "M"),
        _ => scaled(count, 1e9, "G"),
    }
}

fn scaled(value: u64, scale: f64, suffix: &str) -> String {
    let value = value as f64 / scale;
    format!("{value:.*}{suffix}", usize::from(value < 99.95))
}

/// A weight, for a column whose unit is known.
pub fn amount(weight: u64, unit: &Unit) -> String {
    match unit {
        Unit::Nanoseconds => time(weight),
        Unit::Count(_) => count(weight),
    }
}

/// A weight, for a sentence.
pub fn weight(weight: u64, unit: &Unit) -> String {
    match unit {
        Unit::Nanoseconds => time(weight),
        Unit::Count(name) => format!("{} {}", count(weight), crate::profile::analysis::printable(name)),
    }
}

pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

/// Never rounds something to nothing.
pub fn share(part: u64, whole: u64) -> String {
    match percent(part, whole) {
        0.0 => "0%".into(),
        ..0.05 => "<0.1%".into(),
        percent @ ..9.95 => format!("{percent:.1}%"),
        percent => format!("{percent:.0}%"),
    }
}

pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_carries_into_the_next_unit() {
        assert_eq!([999, 1_600_000, 999_700, 99_960].map(time), ["999 ns", "1.6 ms", "1.0 ms", "100 us"]);
        assert_eq!([9_999, 35_300, 999_900].map(count), ["9999", "35.3k", "1.0M"]);
        assert_eq!([0, 1, 996, 5_900].map(|part| share(part, 10_000)), ["0%", "<0.1%", "10%", "59%"]);
    }
}
