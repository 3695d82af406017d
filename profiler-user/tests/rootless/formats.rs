//! Saving loses nothing, and other tools' files and ours are read alike.

use std::collections::BTreeMap;
use std::fs;

use bprof::formats::{folded, limits, pprof};
use bprof::profile::analysis::{Analysis, ViewOptions};
use bprof::profile::{Mode, Profile, State, Unit};
use proptest::prelude::*;

use crate::made::*;
use crate::support::{BPROF, Lab, PROGRAMS, has, most, near, saved};

pub fn load(bytes: Vec<u8>) -> Profile {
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
    fn a_tree_has_the_path_of_each_sample_and_no_other(profile in any_profile()) {
        let analysis = Analysis::new(&profile, true);
        for view in [ViewOptions::default(), EVERYTHING] {
            let (tree, mut paths) = (analysis.tree(&analysis.all(), view), BTreeMap::<_, u64>::new());
            for sample in &profile.samples {
                let mut path = Vec::new();
                analysis.frames.path(&profile, sample, view, &mut path);
                (0..=path.len()).for_each(|depth| *paths.entry(path[..depth].to_vec()).or_default() += sample.weight);
            }
            prop_assert_eq!(tree.nodes().len(), paths.len().max(1));
            for (path, weight) in paths {
                prop_assert_eq!(tree.find(&path).map(|node| tree[node].total), Some(weight));
            }
        }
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
    assert_eq!(load(fs::read(lab.path("cpu.pprof")).unwrap()).period, 10_000_000, "Go samples at 100 Hz");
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

#[test]
fn the_folded_stacks_of_py_spy_and_async_profiler_are_read() {
    assert_eq!(refolded("<module> (p.py:7);a (p.py:4) 161\n 2\n"), "<module> (p.py:7);a (p.py:4) 161\n[no stack] 2\n");
    assert_eq!(
        refolded("process 7:\"python -c x = 1\nprint(x)\";f (a.py:1) 3\n"),
        "process 7:\"python -c x = 1\\nprint(x)\";f (a.py:1) 3\n"
    );

    let java =
        "Thread.run_[0];Cart.sum_[1] 1\nThread.run_[j];Cart.sum_[0] 2\nThread.run_[j];Cart.sum_[i];vfs_read_[k] 4\n";
    assert_eq!(refolded(java), "Thread.run_[j];Cart.sum_[j] 3\nThread.run_[j];Cart.sum_[i];vfs_read_[k] 4\n");
    let summary = json_value(&folded::read(java.as_bytes(), None, "samples").unwrap());
    let total =
        |name| summary["functions"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()["total"].clone();
    assert_eq!([total("Thread.run"), total("Cart.sum")], [7, 7]);
}

#[test]
fn script_has_its_modules_split_off_its_names_demangled_and_its_losses_shown() {
    let lab = Lab::new();
    lab.put(
        "script",
        "app 10 5.1: PERF_RECORD_LOST lost 3\n\
         app 10 5.2: 10 cycles:\n\
         \t1f bpf_prog_00_filter+0x1f (bpf_prog_00_filter)\n\
         \t20 _ZN3BoxIiE3getEv+0x2 (build/app+0x20)\n\
         \t30 _$LT$demo..A$u20$as$u20$demo..T$GT$::go::h0123456789abcdef (./app)\n\
         \t40 _RNvCs1234_4demo4work+0x1 (/opt/app)\n\n",
    );
    let expected = "[unknown];[lost] 30\napp;demo::work;<demo::A as demo::T>::go;Box::get;bpf_prog_00_filter_[k] 10\n";
    assert_eq!(lab.script("$0 report script --format folded"), expected);
}

#[test]
fn a_format_that_is_only_known_is_refused_by_its_name() {
    let lab = Lab::new();
    let gperftools: Vec<u8> =
        [0u64, 3, 0, 10_000, 0, 5, 1, 0x40_1000, 0, 1, 0].iter().flat_map(|word| word.to_le_bytes()).collect();
    let files: [(&[u8], &str); 5] = [
        (
            b"\xef\xbb\xbf{\"$schema\": \"https://www.speedscope.app/file-format-schema.json\",\r\n\"profiles\": []}",
            "speedscope",
        ),
        (&gperftools, "gperftools"),
        (b"FLR\0\0\x02\0\x01", "Java Flight Recorder"),
        (b"Attaching 1 probe...\n\n@[\n    main+4\n]: 12\n", "bpftrace"),
        (b"{\"nodes\":[{\"id\":1,\"callFrame\":{}}]}", ".cpuprofile"),
    ];
    for (contents, name) in files {
        lab.put("file", contents);
        has(&lab.refusal("$0 report file", 1), &[name]);
    }
}

#[test]
fn go_keeps_the_methods_of_two_types_apart() {
    let (lab, mut made) = (Lab::new(), Made::new(Mode::OnCpu));
    let thread = made.thread("a");
    made.add(thread, "main A", State::Running, MS);
    made.add(thread, "main B", State::Running, MS);
    for function in made.0.functions.iter_mut().filter(|function| function.name != "main") {
        function.name = format!("<{} as Work>::run", function.name);
        function.full_name = function.name.clone();
    }
    lab.put("saved.pb.gz", made.saved());
    has(&lab.run(&["go", "tool", "pprof", "-top", "saved.pb.gz"]), &["<A as Work>::run", "<B as Work>::run"]);
    assert_eq!(load(made.saved()).functions, made.0.functions);
}

#[test]
fn profiles_of_versions_2_to_6_open_whole() {
    for version in ["version-2", "version-3", "version-4", "version-5", "version-6"] {
        let live = fs::read_to_string(saved(version).replace("pb.gz", "folded")).unwrap();
        assert_eq!(folded_text(&load(fs::read(saved(version)).unwrap()), EVERYTHING), live);
    }
    let live: serde_json::Value =
        serde_json::from_slice(&fs::read(saved("version-3").replace("pb.gz", "json")).unwrap()).unwrap();
    let objects_and_lengths = |summary: &serde_json::Value| {
        let mut rows: Vec<_> = summary["waits"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| format!("{} {} {}", it["on"], it["p99_us"], it["max_us"]))
            .collect();
        rows.sort();
        rows
    };
    assert_eq!(
        objects_and_lengths(&json_value(&load(fs::read(saved("version-3")).unwrap()))),
        objects_and_lengths(&live)
    );
}

#[test]
fn script_is_read_with_odd_names_relative_modules_and_a_tracepoint_s_text() {
    let lab = Lab::new();
    let cases = [
        (
            "#1 worker    10 12345.000001: cycles:\n\t  10 work (./app)\n\t  20 main (./app)\n\n",
            "#1 worker;main;work 1\n",
        ),
        ("tmux: server    10          7 cycles:\n\t  10 work (/app)\n\n", "tmux: server;work 7\n"),
        (
            "           sleep prev_comm=sleep ==> next_prio=120 ffffffff823e9b3e __schedule\n",
            "sleep;__schedule_[k] 1\n",
        ),
        (
            "              sh    10 12345.000001: sched:sched_switch: prev_pid=10 ffffffff823e9b3e __schedule\n",
            "sh;__schedule_[k] 1\n",
        ),
    ];
    for (script, expected) in cases {
        lab.put("script", script);
        assert_eq!(lab.script("$0 report script --format folded"), expected);
    }
    let line = "             app    10 12345.000001: cycles:      55d000001139 work (/app)\n";
    lab.put("script", format!("{line}{}", &line[..line.len() - 10]));
    has(&lab.refusal("$0 report script", 1), &["cut short"]);
}
