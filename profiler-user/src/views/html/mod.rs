//! The HTML report: one file that needs no network. The text and tables of the whole profile are written here. All
//! that follows the reader's choices is drawn by `report.js`, from `data`.

mod data;
mod times;

use std::fmt::Write as _;
use std::io::{self, Write};

use super::page::{Block, Table};
use super::summary::{self, calls, groups, threads, waits};
use super::{embedded_json, escape_markup as escape, joined_scripts, units};
use crate::profile::analysis::{Analysis, ViewOptions, total};

/// Each comes after those that it imports.
const SCRIPTS: [&str; 12] = [
    include_str!("../search.js"),
    include_str!("dom.js"),
    include_str!("state.js"),
    include_str!("profile.js"),
    include_str!("selection.js"),
    include_str!("totals.js"),
    include_str!("bars.js"),
    include_str!("flame.js"),
    include_str!("tracks.js"),
    include_str!("timeline.js"),
    include_str!("tables.js"),
    include_str!("report.js"),
];
/// System calls with a histogram; the rest have their row.
const DETAILED_CALLS: usize = 40;

pub fn write(analysis: &Analysis, view: ViewOptions, out: &mut dyn Write) -> io::Result<()> {
    // The timeline has the stalls.
    let blocks = summary::summary(analysis, &summary::Options { leaves_out_stalls: true, ..Default::default() });
    let mut answer = render(&blocks[1..]);
    if !analysis.profile.has_only_stacks() {
        let pillar = summary::functions::pillar(analysis, &analysis.tree(&analysis.shown(), ViewOptions::default()));
        answer += &render(pillar.map(Block::Text).as_slice());
    }
    // The template is split before anything is filled in, so that no name can pose as one of its gaps.
    for (index, part) in include_str!("report.html").split("@@").enumerate() {
        match part {
            _ if index % 2 == 0 => out.write_all(part.as_bytes())?,
            "title" => out.write_all(escape(&summary::title(analysis.profile)).as_bytes())?,
            "style" => write!(out, "<style>{}{}</style>", include_str!("report.css"), include_str!("timeline.css"))?,
            "summary" => out.write_all(answer.as_bytes())?,
            "tables" => out.write_all(tables(analysis).as_bytes())?,
            _ => {
                let json = embedded_json(&data::Data::new(analysis, view))?;
                write!(out, r#"<script id="data" type="application/json">{json}</script>"#)?;
                write!(out, r#"<script type="module">{}</script>"#, joined_scripts(&SCRIPTS))?;
            }
        }
    }
    Ok(())
}

fn render(blocks: &[Block]) -> String {
    let html = blocks.iter().map(|block| match block {
        Block::Title(title) => format!("<h3>{}</h3>", escape(title)),
        Block::Text(text) => format!("<p>{}</p>", escape(text)),
        Block::Warning(text) => format!(r#"<p class="warning">{}</p>"#, escape(text)),
        Block::Table(table) => render_table(table, |_| String::new()),
        Block::Space => String::new(),
    });
    html.collect()
}

/// `extra` gives the markup of any further cell of a row.
fn render_table(table: &Table, extra: impl Fn(usize) -> String) -> String {
    let cells = |tag: &str, row: &[String]| -> String {
        let class = |numeric: &bool| if *numeric { r#" class="number""# } else { "" };
        let cells = row.iter().zip(&table.numeric);
        cells.map(|(cell, numeric)| format!("<{tag}{}>{}</{tag}>", class(numeric), escape(cell))).collect()
    };
    let mut html = String::from(r#"<div class="scroll"><table>"#);
    if table.headers.iter().any(|header| !header.is_empty()) {
        let _ = write!(html, "<thead><tr>{}</tr></thead>", cells("th", &table.headers));
    }
    for (index, row) in table.rows.iter().enumerate() {
        let _ = write!(html, "<tr>{}{}</tr>", cells("td", row), extra(index));
    }
    html + "</table></div>"
}

/// A cell with a bar of several parts, each a class and its weight.
fn bar(parts: &[(&str, u64)], whole: u64) -> String {
    let part = |(class, part): &(&str, u64)| {
        format!(r#"<i class="{class}" style="width:{:.2}%"></i>"#, units::percent(*part, whole))
    };
    format!(r#"<td class="bar">{}</td>"#, parts.iter().map(part).collect::<String>())
}

fn tables(analysis: &Analysis) -> String {
    let (profile, samples) = (analysis.profile, analysis.shown());
    let section =
        |id: &str, title: &str, body: String| format!(r#"<section id="{id}"><h2>{title}</h2>{body}</section>"#);
    let mut html = String::new();
    if profile.has_waits() {
        let table = waits::table(analysis, &waits::rows(analysis, &samples), total(&samples));
        html += &section("waits", "Waits", render(&[Block::Table(table)]));
        let all = analysis.threads();
        let table = render_table(&threads::table(analysis, &all), |row| {
            let times = all[row];
            let parts = [("running", times.running_ns), ("runnable", times.runnable_ns), ("blocked", times.blocked_ns)];
            bar(&parts, times.elapsed_ns())
        });
        let key =
            ["running", "runnable", "blocked"].map(|state| format!(r#"<span><i class="{state}"></i>{state}</span>"#));
        html += &section("threads", "Threads", format!(r#"<p class="legend">{}</p>{table}"#, key.concat()));
    } else if profile.identities.iter().any(|identity| identity.tid != 0) {
        let table = groups::table(analysis, &samples, &[groups::GroupBy::Thread, groups::GroupBy::Process], usize::MAX);
        html += &section("threads", "Threads", render(&[Block::Table(table)]));
    }
    if !profile.syscalls.is_empty() {
        html += &section("calls", "System calls", system_calls(analysis));
    }
    html
}

fn system_calls(analysis: &Analysis) -> String {
    let rows = analysis.calls();
    let mut html = render(&[Block::Table(calls::table(&rows))]);
    for (rank, row) in rows.iter().enumerate().take(DETAILED_CALLS) {
        let details: Vec<_> = calls::details(analysis, row).into_iter().map(Block::Text).collect();
        let (open, name) = (if rank < 3 { " open" } else { "" }, escape(&calls::name(row)));
        let histogram = render(&[Block::Table(calls::histogram(&row.totals))]);
        let _ = write!(
            html,
            r#"<details{open}><summary>{name}</summary>{}<div class="histogram">{histogram}</div></details>"#,
            render(&details)
        );
    }
    html
}
