//! Writes each distinct stack once, in the order of the frames' names.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::SUFFIXES;
use crate::formats::exported;
use crate::profile::analysis::{Analysis, CallTree, Frame, FrameId, ViewOptions};

pub fn write(analysis: &Analysis, view: ViewOptions, out: &mut dyn Write) -> io::Result<()> {
    let texts: Vec<_> = analysis.frames.all().iter().map(text).collect();
    // Overloads, and namesakes in two modules, are one frame here.
    let mut first = FxHashMap::default();
    let merged: Vec<_> = texts.iter().zip(0..).map(|(text, id)| *first.entry(text).or_insert(FrameId(id))).collect();
    let tree = CallTree::build(&analysis.all(), |sample, path| {
        analysis.frames.path(analysis.profile, sample, view, path);
        path.iter_mut().for_each(|frame| *frame = merged[frame.0 as usize]);
    });

    let (mut line, mut ends) = (String::new(), vec![0]);
    // The running sum is rounded and not each value, so that many short stacks still add up.
    let (mut sum, mut written) = (0, 0);
    for (node, depth) in tree.walk().skip(1) {
        ends.truncate(depth);
        line.truncate(ends[depth - 1]);
        if depth > 1 {
            line.push(';');
        }
        line.push_str(&texts[tree[node].frame.0 as usize]);
        ends.push(line.len());
        sum += tree.own(node);
        let value = exported(sum, &analysis.profile.unit) - written;
        if value > 0 {
            // A process named "# x" must not turn its lines into comments.
            writeln!(out, "{}{line} {value}", if line.starts_with("# ") { "\\" } else { "" })?;
            written += value;
        }
    }
    Ok(())
}

fn text(frame: &Frame) -> String {
    let suffix = SUFFIXES.iter().find(|(kind, _)| *kind == frame.kind).map_or("", |(_, suffix)| suffix);
    frame.name.replace(';', ":") + suffix
}
