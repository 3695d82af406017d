//! What tells a target that is stuck from one that is idle.

use super::some_of;
use crate::profile::Sample;
use crate::profile::analysis::{Analysis, total};
use crate::views::units;

/// A target whose work takes less of one thread's time than this percentage is nearly idle.
const NEARLY_IDLE: f64 = 5.0;
/// Functions of runtimes whose tasks wait without a thread.
const TASK_RUNTIMES: [&str; 5] =
    ["runtime.mstart", "uv_run", "tokio::runtime::", "BaseEventLoop._run_once ", "_run_once "];

pub fn is_nearly_idle(analysis: &Analysis, work: u64) -> bool {
    !analysis.is_filtered() && units::percent(work, analysis.profile.duration_ns) < NEARLY_IDLE
}

pub fn warning(analysis: &Analysis, samples: &[&Sample]) -> Option<String> {
    if let Some(threads) = analysis.deadlock(samples) {
        let names = some_of(threads.iter().map(|it| analysis.profile.thread_label(*it)), 4);
        return Some(match threads.len() {
            1 => format!("Deadlock: {names} waits for a mutex that it holds."),
            _ => format!("Deadlock: each of {names} waits for a mutex that the next one holds."),
        });
    }
    let profile = analysis.profile;
    let is_quiet = analysis.is_all_idle() && !analysis.is_filtered() || is_nearly_idle(analysis, total(samples));
    let running = profile.threads.iter().fold(0, |sum: u64, times| sum.saturating_add(times.running_ns));
    let hardly_runs = is_quiet || profile.has_waits() && is_nearly_idle(analysis, running);
    let unanswered = profile.unanswered.values().fold(0, |sum: u64, count| sum.saturating_add(*count));
    let unanswered = (unanswered > 0 && hardly_runs).then(|| {
        format!("At the end, {} had waited over 100 ms for a reply.", units::plural(unanswered as usize, "client"))
    });
    let has_tasks = || profile.functions.iter().any(|it| TASK_RUNTIMES.iter().any(|name| it.name.starts_with(name)));
    let has_goroutines = profile.identities.iter().any(|identity| identity.is_goroutines);
    let unseen = (is_quiet && has_tasks() && !has_goroutines)
        .then(|| "A goroutine, a callback or an async task that waits is not seen.".into());
    Some(unanswered.into_iter().chain(unseen).collect::<Vec<_>>().join(" ")).filter(|text| !text.is_empty())
}
