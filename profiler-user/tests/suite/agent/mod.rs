//! `bprof agent`: its windows against programs' own clocks, its privileges, and its backends.

mod backends;
mod collector;
mod server;

use std::fs::{self, File};
use std::process::Child;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

/// It is killed when this is dropped.
struct Agent<'a>(&'a Lab, Child);

impl Lab {
    /// Returns once it records. `prefix` is a command such as `env`.
    fn agent(&self, prefix: &[&str], options: &[&str]) -> Agent<'_> {
        let mut command = self.command(&[prefix, &[BPROF, "agent"], options].concat());
        let agent =
            Agent(self, command.env("no_proxy", "*").stderr(File::create(self.path("log")).unwrap()).spawn().unwrap());
        agent.wait_for("recording");
        agent
    }

    /// The files of a folder, by name.
    fn files(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap().flatten().filter(|entry| entry.path().is_file());
        let mut names = Vec::from_iter(entries.map(|entry| entry.file_name().into_string().unwrap()));
        names.sort();
        names
    }
}

impl Agent<'_> {
    #[track_caller]
    fn wait_for(&self, message: &str) {
        self.until(|| self.0.get("log").contains(message));
    }

    #[track_caller]
    fn until(&self, is_done: impl Fn() -> bool) {
        let deadline = Instant::now() + Duration::from_secs(40);
        while !is_done() {
            assert!(Instant::now() < deadline, "{}", self.0.get("log"));
            sleep(Duration::from_millis(20));
        }
    }

    /// Gives its log.
    #[track_caller]
    fn stop(mut self) -> String {
        kill_process(Pid::from_child(&self.1), Signal::TERM).unwrap();
        assert!(self.1.wait().unwrap().success(), "{}", self.0.get("log"));
        self.0.get("log")
    }
}

impl Drop for Agent<'_> {
    fn drop(&mut self) {
        let _ = (self.1.kill(), self.1.wait());
    }
}

#[test]
fn a_wait_through_every_window_is_one_wait_of_one_thread() {
    let lab = Lab::new();
    let hung = lab.start(&[&lab.fixture("waits"), "hang"]);
    for hooks in hook_sets() {
        lab.sh("rm -rf bprof-windows");
        lab.run(&[hooks, &[BPROF, "agent", "-p", &hung.pid, "--interval", "400ms", "-d", "2"]].concat());
        assert!((2..=5).contains(&lab.files("bprof-windows").len()));
        let sum = lab.record(&["report", "bprof-windows"]);
        near("the wait", sum.folded.under(&["hang", "read_pipe"]), 2_000_000, 0.1);
        assert_eq!((number(&sum.wait("read_pipe")["waits"]), sum.rows("threads").count()), (1, 2));
        let parts = lab.files("bprof-windows").into_iter().map(|name| format!("bprof-windows/{name}"));
        let parts: Vec<u64> = parts.map(|path| number(&lab.record(&["report", &path]).json["duration_us"])).collect();
        assert!(parts.iter().sum::<u64>().abs_diff(number(&sum.json["duration_us"])) <= 5);
    }
}

#[test]
fn a_stall_across_edges_is_found_later_by_the_time_of_day() {
    let lab = Lab::new();
    let server = lab.start(&[&lab.build("loops.c", &[]), "once", "2500"]);
    let agent = lab.agent(&[], &["-p", &server.pid, "--interval", "100ms", "-F", "499", "--dir", "night"]);
    agent.until(|| lab.path("truth").exists() && lab.truth().contains_key("rebuild_index"));
    sleep(Duration::from_millis(500));
    agent.stop();

    let truth = &lab.truth()["rebuild_index"];
    let of_day = |time: u64| lab.run(&["date", &format!("--date=@{}", time as f64 / 1e6), "+%T.%3N"]).trim().to_owned();
    let part = lab.record(&[
        "report",
        "night",
        "--from",
        &of_day(truth[0] - 300_000),
        "--to",
        &of_day(truth[0] + truth[1] + 200_000),
    ]);
    let stall = part
        .rows("stalls")
        .find(|stall| stall["site"] == "rebuild_index")
        .unwrap_or_else(|| panic!("{}", part.screen()));
    assert!(number(&stall["start_us"]).abs_diff(300_000) < 30_000, "{stall}");
    near("the stall", number(&stall["duration_us"]), truth[1], 0.15);

    let [before, after] =
        [truth[0] - 500_000, truth[0]].map(|start| format!("{}..{}", of_day(start), of_day(start + 400_000)));
    let change = lab.run(&[BPROF, "diff", "night", "--old-time", &before, "--new-time", &after]);
    assert!(change.lines().any(|line| line.trim_start().starts_with('+') && line.contains("running")), "{change}");
}

