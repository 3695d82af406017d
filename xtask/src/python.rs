//! The Python jobs that bprof is measured on, and py-spy, its peer there.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

/// A title, and the argument of `drive.py`.
pub const JOBS: [(&str, &str); 2] = [("Flask under gunicorn", "flask"), ("pytest", "pytest")];
pub const PACKAGES: &str = "gunicorn python3-flask python3-pytest python3-venv";
const PY_SPY: &str = "py-spy==0.4.4";

/// A shell command that takes over the shell's PID.
pub fn driver(checkout: &Path, job: &str) -> String {
    format!(
        "PYTHONPYCACHEPREFIX=$PWD/compiled exec /usr/bin/python3 {}/xtask/python/drive.py {job}",
        checkout.display()
    )
}

/// Installs it once.
pub fn py_spy(sh: &Shell) -> Result<PathBuf> {
    let folder = crate::cache()?.join(PY_SPY);
    if !folder.join("bin/py-spy").exists() {
        cmd!(sh, "/usr/bin/python3 -m venv {folder}").run()?;
        cmd!(sh, "{folder}/bin/pip install --quiet {PY_SPY}").run()?;
    }
    Ok(folder.join("bin/py-spy"))
}
