//! The time axis, which version 6 of the saved profile's comment has added. It is kept as columns of small numbers,
//! which pack best.

use serde::{Deserialize, Serialize};

use super::schema::Saves;
use crate::profile::{self as model, IdentityId, Span, SpanRange, Stall};

const MERGED: u8 = 1;
const SAMPLED: u8 = 2;
const BEGAN_BEFORE: u8 = 4;
const GOES_ON: u8 = 8;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Timeline {
    grain_ns: u64,
    utc_offset_s: i32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    stalls: Option<Vec<(u32, u64, u64)>>,
    #[serde(default)]
    filtered: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    breaks: Vec<(u64, u64)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    openings: Vec<(u64, u64)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    closings: Vec<u64>,
    /// For each sample: how many of the next spans are its own, or -1 if it shares those of the sample before.
    spans: Vec<i64>,
    /// From the start of the sample's span before.
    starts: Vec<u64>,
    lengths: Vec<u64>,
    /// These two are -1 where they equal the length.
    weights: Vec<i64>,
    longest: Vec<i64>,
    counts: Vec<u64>,
    flags: Vec<u8>,
}

impl Saves<(model::Timeline, Vec<SpanRange>)> for Timeline {
    fn save((model, ranges): (model::Timeline, Vec<SpanRange>)) -> Self {
        let stalls = model.stalls.map(|all| all.iter().map(|it| (it.identity.0, it.start_ns, it.end_ns)).collect());
        let model::Timeline { grain_ns, utc_offset_s, is_filtered: filtered, breaks, openings, closings, .. } = model;
        let mut saved =
            Self { grain_ns, utc_offset_s, stalls, filtered, breaks, openings, closings, ..Self::default() };
        for sharing in ranges.chunk_by(|one, next| one == next) {
            let (SpanRange { first, len }, mut start_ns) = (sharing[0], 0);
            saved.spans.push(len.into());
            saved.spans.extend(std::iter::repeat_n(-1, sharing.len() - 1));
            for span in &model.spans[first as usize..][..len as usize] {
                let unless_length = |value: u64| if value == span.length_ns() { -1 } else { value as i64 };
                saved.starts.push(span.start_ns - std::mem::replace(&mut start_ns, span.start_ns));
                saved.lengths.push(span.length_ns());
                saved.weights.push(unless_length(span.weight));
                saved.longest.push(unless_length(span.longest_ns));
                saved.counts.push(span.count);
                let flags = [
                    (span.is_merged, MERGED),
                    (span.is_sampled, SAMPLED),
                    (span.began_before, BEGAN_BEFORE),
                    (span.goes_on, GOES_ON),
                ];
                saved.flags.push(flags.iter().map(|(is_set, flag)| u8::from(*is_set) * flag).sum());
            }
        }
        saved
    }

    /// In a damaged file the ranges may reach beyond the spans.
    fn load(self) -> (model::Timeline, Vec<SpanRange>) {
        let stall = |(identity, start_ns, end_ns)| Stall { identity: IdentityId(identity), start_ns, end_ns };
        let mut model = model::Timeline {
            spans: Vec::new(),
            grain_ns: self.grain_ns,
            utc_offset_s: self.utc_offset_s,
            stalls: self.stalls.clone().map(|all| all.into_iter().map(stall).collect()),
            is_filtered: self.filtered,
            breaks: self.breaks.clone(),
            openings: self.openings.clone(),
            closings: self.closings.clone(),
        };
        let mut range = SpanRange::default();
        let ranges = self.spans.iter().map(|len| {
            if let Ok(len) = u32::try_from(*len) {
                let own =
                    (model.spans.len()..).take(len as usize).scan(0, |start_ns, index| self.span(index, start_ns));
                range = SpanRange { len, ..model.add(own) };
            }
            range
        });
        let ranges = ranges.collect();
        (model, ranges)
    }
}

impl Timeline {
    /// `start_ns` is that of the span before, and becomes this one's.
    fn span(&self, index: usize, start_ns: &mut u64) -> Option<Span> {
        *start_ns = start_ns.checked_add(*self.starts.get(index)?)?;
        let (length, flags) = (*self.lengths.get(index)?, self.flags.get(index)?);
        let or_length = |column: &[i64]| Some(u64::try_from(*column.get(index)?).unwrap_or(length));
        Some(Span {
            start_ns: *start_ns,
            end_ns: start_ns.checked_add(length)?,
            weight: or_length(&self.weights)?,
            count: *self.counts.get(index)?,
            longest_ns: or_length(&self.longest)?,
            is_merged: flags & MERGED != 0,
            is_sampled: flags & SAMPLED != 0,
            began_before: flags & BEGAN_BEFORE != 0,
            goes_on: flags & GOES_ON != 0,
        })
    }
}
