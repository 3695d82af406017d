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
/// Shell commands, in which `$RECORD` starts Node under both profilers. They have a network of their own.
const NODE_JOBS: [(&str, &str); 2] = [
    (
        "tsc",
        "T=node_modules/typescript/lib; $RECORD $T/tsc.js --noEmit --allowJs --checkJs $T/typingsInstaller.js $T/typescript.d.ts || true",
    ),
    (
        "an HTTP server",
        "ip link set lo up; (sleep 1; ab -kq -c 8 -t 10 -n 10000000 http://127.0.0.1:8080/) & $RECORD $P/search.js 10",
    ),
];

/// Weight by function.
type Weights = HashMap<String, f64>;

pub fn run(sh: &Shell, bprof: &Path) -> Result<()> {
    let (checkout, folder) = (sh.current_dir(), tempfile::tempdir()?);
    let _context = (
        sh.push_dir(folder.path()),
        sh.push_env("B", bprof),
        sh.push_env("P", checkout.join("profiler-user/tests/programs")),
    );
    println!(
        "\n| job | whole and named | its peer's | largest difference in the {HOTTEST} hottest | in standard errors |"
    );
    println!("|{}", " --- |".repeat(5));
    jvm::prepare(sh, &checkout)?;
    for (title, job) in jvm::JOBS {
        let both = "timeout -s INT 11 sh async-profiler $pid & sleep 0.5; $B oncpu -d 10 -o out.folded -p $pid; wait";
        let script = format!("yes | ({}) | {{ read -r pid; {both}; kill $pid; }}", jvm::driver(job));
        ["out.folded", "peer.folded"].into_iter().try_for_each(|stale| sh.remove_path(stale))?;
        cmd!(sh, "bash -mc {script}").quiet().ignore_stderr().ignore_status().read()?;
        let [ours, theirs] = [sh.read_file("out.folded")?, sh.read_file("peer.folded")?];
        let difference =
            compare(&by_innermost(stacks(&ours), java_method), &by_innermost(stacks(&theirs), java_method))?;
        println!("| {title} | {} | {} | {difference} |", whole(&ours, &OUR_FLAWS)?, whole(&theirs, &PEERS_FLAWS)?);
    }

    crate::packages::install(sh, "apache2-utils iproute2")?;
    cmd!(sh, "npm install --silent --ignore-scripts --prefix . {TYPESCRIPT}").quiet().run()?;
    let record = format!("{} oncpu -o out.folded -- node --cpu-prof --cpu-prof-name peer.json", bprof.display());
    for (title, script) in NODE_JOBS {
        ["out.folded", "peer.json"].into_iter().try_for_each(|stale| sh.remove_path(stale))?;
        cmd!(sh, "unshare --net sh -c {script}").env("RECORD", &record).quiet().ignore_stderr().read()?;
        let (ours, theirs) = (sh.read_file("out.folded")?, serde_json::from_str(&sh.read_file("peer.json")?)?);
        // Node's profiler lays the collector's time to no function.
        let outside_collector = stacks(&ours).filter(|(stack, _)| !stack.contains("Heap::CollectGarbage"));
        let as_node_has_it = outside_collector.map(|(stack, weight)| (without_innermost_inlined(stack), weight));
        let peers = by_cpu_profile(&theirs).context("Node's profile has another form")?;
        let difference = compare(&by_innermost(as_node_has_it, javascript_function), &peers)?;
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

/// V8's `SymbolizeTickSample` looks up what is inlined only in the frames that are in a call.
fn without_innermost_inlined(mut stack: &str) -> &str {
    let is_unseen =
        |frame: &str| frame.ends_with("_[k]") || frame.ends_with("_[i]") && javascript_function(frame).is_some();
    while let Some((callers, _)) = stack.rsplit_once(';').filter(|(_, last)| is_unseen(last)) {
        stack = callers;
    }
    stack
}

fn by_innermost<'a>(stacks: impl Iterator<Item = (&'a str, f64)>, function: fn(&str) -> Option<&str>) -> Weights {
    let mut weights = Weights::new();
    for (name, weight) in stacks.filter_map(|(stack, weight)| Some((stack.rsplit(';').find_map(function)?, weight))) {
        *weights.entry(name.into()).or_default() += weight;
    }
    weights
}

/// A built-in function's samples go to its caller, as in `by_innermost`.
fn by_cpu_profile(profile: &Value) -> Option<Weights> {
    let (mut owners, mut weights) = (HashMap::<u64, String>::new(), Weights::new());
    // A node comes before its children.
    for node in profile["nodes"].as_array()? {
        let (id, frame) = (node["id"].as_u64()?, &node["callFrame"]);
        let (name, line) = (frame["functionName"].as_str()?, frame["lineNumber"].as_i64()? + 1);
        if frame["url"] != "" {
            owners.insert(id, if name.is_empty() || name.contains('.') { line.to_string() } else { name.into() });
        }
        let Some(owner) = owners.get(&id).cloned() else { continue };
        *weights.entry(owner.clone()).or_default() += node["hitCount"].as_f64()?;
        for child in node["children"].as_array().into_iter().flatten() {
            owners.insert(child.as_u64()?, owner.clone());
        }
    }
    Some(weights)
}

/// `theirs` counts samples, and both took about as many.
fn compare(ours: &Weights, theirs: &Weights) -> Result<String> {
    let [our_total, samples] = [ours, theirs].map(|weights| weights.values().sum::<f64>());
    ensure!(our_total > 0.0 && samples > 0.0, "a profile has none of the program's functions");
    let mut hottest: Vec<_> = theirs.iter().collect();
    hottest.sort_by(|one, other| other.1.total_cmp(one.1));
    let differences = hottest.into_iter().take(HOTTEST).map(|(name, count)| {
        let (own, peers) = (ours.get(name).unwrap_or(&0.0) / our_total, count / samples);
        let error = ((own * (1.0 - own) + peers * (1.0 - peers)) / samples).sqrt();
        ((own - peers).abs() / error, format!("{:.1}% against {:.1}%, `{name}`", 100.0 * own, 100.0 * peers))
    });
    let (errors, text) = differences.max_by(|one, other| one.0.total_cmp(&other.0)).unwrap_or_default();
    Ok(format!("{text} | {errors:.1}"))
}
