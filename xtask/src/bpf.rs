//! Builds the kernel programs with stable Rust, and fetches the two things that this needs.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::arch::{self, Arch};
use crate::{cache, digest};

const TARGET: &str = "bpfel-unknown-none";
/// The last version that uses rustc's own LLVM. Later ones need one from the system.
const LINKER_VERSION: &str = "0.10.4";

pub fn build(sh: &Shell) -> Result<()> {
    let sources = digest::of_sources(&sh.current_dir()).context("cannot read the BPF sources")?;
    for arch in arch::ALL {
        update(sh, &format!("profiler-user/bpf/{}.o", arch.name), &compile(sh, arch)?)?;
    }
    update(sh, digest::RECORD, sources.as_bytes())
}

/// Gives the object, and leaves the committed one alone.
pub fn compile(sh: &Shell, arch: Arch) -> Result<Vec<u8>> {
    cargo(sh, arch, "build")?.run()?;

    let built = format!("{}/{TARGET}/release/profiler-ebpf", folder(arch));
    let objcopy = PathBuf::from(cmd!(sh, "rustc --print target-libdir").read()?).with_file_name("bin/rust-objcopy");
    cmd!(sh, "{objcopy} --strip-debug {built} {built}.o").run()?;
    let object = sh.read_binary_file(format!("{built}.o"))?;
    for (path, _) in neutral_paths(sh)? {
        let path = format!("{}/", path.display());
        ensure!(!object.windows(path.len()).any(|bytes| bytes == path.as_bytes()), "the object names {path}");
    }
    Ok(object)
}

/// Leaves an equal file untouched, or cargo would build bprof again.
fn update(sh: &Shell, path: &str, contents: &[u8]) -> Result<()> {
    if sh.read_binary_file(path).ok().as_deref() != Some(contents) {
        sh.write_file(path, contents)?;
    }
    Ok(())
}

/// A cargo command on the BPF crate.
pub fn cargo<'a>(sh: &'a Shell, arch: Arch, subcommand: &str) -> Result<Cmd<'a>> {
    let mut flags = Vec::from(["-Ctarget-cpu=v3", "-Cdebuginfo=2", "-Clink-arg=--btf"].map(String::from));
    flags.push(format!(r#"--cfg=bpf_target_arch="{}""#, arch.name));
    // With that expansion on, LLVM turns even a small `memset` into a call, which is a loop over bytes.
    flags.push("-Clink-arg=--disable-expand-memcpy-in-order".to_owned());
    flags.push(format!("-Clinker={}", linker(sh)?.display()));
    flags.extend(neutral_paths(sh)?.iter().map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display())));
    let folder = folder(arch);
    let command = cmd!(
        sh,
        "cargo {subcommand} --release --manifest-path profiler-ebpf/Cargo.toml --target {TARGET}
         --target-dir {folder} -Zbuild-std=core"
    );
    Ok(command
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library_source(sh)?))
}

/// Each has its own, as other flags would have `core` built again.
fn folder(arch: Arch) -> String {
    format!("target/bpf/{}", arch.name)
}

/// What stands in the object for this machine's folders; the last match wins. Our own files stay relative to the
/// BPF crate, where the linker finds them and quotes their lines for the verifier's log.
fn neutral_paths(sh: &Shell) -> Result<Vec<(PathBuf, &'static str)>> {
    let cargo_home = PathBuf::from(env::var_os("CARGO_HOME").context("run this as `cargo xtask`")?);
    // Each is named after its host.
    let registries = sh.read_dir(cargo_home.join("registry/src")).unwrap_or_default();
    let root = sh.current_dir();
    let mut paths = vec![(root.clone(), ".."), (root.join("profiler-ebpf"), "."), (cargo_home, "cargo")];
    paths.extend(registries.into_iter().map(|registry| (registry, "crates")));
    paths.push((library_source(sh)?, "rust"));
    Ok(paths)
}

fn linker(sh: &Shell) -> Result<PathBuf> {
    let folder = cache()?.join(format!("bpf-linker-{LINKER_VERSION}"));
    let (on_path, cached) = (PathBuf::from("bpf-linker"), folder.join("bin/bpf-linker"));
    let version = cmd!(sh, "{on_path} --version").ignore_stderr().read().unwrap_or_default();
    if version.split_whitespace().any(|word| word == LINKER_VERSION) {
        return Ok(on_path);
    }
    if !cached.exists() {
        // It is a thin shell around LLVM, so optimising it gains nothing.
        cmd!(sh, "cargo install bpf-linker@{LINKER_VERSION} --locked --debug --root {folder}").run()?;
    }
    Ok(cached)
}

/// The source of `core`, which has to be built for BPF.
fn library_source(sh: &Shell) -> Result<PathBuf> {
    let holds_core = |library: &Path| library.join("core/Cargo.toml").exists();
    if let Some(library) = env::var_os("RUST_SRC_PATH").map(PathBuf::from).filter(|library| holds_core(library)) {
        return Ok(library);
    }
    let library = Path::new(&cmd!(sh, "rustc --print sysroot").read()?).join("lib/rustlib/src/rust/library");
    if !holds_core(&library) {
        cmd!(sh, "rustup component add rust-src")
            .run()
            .context("cannot fetch rust-src. Install it another way, and set RUST_SRC_PATH to its `library` folder")?;
    }
    Ok(library)
}
