//! Folded stacks, and questions about their weights.

use std::fs;
use std::path::Path;

use regex::Regex;

use super::{CPU_SLACK, most, near};

#[derive(Debug, PartialEq)]
pub struct Folded(pub Vec<(Vec<String>, u64)>);

impl Folded {
    pub fn read(path: &Path) -> Self {
        let parse = |line: &str| {
            let (stack, weight) = line.rsplit_once(' ').unwrap();
            (stack.split(';').map(str::to_owned).collect(), weight.parse().unwrap())
        };
        Self(fs::read_to_string(path).unwrap().lines().map(parse).collect())
    }

    /// The weight of the stacks in which whole frames match these patterns, in this order.
    pub fn under(&self, patterns: &[&str]) -> u64 {
        let patterns: Vec<Regex> =
            patterns.iter().map(|pattern| Regex::new(&format!("^(?:{pattern})$")).unwrap()).collect();
        let matches = |frames: &[String]| {
            let mut rest = frames.iter();
            patterns.iter().all(|pattern| rest.any(|frame| pattern.is_match(frame)))
        };
        self.0.iter().filter(|(frames, _)| matches(frames)).map(|(_, weight)| weight).sum()
    }

    pub fn total(&self) -> u64 {
        self.under(&[])
    }

    /// The deepest stack has so many frames of this function.
    #[track_caller]
    pub fn check_depth(&self, what: &str, function: &str, frames: usize) {
        let depth = |stack: &[String]| stack.iter().filter(|frame| frame.contains(function)).count();
        let deepest = self.0.iter().map(|(stack, _)| stack).max_by_key(|stack| depth(stack)).unwrap();
        let runs: Vec<_> = deepest.chunk_by(|a, b| a == b).map(|run| (&run[0], run.len())).collect();
        assert_eq!(depth(deepest), frames, "{what}: {runs:?}");
    }

    /// The answer for `cpu split`.
    #[track_caller]
    pub fn check_split(&self) {
        let total = self.under(&["stage"]);
        near("CPU time under stage", total, 1_000_000, CPU_SLACK);
        for (name, tenths) in [("sixty", 6), ("thirty", 3), ("ten", 1)] {
            let got = self.under(&["_start", "main", "stage", name]);
            assert!(got.abs_diff(total * tenths / 10) < total / 20, "{name}: {got} of {total}");
        }
    }

    /// The answer for the scenarios of `cpu` that end in `spin`.
    #[track_caller]
    pub fn check_spin(&self, callers: &[&str]) {
        most("time in spin", self.under(&["spin"]), self.total(), 0.9);
        let path = [&["_start", "main"], callers, &["spin"]].concat();
        most("complete stacks", self.under(&path), self.under(&["spin"]), 0.99);
    }
}
