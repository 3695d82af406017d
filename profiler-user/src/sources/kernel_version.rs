//! Which upstream release the running kernel is, for the bugs that no probe can find without setting them off.

use std::fs;

/// Major, minor and patch level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct KernelVersion(pub u32, pub u32, pub u32);

impl KernelVersion {
    /// With the kernel's own name for itself.
    pub fn running() -> (Self, String) {
        let uname = rustix::system::uname();
        let read = |path: &str, otherwise: &std::ffi::CStr| {
            fs::read_to_string(path).map_or_else(|_| otherwise.to_string_lossy().into(), |text| text.trim().to_owned())
        };
        let release = read("/proc/sys/kernel/osrelease", uname.release());
        let build = read("/proc/sys/kernel/version", uname.version());
        (Self::of(&release, &build, &read("/proc/version_signature", c"")), release)
    }

    /// Debian and Ubuntu keep the patch level at 0 in the release. Debian has the true one in the text of the build,
    /// and Ubuntu at the end of its signature. Where it is not stated it counts as 0, which has every bug.
    fn of(release: &str, build: &str, signature: &str) -> Self {
        let stated = Self::parse(release).unwrap_or_default();
        let elsewhere = [build.split_once("Debian ").map(|(_, rest)| rest), signature.split(' ').next_back()];
        let is_same_series = |other: &Self| (other.0, other.1) == (stated.0, stated.1);
        elsewhere.into_iter().flatten().filter_map(Self::parse).filter(is_same_series).fold(stated, Self::max)
    }

    fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(|letter: char| !letter.is_ascii_digit() && letter != '.').next()?.split('.');
        let mut next = || numbers.next()?.parse().ok();
        Some(Self(next()?, next()?, next().unwrap_or(0)))
    }

    /// With HARDENED_USERCOPY, `bpf_probe_read_user` takes `vmap_area_lock` on these. In an interrupt or under the
    /// lock of a run queue, that can deadlock the machine.
    pub fn deadlocks_in_user_reads(self) -> bool {
        matches!(self, Self(6, 1, ..=35) | Self(6, 2, _) | Self(6, 3, ..=9))
    }

    /// If it preempts kernel code at all. See `preemption`.
    pub fn can_preempt_raw_hooks(self) -> bool {
        self >= Self(7, 0, 0)
    }

    /// See `Settings::reserves_storage`.
    pub fn allocates_task_storage_anywhere(self) -> bool {
        self >= Self(6, 4, 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_true_patch_level_decides() {
        for (release, build, signature, deadlocks) in [
            ("6.1.35", "#1 SMP", "", true),
            ("6.1.36-arch1-1", "#1 SMP", "", false),
            ("6.1.0-9-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.27-1 (2023-05-08)", "", true),
            ("6.1.0-10-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.37-1 (2023-07-03)", "", false),
            ("6.1.0-0.deb11.13-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.55-1~bpo11+1 (2023-10-08)", "", false),
            ("6.1.0-1036-oem", "#36-Ubuntu SMP", "Ubuntu 6.1.0-1036.36-oem 6.1.77", false),
            ("6.1.0-1008-oem", "#8-Ubuntu SMP", "Ubuntu 6.1.0-1008.8-oem 6.1.14", true),
            ("6.1.0-custom", "#1 SMP Debian 12.2.0", "", true),
            ("6.1.29-50.88.amzn2023.x86_64", "#1 SMP", "", true),
            ("6.2.0-39-generic", "#40-Ubuntu SMP", "Ubuntu 6.2.0-39.40-generic 6.2.16", true),
            ("6.3.9-200.fc38.x86_64", "#1 SMP", "", true),
            ("6.3.10", "#1 SMP", "", false),
            ("6.4.0-rc7+", "#1 SMP", "", false),
        ] {
            assert_eq!(KernelVersion::of(release, build, signature).deadlocks_in_user_reads(), deadlocks, "{release}");
        }
        assert_eq!(KernelVersion::of("6.16-amd64", "", ""), KernelVersion(6, 16, 0));
    }
}
