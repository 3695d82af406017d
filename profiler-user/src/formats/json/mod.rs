//! The summary for scripts. It holds every wait, idle or not. Keys may be added, but never change.

mod time;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::{exported, microseconds};
use crate::profile::analysis::{Activity, Analysis, Party, Quality, total};
use crate::profile::{Sample, Syscall, Unit, WakerKind};

#[derive(Serialize)]
struct Summary<'a> {
    mode: &'a str,
    unit: &'a str,
    target: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    start_unix_us: Option<i64>,
    duration_us: u64,
    total: u64,
    collecting: u64,
    quality: QualityRow,
    unwinding: UnwindingRow,
    notes: &'a [String],
    functions: Vec<FunctionRow<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    threads: Option<Vec<ThreadRow<'a>>>,
    #[serde(flatten)]
    waiting: Option<Waiting<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    syscalls: Option<Vec<CallRow<'a>>>,
    #[serde(flatten)]
    time: time::Time<'a>,
}

#[derive(Serialize)]
struct QualityRow {
    lost: u64,
    incomplete: u64,
    unnamed: u64,
    interpreted: u64,
}

#[derive(Serialize)]
struct UnwindingRow {
    in_kernel: u64,
    in_user_space: u64,
}

#[derive(Serialize)]
struct FunctionRow<'a> {
    name: &'a str,
    module: &'a str,
    #[serde(rename = "self")]
    own: u64,
    total: u64,
}

#[derive(Serialize)]
struct ThreadRow<'a> {
    pid: u32,
    tid: u32,
    name: &'a str,
    running_us: u64,
    runnable_us: u64,
    blocked_us: u64,
    idle: bool,
}

#[derive(Serialize)]
struct Waiting<'a> {
    waits: Vec<WaitRow<'a>>,
    goroutine_waits: Vec<WaitRow<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pauses: Option<PausesRow>,
    causes: Vec<CauseRow<'a>>,
}

#[derive(Serialize)]
struct PausesRow {
    total_us: u64,
    max_us: u64,
}

#[derive(Serialize)]
struct CauseRow<'a> {
    site: &'a str,
    reason: &'a str,
    total_us: u64,
}

#[derive(Serialize)]
struct WaitRow<'a> {
    #[serde(flatten)]
    place: CauseRow<'a>,
    waits: u64,
    idle: bool,
    p99_us: Option<u64>,
    max_us: Option<u64>,
    on: Vec<AwaitedRow>,
    ended_by: String,
    ended_by_tid: Option<u32>,
}

#[derive(Serialize)]
struct AwaitedRow {
    name: String,
    total_us: u64,
}

#[derive(Serialize)]
struct CallRow<'a> {
    name: &'a str,
    calls: u64,
    errors: u64,
    errnos: &'a BTreeMap<String, u64>,
    unfinished: u64,
    interrupted: u64,
    total_us: u64,
    p50_us: f64,
    p90_us: f64,
    p99_us: f64,
    max_us: f64,
    idle_us: u64,
    on: Vec<AwaitedRow>,
}

pub fn write(analysis: &Analysis, out: &mut dyn Write) -> io::Result<()> {
    let profile = analysis.profile;
    let samples = analysis.all();
    let value = |weight| exported(weight, &profile.unit);
    let Quality { lost, incomplete, unnamed, interpreted } = Quality::of(profile, &samples);
    let functions = analysis.functions(&samples).into_iter().map(|function| {
        let frame = &analysis.frames[function.frame];
        FunctionRow { name: &frame.name, module: &frame.module, own: value(function.own), total: value(function.total) }
    });
    let summary = Summary {
        mode: profile.mode.name(),
        unit: match &profile.unit {
            Unit::Nanoseconds => "us",
            Unit::Count(name) => name,
        },
        target: &profile.target,
        start_unix_us: (profile.start_ns != 0).then_some(profile.start_ns / 1000),
        duration_us: microseconds(profile.duration_ns),
        total: value(total(&samples)),
        collecting: value(analysis.collecting(&samples)),
        quality: QualityRow {
            lost: value(lost.weight),
            incomplete: value(incomplete.weight),
            unnamed: value(unnamed.weight),
            interpreted: value(interpreted.weight),
        },
        unwinding: UnwindingRow {
            in_kernel: profile.unwinding.in_kernel,
            in_user_space: profile.unwinding.in_user_space,
        },
        notes: &profile.notes,
        functions: functions.collect(),
        threads: profile.has_waits().then(|| threads(analysis)),
        waiting: profile.has_waits().then(|| waiting(analysis, &samples)),
        syscalls: profile.has_calls().then(|| calls(analysis)),
        time: time::Time::of(analysis),
    };
    serde_json::to_writer_pretty(&mut *out, &summary)?;
    writeln!(out)
}

