//! The paths of cgroups, by their ids, and what a path says of a unit, a container or a pod.

use std::fs;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::units::CgroupId;

pub const MOUNTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];
/// Any user with a session can make more.
const MOST: usize = 20_000;

/// Whether it is a folder of the cgroup (v2) file system.
pub fn is_cgroup(folder: &Path) -> bool {
    const CGROUP2: i64 = 0x6367_7270;
    folder.is_dir() && rustix::fs::statfs(folder).is_ok_and(|system| system.f_type == CGROUP2)
}

#[derive(Default)]
pub struct Cgroups(FxHashMap<CgroupId, PathBuf>);

impl Cgroups {
    /// Reads the tree again if one of these is new. One that has been removed keeps its path while it is wanted.
    pub fn look_up(&mut self, wanted: &FxHashSet<CgroupId>) {
        if wanted.iter().any(|id| !self.0.contains_key(id)) {
            self.0.retain(|id, _| wanted.contains(id));
            self.0.extend(read_tree());
            wanted.iter().for_each(|id| _ = self.0.entry(*id).or_default());
        }
    }

    pub fn owner(&self, id: CgroupId) -> Owner {
        self.0.get(&id).map(|path| Owner::of(&path.to_string_lossy())).unwrap_or_default()
    }
}

/// Level by level, so that the limit costs only the deepest.
fn read_tree() -> Vec<(CgroupId, PathBuf)> {
    let root = MOUNTS.iter().map(Path::new).find(|mount| is_cgroup(mount));
    let mut all = Vec::from_iter(root.and_then(|root| Some((CgroupId(root.metadata().ok()?.ino()), root.to_owned()))));
    let mut next = 0;
    while next < all.len() && all.len() < MOST {
        let entries = fs::read_dir(&all[next].1).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        all.extend(folders.take(MOST).map(|entry| (CgroupId(entry.ino()), entry.path())));
        next += 1;
    }
    all
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Owner {
    /// A systemd service. The instances of a template are one, as in `getty@.service`.
    pub unit: Option<String>,
    pub container: Option<String>,
    pub pod: Option<String>,
}

impl Owner {
    /// The outermost of each counts: a container or a user names the cgroups below its own as it likes.
    fn of(path: &str) -> Self {
        static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
            let container = r"[/:-]([0-9a-f]{64})(?:\.scope)?(?:/|$)";
            let pod = r"[/-]pod([0-9a-f_-]{32,36})(?:\.slice|/)";
            [container, pod, r"/([^/@]+@?)[^/]*\.service(?:/|$)"].map(|it| Regex::new(it).expect("it is a constant"))
        });
        let [container, pod, unit] = &*PATTERNS;
        let container = container.captures(path).and_then(|found| found.get(1));
        let above = &path[..container.map_or(path.len(), |id| id.start())];
        let pod = pod.captures(above).map(|found| found[1].replace('_', "-"));
        // A user's manager is no service, and what `systemd-run` starts has a new name each time.
        let unit = unit.captures(above).filter(|found| &found[1] != "user@" && !found[1].starts_with("run-"));
        // The monitor of a container is named after it.
        let container = container.filter(|_| !above.ends_with("conmon-")).map(|id| id.as_str().to_owned());
        Self { unit: unit.map(|found| format!("{}.service", &found[1])), container, pod }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_names_its_outermost_unit_container_and_pod() {
        let (id, uid) = ("0123456789abcdef".repeat(4), "0b1c2d3e-1111-2222-3333-444455556666");
        let cases = [
            ("/system.slice/postgresql@16-main.service", Some("postgresql@.service"), false, false),
            ("/system.slice/nginx.service/fake.service", Some("nginx.service"), false, false),
            ("/system.slice/run-u17.service", None, false, false),
            ("/user.slice/user-1000.slice/user@1000.service/app.slice/nginx.service", None, false, false),
            ("/user.slice/user-1000.slice/session-3.scope", None, false, false),
            ("/system.slice/docker-ID.scope/system.slice/inner.service", None, true, false),
            ("/docker/ID", None, true, false),
            ("/machine.slice/libpod-conmon-ID.scope", None, false, false),
            ("/machine.slice/libpod-ID.scope/container", None, true, false),
            ("/kubepods/burstable/podUID/ID", None, true, true),
            (
                "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_D.slice/cri-containerd-ID.scope",
                None,
                true,
                true,
            ),
        ];
        for (path, unit, is_container, is_pod) in cases {
            let path = path.replace("UID", uid).replace("U_D", &uid.replace('-', "_")).replace("ID", &id);
            let (container, pod) = (is_container.then(|| id.clone()), is_pod.then(|| uid.into()));
            assert_eq!(Owner::of(&path), Owner { unit: unit.map(String::from), container, pod }, "{path}");
        }
    }
}
