//! Debug files from the servers in `DEBUGINFOD_URLS`, kept in the cache that gdb and elfutils use too.

use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs, io};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rustc_hash::FxBuildHasher;
use ureq::tls::{RootCerts, TlsConfig};

use super::downloads::{Downloads, Ticket};
use super::{file_name, hex};
use crate::process::{Binary, Invoker};
use crate::workers::{self, Resource};

const MAX_SIZE: u64 = 8 << 30;
/// How long it is believed that no server has a file. The mark is an empty file, as with elfutils.
const MISS_LIFE: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub struct Debuginfod {
    /// A server that fails is dropped, so that it costs one time-out and not one for each file.
    servers: Arc<Mutex<Vec<String>>>,
    failures: Arc<Mutex<Vec<String>>>,
    cache: PathBuf,
    /// The cache is theirs, and is read and written with their rights.
    invoker: Invoker,
    agent: ureq::Agent,
    show_progress: bool,
    /// If set, `fetch` does not wait for a server.
    background: Option<Arc<Downloads>>,
}

impl Debuginfod {
    /// None unless `DEBUGINFOD_URLS` names a server. Progress goes to standard error, if that is a terminal.
    pub fn from_environment(show_progress: bool) -> Option<Self> {
        Self::from_variables(|name| env::var(name).ok(), show_progress)
    }

    /// The same, with `variable` in the place of the environment.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>, show_progress: bool) -> Option<Self> {
        let urls = variable("DEBUGINFOD_URLS")?;
        let servers: Vec<String> = urls.split_whitespace().filter(|it| it.contains("://")).map(Into::into).collect();
        let folder = |name| variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let invoker = Invoker::detect();
        let home = || invoker.login().map(|login| login.home).or_else(env::home_dir);
        let cache = folder("DEBUGINFOD_CACHE_PATH").or_else(|| {
            Some(folder("XDG_CACHE_HOME").or_else(|| Some(home()?.join(".cache")))?.join("debuginfod_client"))
        })?;
        let seconds = |name, default| {
            let seconds = variable(name).and_then(|value| value.parse::<u32>().ok()).unwrap_or(default);
            (seconds > 0).then(|| Duration::from_secs(seconds.into()))
        };
        let patience = seconds("DEBUGINFOD_TIMEOUT", 30);
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in a fraction of the time")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .timeout_resolve(patience)
            .timeout_connect(patience)
            .timeout_recv_response(patience)
            .timeout_recv_body(seconds("DEBUGINFOD_MAXTIME", 600))
            .user_agent(concat!("bprof/", env!("CARGO_PKG_VERSION")));
        (!servers.is_empty()).then(|| Self {
            servers: Arc::new(Mutex::new(servers)),
            failures: Arc::default(),
            cache,
            invoker,
            agent: config.build().into(),
            show_progress,
            background: None,
        })
    }

    /// A sentence for each server that was given up.
    pub(super) fn failures(&self) -> Vec<String> {
        self.failures.lock().map(|failures| failures.clone()).unwrap_or_default()
    }

    /// The same client for a live view, which must not wait, and whose screen a progress bar would draw over.
    pub(super) fn in_background(self) -> Self {
        let client = Self { show_progress: false, ..self.clone() };
        let downloads = Downloads::start(move |id| drop(client.fetch(id, Path::new(""))));
        Self { background: Some(Arc::new(downloads)), ..self }
    }

    /// The download that a `fetch` since the last call went without.
    pub(super) fn take_awaited(&self) -> Option<Ticket> {
        self.background.as_ref()?.take_awaited()
    }

    /// `binary` is only for the progress bar.
    pub(super) fn fetch(&self, id: &[u8], binary: &Path) -> Option<Binary> {
        let fetch = || match &self.background {
            Some(downloads) => downloads.find_or_request(id, || self.cached(id)),
            None => self.fetch_into_cache(id, binary),
        };
        // A home folder may be on a file server.
        let cache = Resource::Folder(FxBuildHasher.hash_one(&self.cache));
        (!cache.is_stalled()).then(|| workers::touch(cache))?;
        self.invoker.act(|| Ok(fetch())).ok()?
    }

    fn path_in_cache(&self, id: &[u8]) -> PathBuf {
        self.cache.join(hex(id)).join("debuginfo")
    }

    fn cached(&self, id: &[u8]) -> Option<Binary> {
        Binary::at(&self.path_in_cache(id)).ok().filter(|file| file.build_id() == Some(id))
    }

    fn fetch_into_cache(&self, id: &[u8], binary: &Path) -> Option<Binary> {
        let (path, cached) = (self.path_in_cache(id), || self.cached(id));
        let is_fresh_miss = |file: fs::Metadata| {
            file.len() == 0 && file.modified().is_ok_and(|at| at.elapsed().is_ok_and(|age| age < MISS_LIFE))
        };
        if let Some(file) = cached() {
            return Some(file);
        }
        if fs::metadata(&path).is_ok_and(is_fresh_miss) {
            return None;
        }
        let mut servers = self.servers.lock().ok()?;
        for server in servers.clone() {
            let url = format!("{}/buildid/{}/debuginfo", server.trim_end_matches('/'), hex(id));
            match workers::unwatched(|| self.download(&url, &path, binary)) {
                Ok(()) if let Some(file) = cached() => return Some(file),
                Ok(()) | Err(ureq::Error::StatusCode(404)) => {}
                Err(error) => {
                    servers.retain(|other| *other != server);
                    let note = format!("No debug files were taken from {server} after this error: {error}.");
                    self.failures.lock().ok()?.push(note);
                }
            }
        }
        if self.failures().is_empty() {
            store(&path, &mut io::empty()).ok()?;
        }
        None
    }

    fn download(&self, url: &str, path: &Path, binary: &Path) -> Result<(), ureq::Error> {
        let bar = if self.show_progress { ProgressBar::no_length() } else { ProgressBar::hidden() };
        let style = ProgressStyle::with_template("debug symbols for {msg} {bar:24} {bytes}/{total_bytes}");
        let bar = bar
            .with_style(style.map_err(io::Error::other)?)
            .with_message(file_name(binary).escape_debug().to_string())
            .with_finish(ProgressFinish::AndClear);
        bar.tick();
        let body = self.agent.get(url).call()?.into_body();
        bar.set_length(body.content_length().unwrap_or(0));
        Ok(store(path, &mut bar.wrap_read(body.into_with_config().limit(MAX_SIZE).reader()))?)
    }
}

/// Others read the cache too, so a file appears there whole or not at all.
fn store(path: &Path, contents: &mut impl io::Read) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(contents, &mut file)?;
    file.persist(path)?;
    Ok(())
}
