//! How many Python stacks are whole, and how many have a call that the program does not make, beside py-spy. Python's own
//! tracer says which calls it makes, in another run.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::python;

const TOOLS: [(&str, &str); 4] = [
    ("bprof", "$B oncpu -F 997 -d 10 -o out.folded"),
    ("py-spy", "$PY_SPY record -r 997 -d 10 -f raw -o out.folded"),
    ("py-spy --nonblocking", "$PY_SPY record --nonblocking -r 997 -d 10 -f raw -o out.folded"),
    ("py-spy --native", "$PY_SPY record --native -r 997 -d 10 -f raw -o out.folded"),
];

/// Pairs of a caller and a callee, each as `NAME FILE`. A thread's first function has an empty caller, and
/// a generator has `makes`.
struct Calls(HashSet<(String, String)>);

pub fn run(sh: &Shell, bprof: &Path) -> Result<()> {
    crate::packages::install(sh, python::PACKAGES)?;
    let (checkout, _tools) = (sh.current_dir(), [sh.push_env("B", bprof), sh.push_env("PY_SPY", python::py_spy(sh)?)]);
    println!(
        "\n| job | tool | whole | with a call that was never traced | the heaviest such |\n|{}",
        " --- |".repeat(5)
    );
    for (title, job) in python::JOBS {
        let folder = tempfile::tempdir()?;
        let (_folder, driver) = (sh.push_dir(folder.path()), python::driver(&checkout, job));
        let traced = cmd!(sh, "sh -c {driver}").env("PYTHONPATH", checkout.join("xtask/python/tracer"));
        traced.stdin("\n".repeat(20)).quiet().ignore_stdout().run()?;
        let calls = sh.read_file("calls")?;
        let calls =
            Calls(calls.lines().filter_map(|line| line.split_once(';')).map(|(a, b)| (a.into(), b.into())).collect());
        for (tool, record) in TOOLS {
            let script = format!("yes | ({driver}) | {{ read -r pid; {record} -p $pid; }}");
            let printed = cmd!(sh, "sh -c {script}").quiet().ignore_stderr().read()?;
            // py-spy drops the samples that it could not read.
            let errors =
                printed.rsplit_once("Errors: ").and_then(|(_, count)| count.trim().parse().ok()).unwrap_or(0.0);
            let row = calls
                .judge(&String::from_utf8_lossy(&sh.read_binary_file("out.folded")?), errors)
                .with_context(|| format!("{tool} on {title}"))?;
            println!("| {title} | {tool} | {row} |");
        }
    }
    Ok(())
}

impl Calls {
    fn judge(&self, folded: &str, errors: f64) -> Result<String> {
        let (mut all, mut whole, mut untraced) = (errors, 0.0, BTreeMap::<String, f64>::new());
        for (stack, weight) in super::stacks(folded) {
            let functions: Vec<String> = stack.split(';').filter_map(function).collect();
            let makes = |caller: &str, callee: &str| self.0.contains(&(caller.into(), callee.into()));
            all += weight;
            if stack.contains("[incomplete]") || !functions.first().is_some_and(|first| makes("", first)) {
                continue;
            }
            whole += weight;
            let is_being_made = functions.last().is_some_and(|last| {
                makes("makes", last) && functions.iter().nth_back(1).is_some_and(|caller| !makes(caller, last))
            });
            if let Some(call) = functions[..functions.len() - usize::from(is_being_made)]
                .windows(2)
                .find(|call| !makes(&call[0], &call[1]))
            {
                *untraced.entry(call.join(" > ")).or_default() += weight;
            }
        }
        ensure!(all > 0.0, "it took no samples");
        let heaviest = untraced.iter().max_by(|one, other| one.1.total_cmp(other.1)).map_or("", |(call, _)| call);
        let [whole, untraced] = [whole, untraced.values().sum::<f64>().abs()].map(|weight| 100.0 * weight / all);
        Ok(format!("{whole:.2}% | {untraced:.2}% | {heaviest}"))
    }
}

/// From bprof's `Class.name file_[j]`, or py-spy's `name (folder/file:line)`. None for a native frame.
fn function(frame: &str) -> Option<String> {
    let (name, file) = match frame.strip_suffix("_[j]") {
        Some(frame) => frame.split_once(' ')?,
        None => frame.strip_suffix(')')?.rsplit_once(':')?.0.split_once(" (")?,
    };
    let (name, file) = (name.rsplit('.').next()?, file.rsplit('/').next()?);
    (![".c", ".h", ".S"].iter().any(|ending| file.ends_with(ending))).then(|| format!("{name} {file}"))
}
