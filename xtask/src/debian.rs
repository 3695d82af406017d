//! Fetches packages of any Debian release and architecture, without touching this machine's own.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::arch::Arch;

/// apt with a state of its own, on the mirror that this machine uses. To it, nothing is installed.
pub struct Archive<'a> {
    sh: &'a Shell,
    state: tempfile::TempDir,
    options: Vec<String>,
}

impl<'a> Archive<'a> {
    pub fn open(sh: &'a Shell, suite: &str, arch: Arch) -> Result<Self> {
        let (state, format) = (tempfile::tempdir()?, "$(REPO_URI)");
        let mirrors = cmd!(sh, "apt-get indextargets --format {format} 'Label: Debian'").read()?;
        let mirror = mirrors.lines().next().context("apt has no lists of Debian's")?;
        let keys = "/usr/share/keyrings/debian-archive-keyring.gpg";
        sh.write_file(state.path().join("sources.list"), format!("deb [signed-by={keys}] {mirror} {suite} main\n"))?;
        sh.write_file(state.path().join("status"), "")?;
        sh.create_dir(state.path().join("lists/partial"))?;
        let paths = [
            ("Etc::SourceList", "sources.list"),
            ("Etc::SourceParts", "none"),
            ("State::Lists", "lists"),
            ("State::status", "status"),
            ("Cache", "."),
        ];
        let mut options =
            Vec::from(paths.map(|(key, path)| format!("-oDir::{key}={}", state.path().join(path).display())));
        options.extend(["Architecture", "Architectures"].map(|key| format!("-oAPT::{key}={}", arch.debian)));
        options.extend(["-oAPT::Sandbox::User=root", "-oAcquire::Languages=none"].map(String::from));
        let archive = Self { sh, state, options };
        archive.apt("apt-get").args(["-qq", "update"]).run()?;
        Ok(archive)
    }

    fn apt(&self, program: &str) -> Cmd<'a> {
        self.sh.cmd(program).args(&self.options).quiet()
    }

    /// These and all that they depend on, as far as the suite has them.
    pub fn needed_by(&self, packages: &str) -> Result<Vec<String>> {
        let only = ["recommends", "suggests", "conflicts", "breaks", "replaces", "enhances"];
        let depends = self.apt("apt-cache").args(["depends", "--recurse"]).args(only.map(|it| format!("--no-{it}")));
        let listing = depends.args(packages.split_whitespace()).read()?;
        Ok(listing.lines().filter(|line| !line.starts_with([' ', '<'])).map(String::from).collect())
    }

    /// Those that apt would install for these.
    pub fn chosen_for(&self, packages: &str) -> Result<Vec<String>> {
        let plan = self.apt("apt-get").args(["install", "--simulate", "--no-install-recommends"]);
        let plan = plan.args(packages.split_whitespace()).read()?;
        Ok(plan.lines().filter_map(|line| Some(line.strip_prefix("Inst ")?.split(' ').next()?.into())).collect())
    }

    /// Only their files: no script of theirs is run.
    pub fn unpack(&self, packages: &[String], into: &Path) -> Result<()> {
        let (sh, downloads) = (self.sh, self.sh.create_dir(self.state.path().join("downloads"))?);
        let _within = sh.push_dir(&downloads);
        self.apt("apt-get").args(["-qq", "download"]).args(packages).run()?;
        for archive in sh.read_dir(&downloads)? {
            // `dpkg-deb --extract` would replace a link to a folder, such as `/lib`.
            let script = "dpkg-deb --fsys-tarfile \"$0\" | tar -x --keep-directory-symlink --no-same-owner -C \"$1\"";
            cmd!(sh, "bash -o pipefail -c {script} {archive} {into}").quiet().run()?;
        }
        Ok(())
    }
}

/// A folder of the cache, which `fill` makes the first time. One that was left half made does not count.
pub fn cached(sh: &Shell, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = crate::cache()?.join(name);
    if !folder.exists() {
        let unfinished = crate::cache()?.join(format!("{name}.unfinished"));
        sh.remove_path(&unfinished)?;
        fill(&sh.create_dir(&unfinished)?)?;
        std::fs::rename(unfinished, &folder)?;
    }
    Ok(folder)
}
