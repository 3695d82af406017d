//! A file system that stops answering costs its own frames, and the recording still ends.

use std::fs;
use std::path::Path;

use rustix::process::Signal;

use crate::support::{INCOMPLETE, Lab, Running, most, near, number};
use crate::{SLACK, lab};

/// If bprof hangs, the test fails and the guest goes on.
const DEADLINE: [&str; 4] = ["timeout", "-s", "KILL", "60"];

/// Serves `cpu` as `remote/NAME`.
struct Mount<'l> {
    daemon: Option<Running>,
    lab: &'l Lab,
}

impl<'l> Mount<'l> {
    fn new(lab: &'l Lab) -> Self {
        if !Path::new("/dev/fuse").exists() {
            lab.run(&["insmod", "/modules/fuse.ko"]);
        }
        fs::create_dir(lab.path("remote")).unwrap();
        Self { daemon: Some(lab.start(&["stalling", "/fixtures/cpu", "remote"])), lab }
    }

    fn stall(&self, how: Signal) {
        self.daemon.as_ref().unwrap().signal(how);
    }
}

impl Drop for Mount<'_> {
    fn drop(&mut self) {
        self.daemon = None;
        let _ = self.lab.command(&["umount", "-l", "remote"]).status();
    }
}

#[test]
fn a_stalled_program_keeps_its_time_and_its_neighbour_its_stacks() {
    // A daemon that takes no request, and one that takes them and never answers.
    for how in [Signal::STOP, Signal::USR1] {
        let lab = lab();
        let mount = Mount::new(&lab);
        let (remote, local) = (lab.start(&["remote/stalled", "serve"]), lab.start(&["cpu", "serve"]));
        let arguments = ["wall", "-F", "49", "-d", "2", "-p", &format!("{},{}", remote.pid, local.pid)];
        let healthy = lab.record(&arguments).folded;
        most("before the stall", healthy.under(&["stalled", "_start", "main", "spin"]), healthy.total(), 0.4);

        mount.stall(how);
        let output = lab.recorder(&DEADLINE, &arguments).output().unwrap();
        drop(mount);
        let recording = lab.recording(output);
        let (folded, duration) = (&recording.folded, number(&recording.json["duration_us"]));
        near("the duration", duration, 2_000_000, SLACK);
        near("the neighbour", folded.under(&["cpu", "_start", "main", "spin"]), duration, SLACK);
        near("the stalled program", folded.under(&["stalled", INCOMPLETE, r"stalled\+0x.*"]), duration, SLACK);
        assert!(recording.screen().contains("stopped answering"), "{}", recording.screen());
    }
}
