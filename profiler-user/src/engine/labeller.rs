//! Gives a window's threads their labels. A backend keeps a series for each set of them, so they have few values.

use std::fs;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::process::cgroups::{Cgroups, Owner};
use crate::profile::analysis::ranked;
use crate::profile::{CodeKind, Labels, LabelsId, Profile, State, labels};
use crate::units::CgroupId;

/// The service of whatever there is no room for.
const OTHER: &str = "other";
const MOST_SETS: usize = 300;
/// How many names of processes may be services at a time. Half are kept for those that use 1% of a CPU.
const MOST_NAMES: usize = 100;
const NAME_LIFE_NS: i64 = 3600 * 1_000_000_000;
/// The kubelet links each container's log here, as `POD_NAMESPACE_CONTAINER-ID.log`.
const CONTAINER_LOGS: &str = "/var/log/containers";

pub struct Labeller {
    /// These override the others.
    fixed: Labels,
    cgroups: Cgroups,
    /// The processes that are services, and when each was last seen.
    names: FxHashMap<String, i64>,
}

impl Labeller {
    pub fn new(mut fixed: Labels) -> Self {
        let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        fixed.entry(labels::HOST.into()).or_insert_with(host);
        Self { fixed, cgroups: Cgroups::default(), names: FxHashMap::default() }
    }

    /// `cgroups` are by identity.
    pub fn label(&mut self, window: &mut Profile, cgroups: &[CgroupId]) {
        let wanted = FxHashSet::from_iter(cgroups.iter().copied());
        self.cgroups.look_up(&wanted);
        let owners = FxHashMap::from_iter(wanted.into_iter().map(|id| (id, self.cgroups.owner(id))));
        let in_pods = if owners.values().any(|owner| owner.pod.is_some()) { containers() } else { Default::default() };
        self.names.retain(|_, seen| window.start_ns.abs_diff(*seen) < NAME_LIFE_NS as u64);

        let of_kernel = kernel_threads(window);
        let key = |identity: usize| {
            let name = if of_kernel.contains(&window.identities[identity].thread) {
                "kernel"
            } else {
                &window.identities[identity].process_name
            };
            (cgroups.get(identity).copied().unwrap_or_default(), name)
        };
        let running = |it: &crate::profile::Sample| if it.state == State::Running { it.weight } else { 0 };
        let (mut sets, mut set_of) = (Vec::<Labels>::new(), FxHashMap::default());
        for ((cgroup, name), weight) in
            ranked(window.samples.iter().map(|it| (key(it.identity.0 as usize), running(it))))
        {
            let mut set = owners.get(&cgroup).map(|owner| of_owner(owner, &in_pods)).unwrap_or_default();
            if !set.contains_key(labels::SERVICE) {
                let is_service = self.admit(name, weight >= window.duration_ns / 100, window.start_ns);
                set.insert(labels::SERVICE.into(), if is_service { name } else { OTHER }.into());
            }
            set.extend(self.fixed.clone());
            if sets.len() >= MOST_SETS && !sets.contains(&set) {
                set = [(labels::SERVICE.into(), OTHER.into())].into_iter().chain(self.fixed.clone()).collect();
            }
            let index = sets.iter().position(|known| *known == set).unwrap_or(sets.len());
            sets.extend((index == sets.len()).then_some(set));
            set_of.insert((cgroup, name), LabelsId(index as u32));
        }
        let ids = Vec::from_iter((0..window.identities.len()).map(|identity| set_of.get(&key(identity)).copied()));
        window.identities.iter_mut().zip(ids).for_each(|(identity, id)| identity.labels = id);
        // Even an empty window says which machine it is of.
        window.labels = if sets.is_empty() { vec![self.fixed.clone()] } else { sets };
    }

    fn admit(&mut self, name: &str, is_busy: bool, now: i64) -> bool {
        let has_room = self.names.len() < if is_busy { MOST_NAMES } else { MOST_NAMES / 2 };
        let is_admitted = !name.is_empty() && (has_room || self.names.contains_key(name));
        self.names.extend(is_admitted.then(|| (name.to_owned(), now)));
        is_admitted
    }
}

fn of_owner(Owner { unit, container, pod }: &Owner, in_pods: &FxHashMap<String, [String; 3]>) -> Labels {
    let known = [(labels::UNIT, unit), (labels::CONTAINER_ID, container), (labels::POD_UID, pod)];
    let mut set = Labels::from_iter(known.into_iter().filter_map(|(key, value)| Some((key.into(), value.clone()?))));
    if let Some(names @ [_, namespace, name]) = container.as_ref().and_then(|id| in_pods.get(id)) {
        set.extend(
            [labels::POD, labels::NAMESPACE, labels::CONTAINER].map(String::from).into_iter().zip(names.clone()),
        );
        set.insert(labels::SERVICE.into(), format!("{namespace}/{name}"));
    } else if let Some(unit) = unit.as_ref().filter(|_| container.is_none()) {
        set.insert(labels::SERVICE.into(), unit.trim_end_matches(".service").trim_end_matches('@').into());
    }
    set
}

/// By its id: each container's pod, namespace and name.
fn containers() -> FxHashMap<String, [String; 3]> {
    let container = |name: &str| {
        let (names, id) = name.strip_suffix(".log")?.rsplit_once('-')?;
        Some((id.to_owned(), Vec::from_iter(names.split('_').map(String::from)).try_into().ok()?))
    };
    fs::read_dir(CONTAINER_LOGS)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|it| container(it.file_name().to_str()?))
        .collect()
}

/// Their names are many, as in `kworker/u8:3`.
fn kernel_threads(window: &Profile) -> FxHashSet<u32> {
    let mut is_of_kernel = vec![false];
    for (caller, location) in window.stacks.nodes() {
        let name = &*window[window[*location].lines[0].function].name;
        let is_entry = matches!(name, "kthread" | "kthreadd") && window.kind_of(*location) == CodeKind::Kernel;
        is_of_kernel.push(is_entry || is_of_kernel[caller.number()]);
    }
    let samples = window.samples.iter().filter(|sample| is_of_kernel[sample.trace.stack.number()]);
    samples.map(|sample| window[sample.identity].thread).collect()
}
