//! The guests, and their kernels and programs from Debian.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::arch::{AARCH64, Arch, X86_64};
use crate::debian::{Archive, cached};

pub struct Guest {
    pub name: &'static str,
    pub arch: Arch,
    /// Where its kernel comes from, and the flavour of that.
    kernel: (&'static str, &'static str),
    pub system: System,
    /// Parts of the names of its tests; and of the others that it can run, for which CI has no time.
    pub tests: &'static [&'static str],
    pub more: Option<&'static str>,
}

/// What a guest has beside the fixtures.
#[derive(Clone, Copy)]
pub struct System {
    suite: &'static str,
    /// Whether it has real programs and every runtime, or only Python.
    is_full: bool,
}

const SMALL: System = System { suite: "bookworm", is_full: false };
const DEBIAN_12: System = System { suite: "bookworm", is_full: true };
const DEBIAN_13: System = System { suite: "trixie", is_full: true };
/// The suite does the rest with this machine's own programs.
const OF_THE_KERNEL: Option<&str> =
    Some("machine:: modes:: objects:: privilege:: python:: quotas:: stalls:: without_bpf::");
const ALL: Option<&str> = Some("::");
const MODES: &str = "modes::oncpu offcpu_has_reasons a_hung_process wall_time syscalls_are_counted python_samples";
/// What must not be done to a shared machine, and so has no test in the suite.
const MACHINE: &str = "machine:: privilege:: quotas:: stalls::";
/// What differs most from one kernel to the next.
const HOOKS: &str = "no_call_is_missed other_events overlayfs replaces_another a_socket_is_named";
const RUNTIMES: &str = "python_waits_once java_s_locks node_s_blocked runtimes::go with_musl";
const UNWINDING: &str = "_is_complete preemptions_at_one_place stepping::static tables_of_rustc";
const COMMANDS: &str =
    "a_profile_from annotate_has doctor_finds perf_data_is_read a_command_is_sampled a_socket_is_named older_name";

#[rustfmt::skip]
pub const GUESTS: [Guest; 7] = [
    Guest { name: "5.10", arch: X86_64, kernel: ("bullseye", "cloud-amd64"), system: SMALL, tests: &["without_bpf::"], more: None },
    Guest { name: "6.1", arch: X86_64, kernel: ("bookworm", "cloud-amd64"), system: SMALL, tests: &[MODES, MACHINE, "modes:: objects:: python_waits_once"], more: OF_THE_KERNEL },
    Guest { name: "6.12", arch: X86_64, kernel: ("trixie", "cloud-amd64"), system: SMALL, tests: &[MODES, HOOKS], more: OF_THE_KERNEL },
    Guest { name: "newest", arch: X86_64, kernel: ("trixie-backports", "cloud-amd64"), system: SMALL, tests: &[MODES, HOOKS], more: OF_THE_KERNEL },
    Guest { name: "arm64-6.1", arch: AARCH64, kernel: ("bookworm", "cloud-arm64"), system: DEBIAN_12, tests: &[MODES, RUNTIMES, UNWINDING, "stepping::musl"], more: ALL },
    Guest { name: "arm64-6.12", arch: AARCH64, kernel: ("trixie", "cloud-arm64"), system: DEBIAN_13, tests: &[MODES, RUNTIMES, UNWINDING, "dynamic_with_signed in_every_tier"], more: ALL },
    Guest { name: "arm64-16k", arch: AARCH64, kernel: ("trixie", "arm64-16k"), system: DEBIAN_13, tests: &[MODES, RUNTIMES, COMMANDS], more: ALL },
];

/// The RAM disk's driver is an example of a module. FUSE is one in some kernels.
const MODULES: [&str; 3] = ["brd.ko", "fuse.ko", "overlay.ko"];
const TOOLS: &str = "busybox-static libgcc-s1 python3-minimal libpython3-stdlib util-linux";
const PROGRAMS: &str = "bash default-jre-headless linux-perf nodejs redis-server xz-utils";
/// A guest's files are all in its memory.
const NEEDLESS: &str = "usr/share/doc usr/share/man usr/share/locale usr/share/perl usr/share/perl5 usr/share/zoneinfo";

