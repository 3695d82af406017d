//! `annotate` finds the hot line, and never reads another build.

use crate::support::{Lab, PROGRAMS, has, squeezed};

/// The sum of the instructions' shares, in percent.
fn shares(listing: &str) -> f64 {
    let instructions = listing.split("instructions\n").nth(1).unwrap().lines();
    instructions
        .flat_map(|line| line.split_whitespace().take(2))
        .filter_map(|word| word.strip_suffix('%')?.parse::<f64>().ok())
        .sum()
}

#[test]
fn lines_and_instructions_have_their_shares() {
    let lab = Lab::new();
    lab.script(&format!(
        "cp {PROGRAMS}/{{cpu.c,known.h}} .; gcc -O2 -g -pthread cpu.c -o cpu; $0 oncpu -o p.pb.gz -- ./cpu split"
    ));
    let listing = lab.script("$0 annotate p.pb.gz");
    has(&listing, &["sixty in cpu", "BURN_MS(600)", "<clock_gettime@plt>"]);
    assert!((shares(&listing) - 100.0).abs() < 1.0, "{listing}");
    let caller = squeezed(&lab.script("$0 annotate p.pb.gz -S stage"));
    assert!(regex::Regex::new(r"[56]\d\.\d% \w+ call \w+ <sixty>").unwrap().is_match(&caller), "{caller}");
    has(&lab.refusal("$0 annotate p.pb.gz -S sixt", 1), &["no sample", "there is sixty"]);

    let edited = lab.script("mkdir old; cp cpu.c cpu old; sed -i 1d cpu.c; $0 annotate p.pb.gz");
    assert!(edited.contains("has changed since") && !edited.contains("BURN_MS"), "{edited}");
    lab.build("cpu.c", &["-O1"]);
    has(&lab.refusal("$0 annotate p.pb.gz", 1), &["not the file that was profiled", "build ID"]);
    assert_eq!(lab.script("$0 annotate p.pb.gz --binary old/cpu --source-dir old"), listing);
}

#[test]
fn an_inlined_function_is_annotated_within_its_host() {
    let lab = Lab::new();
    lab.record(&["oncpu", "-o", "p.pb.gz", "--", &lab.build("cpu.c", &["-g", "-Wl,--build-id=none"]), "inline"]);
    has(&lab.refusal("$0 annotate p.pb.gz -S folded_in", 1), &["no build ID", "--binary"]);
    let listing = lab.script("$0 annotate p.pb.gz -S folded_in --binary cpu");
    has(&listing, &["folded_in in cpu", "cpu.c:"]);
    assert!((shares(&listing) - 100.0).abs() < 1.0, "{listing}");
}
