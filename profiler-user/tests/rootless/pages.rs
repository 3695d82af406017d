//! The HTML report and the SVG in Chromium and in Firefox. A script from `tests/pages` acts as the reader, and notes what
//! it sees.

use bprof::profile::{Mode, Reason, State};

use crate::made::{MS, Made, blocked};
use crate::support::{BPROF, Lab, has, saved};

const HOSTILE: &str = "</script><img/src=x/onerror=document.title='owned'>]]>&@@script@@";
/// Neither can look up a name, so neither calls home. Their sandboxes do not start for a root without capabilities.
const CHROMIUM: &str = "chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
    --host-resolver-rules='MAP * ~NOTFOUND' --enable-logging=stderr --window-size=1200,900 --user-data-dir=$HOME";
const FIREFOX: &str =
    "env MOZ_DISABLE_CONTENT_SANDBOX=1 firefox-esr --headless --no-remote --width=1200 --height=900 --profile $HOME";
const FIREFOX_SETTINGS: &str = r#"
    user_pref("devtools.console.stdout.content", true);
    user_pref("network.dns.disabled", true);
    user_pref("datareporting.policy.dataSubmissionEnabled", false);"#;

/// Runs one of the exported functions of `reader.js` in the page, and gives its notes.
fn read_in(browser: &str, lab: &Lab, file: &str, reader: &str) -> String {
    let script = format!("{}\nobserve({reader});", include_str!("../pages/reader.js").replace("export ", ""));
    let page = lab.get(file);
    // In a function, its names cannot replace the page's.
    let (end, script) = match file.ends_with(".svg") {
        true => (page.rfind("</svg>"), format!("<script><![CDATA[(() => {{{script}}})()]]></script>")),
        false => (page.rfind("</body>"), format!("<script>(() => {{{script}}})()</script>")),
    };
    let (before, after) = page.split_at(end.unwrap());
    lab.put(&format!("read-{file}"), [before, &script, after].concat());
    lab.put("user.js", FIREFOX_SETTINGS);
    let open = format!("timeout --foreground 100 {browser} file://$PWD/read-{file} 2>&1");
    let command =
        format!("export HOME=$(mktemp -d -p $PWD); cp user.js $HOME; {open} | grep --line-buffered -o 'NOTES=[^\"]*'");
    let notes = lab.start(&["sh", "-c", &command]).first_line.clone();
    let notes = percent_encoding::percent_decode_str(&notes["NOTES=".len()..]).decode_utf8().unwrap();
    assert!(!notes.contains("error:"), "{notes}");
    notes.into()
}

fn read(lab: &Lab, file: &str, reader: &str) -> String {
    read_in(CHROMIUM, lab, file, reader)
}