impl Guest {
    /// A folder with the kernel as `vmlinuz`, and those of `MODULES` that it has in `modules`.
    pub fn kernel(&self, sh: &Shell) -> Result<PathBuf> {
        let (suite, flavour) = self.kernel;
        let fill = |folder: &Path| {
            let (archive, files) = (Archive::open(sh, suite, self.arch)?, sh.create_dir(folder.join("files"))?);
            // Recent kernels come in several packages.
            let mut packages = archive.needed_by(&format!("linux-image-{flavour}"))?;
            packages.retain(|name| {
                ["image", "binary", "modules"].iter().any(|it| name.starts_with(&format!("linux-{it}-")))
            });
            archive.unpack(&packages, &files)?;
            let find = |name: &str| cmd!(sh, "find {files} -type f -name {name}").read();
            let modules = sh.create_dir(folder.join("modules"))?;
            for name in MODULES {
                for module in find(&format!("{name}*"))?.lines() {
                    if module.ends_with(".xz") {
                        cmd!(sh, "unxz {module}").quiet().run()?;
                    }
                    sh.copy_file(module.trim_end_matches(".xz"), modules.join(name))?;
                }
            }
            sh.copy_file(
                find("vmlinuz*")?.lines().next().context("the packages have no vmlinuz")?,
                folder.join("vmlinuz"),
            )?;
            Ok(sh.remove_path(files)?)
        };
        cached(sh, &format!("linux-{}", self.name), fill)
            .with_context(|| format!("cannot fetch Linux {}: this needs Debian's apt", self.name))
    }

    /// Its system, as an initramfs.
    pub fn system(&self, sh: &Shell) -> Result<PathBuf> {
        let System { suite, is_full } = self.system;
        let fill = |folder: &Path| {
            let (archive, root) = (Archive::open(sh, suite, self.arch)?, sh.create_dir(folder.join("root"))?);
            for name in ["bin", "lib", "lib64", "sbin"] {
                sh.create_dir(root.join("usr").join(name))?;
                std::os::unix::fs::symlink(format!("usr/{name}"), root.join(name))?;
            }
            archive.unpack(&archive.chosen_for(&format!("{TOOLS} {}", if is_full { PROGRAMS } else { "" }))?, &root)?;
            NEEDLESS.split(' ').try_for_each(|path| sh.remove_path(root.join(path)))?;
            pack(sh, &root, &folder.join("initramfs"))?;
            Ok(sh.remove_path(root)?)
        };
        let name = format!("{suite}-{}-{}", self.arch.debian, if is_full { "full" } else { "small" });
        Ok(cached(sh, &name, fill)
            .with_context(|| format!("cannot fetch {name}: this needs Debian's apt"))?
            .join("initramfs"))
    }
}

/// For gcc to link with musl, and not with glibc.
pub fn musl_flags(sh: &Shell, arch: Arch) -> Result<String> {
    let fill = |folder: &Path| Archive::open(sh, DEBIAN_12.suite, arch)?.unpack(&["musl-dev".into()], folder);
    let root = cached(sh, &format!("{}-{}-musl", DEBIAN_12.suite, arch.debian), fill)?;
    let [headers, libraries] =
        ["include", "lib"].map(|kind| format!("{}/usr/{kind}/{}-linux-musl", root.display(), arch.name));
    Ok(format!("-nostdinc -isystem {headers} -B{libraries} -L{libraries}"))
}

/// The kernel unpacks such archives one over the other.
pub fn pack(sh: &Shell, root: &Path, initramfs: &Path) -> Result<()> {
    let _within = sh.push_dir(root);
    let files = cmd!(sh, "find .").read()?;
    Ok(cmd!(sh, "cpio --quiet --create --format=newc --owner=0:0 -O {initramfs}").stdin(files).quiet().run()?)
}
