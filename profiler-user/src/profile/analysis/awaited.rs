//! What a set of waits or calls was for, who ended them, and how long each took.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Analysis, printable, ranked, total};
use crate::profile::{IdentityId, Lengths, ObjectKind, Sample, State, ThreadIdentity, Truncation, WakerKind};

/// One thread or process stands out if it has this percentage of its namesakes' weight.
const STANDS_OUT: u128 = 67;

/// An object, or the processes of one name that had the CPU.
pub struct Awaited {
    pub name: String,
    /// None for processes.
    pub kind: Option<ObjectKind>,
    pub weight: u64,
}

impl Awaited {
    pub const IDLE_CPU: &str = "an idle CPU";
}

/// The threads of one name, or a timer or the like.
pub struct Party {
    pub name: String,
    pub kind: Option<WakerKind>,
    /// Of the one that stands out.
    pub tid: Option<u32>,
    pub threads: usize,
    /// Whether each is the first of its process.
    pub are_processes: bool,
    pub weight: u64,
}

impl Party {
    /// Eight threads never read as one.
    pub fn label(&self) -> String {
        let noun = if self.are_processes { "processes" } else { "threads" };
        let outsider = self.kind == Some(WakerKind::NotProfiled);
        let details = [
            (self.threads > 1 && self.tid.is_none()).then(|| format!("{} {noun}", self.threads)),
            outsider.then(|| "not profiled".into()),
        ];
        let details = details.into_iter().flatten().collect::<Vec<_>>().join(", ");
        let name =
            self.tid.filter(|tid| *tid != 0).map_or_else(|| self.name.clone(), |tid| format!("{}/{tid}", self.name));
        if details.is_empty() { name } else { format!("{name} ({details})") }
    }
}

