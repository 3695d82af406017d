//! The browser of `report` and `top`, in a real pseudo-terminal whose screen tmux reads back.

use std::thread::sleep;
use std::time::Duration;

use crate::support::{BPROF, Lab, has, saved, squeezed};

struct Screen<'l>(&'l Lab);

impl<'l> Screen<'l> {
    /// Runs bprof on 80x24, and then says how it ended and whether the terminal's settings are as before.
    fn open(lab: &'l Lab, arguments: &str) -> Self {
        let run = format!("sh -c 'echo $$ >pid; exec {BPROF} {arguments}'");
        lab.put(
            "run",
            format!("before=$(stty -g); {run}; echo status $?; [ $before = $(stty -g) ] && echo restored; sleep 600"),
        );
        let screen = Self(lab);
        screen.tmux(&["new-session", "-d", "-x", "80", "-y", "24", "sh run"]);
        screen
    }

    fn tmux(&self, words: &[&str]) -> String {
        self.0.run(&[&["tmux", "-u", "-f", "/dev/null", "-S", "tmux"], words].concat())
    }

    /// Presses keys, and waits for the screen to show all that is wanted.
    #[track_caller]
    fn press(&self, keys: &[&str], wanted: &[&str]) -> String {
        keys.iter().for_each(|key| drop(self.tmux(&["send-keys", key])));
        let capture = || self.tmux(&["capture-pane", "-p"]);
        eventually(|| wanted.iter().all(|part| squeezed(&capture()).contains(part)));
        let screen = capture();
        has(&screen, wanted);
        screen
    }

    #[track_caller]
    fn check_restored(&self, keys: &[&str]) {
        self.press(keys, &["status 0 restored"]);
        assert_eq!(self.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag}"]), "0 1\n");
    }
}

impl Drop for Screen<'_> {
    fn drop(&mut self) {
        let _ = self.0.command(&["tmux", "-S", "tmux", "kill-server"]).output();
    }
}

fn eventually(holds: impl Fn() -> bool) -> bool {
    (0..400).any(|_| {
        sleep(Duration::from_millis(50));
        holds()
    })
}

#[test]
fn functions_open_both_ways_and_the_graph_zooms() {
    let lab = Lab::new();
    lab.put(
        "in.folded",
        "app;main;load;parse;scan 20\napp;main;load;parse 40\napp;main;check;parse 10\napp;main;\x1b[2Jodd 30\n",
    );
    let screen = Screen::open(&lab, "report in.folded");
    screen.press(&[], &["70.00% 50.00% + parse", r"+ \u{1b}[2Jodd"]);
    screen.press(&["Enter"], &["- parse 20.00% 20.00% scan"]);
    screen.press(&["r"], &["- parse 60.00% + load 10.00% + check"]);
    screen.press(&["Down", "e"], &["- load 60.00% - main 60.00% app"]);
    assert!(!screen.press(&["/", "che", "Enter"], &["module 10.00% + check q quit"]).contains("parse"));
    screen.press(&["3", "Down", "Down", "Down"], &["60.00% 60 samples load"]);
    assert!(!screen.press(&["Enter"], &["3 Flame graph │ 4 Threads ▏load ▏parse ▏scan"]).contains("main"));
    for (width, height) in [("3", "2"), ("1", "1"), ("200", "50")] {
        screen.tmux(&["resize-window", "-x", width, "-y", height]);
        sleep(Duration::from_millis(200));
    }
    screen.press(&["?"], &["annotate the function"]);
    screen.press(&["q", "a"], &["holds no addresses for load"]);
    screen.check_restored(&["C-c"]);
}

#[test]
fn stalls_have_a_tab_below_a_strip_of_activity() {
    let lab = Lab::new();
    let screen = Screen::open(&lab, &format!("report {}", saved("version-6")));
    screen.press(&["6"], &["activity │", "█", "│ 1.8 s", "300 ms loops/26647 running in rebuild_index"]);
    screen.press(&["Down", "Enter"], &["192 ms, loops/26647", "was running in recount", "held by 100%"]);
    screen.check_restored(&["q", "q"]);
}

#[test]
fn waits_threads_and_calls_have_tabs() {
    let lab = Lab::new();
    let screen = Screen::open(&lab, &format!("report {}", saved("wall")));
    screen.press(&[], &["is spent waiting for other threads"]);
    screen.press(&["4"], &["running runnable blocked", "holder/"]);
    screen.press(&["Tab"], &["take_lock [lock] held by"]);
    screen.press(
        &["Enter"],
        &["held by 100% 600 ms holder/", "100% 600 ms hold_lock [sleep]", "take_lock > pthread_mutex_lock"],
    );
    screen.press(&["Escape", "1"], &["is spent waiting for other threads"]);
    screen.press(&["/", "read_pipe", "Enter", "Enter"], &["ended by 100% 400 ms holder/", "read_pipe > read"]);
    screen.press(&["q", "Escape"], &["/ search"]);
    screen.press(&["3", "c", "r"], &["▏[sleep] ", "[caused by holder]"]);
    screen.check_restored(&["q"]);

    let lab = Lab::new();
    let screen = Screen::open(&lab, &format!("report {}", saved("syscalls")));
    screen.press(&[], &["waiting for work"]);
    screen.press(&["5", "/", "chdir", "Enter", "Enter"], &["321 ENOENT", "The slowest took", "█"]);
    lab.script("kill $(cat pid)");
    screen.check_restored(&[]);
}

#[test]
fn top_is_live_in_every_mode_and_saves_what_it_shows() {
    let lab = Lab::new();
    let server = lab.start(&[&lab.build("cpu.c", &["-g"]), "serve"]);
    let screen = Screen::open(&lab, &format!("top -p {} -d 200ms -F 499 -g -K -o shown.folded", server.pid));
    screen.press(&[], &["[live]", "on CPU", "module 100.00%", "+ spin"]);
    let paused = screen.press(&["p", "s"], &["[paused]", "wrote shown.folded"]);
    sleep(Duration::from_millis(600));
    assert_eq!(screen.press(&[], &[]), paused);
    let shown = lab.get("shown.folded");
    assert!(shown.contains("main;spin") && !shown.contains("_[k]"), "{shown}");
    screen.press(&["a"], &["cmp $0x", "Esc back spin in cpu"]);
    screen.press(&["q", "p", "m"], &["[live]", "off CPU"]);
    screen.press(&["m"], &["wall clock", "running runnable blocked"]);
    screen.press(&["m"], &["system calls", "clock_gettime"]);
    drop(server);
    screen.press(&[], &["The target has ended", "clock_gettime"]);
    screen.check_restored(&["q"]);
}

#[test]
fn top_prints_into_a_pipe_until_it_closes() {
    let lab = Lab::new();
    let server = lab.start(&[&lab.build("cpu.c", &[]), "serve"]);
    has(&lab.script(&format!("$0 top -p {} -d 300ms | head", server.pid)), &["on CPU", "spin"]);
    has(&lab.refusal("$0 top -p 4194303", 1), &["4194303"]);
}

#[test]
fn a_hang_up_ends_the_browser() {
    let lab = Lab::new();
    let screen = Screen::open(&lab, &format!("report {}", saved("oncpu")));
    screen.press(&[], &["sixty"]);
    drop(screen);
    let status = format!("/proc/{}/status", lab.get("pid").trim());
    let has_ended = eventually(|| !std::fs::read_to_string(&status).is_ok_and(|status| !status.contains("zombie")));
    if !has_ended {
        lab.script("kill -KILL $(cat pid)");
    }
    assert!(has_ended);
}
