//! All that a runtime has said about its code, and when. An address may have held several functions in turn.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::demangle::Name;
use crate::units::Nanos;

/// A runtime may list one address any number of times, and each lookup there goes through all of them.
const MAX_NEARBY: usize = 10_000;

#[derive(Clone)]
pub(super) struct Entry {
    pub addresses: Range<u64>,
    pub name: Arc<str>,
    /// The code came to be there at some time between these two.
    pub appeared: [Nanos; 2],
    /// False if it may be listed long after it came, as in a map that is written at the end.
    pub is_dated: bool,
    /// Ascending: an offset into the code, and the file and the line from there on.
    pub lines: Arc<[(u64, Arc<str>, u32)]>,
}

/// Why no entry names an address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Unnamed {
    Unlisted,
    /// It held different functions, and the time does not tell which.
    Ambiguous,
}

#[derive(Default)]
pub(super) struct Listing {
    /// By the bits of their size, their start and their number, so that a lookup need not go far back.
    entries: BTreeMap<(u32, u64, usize), Entry>,
    /// A bit for each of those sizes that occurs.
    sizes: u128,
}

impl Listing {
    pub fn add(&mut self, entry: Entry) {
        let bits = u64::BITS - (entry.addresses.end - entry.addresses.start).leading_zeros();
        self.sizes |= 1 << bits;
        self.entries.insert((bits, entry.addresses.start, self.entries.len()), entry);
    }

    /// In the order in which they were listed. None if there are too many to go through.
    fn at(&self, address: u64) -> Option<Vec<&Entry>> {
        let of_size = |bits: u32| {
            let lowest = 1u64.checked_shl(bits).map_or(0, |size| address.saturating_sub(size));
            self.entries.range((bits, lowest, 0)..=(bits, address, usize::MAX))
        };
        let mut nearby = (1..=u64::BITS).filter(|bits| self.sizes >> bits & 1 != 0).flat_map(of_size);
        let mut entries: Vec<_> =
            nearby.by_ref().take(MAX_NEARBY).filter(|(_, entry)| entry.addresses.contains(&address)).collect();
        entries.sort_by_key(|((.., number), _)| *number);
        nearby.next().is_none().then(|| entries.into_iter().map(|(_, entry)| entry).collect())
    }

    /// The stretch around `time` in which `owner` gives one answer.
    pub fn stretch(&self, address: u64, time: Nanos) -> Range<Nanos> {
        let entries = self.at(address).unwrap_or_default();
        let is_settled = entries.len() < 2 && entries.iter().all(|entry| !entry.is_dated);
        let edges = entries.iter().flat_map(|entry| entry.appeared).filter(|_| !is_settled);
        let start = edges.clone().filter(|edge| *edge <= time).max().unwrap_or_default();
        start..edges.filter(|edge| *edge > time).min().unwrap_or(Nanos::MAX)
    }

    /// The function that was at the address all the time from `first` to `last`. With `has_stayed`, its code is not
    /// known to have been replaced since, so that an entry which came later can mean it too.
    pub fn owner(&self, address: u64, [first, last]: [Nanos; 2], has_stayed: bool) -> Result<&Entry, Unnamed> {
        let entries = self.at(address).ok_or(Unnamed::Ambiguous)?;
        let sure = entries.iter().rposition(|entry| entry.appeared[1] <= first).unwrap_or(0);
        let mut possible: Vec<_> = entries[sure..].iter().filter(|entry| entry.appeared[0] <= last).collect();
        if let (None, Some(next)) = (possible.first(), entries.first().filter(|next| !next.is_dated)) {
            has_stayed.then_some(()).ok_or(Unnamed::Ambiguous)?;
            // Those that were first seen together may all be from the past.
            possible.extend(entries.iter().filter(|entry| entry.appeared[1] == next.appeared[1]));
        }
        let latest = *possible.last().ok_or(Unnamed::Unlisted)?;
        let function = |entry: &Entry| Name::of_jit_entry(&entry.name).short;
        let agrees = |entry: &&&Entry| entry.name == latest.name || function(entry) == function(latest);
        possible.iter().all(agrees).then_some(*latest).ok_or(Unnamed::Ambiguous)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// One function comes at each tenth moment. Its time is known only to within `blur`.
        #[test]
        fn a_name_is_the_true_one_or_none(code in prop::collection::vec((0..40u64, 1..40u64), 1..12), blur in 0..15u64) {
            let mut listing = Listing::default();
            for (time, (start, size)) in (20..).step_by(10).zip(&code) {
                let (addresses, name) = (*start..start + size, format!("f{time}").into());
                let appeared = [Nanos(time - blur), Nanos(time + blur)];
                listing.add(Entry { addresses, name, appeared, is_dated: true, lines: Arc::default() });
            }
            for (address, now) in (0..80).flat_map(|address| (0..170).step_by(3).map(move |now| (address, now))) {
                let came = (20..=now).step_by(10).zip(&code).filter(|(_, (start, size))| (*start..start + size).contains(&address));
                let Some(truth) = came.last().map(|(time, _)| format!("f{time}")) else { continue };
                let stretch = listing.stretch(address, Nanos(now));
                match listing.owner(address, [stretch.start, stretch.end - Nanos(1)], true) {
                    Ok(entry) => prop_assert_eq!(&*entry.name, truth),
                    Err(why) => prop_assert!(why == Unnamed::Ambiguous && blur > 0 && now < 150),
                }
            }
        }
    }
}
