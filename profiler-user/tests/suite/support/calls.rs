//! Checks that hold for any language whose fixture has the scenarios `churn` and `generated`.

use std::collections::BTreeMap;

use super::{INCOMPLETE, Recording, most, near};

impl Recording {
    #[track_caller]
    pub fn check_java_calls(&self, what: &str) {
        let possible = [
            "churn survey",
            "survey measure",
            "measure Square.area",
            "measure Line.area",
            "measure Dot.area",
            "Square.area times",
            "Line.area copy",
            "Dot.area fail",
        ];
        let own = |frame: &str| Some(frame.strip_prefix("Orders")?.get(1..)?.split('_').next()?.into());
        self.check_calls(what, own, &possible);
    }

    #[track_caller]
    pub fn check_node_calls(&self, what: &str) {
        let possible = [
            "churn survey",
            "survey measure",
            "measure square",
            "measure label",
            "measure spread",
            "spread square",
            "square times",
        ];
        let own = |frame: &str| Some(frame.split_once(" orders.js:")?.0.into());
        self.check_calls(what, own, &possible);
    }

    /// `own` gives the name of a frame of the fixture. `possible` are all the calls that it makes below `churn`.
    #[track_caller]
    fn check_calls(&self, what: &str, own: impl Fn(&str) -> Option<String>, possible: &[&str]) {
        let mut calls = BTreeMap::<String, u64>::new();
        for (frames, weight) in self.folded.0.iter().filter(|(frames, _)| !frames.iter().any(|it| it == "[incomplete]"))
        {
            // Code that was gone before it could be read has no name, and may have been any of them.
            let has_no_name = |frame: &String| frame == "[unknown]_[j]" || frame == "[jit]_[j]";
            let named = frames.rsplit(has_no_name).next().unwrap_or_default();
            let own: Vec<String> = named.iter().filter_map(|frame| own(frame)).collect();
            let has_own_callee =
                |pair: &&[String]| possible.iter().any(|call| call.ends_with(&format!(" {}", pair[1])));
            own.windows(2).filter(has_own_callee).for_each(|pair| *calls.entry(pair.join(" ")).or_default() += weight);
        }
        let all = self.folded.total();
        let impossible: u64 = calls.iter().filter(|(call, _)| !possible.contains(&call.as_str())).map(|it| it.1).sum();
        most(&format!("{what}: {calls:?}"), all - impossible, all, 0.997);
        // Under emulation, most of the time goes to the runtime's start.
        most(&format!("{what}: {calls:?}: {}", self.screen()), calls.get(possible[0]).copied().unwrap_or(0), all, 0.05);
        most(&format!("{what}: {}", self.screen()), all - self.folded.under(&[INCOMPLETE]), all, 0.98);
    }

    /// The program has printed the name of each function that it made, and its milliseconds on a CPU and in all.
    #[track_caller]
    pub fn check_generated(&self, what: &str) {
        let screen = self.screen();
        let printed: Vec<_> =
            screen.lines().filter(|it| it.starts_with("Made")).filter_map(|it| it.split_once(' ')).collect();
        assert_eq!(printed.len(), 20, "{what}: {screen}");
        let (mut named, mut all) = (0, 0);
        for (name, millis) in printed {
            let (on_cpu, in_all) = millis.split_once(' ').unwrap();
            let [want, elapsed] = [on_cpu, in_all].map(|it| 1000 * it.parse::<u64>().unwrap());
            let got = self.folded.under(&[&format!(".*{name}.*")]);
            // The function before it at the same address would have twice its time. Stolen time is sampled too.
            assert!(got > 0 && got < elapsed + want / 2, "{what}: {name} has {got} of {want}, in {elapsed}");
            (named, all) = (named + got, all + want);
        }
        near(what, named, all, 0.3);
    }
}
