//! The Java jobs that bprof is measured on, and async-profiler, its peer there.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::arch;

/// A title, and the argument of `Drive`.
pub const JOBS: [(&str, &str); 2] = [("javac", "javac"), ("H2", "h2")];
pub const CROWD: (&str, &str) = ("H2 with 300 threads", "crowd");
const PACKAGES: &str = "default-jdk-headless maven unzip";
const ARTIFACTS: [&str; 3] = [
    "tools.profiler:async-profiler:4.5",
    "com.h2database:h2:2.3.232",
    "org.apache.commons:commons-math3:3.6.1:jar:sources",
];

/// Has async-profiler sample the JVM `$1` at 997 Hz until it is interrupted, and write the file `$2` in the form `$3`.
const PEER: &str = r#"ask() { jcmd "$1" JVMTI.agent_load "$PWD/libasyncProfiler.so" "\"$2\""; }
trap 'kill $!; ask "$1" "stop,quiet,$3,dot,ann,file=$PWD/$2"; exit' INT
ask "$1" start,quiet,event=cpu,interval=1003us
sleep 3600 & wait
"#;

/// Fills the current folder with what the jobs need, and with the script `async-profiler`.
pub fn prepare(sh: &Shell, checkout: &Path) -> Result<()> {
    crate::packages::install(sh, PACKAGES)?;
    for artifact in ARTIFACTS {
        cmd!(sh, "mvn -q -B dependency:copy -Dartifact={artifact} -DoutputDirectory=. -Dmdep.stripVersion")
            .quiet()
            .read()?;
    }
    let native = arch::ALL.iter().find(|it| it.is_native()).context("bprof does not run on this architecture")?.java;
    cmd!(sh, "unzip -qoj async-profiler.jar linux-{native}/libasyncProfiler.so").quiet().run()?;
    cmd!(sh, "unzip -qo commons-math3-sources.jar -d src").quiet().run()?;
    cmd!(sh, "javac -d . {checkout}/xtask/jvm/Drive.java").quiet().run()?;
    Ok(sh.write_file("async-profiler", PEER)?)
}

/// A shell command that takes over the shell's PID.
pub fn driver(job: &str) -> String {
    format!("exec java -cp .:h2.jar Drive {job}")
}
