//! Saving loses nothing, and other tools' files and ours are read alike.

use std::fs;

use bprof::formats::{folded, limits, pprof};
use bprof::profile::analysis::ViewOptions;
use bprof::profile::{Mode, Profile, State, Unit};
use proptest::prelude::*;

use crate::made::*;
use crate::support::{BPROF, Lab, PROGRAMS, has, most, near, saved};

fn load(bytes: Vec<u8>) -> Profile {
    pprof::read(&limits::unpack(bytes).unwrap(), None, None).unwrap()
}

fn refolded(text: impl AsRef<[u8]>) -> String {
    folded_text(&folded::read(text.as_ref(), None, "samples").unwrap(), ViewOptions::default())
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn a_saved_profile_reads_like_the_live_one(mut profile in any_profile()) {
        let again = load(written(|out| pprof::write(&profile, out)));
        // Nor may the order of the samples matter.
        profile.samples.reverse();
        for view in [ViewOptions::default(), EVERYTHING, ViewOptions { causes: false, reverse: true, ..EVERYTHING }] {
            prop_assert_eq!(folded_text(&profile, view), folded_text(&again, view));
        }
        prop_assert_eq!(json_value(&profile), json_value(&again));
    }

    #[test]
    fn folded_values_add_up_and_are_read_back(profile in any_profile()) {
        let text = folded_text(&profile, EVERYTHING);
        let sum = |text: &str| text.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum::<u64>();
        prop_assert_eq!(sum(&text), (profile.samples.iter().map(|sample| sample.weight).sum::<u64>() + 500) / 1000);
        let again = refolded(&text);
        let sorted = |text: &str| text.lines().map(String::from).collect::<std::collections::BTreeSet<_>>();
        prop_assert_eq!(sorted(&again), sorted(&text));
    }
}

#[test]
fn the_first_releases_profiles_open_whole() {
    let profiles = MODES.map(|mode| load(fs::read(saved(mode)).unwrap()));
    for (mode, profile) in MODES.iter().zip(&profiles) {
        assert_eq!(profile.mode.name(), *mode);
        let live = fs::read_to_string(saved(mode).replace("pb.gz", "folded")).unwrap();
        assert_eq!(folded_text(profile, EVERYTHING), live, "{mode}");
    }
    let [_, _, wall, calls] = profiles.each_ref().map(json_value);
    assert_eq!((&wall["waits"][0]["site"], &wall["waits"][0]["ended_by"]), (&"take_lock".into(), &"holder".into()));
    assert_eq!(wall["threads"].as_array().unwrap().len(), 2);
    let chdir = calls["syscalls"].as_array().unwrap().iter().find(|call| call["name"] == "chdir").unwrap();
    assert_eq!((&chdir["calls"], &chdir["errnos"]["ENOENT"]), (&330.into(), &321.into()));
    assert!(profiles[3].syscalls.iter().any(|call| call.slowest.is_some() && !call.histogram.is_empty()));
}

#[test]
fn no_kernel_address_is_saved() {
    let mut made = Made::new(Mode::OnCpu);
    let thread = made.thread("a");
    made.add(thread, "main k:vfs_read", State::Running, MS);
    made.0.locations[1].address = 0xffff_ffff_8123_4567;
    assert_eq!(load(made.saved()).locations.iter().map(|each| each.address).collect::<Vec<_>>(), [0x1000, 0]);
}

#[test]
fn go_shows_every_mode() {
    let lab = Lab::new();
    let answers = [("cpu", "sixty"), ("off_cpu", "take_lock"), ("wall", "take_lock"), ("syscall", "clock_nanosleep")];
    for (mode, (kind, function)) in MODES.iter().zip(answers) {
        let top = lab.run(&["go", "tool", "pprof", "-top", "-unit=us", "-symbolize=none", &saved(mode)]);
        has(&top, &[&format!("Type: {kind}"), function]);
        assert!(!top.contains("#bprof"), "{top}");
        let total = top.split("Total samples = ").nth(1).unwrap().split("us").next().unwrap();
        assert_eq!(total.parse::<f64>().unwrap().round() as u64, lab.record(&["report", &saved(mode)]).folded.total());
    }
    has(
        &lab.run(&["go", "tool", "pprof", "-tags", "-symbolize=none", &saved("wall")]),
        &["reason:", "woken_by:", "holder"],
    );
}

#[test]
fn a_profile_that_go_rewrote_keeps_its_stacks() {
    let lab = Lab::new();
    let wall = saved("wall");
    lab.run(&["go", "tool", "pprof", "-proto", "-symbolize=none", "-output=twice.pb.gz", &wall, &wall]);
    let [once, twice] =
        [&*wall, "twice.pb.gz"].map(|file| lab.record(&["report", file]).folded.under(&["main", "take_lock"]));
    assert!(once > 0 && twice.abs_diff(2 * once) < 20, "{once} and {twice}");
}

#[test]
fn gos_own_profiles_are_read() {
    let lab = Lab::new();
    lab.run(&["go", "run", &format!("{PROGRAMS}/own_profiles.go")]);
    let cpu = lab.record(&["report", "cpu.pprof"]);
    assert_eq!(cpu.json["unit"], "us");
    most("time in spin", cpu.folded.under(&[r"main\.main", r"main\.spin"]), cpu.folded.total(), 0.8);
    let heap = lab.record(&["report", "heap.pprof", "--sample-type", "alloc_space"]);
    assert_eq!(heap.json["unit"], "bytes of alloc_space");
    // Go's runtime may allocate a little for itself on the way.
    near("hoarded", heap.folded.under(&[r"main\.hoard"]), 8 << 20, 0.001);
    has(&lab.refusal("$0 report heap.pprof --sample-type cpu", 1), &["no sample type cpu", "inuse_space"]);
}

#[test]
fn folded_files_as_people_save_them_read_like_clean_ones() {
    let clean = "app;main;a b 30\napp;main;c_[i];d_[k] 75\n";
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(refolded(utf16), clean);
    for variant in [
        clean.into(),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace('\n', "  \n\n# run 2\n#more\n\u{feff}"),
        clean.replace(" 30", "\t30").replace(" 75\n", "   7.5e1"),
        "app;main;c_[i];d_[k] 70.5\napp;main;a b 30.0\napp;main;c_[i];d_[k] 4.5\n".into(),
    ] {
        assert_eq!(refolded(&variant), clean, "{variant:?}");
    }
}

#[test]
fn small_fractions_survive_and_units_are_applied() {
    let profile = folded::read(b"a;b 0.003\na;c 0.001\n", None, "samples").unwrap();
    assert_eq!(profile.unit, Unit::Count("millionths of samples".into()));
    assert_eq!(folded_text(&profile, ViewOptions::default()), "a;b 3000\na;c 1000\n");
    assert_eq!(folded_text(&folded::read(b"a;b 1.5", None, "ms").unwrap(), ViewOptions::default()), "a;b 1500\n");
}

#[test]
fn a_malformed_line_is_named() {
    let lab = Lab::new();
    for line in ["a;b", "a;b -3", "a;b 1,5", "a;b NaN", "a;b inf", "; 3", "a;b 9999999999999999999"] {
        lab.put("in.folded", format!("a;b 1\r\n\r\n{line}\r\n"));
        has(&lab.refusal("$0 report in.folded", 1), &["in.folded", "line 3"]);
    }
    lab.put("in.folded", "a;b 2\n");
    assert_eq!(lab.script("gzip <in.folded | $0 report --format folded"), "a;b 2\n");
    lab.put("in.folded", "");
    has(&lab.run(&[BPROF, "report", "in.folded"]), &["no samples"]);
}
