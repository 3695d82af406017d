//! Where outputs go, and what happens when they cannot.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{BPROF, Lab, has, saved};

const STACKS: &str = "app;main 3\n";

fn lab() -> Lab {
    let lab = Lab::new();
    lab.put("in.folded", STACKS);
    lab
}

#[test]
fn links_streams_and_modes_are_respected() {
    let lab = lab();
    lab.script(
        "ln -s real.folded link.folded; ln -s new.folded dangling.folded; echo old >real.folded; chmod 600 real.folded",
    );
    lab.script("$0 report in.folded -o link.folded -o dangling.folded");
    assert_eq!([lab.get("real.folded"), lab.get("new.folded")], [STACKS; 2]);
    assert!(lab.path("link.folded").is_symlink());
    assert_eq!(fs::metadata(lab.path("real.folded")).unwrap().permissions().mode() & 0o777, 0o600);
    let logged = lab.script("echo first >log; $0 report in.folded -o /dev/stdout --format folded >>log; cat log");
    assert_eq!(logged, format!("first\n{STACKS}"));
    assert_eq!(
        lab.script("mkfifo pipe.folded; $0 report in.folded -o pipe.folded >&2 & cat pipe.folded; wait"),
        STACKS
    );
}

#[test]
fn a_bad_output_is_refused_before_any_work() {
    let lab = lab();
    has(&lab.refusal("$0 report missing -o out.png", 2), &["out.png", ".svg"]);
    has(&lab.refusal("$0 report missing -o -", 2), &["--format"]);
    has(&lab.refusal("$0 report missing --focus '('", 2), &["--focus"]);
    has(&lab.refusal("$0 report missing -o no/folder/out.svg", 1), &["no/folder"]);
    has(&lab.refusal("mkdir d.svg; $0 report missing -o d.svg", 1), &["is a folder"]);
}

#[test]
fn under_sudo_files_are_read_and_written_as_the_user() {
    let lab = lab();
    lab.script("echo secret >private.folded; chmod 600 private.folded; ln -s private.folded link.folded");
    for arguments in ["private.folded", "in.folded -o link.folded", "in.folded -o private.folded"] {
        has(&lab.refusal(&format!("SUDO_UID=65534 SUDO_GID=65534 $0 report {arguments}"), 1), &["Permission denied"]);
    }
    assert_eq!(lab.get("private.folded"), "secret\n");
}

#[test]
fn a_closed_pipe_loses_no_file() {
    let lab = Lab::new();
    let (_, closed) = std::io::pipe().unwrap();
    let mut report =
        lab.command(&[BPROF, "report", &saved("wall"), "-o", "-", "--format", "html", "-o", "kept.folded"]);
    assert!(report.stdout(closed.try_clone().unwrap()).stderr(closed).status().unwrap().success());
    has(&lab.get("kept.folded"), &["take_lock"]);
}

#[test]
fn a_pipe_that_no_one_reads_holds_up_no_file() {
    let lab = lab();
    let wait = "for i in $(seq 300); do [ -e kept.folded ] && break; sleep 0.1; done; cat kept.folded";
    let script = format!("mkfifo p.folded; $0 report in.folded -o p.folded -o kept.folded >&2 & {wait}; cat p.folded");
    assert_eq!(lab.script(&script), STACKS.repeat(2));
}

#[test]
fn a_full_disk_costs_neither_the_other_outputs_nor_the_profile() {
    let lab = Lab::new();
    let cpu = lab.build("cpu.c", &[]);
    let record = format!("$0 oncpu -o full/out.svg -o kept.folded -- {cpu} brief || {{ ls -A full >left; exit 1; }}");
    let message = lab
        .refusal(&format!("mkdir full; unshare --mount sh -c 'mount -t tmpfs -o size=4k none full; {record}' $0"), 1);
    has(&message, &["cannot write full/out.svg: No space", "The profile is saved in bprof-oncpu-"]);
    assert_eq!(lab.get("left"), "");
    assert_eq!(lab.script("stat -c %a bprof-oncpu-*"), "600\n");
    assert_eq!(lab.script("$0 report --format folded"), lab.get("kept.folded"));
}
