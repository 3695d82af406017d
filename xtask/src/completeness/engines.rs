//! How many stacks of a JVM and of Node are whole and named, and whether their hottest functions have the shares that
//! async-profiler and `node --cpu-prof` find in the same run.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::stacks;
use crate::jvm;

const HOTTEST: usize = 10;
const TYPESCRIPT: &str = "typescript@5.6.3";
const OUR_FLAWS: [&str; 4] = ["[incomplete]", "[lost]", "[jit]", "[unknown]"];
const PEERS_FLAWS: [&str; 4] = ["[unknown", "unknown_", "not_walkable", "break_"];
/// Shell commands, in which `$RECORD` starts bprof, and `$NODE` has its own profiler on. They have a network of their own.
/// Server and client have a CPU each: else Node's sampling thread gets one mostly when the server makes a call.
const NODE_JOBS: [(&str, &str); 2] = [
    (
        "tsc",
        "T=node_modules/typescript/lib; $RECORD $NODE $T/tsc.js --noEmit --allowJs --checkJs $T/typingsInstaller.js $T/typescript.d.ts || true",
    ),
    (
        "an HTTP server",
        "ip link set lo up; (sleep 1; taskset -c 1 ab -kq -c 8 -t 10 -n 10000000 http://127.0.0.1:8080/) & $RECORD taskset -c 0 $NODE $P/search.js 10",
    ),
];

/// Node's profiler lays the collector's time to no function, and does not see itself.
const UNSEEN_BY_NODE: [&str; 3] = ["Heap::CollectGarbage", "node::profiler::", "AtExit"];

struct Sample {
    /// Each that the peer may make of it: the names of the program's functions, outermost first.
    stacks: Vec<Vec<String>>,
    weight: f64,
}

pub fn run(sh: &Shell, bprof: &Path) -> Result<()> {
    let (checkout, folder) = (sh.current_dir(), tempfile::tempdir()?);
    let _context = (
        sh.push_dir(folder.path()),
        sh.push_env("B", bprof),
        sh.push_env("P", checkout.join("profiler-user/tests/programs")),
    );
    println!(
        "\n| job | whole and named | its peer's | largest difference in the {HOTTEST} hottest | in standard errors | sharp |"
    );
    println!("|{}", " --- |".repeat(6));
    jvm::prepare(sh, &checkout)?;
    for (title, job) in jvm::JOBS {
        let both = "timeout -s INT 11 sh async-profiler $pid peer.folded collapsed & sleep 0.5; $B oncpu -d 10 -o out.folded -p $pid; wait";
        let script = format!("yes | ({}) | {{ read -r pid; {both}; kill $pid; }}", jvm::driver(job));
        ["out.folded", "peer.folded"].into_iter().try_for_each(|stale| sh.remove_path(stale))?;
        cmd!(sh, "bash -mc {script}").quiet().ignore_stderr().ignore_status().read()?;
        let [ours, theirs] = [sh.read_file("out.folded")?, sh.read_file("peer.folded")?];
        let difference = compare(of_java(&ours), of_java(&theirs))?;
        println!("| {title} | {} | {} | {difference} |", whole(&ours, &OUR_FLAWS)?, whole(&theirs, &PEERS_FLAWS)?);
    }

    crate::packages::install(sh, "apache2-utils iproute2")?;
    cmd!(sh, "npm install --silent --ignore-scripts --prefix . {TYPESCRIPT}").quiet().run()?;
    let record = format!("{} oncpu --native -o out.folded --", bprof.display());
    let _commands = (sh.push_env("RECORD", record), sh.push_env("NODE", "node --cpu-prof --cpu-prof-name peer.json"));
    for (title, script) in NODE_JOBS {
        ["out.folded", "peer.json"].into_iter().try_for_each(|stale| sh.remove_path(stale))?;
        cmd!(sh, "unshare --net sh -c {script}").quiet().ignore_stderr().read()?;
        let (ours, theirs) = (sh.read_file("out.folded")?, serde_json::from_str(&sh.read_file("peer.json")?)?);
        let seen = stacks(&ours).filter(|(stack, _)| !UNSEEN_BY_NODE.iter().any(|name| stack.contains(name)));
        let seen = seen.map(|(stack, weight)| Sample { stacks: as_node_has_it(stack), weight }).collect();
        let difference = compare(seen, of_cpu_profile(&theirs).context("Node's profile has another form")?)?;
        println!("| {title} | {} | | {difference} |", whole(&ours, &OUR_FLAWS)?);
    }
    Ok(())
}

fn whole(folded: &str, flaws: &[&str]) -> Result<String> {
    let is_whole = |stack: &str| !stack.split(';').any(|frame| flaws.iter().any(|flaw| frame.starts_with(flaw)));
    Ok(format!("{:.2}%", 100.0 * super::share(stacks(folded).map(|(stack, weight)| (is_whole(stack), weight)))?))
}

/// Only a method that has a frame of its own, because between safepoints the JVM does not say what is inlined.
fn java_method(frame: &str) -> Option<&str> {
    let name = ["_[j]", "_[0]", "_[1]"].iter().find_map(|tier| frame.strip_suffix(tier))?;
    (name.contains('.') && !name.contains("$$Lambda")).then_some(name)
}

