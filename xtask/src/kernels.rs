//! Fetches the kernels of the guests from Debian.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::cache;

pub struct Kernel {
    pub series: &'static str,
    suite: &'static str,
    /// The part of the tests' names that picks those for it.
    pub tests: &'static str,
}

pub const KERNELS: [Kernel; 4] = [
    Kernel { series: "5.10", suite: "bullseye", tests: "without_bpf" },
    Kernel { series: "6.1", suite: "bookworm", tests: "" },
    Kernel { series: "6.12", suite: "trixie", tests: "" },
    Kernel { series: "newest", suite: "trixie-backports", tests: "" },
];
/// It depends on the suite's latest build.
const PACKAGE: &str = "linux-image-cloud-amd64";
/// The RAM disk's driver is an example of a module. FUSE is one in some kernels.
const MODULES: [&str; 3] = ["brd.ko", "fuse.ko", "overlay.ko"];

impl Kernel {
    /// A folder with the kernel as `vmlinuz`, and those of `MODULES` that it has in `modules`.
    pub fn fetch(&self, sh: &Shell) -> Result<PathBuf> {
        let folder = cache()?.join(format!("linux-{}", self.series));
        if folder.join("vmlinuz").exists() {
            return Ok(folder);
        }
        let download = tempfile::tempdir()?;
        let _within = sh.push_dir(download.path());
        self.unpack(sh).with_context(|| {
            format!(
                "cannot fetch Linux {}. Use Debian, or put vmlinuz and modules/*.ko in {}",
                self.series,
                folder.display()
            )
        })?;
        let find = |name: &str| cmd!(sh, "find files -type f -name {name}").read();
        sh.remove_path(&folder)?;
        let modules = sh.create_dir(folder.join("modules"))?;
        for name in MODULES {
            for module in find(&format!("{name}*"))?.lines() {
                if module.ends_with(".xz") {
                    cmd!(sh, "unxz {module}").run()?;
                }
                sh.copy_file(module.trim_end_matches(".xz"), modules.join(name))?;
            }
        }
        sh.copy_file(
            find("vmlinuz*")?.lines().next().context("the packages have no vmlinuz")?,
            folder.join("vmlinuz"),
        )?;
        Ok(folder)
    }

    /// Into `files`. apt gets a state of its own for the suite, on the mirror that this machine uses.
    fn unpack(&self, sh: &Shell) -> Result<()> {
        let (format, here) = ("$(REPO_URI)", sh.current_dir());
        let mirrors = cmd!(sh, "apt-get indextargets --format {format} 'Label: Debian'").read()?;
        let mirror = mirrors.lines().next().context("apt has no lists of Debian's")?;
        let keys = "/usr/share/keyrings/debian-archive-keyring.gpg";
        sh.write_file("sources.list", format!("deb [signed-by={keys}] {mirror} {} main\n", self.suite))?;
        sh.create_dir("lists/partial")?;
        let state = [
            ("Etc::SourceList", "sources.list"),
            ("Etc::SourceParts", "none"),
            ("State::Lists", "lists"),
            ("Cache", "."),
        ];
        let state = &state.map(|(key, path)| format!("-oDir::{key}={}", here.join(path).display()));
        cmd!(sh, "apt-get {state...} -qq -oAPT::Sandbox::User=root update").quiet().run()?;

        // Recent kernels come in several packages.
        let only = ["recommends", "suggests", "conflicts", "breaks", "replaces", "enhances"];
        let only = only.map(|relation| format!("--no-{relation}"));
        let needed = cmd!(sh, "apt-cache {state...} depends --recurse {only...} {PACKAGE}").read()?;
        let is_kernels =
            |name: &&str| ["linux-image-", "linux-binary-", "linux-modules-"].iter().any(|it| name.starts_with(it));
        let packages = needed.lines().filter(is_kernels);
        cmd!(sh, "apt-get {state...} -qq -oAPT::Sandbox::User=root download {packages...}").quiet().run()?;
        let archives = sh.read_dir(".")?.into_iter().filter(|file| file.extension().is_some_and(|it| it == "deb"));
        archives.into_iter().try_for_each(|archive| cmd!(sh, "dpkg-deb --extract {archive} files").quiet().run())?;
        Ok(())
    }
}