impl Analysis<'_> {
    /// The heaviest first.
    pub fn awaited(&self, samples: &[&Sample]) -> Vec<Awaited> {
        let profile = self.profile;
        let objects = ranked(samples.iter().filter_map(|sample| Some((sample.object?, sample.weight))));
        let kinds: FxHashMap<_, _> =
            objects.iter().rev().map(|(id, _)| (profile[*id].label(), profile[*id].kind)).collect();
        let objects = ranked(objects.iter().map(|(id, weight)| (profile[*id].label(), *weight)));
        let mut awaited: Vec<Awaited> = (objects.into_iter())
            .map(|(name, weight)| Awaited { kind: kinds.get(&name).copied(), name: printable(&name).into(), weight })
            .collect();

        let mut rivals = FxHashMap::<&str, Vec<_>>::default();
        for sample in samples.iter().filter(|sample| sample.state == State::Runnable) {
            if let Some(rival) = sample.waker.and_then(|waker| waker.identity).map(|identity| &profile[identity]) {
                let name = if rival.is_idle_task() { "" } else { &rival.process_name };
                rivals.entry(name).or_default().push((rival.pid, sample.weight));
            }
        }
        awaited.extend(rivals.into_iter().map(|(name, pids)| {
            let (pids, name) = (ranked(pids), printable(name));
            let name = match standing_out(&pids) {
                _ if name.is_empty() => Awaited::IDLE_CPU.into(),
                Some(0) => name.into(),
                Some(pid) => format!("{name} ({pid})"),
                None => format!("{name} ({} processes)", pids.len()),
            };
            Awaited { name, kind: None, weight: pids.iter().map(|(_, weight)| weight).sum() }
        }));
        awaited.sort_by(|one, other| other.weight.cmp(&one.weight).then_with(|| one.name.cmp(&other.name)));
        awaited
    }

    /// Who ended these waits, the heaviest first. A mutex that was never let go counts for the owner that it names.
    pub fn wakers(&self, samples: &[&Sample]) -> Vec<Party> {
        self.parties(samples.iter().map(|sample| {
            let owner = self.owner(sample);
            let unknown = (sample.trace.truncation == Some(Truncation::Lost)).then_some((WakerKind::Unknown, None));
            let waker = sample.waker.map(|waker| (waker.kind, waker.identity)).or(unknown);
            (owner.map(|owner| (WakerKind::Profiled, Some(owner))).or(waker), sample.weight)
        }))
    }

    fn owner(&self, sample: &Sample) -> Option<IdentityId> {
        let profile = self.profile;
        let ids =
            || (0..).zip(&profile.identities).map(|(id, it)| ((it.labels, it.pid, it.tid), IdentityId(id))).collect();
        let waiter = &profile[sample.identity];
        let key = (waiter.labels, waiter.pid, profile[sample.object?].owner?);
        self.identities.get_or_init(ids).get(&key).copied()
    }

    /// Threads each of which, at the end, waited for a mutex that the next one owned; and the last for the first one's.
    pub fn deadlock(&self, samples: &[&Sample]) -> Option<Vec<IdentityId>> {
        let key = |identity: IdentityId| (self.profile[identity].tid, self.profile[identity].thread);
        let mut owners = BTreeMap::from_iter(samples.iter().filter_map(|it| Some((key(it.identity), self.owner(it)?))));
        while let Some(&start) = owners.keys().next() {
            let (mut chain, mut keys) = (Vec::new(), vec![start]);
            while let Some(owner) = owners.remove(&keys[chain.len()]) {
                chain.push(owner);
                keys.push(key(owner));
            }
            if let Some(first) = keys[..chain.len()].iter().position(|it| *it == keys[chain.len()]) {
                return Some(chain.split_off(first));
            }
        }
        None
    }

    /// The threads that these samples are of, the heaviest first.
    pub fn owners(&self, samples: &[&Sample]) -> Vec<Party> {
        self.parties(samples.iter().map(|sample| (Some((WakerKind::Profiled, Some(sample.identity))), sample.weight)))
    }

    /// The threads at the heads of the chains that these waited for, the heaviest first.
    pub fn culprits(&self, samples: &[&Sample]) -> Vec<Party> {
        let causes = samples.iter().filter_map(|sample| Some((sample.cause?.identity, sample.weight)));
        self.parties(causes.map(|(identity, weight)| (Some((WakerKind::Profiled, Some(identity))), weight)))
    }

    fn parties(&self, weights: impl Iterator<Item = (Option<(WakerKind, Option<IdentityId>)>, u64)>) -> Vec<Party> {
        let mut by_name = FxHashMap::<_, Vec<(Option<&ThreadIdentity>, u64)>>::default();
        for (waker, weight) in weights {
            let (kind, identity) =
                (waker.map(|(kind, _)| kind), waker.and_then(|(_, it)| it).map(|it| &self.profile[it]));
            let (name, identity) = match (kind, identity) {
                (Some(WakerKind::Profiled | WakerKind::NotProfiled), Some(it)) => {
                    (pool_name(&it.thread_name), identity)
                }
                (None, _) => ("still waiting", None),
                (Some(WakerKind::Exit), _) => ("exit", None),
                (Some(WakerKind::Timer), _) => ("timer", None),
                (Some(WakerKind::Interrupt), _) => ("interrupt", None),
                _ => ("unknown", None),
            };
            by_name.entry((name, kind)).or_default().push((identity, weight));
        }
        let party = |((name, kind), members): ((&str, _), Vec<(Option<&ThreadIdentity>, u64)>)| {
            let known = members.iter().filter_map(|(it, weight)| Some(((*it)?, *weight)));
            let threads = ranked(known.map(|(it, weight)| ((it.tid, it.thread, &*it.thread_name, it.count), weight)));
            let one = standing_out(&threads).filter(|(.., count)| *count == 1);
            let names = FxHashSet::from_iter(threads.iter().map(|((_, _, name, _), _)| *name));
            let name = if one.is_some() || names.len() == 1 { threads[0].0.2 } else { name };
            Party {
                name: printable(name).into(),
                kind,
                are_processes: members.iter().flat_map(|(it, _)| it).all(|it| it.tid == it.pid && it.tid != 0),
                tid: one.map(|(tid, ..)| tid),
                threads: threads.iter().fold(0, |sum: u64, ((.., count), _)| sum.saturating_add(*count)) as usize,
                weight: members.iter().map(|(_, weight)| weight).sum(),
            }
        };
        let mut parties: Vec<Party> = by_name.into_iter().map(party).collect();
        parties.sort_by(|one, other| other.weight.cmp(&one.weight).then_with(|| one.label().cmp(&other.label())));
        parties
    }

    /// Whether most of these waits are for a mutex, so that whoever ended them held it.
    pub fn is_for_lock(&self, samples: &[&Sample]) -> bool {
        let locked = samples.iter().filter(|it| it.state.is_for_gil() || self.idleness.locks.contains(&it.trace));
        locked.map(|sample| sample.weight).sum::<u64>() > total(samples) / 2
    }

    /// None if the profile does not hold the lengths of them all, as an old one does not.
    pub fn lengths(&self, samples: &[&Sample]) -> Option<Lengths> {
        let (mut all, mut merged) = (Lengths::default(), FxHashSet::default());
        for sample in samples {
            match sample.lengths {
                Some(id) if merged.insert(id) => all.merge(&self.profile[id]),
                Some(_) => {}
                None if sample.cause.is_some() || sample.count > 1 => return None,
                None if sample.count == 1 => all.add(sample.weight, 1),
                None => {}
            }
        }
        Some(all).filter(|all| !all.buckets.is_empty())
    }
}

/// The threads of a pool often differ only in a final number.
pub fn pool_name(thread: &str) -> &str {
    thread.trim_end_matches(char::is_numeric)
}

/// `ranking` has the heaviest first.
fn standing_out<K: Copy>(ranking: &[(K, u64)]) -> Option<K> {
    let whole: u128 = ranking.iter().map(|(_, weight)| u128::from(*weight)).sum();
    ranking.first().filter(|(_, weight)| 100 * u128::from(*weight) >= STANDS_OUT * whole).map(|(key, _)| *key)
}
