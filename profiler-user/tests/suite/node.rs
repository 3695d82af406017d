//! A Node that was started with no flags has its JavaScript, in every tier and across collections.

use std::fs;

use object::{Object, ObjectSection, ObjectSymbol};

use crate::support::*;

fn run(lab: &Lab, arguments: &[&str], node: &[&str], scenario: &str) -> Recording {
    lab.record(&[arguments, &["--"], node, &[&format!("{PROGRAMS}/orders.js"), scenario]].concat())
}

/// The weight under this path. A word that starts with a dot is a function of the fixture.
fn under(recording: &Recording, path: &str) -> u64 {
    let pattern =
        |word: &str| word.strip_prefix('.').map_or(word.into(), |it| format!(r"{it} orders\.js:\d+_\[[ji]\]"));
    let patterns: Vec<String> = path.split(' ').map(pattern).collect();
    recording.folded.under(&patterns.iter().map(String::as_str).collect::<Vec<_>>())
}

fn check_kinds(node: &str) {
    let lab = Lab::new();
    let recording = run(&lab, &["oncpu", "-o", "out.pb.gz"], &[node], "kinds");
    for (path, time) in [
        (".stage .most .spin", 750_000),
        (".stage .größe .spin", 250_000),
        // Maglev inlines `spin` into these closures, and does not say where.
        (".total .during", 200_000),
        (r".compress \w+.node:zlib.* deflate", 200_000),
        (".recurse .during", 200_000),
    ] {
        near(&format!("{node}: {path}"), under(&recording, &format!("_start .kinds {path}")), time, 0.4);
    }
    let inlined = recording.folded.under(&[r"(most orders\.js:17|spin orders\.js:9)_\[i\]"]);
    most(node, inlined, under(&recording, ".most"), 0.3);
    recording.folded.check_depth(node, "recurse", 901);
    assert_eq!(under(&recording, r".kinds \w*(Trampoline|JSEntry).*"), 0, "{node}");
    has(&recording.screen(), &[". Node "]);
    let lines = squeezed(&lab.script("$0 annotate out.pb.gz -S 'spin programs/orders.js:9'"));
    assert!(
        regex::Regex::new(r" (9\d|8\d|100)\.\d% (\S+% )?11 for \(let").unwrap().is_match(&lines),
        "{node}: {lines}"
    );
}

fn check_calls(node: &[&str]) {
    run(&Lab::new(), &["oncpu", "-F", "4999"], node, "churn").check_node_calls(&node.join(" "));
}

fn check_collections(node: &str) {
    let lab = Lab::new();
    let recording = run(&lab, &["oncpu"], &[node], "garbage");
    let (all, unnamed) = (recording.folded.total(), under(&recording, r"\[(unknown|jit)\].*"));
    most(&format!("{node}: {}", recording.screen()), all - unnamed - under(&recording, INCOMPLETE), all, 0.97);
    most(node, under(&recording, ".garbage .handle .respond"), under(&recording, ".garbage"), 0.05);
    most(node, under(&recording, ".handle .respond"), under(&recording, ".respond"), 0.99);
    most(node, number(&recording.json["collecting"]), all, 0.2);
    has(&recording.screen(), &["Garbage collection takes"]);
    run(&lab, &["oncpu"], &[node, "--expose-gc"], "generated").check_generated(node);
}

fn check_blocked_loop(node: &str) {
    let lab = Lab::new();
    let server = lab.start(&[node, &format!("{PROGRAMS}/orders.js"), "blocked"]);
    let recording = lab.record(&["offcpu", "-p", &server.pid, "-d", "2", "--no-inherit"]);
    let hurting: Vec<_> =
        recording.rows("waits").filter(|it| it["idle"] == false && number(&it["total_us"]) > 200_000).collect();
    assert!(hurting.len() == 1 && hurting[0]["site"] == "convert orders.js:101", "{node}: {}", recording.screen());
    near(node, number(&hurting[0]["total_us"]), 1_000_000, 0.3);
}

#[test]
fn functions_have_their_callers_and_lines_in_every_tier() {
    check_kinds("node");
    for flags in [&[][..], &["--max-lazy", "--no-opt", "--no-sparkplug"], &["--no-opt"], &["--no-turbo-inlining"]] {
        check_calls(&[&["node"], flags].concat());
    }
}

#[test]
fn names_stay_right_across_collections() {
    check_collections("node");
}

#[test]
fn a_worker_has_its_functions() {
    near("the worker", under(&run(&Lab::new(), &["oncpu"], &["node"], "worker"), ".total .during .spin"), 200_000, 0.4);
}

#[test]
fn a_call_that_blocks_the_loop_hurts_and_the_helpers_are_set_aside() {
    check_blocked_loop("node");
}

#[test]
fn a_build_that_cannot_be_read_says_so_and_names_nothing() {
    let lab = Lab::new();
    let find = "p=$(readlink -f $(which node)); ldd $p | grep -o '/[^ ]*libnode[^ ]*' || echo $p";
    let path = std::path::PathBuf::from(lab.run(&["sh", "-c", find]).trim());
    let mut bytes = fs::read(&path).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let size = file.dynamic_symbols().find(|it| it.name() == Ok("v8dbg_TaggedSize")).unwrap();
    let section = file.section_by_index(size.section_index().unwrap()).unwrap();
    let offset = (section.file_range().unwrap().0 + size.address() - section.address()) as usize;
    bytes[offset] = 4;
    let name = path.file_name().unwrap().to_str().unwrap();
    fs::copy(&path, lab.path(name)).and_then(|_| fs::write(lab.path(name), bytes)).unwrap();
    let node = ["env", "LD_LIBRARY_PATH=.", if name == "node" { "./node" } else { "node" }];
    let recording = run(&lab, &["oncpu"], &node, "churn");
    has(&recording.screen(), &["has V8 ", "Node 18 to 24"]);
    assert_eq!(under(&recording, r"\w+.orders\.js.*"), 0);
}

#[test]
#[ignore = "needs node18 to node24, which Debian 12 lacks"]
fn every_version() {
    for node in ["node18", "node20", "node22", "node24"] {
        check_kinds(node);
        check_calls(&[node]);
        check_collections(node);
        check_blocked_loop(node);
    }
    for node in ["node22", "node24"] {
        check_calls(&[node, "--maglev", "--no-turbofan"]);
    }
}
