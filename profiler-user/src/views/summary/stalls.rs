//! The longest stalls: when, in which thread, and where the time went.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;
use unicode_width::UnicodeWidthStr;

use super::{Options, awaited, waits};
use crate::profile::Sample;
use crate::profile::analysis::{Activity, Analysis, StallAccount, WaitTotal, total};
use crate::views::page::{self, Block, Table, shorten};
use crate::views::units::{self, share, time};

const ROWS: usize = 3;
const NARROWEST_THREAD: usize = 16;
/// The most that all of a report lists. JSON has more.
const MOST: usize = 100;
/// What the start and the length leave of a line.
const ROOM: usize = page::WIDTH - " +12.34 s (14:03:07.112)  ≥ 612 ms  ".len();

/// The list in ever shorter forms, for a screen that may lack room.
pub(super) fn forms(analysis: &Analysis, options: &Options) -> Vec<Vec<Block>> {
    let accounts = if options.leaves_out_stalls { Vec::new() } else { analysis.stall_accounts() };
    let rows = if options.whole { MOST..=MOST } else { 1..=ROWS };
    rows.rev().map(|rows| blocks(analysis, &accounts, rows)).collect()
}

fn blocks(analysis: &Analysis, accounts: &[StallAccount], rows: usize) -> Vec<Block> {
    // The longest of each kind go first, or one frequent kind would hide all others.
    let mut kinds = FxHashSet::default();
    let (firsts, repeats): (Vec<_>, Vec<_>) = accounts.iter().partition(|it| kinds.insert((it.activity(), it.site)));
    let mut shown: Vec<&StallAccount> = firsts.into_iter().chain(repeats).take(rows).collect();
    shown.sort_by_key(|account| Reverse(account.stall.length_ns()));
    if shown.is_empty() {
        return Vec::new();
    }
    let mut table = Table::new(&[">", ">", ""], []);
    for [start, length, thread, doing, why] in shown.iter().map(|account| cells(analysis, account)) {
        let first =
            format!("{}  {doing}", shorten(&thread, ROOM.saturating_sub(doing.width() + 2).max(NARROWEST_THREAD)));
        let fits = first.width() + 1 + why.width() <= ROOM;
        table.rows.push(vec![start, length, if fits { format!("{first} {why}") } else { first }]);
        // Its second clause goes where there is no room for it, and the same reason is given once.
        let why = if why.width() + 2 <= ROOM { &why } else { why.split("; ").next().unwrap_or_default() };
        let second = vec![String::new(), String::new(), format!("  {why}")];
        if !fits && !why.is_empty() && (rows > ROWS || !table.rows.contains(&second)) {
            table.rows.push(second);
        }
    }
    let all = accounts.iter().map(|account| account.stall.length_ns()).sum();
    let rest = (shown.len() < accounts.len()).then(|| format!(", of {} that took {}", accounts.len(), time(all)));
    vec![Block::Space, Block::Text("Longest stalls".to_owned() + &rest.unwrap_or_default()), Block::Table(table)]
}

/// All of them, one to a row.
pub fn table(analysis: &Analysis) -> Table {
    let row = |account: &StallAccount| {
        let [start, length, thread, doing, _] = cells(analysis, account);
        vec![start, length, thread, doing]
    };
    let mut table = Table::new(&[">start", ">length", "thread", "where"], analysis.stall_accounts().iter().map(row));
    table.rows.extend(table.rows.is_empty().then(|| ["", "", "There are no stalls.", ""].map(String::from).into()));
    table
}

/// All that is known of one: where its time went, and the objects, causes and stacks of the largest part.
pub fn details(analysis: &Analysis, account: &StallAccount) -> Vec<Block> {
    let ([start, length, thread, doing, why], whole) = (cells(analysis, account), account.stall.length_ns());
    let parts = account.activities.iter().filter(|(_, part)| *part > 0);
    let parts = parts.map(|(activity, part)| vec![share(*part, whole), time(*part), analysis.activity_name(*activity)]);
    let mut blocks = vec![
        Block::Title(format!("{start}, {length}, {thread}")),
        Block::Text(format!("{doing} {why}")),
        Block::Space,
        Block::Table(Table::new(&[">share", ">time", "where"], parts)),
    ];
    let samples: Vec<&Sample> = account.samples.iter().collect();
    if !samples.is_empty() {
        let (activity, weight) = (account.activity(), total(&samples));
        let wait = WaitTotal { activity, is_idle: false, is_goroutines: false, count: 1, weight, samples };
        blocks.extend([Block::Space].into_iter().chain(waits::details(analysis, &wait)));
    }
    blocks
}

/// Its start, its length, its thread, what that did, and why.
pub fn cells(analysis: &Analysis, account: &StallAccount) -> [String; 5] {
    let (profile, stall) = (analysis.profile, &account.stall);
    let is_cut_off = profile.is_at_start(stall.start_ns) || profile.is_at_end(stall.end_ns);
    let length = format!("{}{}", if is_cut_off { "≥ " } else { "" }, time(stall.length_ns()));
    let others = if account.others.is_empty() { String::new() } else { format!(" and {} more", account.others.len()) };
    let thread = profile.thread_label(stall.identity) + &others;
    [units::moment(profile, stall.start_ns), length, thread, doing(analysis, account), why(analysis, account)]
}

fn doing(analysis: &Analysis, account: &StallAccount) -> String {
    let (activity, part) = account.activities[0];
    let name = match (activity, account.site) {
        (Activity::Running, Some(site)) => format!("running in {}", analysis.frames[site].name),
        _ => analysis.activity_name(activity),
    };
    let whole = account.stall.length_ns();
    if units::percent(part, whole) < 80.0 { format!("{} {name}", share(part, whole)) } else { name }
}

fn why(analysis: &Analysis, account: &StallAccount) -> String {
    let samples: Vec<&Sample> = account.samples.iter().collect();
    let cause = account.causes.activities.first().filter(|(_, weight)| *weight > total(&samples) / 2);
    let first = match (account.activity(), cause.zip(analysis.culprits(&samples).first())) {
        (Activity::Running, _) => account.caller.map(|caller| format!("under {}", analysis.frames[caller].name)),
        (Activity::Blocked(..), Some(((cause, _), culprit))) => {
            let doing = match (cause, account.causes.running_in.first()) {
                (Activity::Running, Some((site, _))) => format!("running in {}", analysis.site_name(*site)),
                (Activity::Blocked(..), _) => format!("in {}", analysis.activity_name(*cause)),
                _ => analysis.activity_name(*cause),
            };
            Some(format!("while {} was {doing}", culprit.label()))
        }
        _ => Some(awaited::phrases(analysis, &samples).join(", ")).filter(|on| !on.is_empty()),
    };
    let whole = account.stall.length_ns();
    let second = account.activities.get(1).filter(|(_, part)| units::percent(*part, whole) >= 20.0);
    let second =
        second.map(|(activity, part)| format!("{} {}", share(*part, whole), analysis.activity_name(*activity)));
    first.into_iter().chain(second).collect::<Vec<_>>().join("; ")
}
