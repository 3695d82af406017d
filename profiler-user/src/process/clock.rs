//! The clock of every record.

use std::sync::LazyLock;

use crate::units::Nanos;

/// The kernel's monotonic time, without the offset of a time namespace.
pub fn now() -> Nanos {
    static OFFSET_NS: LazyLock<i64> = LazyLock::new(|| {
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let parts = offsets.lines().find_map(|line| line.strip_prefix("monotonic")).unwrap_or_default();
        parts
            .split_whitespace()
            .filter_map(|part| part.parse::<i64>().ok())
            .fold(0, |whole, part| whole * 1_000_000_000 + part)
    });
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    Nanos((now.tv_sec * 1_000_000_000 + now.tv_nsec - *OFFSET_NS) as u64)
}