#[test]
fn short_processes_are_counted_and_do_not_swell_a_window() {
    let lab = Lab::new();
    let script = format!(
        "cp /bin/true brief; {BPROF} agent --interval 4s 2>log & until grep -q recording log; do sleep 0.1; done
         i=0; while [ $i -lt 5000 ]; do ./brief; i=$((i + 1)); done; kill $!; wait $!"
    );
    lab.run(&[&OWN_PIDS[..], &["sh", "-ec", &script]].concat());
    let sum = lab.record(&["report", "bprof-windows", "--label", "service_name=brief"]);
    assert!(sum.rows("threads").count() < 100 * lab.files("bprof-windows").len());
    assert!(sum.folded.total() > 0 && sum.folded.under(&["brief"]) == sum.folded.total());
    let counted = regex::Regex::new(r"brief \((\d+) threads\)").unwrap();
    let screen = sum.screen();
    near(&screen, counted.captures_iter(&screen).last().expect(&screen)[1].parse().unwrap(), 5000, 0.02);
}

#[test]
fn keep_drops_the_oldest_windows_and_nothing_else() {
    let lab = Lab::new();
    let busy = lab.start(&[&lab.fixture("cpu"), "serve"]);
    lab.script(&format!("mkdir w; cp {} w/mine.pb.gz", saved("wall")));
    lab.run(&[BPROF, "agent", "-p", &busy.pid, "--interval", "100ms", "-d", "2", "--dir", "w", "--keep", "20kB"]);
    let files = lab.files("w");
    assert!((2..=5).contains(&files.len()) && files.last().unwrap() == "mine.pb.gz", "{files:?}");
    lab.sh("rm w/mine.pb.gz");
    assert!(number(&lab.record(&["report", "w"]).json["duration_us"]) < 1_000_000);
    has(&lab.refusal("$0 agent -p $$ --keep 7", 2), &["500MB"]);

    let on_a_full_disk = |keep: &str| {
        let script = format!(
            "mkdir -p small; mount -t tmpfs -o size=256k none small; cp w/* small; cat /dev/zero >small/rest || true
             {BPROF} agent -p {} --interval 100ms -d 1 --dir small --keep {keep} 2>&1 || true",
            busy.pid
        );
        lab.run(&["unshare", "--mount", "sh", "-ec", &script])
    };
    assert!(!on_a_full_disk("1B").contains("lost"));
    lab.sh("rm w/*; touch w/none");
    assert_eq!(on_a_full_disk("1GB").matches("a window is lost").count(), 2, "once, and once with the count");
}

#[test]
fn the_unit_is_valid_and_its_capabilities_are_enough_for_another_user_s_private_program() {
    let lab = Lab::new();
    let unit = include_str!("../../../../xtask/packaging/bprof-agent.service");
    lab.put("bprof-agent.service", unit.replace("/usr/bin/bprof", BPROF));
    assert_eq!(lab.script("systemd-analyze verify --man=no bprof-agent.service 2>&1 | { grep bprof || true; }"), "");
    lab.sh("systemd-analyze security --offline=true --threshold=40 bprof-agent.service");

    let granted =
        unit.lines().filter_map(|line| line.strip_prefix("AmbientCapabilities=")).flat_map(str::split_whitespace);
    let granted: String = granted.map(|name| format!(",+{}", name["CAP_".len()..].to_lowercase())).collect();
    let [inherited, ambient] = ["inh", "ambient"].map(|kind| format!("--{kind}-caps=-all{granted}"));
    let program = lab.fixture("cpu");
    lab.sh("chmod 700 cpu");
    let (busy, bprof) = (lab.start(&[&program, "serve"]), lab.own_copy());
    lab.sh("rm cpu");
    let options = ["agent", "-p", &busy.pid, "-F", "499", "-d", "1", "--mode", "oncpu"];
    lab.run(&[&ORDINARY_USER[..], &[&inherited, &ambient, &bprof], &options].concat());
    lab.record(&["report", "bprof-windows"]).folded.check_spin(&[]);
    assert_eq!(lab.script("stat -c '%a %u' bprof-windows"), "700 65534\n");
}
