//! `bprof doctor`: what this user can do on this machine, and the remedy for the rest. It changes nothing.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

use super::console::{Console, unless_reader_left};
use crate::profile::Mode;
use crate::sources::checks::{self, Check, Obstacle, Reach};
use crate::sources::trial;
use crate::views::page::{Block, Table};

/// Fails only if not even the user's own programs can be profiled.
pub fn run() -> Result<ExitCode> {
    let for_bpf = checks::FOR_BPF.map(|check| check());
    let others @ [other_users, kernel_names, counters, tracepoints] =
        &[checks::other_users(), checks::kernel_names(), checks::hardware_counters(), checks::tracepoints()];
    let [own, kernel, all_cpus] = &[Reach::OwnPrograms, Reach::Kernel, Reach::AllCpus].map(checks::perf_events);
    let own_proc = &checks::own_proc();

    let may_try = for_bpf.iter().all(|check| check.obstacle.is_none());
    let modes =
        [("oncpu's programs", Mode::OnCpu), ("wall's programs", Mode::Wall), ("syscalls' programs", Mode::Syscalls)];
    let trials: Vec<_> = modes.into_iter().filter(|_| may_try).map(|(topic, mode)| trial(topic, mode)).collect();
    let bpf: Vec<_> = for_bpf.iter().chain(trials.iter().map(|trial| &trial.check)).collect();
    let without_bpf = |needs| match trials.first() {
        Some(oncpu) if oncpu.is_fatal || oncpu.check.obstacle.is_none() => vec![&oncpu.check],
        _ => needs,
    };
    let abilities = [
        ("oncpu, top: your own programs", without_bpf(vec![own_proc, own])),
        ("oncpu, top: their time in the kernel", without_bpf(vec![own_proc, kernel, kernel_names])),
        ("offcpu, wall, syscalls", bpf.clone()),
        ("oncpu, top: -a, --cgroup, --comm", without_bpf(vec![own_proc, other_users, all_cpus])),
        ("Python's frames", without_bpf(bpf.clone())),
        ("other users' programs", [without_bpf(vec![own]), vec![other_users]].concat()),
        ("stat: your own programs", vec![own]),
        ("stat -a", vec![all_cpus]),
        ("hardware events, such as -e cycles", vec![own, counters]),
        ("tracepoints as events", vec![own, tracepoints]),
        ("report, diff, annotate", Vec::new()),
    ];

    let mut obstacles: Vec<&Obstacle> = Vec::new();
    let mut verdicts = Vec::new();
    for (ability, needs) in &abilities {
        let mut numbers = Vec::new();
        for obstacle in needs.iter().filter_map(|check| check.obstacle.as_ref()) {
            // The capabilities that BPF needs also allow events on all CPUs, so that obstacle is not listed again.
            if needs.len() >= bpf.len() && !numbers.is_empty() && Some(obstacle) == all_cpus.obstacle.as_ref() {
                continue;
            }
            if !obstacles.contains(&obstacle) {
                obstacles.push(obstacle);
            }
            numbers.extend(obstacles.iter().position(|known| *known == obstacle).map(|index| (index + 1).to_string()));
        }
        numbers.dedup();
        let verdict = if numbers.is_empty() { "yes".into() } else { format!("no: see {}", numbers.join(", ")) };
        verdicts.push(vec![ability.to_string(), verdict]);
    }

    let facts = bpf.iter().copied().chain(others).map(|check: &Check| vec![check.topic.into(), check.found.clone()]);
    Console::Stdout.show(&[
        Block::Table(Table::new(&["check", "found"], facts)),
        Block::Space,
        Block::Table(Table::new(&["command", "works"], verdicts)),
    ])?;
    // Not wrapped, so that the commands can be copied.
    let remedies: String = obstacles.iter().zip(1..).map(|(it, number)| format!("\n{number}. {it}\n")).collect();
    unless_reader_left(io::stdout().write_all(remedies.as_bytes()))?;
    Ok(ExitCode::from(u8::from(abilities[0].1.iter().any(|check| check.obstacle.is_some()))))
}
