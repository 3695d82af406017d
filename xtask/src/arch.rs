//! The architectures that bprof is built for, and how to build for one on a machine of another.

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

#[derive(Clone, Copy, PartialEq)]
pub struct Arch {
    /// As Rust, RPM, QEMU and `uname -m` spell it.
    pub name: &'static str,
    /// As Debian and Go do.
    pub debian: &'static str,
    /// As the folders of native libraries in a jar do.
    pub java: &'static str,
    pub qemu_package: &'static str,
    pub qemu_options: &'static str,
    pub boot_options: &'static str,
    /// Compiler flags for code that signs its return addresses, if there is such a thing.
    pub signing: &'static [&'static str],
}

pub const X86_64: Arch = Arch {
    name: "x86_64",
    debian: "amd64",
    java: "x64",
    qemu_package: "qemu-system-x86",
    qemu_options: "-smp 2,sockets=64,cores=1,maxcpus=64",
    // A hang ends at once, with the stack of each CPU.
    boot_options: "console=ttyS0 no_timer_check possible_cpus=64 softlockup_panic=1 panic_print=64",
    signing: &[],
};
pub const AARCH64: Arch = Arch {
    name: "aarch64",
    debian: "arm64",
    java: "arm64",
    qemu_package: "qemu-system-arm",
    // The architecture's own cipher for pointers, and scalable vectors, are very slow to emulate.
    qemu_options: "-smp 2 -machine virt -cpu max,pauth-impdef=on,sve=off,sme=off",
    boot_options: "console=ttyAMA0",
    signing: &["-mbranch-protection=standard"],
};
pub const ALL: [Arch; 2] = [X86_64, AARCH64];

impl Arch {
    pub fn is_native(self) -> bool {
        self.name == std::env::consts::ARCH
    }

    pub fn target(self) -> String {
        format!("{}-unknown-linux-gnu", self.name)
    }

    /// Of the GNU tools, such as `gcc` or `strip`.
    pub fn tool(self, name: &str) -> String {
        format!("{}-linux-gnu-{name}", self.name)
    }

    /// A cargo command that builds for it. What that needs is installed first.
    pub fn cargo<'a>(self, sh: &'a Shell, subcommand: &str) -> Result<Cmd<'a>> {
        let (command, target) = (cmd!(sh, "cargo {subcommand} --locked"), self.target());
        if self.is_native() {
            return Ok(command);
        }
        let compiler = format!("gcc-{}-linux-gnu", self.name.replace('_', "-"));
        crate::packages::install(sh, &format!("{compiler} libc6-dev-{}-cross", self.debian))?;
        if !sh.path_exists(cmd!(sh, "rustc --print target-libdir --target {target}").read()?) {
            cmd!(sh, "rustup target add {target}").run().context("cannot fetch Rust's library for the target")?;
        }
        let linker = format!("CARGO_TARGET_{}_LINKER", target.to_uppercase().replace('-', "_"));
        Ok(command.args(["--target", &target]).env(linker, self.tool("gcc")))
    }

    /// Where that command puts what it builds with this profile's folder.
    pub fn built(self, sh: &Shell, folder: &str) -> std::path::PathBuf {
        crate::target_dir(sh).join(if self.is_native() { String::new() } else { self.target() }).join(folder)
    }
}
