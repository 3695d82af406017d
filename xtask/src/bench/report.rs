//! How long the HTML report of a large recording takes to open and to zoom.

use anyhow::{Context, Result};
use xshell::cmd;

use super::{Bench, heading};

const STACKS: &str = "200000";
const CHROMIUM: &str = "chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
    --host-resolver-rules='MAP * ~NOTFOUND' --enable-logging=stderr --window-size=1300,1000 --user-data-dir=chromium";

pub fn speed(bench: &Bench) -> Result<()> {
    let (sh, bprof) = (bench.sh, &bench.bprof);
    crate::packages::install(sh, "chromium")?;
    let record = cmd!(sh, "{bprof} oncpu -e page-faults -c 1 -o page.html -- ./crowds faulting-paths {STACKS}");
    record.quiet().ignore_stderr().run()?;
    let script = format!("<script type=\"module\">{}</script></body>", include_str!("report.js"));
    sh.write_file("timed.html", sh.read_file("page.html")?.replacen("</body>", &script, 1))?;

    let mut rounds: Vec<[u64; 3]> = Vec::new();
    for _ in 0..bench.rounds {
        // In a PID namespace, the browser ends with the shell.
        let script = format!(
            "{CHROMIUM} file://$PWD/timed.html >log 2>&1 & until grep -o 'TIMES=[][0-9,]*' log; do sleep 0.5; done"
        );
        let printed =
            cmd!(sh, "timeout 60 unshare --pid --fork --kill-child --mount-proc sh -c {script}").quiet().read()?;
        rounds.push(serde_json::from_str(printed.strip_prefix("TIMES=").context("the page did not run")?)?);
    }
    heading(&[&format!("a report of {STACKS} stacks"), "ms, median", "at most"]);
    for (index, step) in
        ["opening", "a zoom, until the graph is painted", "until the tables are too"].iter().enumerate()
    {
        rounds.sort_by_key(|times| times[index]);
        println!("| {step} | {} | {} |", rounds[rounds.len() / 2][index], rounds[rounds.len() - 1][index]);
    }
    Ok(())
}
