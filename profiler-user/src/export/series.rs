//! A window as backends store it: for each set of labels and each type of profile, stacks of names with their weights.
//! The limits are Pyroscope's defaults, which are the tightest.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::profile::analysis::{Analysis, ViewOptions};
use crate::profile::{Labels, Profile, State};

const MOST_STACKS: usize = 16_000;
const MOST_FRAMES: usize = 1000;
/// Of a request, unpacked. Pyroscope takes a burst of 2 MB.
const MOST_BYTES: usize = 1 << 20;
/// The most that each takes in either protocol, apart from text.
const SERIES_BYTES: usize = 256;
const STACK_BYTES: usize = 32;
const FRAME_BYTES: usize = 3;
const NAME_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Cpu,
    OffCpu,
    Wall,
}

pub struct Export<'a> {
    pub window: &'a Profile,
    /// What a frame's number stands for: a function or a mark, and its module.
    pub names: Vec<(&'a str, &'a str)>,
    series: Vec<Series<'a>>,
}

pub struct Series<'a> {
    pub labels: &'a Labels,
    pub kind: Kind,
    pub stacks: Vec<Stack>,
    bytes: usize,
}

#[derive(Default)]
pub struct Stack {
    /// Innermost first.
    pub frames: Vec<u32>,
    pub weight: u64,
    pub count: u64,
}

impl<'a> Export<'a> {
    /// A wait is followed by its causes. Waiting for work is left out, unless the analysis keeps it.
    pub fn new(analysis: &'a Analysis) -> Self {
        let (window, frames) = (analysis.profile, &analysis.frames);
        let mut names = Vec::from_iter(frames.all().iter().map(|frame| (&*frame.name, &*frame.module)));
        let [cut, others] = [0, 1].map(|mark| names.len() as u32 + mark);
        names.extend([("[frames left out]", ""), ("[smaller stacks]", "")]);

        let (mut all, mut path) = (BTreeMap::<_, FxHashMap<Vec<u32>, (u64, u64)>>::new(), Vec::new());
        for sample in analysis.compared().into_iter().filter(|sample| sample.weight > 0) {
            path.clear();
            frames.path(
                window,
                sample,
                ViewOptions { causes: true, reverse: true, ..ViewOptions::default() },
                &mut path,
            );
            let mut stack = Vec::from_iter(path.iter().map(|frame| frames.function(*frame).0));
            if stack.len() > MOST_FRAMES {
                stack.splice(MOST_FRAMES / 2 - 1..stack.len() - MOST_FRAMES / 2, [cut]);
            }
            let own = if sample.state == State::Running { Kind::Cpu } else { Kind::OffCpu };
            for kind in [own].into_iter().chain(window.has_waits().then_some(Kind::Wall)) {
                let sum = all.entry((window[sample.identity].labels, kind)).or_insert_with(FxHashMap::default);
                let sum = sum.entry(stack.clone()).or_default();
                *sum = (sum.0 + sample.weight, sum.1 + sample.count);
            }
        }
        let series = all.into_iter().map(|((labels, kind), stacks)| {
            let stacks = stacks.into_iter().map(|(frames, (weight, count))| Stack { frames, weight, count });
            let mut series = Series { labels: window.labels_by(labels), kind, stacks: stacks.collect(), bytes: 0 };
            series.fit(&names, others);
            series
        });
        Self { window, series: series.collect(), names }
    }

    /// The series of each request.
    pub fn batches(&self) -> impl Iterator<Item = &[Series<'a>]> {
        let mut rest = &self.series[..];
        std::iter::from_fn(move || {
            let sizes = rest
                .iter()
                .scan(0, |bytes, series| Some(std::mem::replace(bytes, *bytes + series.bytes) + series.bytes));
            rest.split_off(..sizes.take_while(|bytes| *bytes <= MOST_BYTES).count().max(1))
        })
    }
}

impl Series<'_> {
    /// Merges the smallest stacks into one, with that frame. A series is not split, as Pyroscope would take two profiles
    /// with the same labels and time for copies of one.
    fn fit(&mut self, names: &[(&str, &str)], others: u32) {
        self.stacks.sort_unstable_by(|one, other| {
            (Reverse(one.weight), &one.frames).cmp(&(Reverse(other.weight), &other.frames))
        });
        let labels: usize = self.labels.iter().map(|(key, value)| key.len() + value.len() + 16).sum();
        self.bytes = SERIES_BYTES + STACK_BYTES + NAME_BYTES + labels;
        let (mut named, mut kept) = (FxHashSet::default(), 0);
        for Stack { frames, .. } in self.stacks.iter().take(MOST_STACKS - 1) {
            let new = frames.iter().filter(|frame| named.insert(**frame)).map(|frame| names[*frame as usize]);
            let text: usize = new.map(|(name, module)| NAME_BYTES + name.len() + module.len()).sum();
            let bytes = self.bytes + STACK_BYTES + FRAME_BYTES * frames.len() + text;
            if bytes > MOST_BYTES {
                break;
            }
            (self.bytes, kept) = (bytes, kept + 1);
        }
        let merge =
            |sum: Stack, it: Stack| Stack { weight: sum.weight + it.weight, count: sum.count + it.count, ..sum };
        let rest = self.stacks.drain(kept..).reduce(merge);
        self.stacks.extend(rest.map(|rest| Stack { frames: vec![others], ..rest }));
    }
}