fn javascript_function(frame: &str) -> Option<&str> {
    let (name, place) = frame.strip_suffix("_[j]").or_else(|| frame.strip_suffix("_[i]"))?.split_once(' ')?;
    // The two name a function alike only if it has a name of its own.
    place.rsplit_once(':').map(|(_, line)| if name.contains(['(', '.']) { line } else { name })
}

fn of_java(folded: &str) -> Vec<Sample> {
    let methods = |stack: &str| stack.split(';').filter_map(java_method).map(String::from).collect();
    stacks(folded).map(|(stack, weight)| Sample { stacks: vec![methods(stack)], weight }).collect()
}

/// What Node's profiler may make of a stack. It looks up what is inlined only in the frames that are in a call. In one of
/// V8's own routines it may skip the frame that called it, which a stack does not show.
fn as_node_has_it(stack: &str) -> Vec<Vec<String>> {
    let frames: Vec<&str> = stack.split(';').filter(|frame| !frame.ends_with("_[k]")).collect();
    let is_script = |frame: &&str| javascript_function(frame).is_some();
    let innermost = frames.iter().rposition(|frame| is_script(frame) && frame.ends_with("_[j]")).unwrap_or(0);
    let ends = match frames.last() {
        Some(last) if is_script(last) => vec![innermost + 1],
        _ if frames[innermost..].iter().any(|frame| frame.contains("ApiCall")) => vec![frames.len()],
        _ => vec![frames.len(), innermost],
    };
    let names = |end: usize| frames[..end].iter().copied().filter_map(javascript_function).map(String::from).collect();
    ends.into_iter().map(names).collect()
}

/// A built-in function's samples go to its caller.
fn of_cpu_profile(profile: &Value) -> Option<Vec<Sample>> {
    let (mut callers, mut samples) = (HashMap::<u64, Vec<String>>::new(), Vec::new());
    // A node comes before its children.
    for node in profile["nodes"].as_array()? {
        let (mut stack, frame) = (callers.remove(&node["id"].as_u64()?).unwrap_or_default(), &node["callFrame"]);
        let (name, line) = (frame["functionName"].as_str()?, frame["lineNumber"].as_i64()? + 1);
        if frame["url"] != "" {
            stack.push(if name.is_empty() || name.contains('.') { line.to_string() } else { name.into() });
        }
        for child in node["children"].as_array().into_iter().flatten() {
            callers.insert(child.as_u64()?, stack.clone());
        }
        samples.push(Sample { stacks: vec![stack], weight: node["hitCount"].as_f64()? });
    }
    Some(samples)
}

/// The least and the most that the stacks of which this holds can have, as shares.
fn share_range(samples: &[Sample], holds: &dyn Fn(&Vec<String>) -> bool) -> [f64; 2] {
    let sum = |counts: &dyn Fn(&&Sample) -> bool| samples.iter().filter(counts).map(|it| it.weight).sum::<f64>();
    [sum(&|it| it.stacks.iter().all(holds)), sum(&|it| it.stacks.iter().any(holds))].map(|it| it / sum(&|_| true))
}

/// By the functions' own shares, and by those with their callees. `theirs` counts samples, and both took about as many.
fn compare(mut ours: Vec<Sample>, mut theirs: Vec<Sample>) -> Result<String> {
    [&mut ours, &mut theirs].into_iter().for_each(|samples| samples.retain(|it| !it.stacks[0].is_empty()));
    let count: f64 = theirs.iter().map(|it| it.weight).sum();
    ensure!(!ours.is_empty() && count > 0.0, "a profile has none of the program's functions");
    let mut own_weights = HashMap::<_, f64>::new();
    theirs.iter().for_each(|it| *own_weights.entry(it.stacks[0].last()).or_default() += it.weight);
    let mut hottest: Vec<_> = own_weights.into_iter().filter_map(|(name, weight)| Some((name?, weight))).collect();
    hottest.sort_by(|one, other| other.1.total_cmp(&one.1));

    let difference = |name: &String, measure: &str, holds: &dyn Fn(&Vec<String>) -> bool| {
        let ([least, most], [peers, _]) = (share_range(&ours, holds), share_range(&theirs, holds));
        let own = peers.clamp(least, most);
        let error = ((own * (1.0 - own) + peers * (1.0 - peers)) / count).sqrt().max(1.0 / count);
        let text = format!("{:.1}% against {:.1}%, `{name}` {measure}", 100.0 * own, 100.0 * peers);
        ((own - peers).abs() / error, text, most - least < error)
    };
    let differences = hottest.into_iter().take(HOTTEST).flat_map(|(name, _)| {
        [
            difference(name, "itself", &|stack| stack.last() == Some(name)),
            difference(name, "in all", &|stack| stack.contains(name)),
        ]
    });
    let differences: Vec<_> = differences.collect();
    let sharp = differences.iter().filter(|(.., is_sharp)| *is_sharp).count();
    let (errors, text, _) = differences.iter().max_by(|one, other| one.0.total_cmp(&other.0)).context("none is hot")?;
    Ok(format!("{text} | {errors:.1} | {sharp} of {}", differences.len()))
}
