//! The profile, as the report's script reads it; `profile.js` describes the same shape. Each sample is cut into parts,
//! from which the script puts together the picture that the reader picks.

use serde::Serialize;

use super::times::Times;
use crate::profile::analysis::{Analysis, FrameId, FrameKind, TreeBuilder, ViewOptions};
use crate::profile::{Sample, State, Unit};
use crate::views::flame::palette::{Rgb, Tint};
use crate::views::rows::Rows;

#[derive(Serialize)]
pub struct Data<'a> {
    /// None for nanoseconds.
    unit: Option<&'a str>,
    /// Threads, wakers, causes, reverse.
    view: [bool; 4],
    tints: Vec<(&'static str, Rgb)>,
    /// Name, module, whole name, function (or -1), tint when running, tint when waiting, shade.
    frames: Vec<(&'a str, &'a str, &'a str, i64, u8, u8, i8)>,
    /// Two numbers for each: how far back its parent is, and its frame.
    nodes: Vec<u32>,
    /// Ten numbers for each: the nodes of its process, thread, stack, waker and cause; its flags; its weight; its count;
    /// and one more than the function that is its site, and than its row, or 0.
    samples: Vec<u64>,
    rows: Vec<[String; 2]>,
    #[serde(flatten)]
    times: Times<'a>,
}

impl<'a> Data<'a> {
    pub fn new(analysis: &'a Analysis, view: ViewOptions) -> Self {
        let profile = analysis.profile;
        let (sites, rows) = (analysis.sites(&analysis.all()), Rows::new(analysis));
        let (mut parts, mut samples, mut path) = (TreeBuilder::default(), Vec::new(), Vec::new());
        for sample in &profile.samples {
            let mut draw = |wakers, causes| {
                path.clear();
                let view = ViewOptions { threads: true, wakers, causes, ..ViewOptions::default() };
                analysis.frames.path(profile, sample, view, &mut path);
                path.clone()
            };
            let own = draw(false, false);
            let owners = own.iter().take_while(|frame| analysis.frames[**frame].kind == FrameKind::Owner).count();
            let waker = sample.waker.map_or_else(Vec::new, |_| draw(true, false).split_off(own.len()));
            let cause = sample.cause.map_or_else(Vec::new, |_| draw(false, true).split_off(own.len()));
            let pieces = [&own[..owners.min(1)], &own[owners.min(1)..owners], &own[owners..], &waker, &cause];
            samples.extend(pieces.map(|piece| u64::from(parts.add(piece, 0, false))));
            let (site, row) = (sites.of(sample).map(|site| site.0.into()), rows.of(sample).map(|row| row as u64));
            let [site, row] = [site, row].map(|number| number.map_or(0, |number| number + 1));
            samples.extend([flags(analysis, sample), sample.weight, sample.count, site, row]);
        }

        let has_function_roots =
            profile.is_imported() && profile.identities.iter().any(|identity| identity.thread_name.is_empty());
        let frames = (0..).zip(analysis.frames.all()).map(|(id, frame)| {
            let imported_root = has_function_roots && frame.kind == FrameKind::Owner;
            let is_function = frame.kind.is_code() || frame.kind == FrameKind::Truncation || imported_root;
            let function = if is_function { analysis.frames.function(FrameId(id)).0.into() } else { -1 };
            let [running, waiting] = [false, true].map(|waiting| Tint::of(frame.kind, waiting));
            let shade = running.shade(&frame.name);
            (&*frame.name, &*frame.module, &*frame.full_name, function, running as u8, waiting as u8, shade)
        });
        Self {
            unit: match &profile.unit {
                Unit::Nanoseconds => None,
                Unit::Count(name) => Some(name),
            },
            view: [view.threads, view.wakers, view.causes, view.reverse],
            tints: Tint::ALL.iter().map(|tint| (tint.name(), tint.base())).collect(),
            frames: frames.collect(),
            nodes: (0..).zip(parts.finish().nodes()).flat_map(|(id, node)| [id - node.parent, node.frame.0]).collect(),
            samples,
            rows: rows.labels,
            times: Times::new(analysis, &sites),
        }
    }
}

/// The lowest two bits are its state.
fn flags(analysis: &Analysis, sample: &Sample) -> u64 {
    let state = match sample.state {
        State::Running => 0,
        State::Runnable => 1,
        State::Blocked { .. } => 2,
        State::InCall(_) => 3,
    };
    let is_cause_waiting = sample.cause.is_some_and(|cause| cause.state.is_waiting());
    let bits = [analysis.is_set_aside(sample), analysis.is_idle(sample), is_cause_waiting];
    (2..).zip(bits).fold(state, |flags, (shift, bit)| flags | u64::from(bit) << shift)
}
