//! Puts a runtime's frames in their places among the native ones. Both lists are innermost first.

use crate::events::RuntimeFrame;
use crate::profile::Truncation;

/// No native frame is larger. Two that lie further apart are on different stacks.
const MAX_FRAME_BYTES: u32 = 16 << 20;

/// What a native frame has to do with the runtime.
#[derive(Clone, Copy, PartialEq)]
pub enum Host {
    Other,
    /// It runs the runtime's frames.
    Interpreter,
    /// It may have begun a coroutine with a stack of its own. Beyond that lies whatever the thread last had there.
    Switcher,
}

pub struct Native<'a> {
    pub hosts: &'a [Host],
    /// The low half of each one's stack pointer.
    pub pointers: &'a [u32],
    pub truncation: Option<Truncation>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    /// These two have an index into their list.
    Native(usize),
    Runtime(usize),
    Gap,
}

/// `ending` says why the runtime's frames do not reach the outermost. Without `has_markers`, each has a host to itself.
pub fn interleave(
    native: &Native,
    frames: &[RuntimeFrame],
    ending: Option<Truncation>,
    has_markers: bool,
) -> (Vec<Place>, Option<Truncation>) {
    let hosts =
        if has_markers { by_markers(native, frames) } else { by_counting(native, frames.len(), ending.is_none()) };
    let (mut places, mut next) = (Vec::new(), 0);
    for (index, host) in hosts.iter().enumerate() {
        places.extend((next..*host).map(Place::Native).chain([Place::Runtime(index)]));
        next = *host;
    }
    let (end, truncation) = if hosts.len() < frames.len() {
        places.extend((next..native.hosts.len()).map(Place::Native).chain([Place::Gap]));
        places.extend((hosts.len()..frames.len()).map(Place::Runtime));
        (next, ending)
    } else if ending.is_some() && !frames.is_empty() {
        (next + 1, ending)
    } else if let Some(switcher) = native.switcher_from(next).filter(|_| !frames.is_empty()) {
        (switcher + 1, None)
    } else {
        // As when one interpreter of a process has called another.
        let lacks_outer = !frames.is_empty() && native.hosts[next + 1..].contains(&Host::Interpreter);
        (native.hosts.len(), native.truncation.or(ending).or(lacks_outer.then_some(Truncation::RuntimeUnreadable)))
    };
    places.extend((next..end).map(Place::Native));
    (places, truncation)
}

impl Native<'_> {
    fn switcher_from(&self, start: usize) -> Option<usize> {
        (start..self.hosts.len()).find(|index| self.hosts[*index] == Host::Switcher)
    }

    fn holds(&self, index: usize, marker: u32) -> bool {
        let Some(&[start, end]) = self.pointers.get(index..index + 2) else { return false };
        marker.wrapping_sub(start) < end.wrapping_sub(start) && end.wrapping_sub(start) < MAX_FRAME_BYTES
    }
}

/// The host of each frame, as far as those are among the native frames.
fn by_markers(native: &Native, frames: &[RuntimeFrame]) -> Vec<usize> {
    let mut hosts = Vec::new();
    for run in frames.split_inclusive(|frame| frame.marker.is_some()) {
        let mut outwards = hosts.last().map_or(0, |last| last + 1)..native.hosts.len();
        let host = match run[run.len() - 1].marker {
            Some(marker) => outwards.find(|index| native.holds(*index, marker)),
            // The end of this run was not reached.
            None => outwards.find(|index| native.hosts[*index] == Host::Interpreter),
        };
        let Some(host) = host else { break };
        hosts.extend(run.iter().map(|_| host));
    }
    hosts
}

fn by_counting(native: &Native, frames: usize, are_all: bool) -> Vec<usize> {
    let mut hosts: Vec<usize> =
        (0..native.hosts.len()).filter(|index| native.hosts[*index] == Host::Interpreter).collect();
    let switcher = hosts.get(frames.wrapping_sub(1)).and_then(|last| native.switcher_from(*last));
    hosts.retain(|host| switcher.is_none_or(|switcher| *host < switcher));
    // The innermost call may not have linked its frame yet, or may have unlinked it already.
    if are_all && (native.truncation.is_none() || switcher.is_some()) {
        hosts.drain(..hosts.len().saturating_sub(frames).min(1));
    }
    hosts.truncate(frames);
    hosts
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::events::Hash;

    fn frame(marker: Option<u32>) -> RuntimeFrame {
        RuntimeFrame { code: Hash(0), position: 0, marker }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// Each native frame has a size, and a number of frames that it runs.
        #[test]
        fn a_stack_that_is_taken_apart_is_put_together_again(
            stack in prop::collection::vec((2..500u32, 0..3usize), 0..30),
            bottom: u32,
            has_markers: bool,
        ) {
            let (mut hosts, mut pointers, mut frames, mut expected) = (vec![], vec![bottom], vec![], vec![]);
            for (index, (size, runs)) in stack.into_iter().chain([(8, 0)]).enumerate() {
                let runs = if has_markers { runs } else { runs.min(1) };
                for left in (0..runs).rev() {
                    expected.push(Place::Runtime(frames.len()));
                    frames.push(frame((has_markers && left == 0).then(|| pointers[index].wrapping_add(size / 2))));
                }
                expected.push(Place::Native(index));
                hosts.push(if runs > 0 { Host::Interpreter } else { Host::Other });
                pointers.push(pointers[index].wrapping_add(size));
            }
            let native = Native { hosts: &hosts, pointers: &pointers[..hosts.len()], truncation: None };
            prop_assert_eq!(interleave(&native, &frames, None, has_markers), (expected, None));
        }
    }

    #[test]
    fn what_is_missing_is_marked_where_it_is_missing() {
        use Place::{Gap, Native as N, Runtime as R};
        let (hosts, pointers) = ([Host::Other, Host::Interpreter, Host::Other], [100, 200, 300]);
        let cut = Native { hosts: &hosts, pointers: &pointers, truncation: Some(Truncation::NoRule) };
        let frames = [frame(Some(250)), frame(Some(900))];
        assert_eq!(interleave(&cut, &frames, None, true), (vec![N(0), R(0), N(1), N(2), Gap, R(1)], None));
        let (whole, too_deep) = (Native { truncation: None, ..cut }, Some(Truncation::TooDeep));
        assert_eq!(interleave(&whole, &[frame(None)], too_deep, true), (vec![N(0), R(0), N(1)], too_deep));
    }

    #[test]
    fn a_call_of_the_interpreter_beyond_the_last_frame_means_that_some_are_missing() {
        let hosts = [Host::Interpreter, Host::Interpreter, Host::Other];
        let native = Native { hosts: &hosts, pointers: &[100, 200, 300], truncation: None };
        assert_eq!(interleave(&native, &[frame(Some(150))], None, true).1, Some(Truncation::RuntimeUnreadable));
    }

    #[test]
    fn counting_passes_over_a_call_that_has_no_frame_and_stops_at_a_coroutine() {
        use Host::{Interpreter, Switcher};
        use Place::{Native as N, Runtime as R};
        let hosts = [Interpreter, Interpreter, Switcher, Interpreter];
        let native = Native { hosts: &hosts, pointers: &[], truncation: Some(Truncation::WrongRule) };
        assert_eq!(interleave(&native, &[frame(None)], None, false), (vec![N(0), R(0), N(1), N(2)], None));
    }
}