#[track_caller]
fn check_in_both(lab: &Lab, file: &str, reader: &str, wanted: &[&str]) {
    for browser in [CHROMIUM, FIREFOX] {
        has(&format!("{browser}\n{}", read_in(browser, lab, file, reader)), wanted);
    }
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
    check_in_both(
        &lab,
        "page.html",
        "exploreReport",
        &[
            "hovered: load (600 ms, 60.00%) load(int) in app",
            &format!("beside it: {HOSTILE} (300 ms, 30.00%)"),
            "zoomed: load (600 ms, 100.00% of the zoom, 60.00% of all)",
            "its functions: 100.00% 100.00% parse app follows: load",
            "by keys: parse (100 ms, 10.00%)",
            "search: 70.00% matched",
            "painted: 236,80,236",
            "functions: 70.00% 70.00% parse app callers: 60.00% load,10.00% check",
            "next: Match 2 of 2: parse (100 ms, 10.00%)",
            "gathered: parse (700 ms, 70.00%)",
            &format!("by its row: {HOSTILE} (300 ms, 30.00%)"),
            "stops: 2",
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
    has(&notes, &["take_lock [lock]", "reverse: false false wakers: true false causes: false true", "thread bars: 6"]);
    lab.run(&[BPROF, "report", &saved("syscalls"), "-o", "calls.html"]);
    has(&read(&lab, "calls.html", "exploreCalls"), &["321 ENOENT", "█"]);
}

#[test]
fn the_svg_zooms_searches_and_keeps_names_as_text() {
    let lab = Lab::new();
    known_profile(&lab);
    lab.script("$0 report p.pb.gz -o graph.svg -o again.svg; cmp graph.svg again.svg");
    check_in_both(
        &lab,
        "graph.svg",
        "exploreGraph",
        &[
            "root: all (1.0 s, 100.00%)",
            "drawn: load |",
            "hovered: load (600 ms, 60.00%) load(int) in app",
            "zoomed: 100",
            "button: 0.6 search: Matched: 70.00% |",
            "then: Matched: 70.00%, 100.00% of the zoom",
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
    assert!(svg.len() < 8 << 20, "{} bytes", svg.len());
    assert_eq!(svg.matches("<title>[200 frames merged] (200 samples, 0.10%)").count(), 1000);
    has(
        &read(&lab, "page.html", "exploreMany"),
        &["all (200,000 samples, 100.00%)", "h0 (1 samples", "10.00% matched", "opened: h"],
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

/// Most of its weight is in frames that are too thin to draw, and one path makes the graph taller than a window.
#[test]
fn a_share_that_is_found_equals_the_tables_on_a_wide_profile() {
    let (lab, mut made, mut random) = (Lab::new(), Made::new(Mode::Wall), 1u64);
    let (thread, mut stacks) = (made.thread("app"), Vec::new());
    for _ in 0..6000 {
        let mut next = |choices: u64| {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (random >> 33) % choices
        };
        let names = (0..3 + next(6))
            .map(|_| ["tsubst".into(), format!("tsubst_{}", next(17))][next(3).min(1) as usize].clone());
        let mut frames = format!("main {}", names.collect::<Vec<String>>().join(" "));
        let (end, state) = [
            (" c:_int_malloc", State::Running),
            (" operator()", State::Running),
            (" commit append write_record flush_log c:fsync k:schedule", blocked(Reason::Disk)),
            (" commit append write_record flush_log c:write k:schedule", State::Runnable),
        ]
        .get(next(20) as usize)
        .map_or(("", State::Running), |it| *it);
        frames += end;
        stacks.push((frames, state, (1 + next(9)) * MS));
    }
    stacks.push((format!("main{}", " descend".repeat(200)), State::Running, 300 * MS));
    stacks.iter().for_each(|(frames, state, weight)| _ = made.add(thread, frames, *state, *weight));
    lab.put("p.pb.gz", made.saved());
    let screen = lab.script("$0 report p.pb.gz -o page.html -o graph.svg");
    assert!(lab.get("graph.svg").matches(" merged] (").count() > 1000);

    let share = |is_wanted: &dyn Fn(&str, State) -> bool| {
        let weights = stacks.iter().map(|(frames, state, weight)| (is_wanted(frames, *state), *weight));
        let (part, whole) =
            weights.fold((0, 0), |sums, (is, weight)| (sums.0 + u64::from(is) * weight, sums.1 + weight));
        format!("{:.2}%", 100.0 * part as f64 / whole as f64)
    };
    let under = |name: &str| share(&|frames, _| frames.split([' ', ':']).any(|frame| frame == name));
    let row = |words: &str| screen.lines().find(|line| line.contains(words)).unwrap().trim().to_owned();
    let disk = share(&|_, state| state == blocked(Reason::Disk));
    let functions = ["_int_malloc", "tsubst", "tsubst_1", "operator()"].map(|name| (name.to_owned(), under(name)));
    let others = [
        ("[disk]".to_owned(), disk.clone()),
        ("flush_log [disk]".into(), disk.clone()),
        (row("[disk]"), disk),
        (row("waiting for a CPU"), share(&|_, state| state == State::Runnable)),
        (row("running, "), share(&|_, state| state == State::Running)),
        ("1.0%  20 ms  3.0%  tsubst_1  app".into(), under("tsubst_1")),
        (
            "tsubst_1[0-6]|descend".into(),
            share(&|frames, _| {
                frames.split(' ').any(|it| it.len() == 9 && it.starts_with("tsubst_") || it == "descend")
            }),
        ),
        ("+2.22 s (06:54:15.345)  430 ms  app/1  running in tsubst_1 under main".into(), under("tsubst_1")),
        (
            "+2.22 s (06:54:15.345)  430 ms  app/1  flush_log [disk] ended by timer".into(),
            share(&|_, state| state == blocked(Reason::Disk)),
        ),
        ("r(".into(), under("operator()")),
    ];
    let mut queries: Vec<&str> = functions.iter().chain(&others).map(|(query, _)| &**query).collect();
    queries.extend(["[lock]", "(("]);
    let mut wanted: Vec<String> =
        functions.iter().chain(&others).map(|(query, share)| format!("{query} = {share} true")).collect();
    wanted.extend(["[lock] = 0.00% false", "(( = 0.00% false", "in sight: true"].map(String::from));
    for file in ["graph.svg", "page.html"] {
        let squeezed: Vec<String> = wanted.iter().map(|it| crate::support::squeezed(it)).collect();
        check_in_both(
            &lab,
            file,
            &format!("compareShares({queries:?})"),
            &squeezed.iter().map(|it| &**it).collect::<Vec<_>>(),
        );
        // The report also has tables.
        wanted.extend(functions.iter().map(|(name, share)| format!("% {share} {name} ")));
        wanted.push("tsubst has 19 callers, 21 callees".into());
    }
}

#[test]
fn the_timeline_redraws_every_figure_and_leads_to_the_waker() {
    let lab = Lab::new();
    lab.put("p.pb.gz", crate::time::held_up_server().saved());
    lab.script("$0 report p.pb.gz -o page.html");
    check_in_both(
        &lab,
        "page.html",
        "exploreTimeline",
        &[
            "tracks: holder/2,server/1",
            "stalls: +0.50 s (00:00:01.500) 200 ms server/1 reserve [lock] while holder/2 was running in recount",
            "wait: server/1: reserve [lock], 200 ms, from +0.500 s (00:00:01.500), ended by holder, while holder/2 was running in recount",
            "main > serve > reserve > pthread_mutex_lock > [lock] Go to who ended it: holder/2",
            "to +0.700 s (00:00:01.700), in holder/2: 200 ms, with 1.00 CPUs in use. 100.00% 200 ms running | 100.00% 100.00% recount app",
            "dragged: 25 0 tidy",
            "stall: 100.00% 200 ms 1 200 ms 200 ms 200 ms reserve [lock] ended by holder 100% |",
            "100.00% 200 ms 0.00% 0.00% 100.00% 200 ms server/1 whole is seen: false",
            "100.00% is spent waiting for other threads, mostly holder/2, which meanwhile were: running in recount 100.00%",
            "cause: recount (200 ms, 100.00%)",
            "is warm: true",
        ],
    );
    let wanted = [
        "last: reserve true true server/1 (",
        "matched true true true true true true true true same after reloading: true",
    ];
    check_in_both(&lab, "page.html", "goBackAndReload", &wanted);
    has(&read(&lab, "page.html", "measureNarrow"), &["fits: true legible: true"]);
}
