//! A recording that is read while it runs has the same answers as one that is read at its end.

use std::net::TcpListener;

use crate::support::{BPROF, Lab, squeezed, text};

fn last_screen(printed: &str, title: &str) -> String {
    squeezed(printed.rsplit_once(title).unwrap().1)
}

#[test]
fn a_wait_that_spans_refreshes_is_one_wait_with_its_waker_and_cause() {
    let lab = Lab::new();
    let target = lab.start(&["sh", "-c", &format!("echo; sleep 1; exec {} three", lab.build("waits.c", &[]))]);
    let printed = lab.run(&[BPROF, "top", "-m", "offcpu", "--idle", "-d", "100ms", "-p", &target.pid]);
    assert!(printed.contains("still waiting"), "no refresh fell in a wait: {printed}");
    let screen = last_screen(&printed, "off CPU");
    for row in
        [r"% 1 ((59|60|61)\d ms ){3}take_lock \[lock\] lock, held by holder", r"% in hold_lock \[sleep\]", "lost 0%"]
    {
        assert!(regex::Regex::new(row).unwrap().is_match(&screen), "{row} is not in {screen}");
    }
}

#[test]
fn a_silent_debuginfod_server_holds_up_no_refresh() {
    let lab = Lab::new();
    let program = lab.build("cpu.c", &["-s"]);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let target = lab.start(&["sh", "-c", &format!("echo; exec timeout 4 {program} serve")]);
    let mut top = lab.command(&[BPROF, "top", "-d", "200ms", "-p", &target.pid]);
    top.env("DEBUGINFOD_URLS", format!("http://{}", silent.local_addr().unwrap()));
    let printed = text(&top.env("DEBUGINFOD_CACHE_PATH", lab.path("cache")).output().unwrap().stdout);
    silent.set_nonblocking(true).unwrap();
    assert!(silent.accept().is_ok(), "the server was not asked");
    assert!(printed.matches("cpu+0x").count() >= 8 && last_screen(&printed, "on CPU").contains("lost 0%"), "{printed}");
}