fn threads<'a>(analysis: &'a Analysis) -> Vec<ThreadRow<'a>> {
    let rows = analysis.threads().into_iter().map(|times| {
        let identity = &analysis.profile[times.identity];
        ThreadRow {
            pid: identity.pid,
            tid: identity.tid,
            name: &identity.thread_name,
            running_us: microseconds(times.running_ns),
            runnable_us: microseconds(times.runnable_ns),
            blocked_us: microseconds(times.blocked_ns),
            idle: analysis.is_idle_thread(times.identity),
        }
    });
    rows.collect()
}

fn waiting<'a>(analysis: &'a Analysis, samples: &[&Sample]) -> Waiting<'a> {
    let place = |activity, weight| place(analysis, activity, weight);
    let sites = analysis.sites(samples);
    let all = analysis.waits(samples, &sites);
    let rows = |of_goroutines: bool| {
        let waits = all.iter().filter(|wait| wait.activity != Activity::Running && wait.is_goroutines == of_goroutines);
        waits
            .map(|wait| {
                let lengths = analysis.lengths(&wait.samples);
                let wakers = if wait.activity == Activity::Runnable || of_goroutines {
                    Vec::new()
                } else {
                    analysis.wakers(&wait.samples)
                };
                let outsider =
                    |party: &Party| if party.kind == Some(WakerKind::NotProfiled) { " (not profiled)" } else { "" };
                WaitRow {
                    place: place(wait.activity, wait.weight),
                    waits: wait.count,
                    idle: wait.is_idle,
                    p99_us: lengths.as_ref().map(|lengths| microseconds(lengths.percentile_ns(99))),
                    max_us: lengths.as_ref().map(|lengths| microseconds(lengths.max_ns)),
                    on: awaited(analysis, &wait.samples),
                    ended_by: wakers.first().map(|party| party.name.clone() + outsider(party)).unwrap_or_default(),
                    ended_by_tid: wakers.first().and_then(|party| party.tid),
                }
            })
            .collect()
    };
    let causes = analysis.causes_of_blocking(samples, &sites).activities;
    Waiting {
        waits: rows(false),
        goroutine_waits: rows(true),
        pauses: analysis
            .pauses()
            .map(|it| PausesRow { total_us: microseconds(it.total_ns), max_us: microseconds(it.longest_ns) }),
        causes: causes.into_iter().map(|(activity, weight)| place(activity, weight)).collect(),
    }
}

fn place<'a>(analysis: &'a Analysis, activity: Activity, weight: u64) -> CauseRow<'a> {
    let (site, reason) = match activity {
        Activity::Running => ("", "running"),
        Activity::Runnable => ("", "runnable"),
        Activity::Blocked(site, reason) => (analysis.site_name(site), reason.name()),
    };
    CauseRow { site, reason, total_us: microseconds(weight) }
}

fn awaited(analysis: &Analysis, samples: &[&Sample]) -> Vec<AwaitedRow> {
    let awaited = analysis.awaited(samples).into_iter();
    awaited.map(|it| AwaitedRow { name: it.name, total_us: microseconds(it.weight) }).collect()
}

/// One row for each call, with its exact totals.
fn calls<'a>(analysis: &'a Analysis) -> Vec<CallRow<'a>> {
    let mut calls: Vec<_> = analysis.profile.syscalls.iter().map(|call| (call, Vec::new())).collect();
    analysis.calls().into_iter().for_each(|row| calls[row.id.0 as usize].1.extend(row.samples));
    calls.sort_by_key(|(call, _)| (Reverse(call.total_ns), &call.name));
    calls.iter().map(|(totals, samples)| call(analysis, totals, samples)).collect()
}

fn call<'a>(analysis: &Analysis, call: &'a Syscall, samples: &[&Sample]) -> CallRow<'a> {
    // Most calls take less than a microsecond, so latencies keep their fractions.
    let latency = |nanoseconds: u64| nanoseconds as f64 / 1000.0;
    CallRow {
        name: &call.name,
        calls: call.calls,
        errors: call.errors(),
        errnos: &call.errnos,
        unfinished: call.unfinished,
        interrupted: call.interrupted,
        total_us: microseconds(call.total_ns),
        p50_us: latency(call.percentile_ns(50)),
        p90_us: latency(call.percentile_ns(90)),
        p99_us: latency(call.percentile_ns(99)),
        max_us: latency(call.max_ns),
        idle_us: microseconds(samples.iter().filter(|it| analysis.is_idle(it)).map(|it| it.weight).sum()),
        on: awaited(analysis, samples),
    }
}
