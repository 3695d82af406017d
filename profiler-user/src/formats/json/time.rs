//! The keys that need a time axis.

use serde::Serialize;

use super::{AwaitedRow, CauseRow, awaited, place};
use crate::formats::microseconds;
use crate::profile::Sample;
use crate::profile::analysis::{Activity, Analysis, Parallelism, StallAccount};

#[derive(Serialize)]
pub struct Time<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    stalls: Option<Vec<StallRow<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parallelism: Option<ParallelismRow<'a>>,
}

#[derive(Serialize)]
struct StallRow<'a> {
    start_us: u64,
    duration_us: u64,
    pid: u32,
    tid: u32,
    thread: &'a str,
    threads: usize,
    state: &'a str,
    site: &'a str,
    reason: &'a str,
    on: Vec<AwaitedRow>,
    causes: Vec<CauseRow<'a>>,
    parts: Vec<CauseRow<'a>>,
}

#[derive(Serialize)]
struct ParallelismRow<'a> {
    step_us: u64,
    cpus: Vec<f64>,
    mean: f64,
    alone_us: u64,
    alone: Vec<SoloRow<'a>>,
}

#[derive(Serialize)]
struct SoloRow<'a> {
    process: String,
    function: &'a str,
    total_us: u64,
    start_us: u64,
    duration_us: u64,
}

impl<'a> Time<'a> {
    pub fn of(analysis: &'a Analysis) -> Self {
        let stalls = || analysis.stall_accounts().iter().map(|account| stall(analysis, account)).collect();
        Self {
            stalls: analysis.profile.can_have_stalls().then(stalls),
            parallelism: analysis.parallelism().map(|found| parallelism(analysis, found)),
        }
    }
}

fn stall<'a>(analysis: &'a Analysis, account: &StallAccount) -> StallRow<'a> {
    let (identity, samples): (_, Vec<&Sample>) =
        (&analysis.profile[account.stall.identity], account.samples.iter().collect());
    let places = |activities: &[(Activity, u64)]| -> Vec<CauseRow> {
        activities.iter().filter(|(_, time)| *time > 0).map(|(it, time)| place(analysis, *it, *time)).collect()
    };
    let mut causes = places(&account.causes.activities);
    for cause in causes.iter_mut().filter(|cause| cause.reason == "running") {
        cause.site = account.causes.running_in.first().map_or("", |(site, _)| analysis.site_name(*site));
    }
    let reason = place(analysis, account.activity(), 0).reason;
    StallRow {
        start_us: microseconds(account.stall.start_ns),
        duration_us: microseconds(account.stall.length_ns()),
        pid: identity.pid,
        tid: identity.tid,
        thread: &identity.thread_name,
        threads: 1 + account.others.len(),
        state: if matches!(account.activity(), Activity::Blocked(..)) { "blocked" } else { reason },
        site: account.site.map_or("", |site| &analysis.frames[site].name),
        reason,
        on: awaited(analysis, &samples),
        causes,
        parts: places(&account.activities),
    }
}

fn parallelism<'a>(analysis: &'a Analysis, found: Parallelism) -> ParallelismRow<'a> {
    let rounded = |cpus: f64| (cpus * 100.0).round() / 100.0;
    let alone = found.alone.iter().map(|solo| SoloRow {
        process: solo.process.clone(),
        function: solo.function.map_or("", |function| &analysis.frames[function].name),
        total_us: microseconds(solo.total_ns),
        start_us: microseconds(solo.longest.start),
        duration_us: microseconds(solo.longest.end - solo.longest.start),
    });
    ParallelismRow {
        step_us: microseconds(found.step_ns),
        cpus: found.cpus.iter().copied().map(rounded).collect(),
        mean: rounded(found.mean()),
        alone_us: microseconds(found.alone_ns()),
        alone: alone.collect(),
    }
}
