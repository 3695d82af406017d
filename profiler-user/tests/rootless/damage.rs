//! A damaged or hostile file is refused, or shown: it never makes a view panic, and never takes the memory.

use std::fs;
use std::time::Duration;

use bprof::formats::{firefox, folded, limits, pprof};
use bprof::profile::Profile;
use bprof::profile::analysis::{Analysis, Filter};
use bprof::views::diff::Diff;
use bprof::views::{flame, html, page, summary};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::made::*;
use crate::support::{Lab, has, saved};

fn show_every_way(profile: &Profile) {
    let analysis = Analysis::new(profile, false);
    let options = summary::Options { histogram: true, whole: true, ..Default::default() };
    let text = page::render(&summary::summary(&analysis, &options), 80, false);
    let svg = written(|out| flame::write(&analysis, EVERYTHING, out));
    let diff = written(|out| Diff::new(&analysis, &analysis, None).unwrap().write_svg(EVERYTHING, out));
    written(|out| html::write(&analysis, EVERYTHING, out));
    written(|out| pprof::write(profile, out));
    json_value(profile);
    assert_eq!(firefox::write(&analysis, &mut Vec::new()).is_ok(), profile.has_time_axis());
    for output in [text, folded_text(profile, EVERYTHING), String::from_utf8([svg, diff].concat()).unwrap()] {
        assert!(!output.contains(|c: char| c.is_control() && c != '\n' || c >= '\u{f0000}'), "{output}");
    }
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn changed_bytes_are_refused_or_shown(
        mode in 0..MODES.len() + 2,
        changes in proptest::collection::vec((any::<Index>(), prop_oneof![any::<u8>(), 0..8u8, b'0'..=b'9']), 1..3),
    ) {
        let mut bytes = limits::unpack(fs::read(saved(MODES.get(mode).unwrap_or(&"version-6"))).unwrap()).unwrap();
        for (place, byte) in changes {
            *place.get_mut(&mut bytes) = byte;
        }
        if let Ok(profile) = pprof::read(&bytes, None, None) {
            show_every_way(&profile);
            let (time, min) = (Some(profile.duration_ns / 3..profile.duration_ns / 2), Some(Duration::from_millis(1)));
            let filter = Filter { time: time.filter(|_| profile.has_time_axis()), min, ..Filter::default() };
            json_value(&filter.apply(&profile, EVERYTHING).profile);
        }
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_text_is_refused_or_shown(text in "(([ab #;\\\\\t\u{1b}é\u{f0002}]|_\\[[ik]\\]|\\[lost\\]){1,9} [0-9]{1,19}(\\.5)?\n){0,6}") {
        if let Ok(profile) = folded::read(text.as_bytes(), None, "samples") {
            show_every_way(&profile);
        }
    }

    #[test]
    fn any_profile_is_shown(profile in any_profile()) {
        show_every_way(&profile);
    }
}

#[test]
fn files_past_a_limit_are_refused_within_little_memory() {
    let lab = Lab::new();
    let whole = fs::read(saved("wall")).unwrap();
    let plain = limits::unpack(whole.clone()).unwrap();
    let version = plain.windows(8).position(|window| window == b"#bprof 1").unwrap() + 7;
    lab.put("cut.pb.gz", &whole[..whole.len() / 2]);
    lab.put("cut.pb", &plain[..plain.len() - 10]);
    lab.put("newer.pb", [&plain[..version], b"9", &plain[version + 1..]].concat());
    lab.put("crowd.pb", [0x12, 0].repeat(limits::SAMPLES + 1));
    lab.put("deep.folded", "f;".repeat(limits::STACK_FRAMES + 2) + "g 1");
    lab.script("head -c 400M /dev/zero | gzip -9 >bomb.pb.gz; truncate -s 3G huge.folded");
    lab.put("towers", (0..100).map(|tower| format!("p;x{tower};{}b 1\n", "a;".repeat(99_000))).collect::<String>());
    lab.script("gzip -9 towers; printf 'a;b 10 20\\na;c 3 4\\n' >two.folded; echo 'a;b 1 000' >grouped.folded");
    for (file, cause) in [
        ("towers.gz", "distinct frames for its size"),
        ("two.folded", "bprof diff"),
        ("grouped.folded", "line 1"),
        ("cut.pb.gz", "cut short"),
        ("cut.pb", "cut short"),
        ("newer.pb", "newer bprof"),
        ("crowd.pb", "more than 10000000 samples"),
        ("deep.folded", "more than 100000 frames"),
        ("bomb.pb.gz", "unpacks to more than"),
        ("huge.folded", "larger than 2 GiB"),
    ] {
        has(&lab.refusal(&format!("ulimit -d 100000; $0 report {file}"), 1), &[file, cause]);
    }
}

#[test]
fn the_deepest_stack_is_shown_without_recursion() {
    let profile = folded::read(("f;".repeat(limits::STACK_FRAMES) + "g 1").as_bytes(), None, "samples").unwrap();
    show_every_way(&profile);
}
