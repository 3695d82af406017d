//! Loads a profile from a file. Its contents say what format it has, not its name.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use memmap2::Mmap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, OFlags};

use crate::formats::{folded, limits, perf_script, pprof, unread};
use crate::process::Invoker;
use crate::profile::Profile;
use crate::sources::perf_data;
use crate::{engine, process, symbols};

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Input")]
pub struct InputArgs {
    /// What the values of folded stacks are: ns, us, ms, s, or the name of what they count
    #[arg(long, default_value = "samples")]
    unit: String,
    /// Which values of another tool's pprof to read, such as alloc_space; or which of perf's events
    #[arg(long, value_name = "NAME")]
    sample_type: Option<String>,
    /// Look here for debug files too, to name what the recording could not. Can be repeated
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
}

impl InputArgs {
    /// `-` is standard input.
    pub fn load(&self, path: &Path, invoker: &Invoker) -> Result<Profile> {
        let options = self.symbols(true)?;
        let mut profile = self.read_as_saved(path, invoker)?;
        fill_in(&mut profile, &options, invoker).map(|()| profile)
    }

    /// The same, without a search for the names that it lacks.
    pub fn read_as_saved(&self, path: &Path, invoker: &Invoker) -> Result<Profile> {
        let name = if path == "-" { "standard input".into() } else { path.display().to_string() };
        let profile = match roots_perf_data(path, invoker) {
            Some(bytes) => self.perf_data(&bytes),
            None => invoker.act(|| self.read(path)),
        };
        let mut profile = profile.with_context(|| format!("cannot read {name}"))?;
        if profile.is_imported() && profile.target.is_empty() {
            profile.target = name;
        }
        Ok(profile)
    }

    pub fn symbols(&self, show_progress: bool) -> Result<symbols::Options> {
        super::plan::symbol_options(&self.debug_dir, show_progress)
    }

    fn perf_data(&self, bytes: &[u8]) -> Result<Profile> {
        engine::read_perf_data(bytes, self.sample_type.as_deref(), self.symbols(true)?)
    }

    fn read(&self, path: &Path) -> Result<Profile> {
        let source = if path == "-" { io::stdin().as_fd().try_clone_to_owned()?.into() } else { File::open(path)? };
        let mut bytes = Vec::new();
        (&source).take(8).read_to_end(&mut bytes)?;
        if perf_data::is_perf_data(&bytes) {
            return self.perf_data(&whole(source, &bytes)?);
        }
        let too_large = || format!("it is larger than {} GiB, the most that bprof reads", limits::FILE_BYTES >> 30);
        ensure!(!fs::metadata(path).is_ok_and(|file| file.len() > limits::FILE_BYTES), too_large());
        source.take(limits::FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= limits::FILE_BYTES, too_large());
        let stored_bytes = bytes.len();
        let bytes = limits::unpack(bytes)?;
        let packed_bytes = (stored_bytes < bytes.len()).then_some(stored_bytes);
        if perf_data::is_perf_data(&bytes) {
            return self.perf_data(&bytes);
        }
        let profile = if bytes.contains(&0) && encoding_rs::Encoding::for_bom(&bytes).is_none() {
            // Every pprof file has a zero byte, the length of its first string. Text has none, unless it is UTF-16.
            pprof::read(&bytes, packed_bytes, self.sample_type.as_deref())
        } else if perf_script::is_perf_script(&bytes) {
            perf_script::read(&bytes, packed_bytes, self.sample_type.as_deref())
        } else {
            folded::read(&bytes, packed_bytes, &self.unit)
        };
        profile.map_err(|error| unread::explain(&bytes).map_or(error, anyhow::Error::msg))
    }
}

/// Looks for the names that a recording lacks.
pub fn fill_in(profile: &mut Profile, options: &symbols::Options, invoker: &Invoker) -> Result<()> {
    if profile.is_imported() {
        return Ok(());
    }
    invoker.act(|| {
        symbols::fill_in(profile, options);
        Ok(())
    })
}

/// perf.data may be larger than memory, so it is mapped. `start` has been read already.
fn whole(mut source: File, start: &[u8]) -> Result<Mmap> {
    if !source.metadata()?.is_file() {
        let mut copy = tempfile::tempfile().context("cannot make a temporary file: set TMPDIR")?;
        io::copy(&mut start.chain(source), &mut copy).context("cannot keep it in a temporary file: set TMPDIR")?;
        source = copy;
    }
    Ok(process::map_untrusted(&source)?)
}

/// `sudo perf record` leaves a file that only root can read, and `sudo bprof report` has to take it. It must be
/// root's own, in a folder that the invoker can reach; any other file is read with the invoker's rights.
fn roots_perf_data(path: &Path, invoker: &Invoker) -> Option<Mmap> {
    let Invoker::Sudo { .. } = invoker else { return None };
    let handle = invoker.act(|| Ok(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, rustix::fs::Mode::empty())?));
    let file =
        process::open_if_regular(&handle.ok().filter(|it| rustix::fs::fstat(it).is_ok_and(|it| it.st_uid == 0))?);
    process::map_untrusted(&file.ok()?).ok().filter(|bytes| perf_data::is_perf_data(bytes))
}

/// The file that was named; else what is piped in; else the newest recording in the current folder.
pub fn choose(named: Option<PathBuf>, invoker: &Invoker) -> Result<PathBuf> {
    if let Some(path) = named {
        return Ok(path);
    }
    let is_redirected = !FileType::from_raw_mode(rustix::fs::fstat(io::stdin())?.st_mode).is_char_device();
    if is_redirected && input_is_waiting() {
        return Ok("-".into());
    }
    let newest: Option<PathBuf> = invoker.act(|| {
        let recordings = fs::read_dir(".")?.flatten().filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            let modified = entry.metadata().and_then(|file| file.modified()).ok()?;
            (name == "perf.data"
                || name == super::agent::FOLDER
                || name.starts_with("bprof-") && name.ends_with(".pb.gz"))
            .then_some((modified, name.len(), name))
        });
        Ok(recordings.max().map(|(.., name)| name.into()))
    })?;
    if let Some(path) = newest.as_ref().filter(|_| input_is_open_pipe()) {
        eprintln!(
            "bprof: reading {}, as nothing has come through the pipe yet. Give `-` to wait for it",
            path.display()
        );
    }
    newest.or_else(|| is_redirected.then(|| "-".into())).context(
        "there is no bprof-*.pb.gz or perf.data in this folder: name a profile, or record one with `bprof oncpu`",
    )
}

/// A script's standard input is often a pipe that nobody writes to, so only data that comes promptly counts.
fn input_is_waiting() -> bool {
    let stdin = io::stdin();
    let patience = Timespec { tv_sec: 0, tv_nsec: 300_000_000 };
    let _ = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&patience));
    rustix::io::ioctl_fionread(&stdin).is_ok_and(|bytes| bytes > 0)
}

fn input_is_open_pipe() -> bool {
    let stdin = io::stdin();
    let is_pipe = rustix::fs::fstat(&stdin).is_ok_and(|file| FileType::from_raw_mode(file.st_mode).is_fifo());
    is_pipe && poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&Timespec::default())) == Ok(0)
}
