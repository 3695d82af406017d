//! Puts records from several CPUs' buffers in the order of time. A round is one pass over all the buffers: once it
//! has ended, nothing can come any more that is older than the newest record of the round before.

use std::borrow::Cow;

use crate::units::Nanos;

/// Past this, the older half goes out without waiting for the round's end.
const MAX_HELD_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct Order<'a> {
    held: Vec<(Nanos, Cow<'a, [u8]>)>,
    held_bytes: usize,
    newest: Nanos,
    newest_of_last_round: Nanos,
}

impl<'a> Order<'a> {
    pub fn add(&mut self, time: Nanos, record: Cow<'a, [u8]>) {
        self.newest = self.newest.max(time);
        self.held_bytes += cost(&record);
        self.held.push((time, record));
    }

    pub fn end_round(&mut self) -> Vec<(Nanos, Cow<'a, [u8]>)> {
        let limit = std::mem::replace(&mut self.newest_of_last_round, self.newest);
        self.release(|held| held.partition_point(|(time, _)| *time <= limit))
    }

    pub fn overflow(&mut self) -> Vec<(Nanos, Cow<'a, [u8]>)> {
        if self.held_bytes > MAX_HELD_BYTES { self.release(|held| held.len().div_ceil(2)) } else { Vec::new() }
    }

    pub fn rest(&mut self) -> Vec<(Nanos, Cow<'a, [u8]>)> {
        self.release(<[_]>::len)
    }

    fn release(&mut self, how_many: impl Fn(&[(Nanos, Cow<'a, [u8]>)]) -> usize) -> Vec<(Nanos, Cow<'a, [u8]>)> {
        self.held.sort_by_key(|(time, _)| *time);
        let released: Vec<_> = self.held.drain(..how_many(&self.held)).collect();
        self.held_bytes -= released.iter().map(|(_, record)| cost(record)).sum::<usize>();
        released
    }
}

fn cost(record: &[u8]) -> usize {
    record.len() + size_of::<(Nanos, Cow<[u8]>)>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_may_come_one_round_late() {
        let mut order = Order::default();
        let mut released = Vec::new();
        for round in [&[10, 30][..], &[20, 50], &[40, 35]] {
            round.iter().for_each(|time| order.add(Nanos(*time), Cow::Borrowed(&[])));
            released.push(order.end_round().iter().map(|(time, _)| time.0).collect::<Vec<_>>());
        }
        assert_eq!(released, [&[][..], &[10, 20, 30], &[35, 40, 50]]);
    }
}
