//! What a sum of profiles says of itself: its target, its runtimes and its notes.

use std::collections::{BTreeMap, BTreeSet};

use crate::profile::{Profile, notes};

#[derive(Default)]
pub struct Heading {
    parts: usize,
    targets: BTreeSet<String>,
    runtimes: BTreeSet<String>,
    /// By their text without its digits: the latest, in how many parts, and whether the digits differed.
    notes: BTreeMap<String, (String, usize, bool)>,
    counts: BTreeMap<String, u64>,
}

impl Heading {
    pub fn is_empty(&self) -> bool {
        self.parts == 0
    }

    pub fn add(&mut self, part: &Profile) {
        self.parts += 1;
        self.targets.insert(part.target.clone());
        self.runtimes.extend(part.runtimes.iter().cloned());
        for note in &part.notes {
            if let Some((count, what)) = notes::counted(note) {
                let sum = self.counts.entry(what.into()).or_default();
                *sum = sum.saturating_add(count);
                continue;
            }
            let (latest, parts, varies) = self.notes.entry(notes::kind(note)).or_insert((note.clone(), 0, false));
            (*varies, *parts) = (*varies || latest != note, *parts + 1);
            latest.clone_from(note);
        }
    }

    pub fn finish(self, sum: &mut Profile) {
        // A window counts the children that it had.
        let parent = |target: &String| match target.rsplit_once(" and ") {
            Some((parent, rest)) if rest.ends_with(" child") || rest.ends_with(" children") => parent.to_owned(),
            _ => target.clone(),
        };
        let parents = BTreeSet::from_iter(self.targets.iter().map(parent));
        let first = parents.first().cloned().unwrap_or_default();
        sum.target = match (self.targets.len(), parents.len()) {
            (..=1, _) => self.targets.into_iter().collect(),
            (_, 1) => format!("{first} and its children"),
            (_, count) => format!("{first} and {} more", count - 1),
        };
        sum.runtimes = self.runtimes.into_iter().collect();
        let all = self.parts;
        let note = |(note, parts, varies): (String, usize, bool)| match varies {
            true => format!("In {parts} of {all} profiles; in the last of those: {note}"),
            false if parts < all => format!("In {parts} of {all} profiles: {note}"),
            false => note,
        };
        sum.notes.extend(self.notes.into_values().map(note));
        sum.notes.extend(self.counts.into_iter().map(|(what, count)| format!("{count} {what}")));
    }
}
