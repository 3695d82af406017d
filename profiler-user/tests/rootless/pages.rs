//! The HTML report and the SVG in chromium. A script from `tests/pages` acts as the reader, and notes what it sees.

use bprof::profile::{Mode, State};

use crate::made::{MS, Made};
use crate::support::{BPROF, Lab, has, saved};

const HOSTILE: &str = "</script><img/src=x/onerror=document.title='owned'>]]>&@@script@@";

/// Runs one of the exported functions of `reader.js` in the page, and gives its notes.
fn read(lab: &Lab, file: &str, reader: &str) -> String {
    let script = format!("{}\nobserve({reader});", include_str!("../pages/reader.js").replace("export ", ""));
    let page = lab.get(file);
    let (end, script) = match file.ends_with(".svg") {
        true => (page.rfind("</svg>"), format!("<script><![CDATA[{{{script}}}]]></script>")),
        false => (page.rfind("</body>"), format!("<script>{{{script}}}</script>")),
    };
    let (before, after) = page.split_at(end.unwrap());
    lab.put(file, [before, &script, after].concat());
    let flags =
        "--headless --no-sandbox --disable-gpu --disable-background-networking --host-resolver-rules='MAP * ~NOTFOUND'";
    let dom = lab.script(&format!(
        "chromium {flags} --user-data-dir=chromium --window-size=1200,900 --virtual-time-budget=5000 --dump-dom file://$PWD/{file}"
    ));
    let notes = dom.split("data-notes=\"").nth(1).unwrap_or_else(|| panic!("the page did not run: {dom:.2000}"));
    let notes = notes
        .split('"')
        .next()
        .unwrap()
        .replace("&#10;", "\n")
        .replace("&lt;", "<")
        .replace("&gt;", ">")
        .replace("&amp;", "&");
    assert!(!notes.contains("error:"), "{notes}");
    notes
}

fn known_profile(lab: &Lab) {
    let mut made = Made::new(Mode::OnCpu);
    let thread = made.thread(HOSTILE);
    made.0.target = HOSTILE.into();
    for (frames, weight) in [("main load parse", 600), ("main check parse", 100), (&format!("main {HOSTILE}"), 300)] {
        made.add(thread, frames, State::Running, weight * MS);
    }
    lab.put("p.pb.gz", made.saved());
}

#[test]
fn the_html_zooms_searches_inverts_and_keeps_names_as_text() {
    let lab = Lab::new();
    known_profile(&lab);
    lab.script("$0 report p.pb.gz -o page.html");
    has(
        &read(&lab, "page.html", "exploreReport"),
        &[
            "hovered: load (600 ms, 60.00%) load(int) in app",
            &format!("beside it: {HOSTILE} (300 ms, 30.00%)"),
            "zoomed: load (600 ms",
            "by keys: parse (100 ms, 10.00%)",
            "search: 70.00% matched",
            "painted: 236,80,236",
            "functions: 70.00%70.00%parseapp callers: 60.00%load10.00%check",
            "inverted: parse (700 ms, 70.00%)",
            "themes differ: true",
            "images: 0 requests: 0",
        ],
    );
}

#[test]
fn the_html_draws_wakers_causes_threads_and_histograms() {
    let lab = Lab::new();
    lab.run(&[BPROF, "report", &saved("wall"), "-o", "wall.html"]);
    let notes = read(&lab, "wall.html", "exploreWaits");
    has(&notes, &["take_lock [lock]", "plain: false false wakers: true false causes: false true", "thread bars: 6"]);
    lab.run(&[BPROF, "report", &saved("syscalls"), "-o", "calls.html"]);
    has(&read(&lab, "calls.html", "exploreCalls"), &["321 ENOENT", "█"]);
}

#[test]
fn the_svg_zooms_searches_and_keeps_names_as_text() {
    let lab = Lab::new();
    known_profile(&lab);
    lab.script("$0 report p.pb.gz -o graph.svg -o again.svg; cmp graph.svg again.svg");
    has(
        &read(&lab, "graph.svg", "exploreGraph"),
        &[
            "root: all (1.0 s, 100.00%)",
            "drawn: load |",
            "hovered: load (600 ms, 60.00%) load(int) in app",
            "zoomed: 100",
            "search: Matched: 70",
            &format!("{HOSTILE} (300 ms"),
            "images: 0",
        ],
    );
}

#[test]
fn two_hundred_thousand_stacks_keep_their_widths() {
    let lab = Lab::new();
    let stacks: String = (0..200_000).map(|id| format!("app;main;f{};g{};h{id} 1\n", id % 10, id % 1000)).collect();
    lab.put("in.folded", stacks);
    lab.script("$0 report in.folded -o page.html -o graph.svg");
    let svg = lab.get("graph.svg");
    assert!(svg.len() < 1 << 20, "{} bytes", svg.len());
    assert_eq!(svg.matches("<title>[200 frames merged] (200 samples, 0.10%)").count(), 1000);
    has(
        &read(&lab, "page.html", "exploreMany"),
        &["all (200,000 samples, 100.00%)", "h0 (1 samples", "10.00% matched"],
    );
}

#[test]
fn a_profile_without_samples_gives_valid_pages() {
    let lab = Lab::new();
    lab.put("p.pb.gz", Made::new(Mode::Wall).saved());
    lab.script("$0 report p.pb.gz -o page.html -o graph.svg");
    for file in ["page.html", "graph.svg"] {
        has(&read(&lab, file, "readAll"), &["There are no samples"]);
    }
}
