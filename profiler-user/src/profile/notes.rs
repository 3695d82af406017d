//! The sentences that a profile has for its reader.

/// Adds a sentence once. Two that differ only in the count that they begin with become one, with the sum.
pub fn add(notes: &mut Vec<String>, note: &str) {
    for known in notes.iter_mut() {
        if let Some(((before, what), (more, _))) = counted(known).zip(counted(note)).filter(|(one, two)| one.1 == two.1)
        {
            *known = format!("{} {what}", before.saturating_add(more));
            return;
        } else if known == note {
            return;
        }
    }
    notes.push(note.into());
}

/// Equal for sentences that differ only in their figures.
pub fn kind(note: &str) -> String {
    note.replace(|letter: char| letter.is_ascii_digit(), "")
}

pub(super) fn counted(note: &str) -> Option<(u64, &str)> {
    let (count, what) = note.split_once(' ')?;
    Some((count.parse().ok()?, what))
}
