//! Debug files from the servers in `DEBUGINFOD_URLS`, kept in the cache that gdb and elfutils use too.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, fs, io};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rustc_hash::FxBuildHasher;

use super::downloads::{Downloads, RETRY_AFTER, Ticket};
use super::{file_name, hex};
use crate::http::{self, proxy};
use crate::process::{Binary, Invoker};
use crate::workers::{self, Resource};

const MAX_SIZE: u64 = 8 << 30;

#[derive(Clone, Debug)]
struct Server {
    url: String,
    proxy: Result<Option<ureq::Proxy>, String>,
    needs_signatures: bool,
    /// It is then left alone for a while, so that it costs one time-out and not one for each file.
    failed: Option<Instant>,
}

#[derive(Clone, Debug)]
pub struct Debuginfod {
    servers: Arc<Mutex<Vec<Server>>>,
    failures: Arc<Mutex<BTreeSet<String>>>,
    cache: PathBuf,
    /// The cache is theirs, and is read and written with their rights.
    invoker: Invoker,
    agent: ureq::Agent,
    /// It is read with the invoker's rights too.
    headers_file: Option<PathBuf>,
    max_size: u64,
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
        let servers = servers_in(&variable("DEBUGINFOD_URLS")?, &variable);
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
        let config = ureq::Agent::config_builder()
            .tls_config(http::tls().build())
            .timeout_resolve(patience)
            .timeout_connect(patience)
            .timeout_recv_response(patience)
            .timeout_recv_body(seconds("DEBUGINFOD_MAXTIME", 600))
            .user_agent(http::USER_AGENT);
        (!servers.is_empty()).then(|| Self {
            servers: Arc::new(Mutex::new(servers)),
            failures: Arc::default(),
            cache,
            invoker,
            agent: config.build().into(),
            headers_file: folder("DEBUGINFOD_HEADERS_FILE"),
            max_size: variable("DEBUGINFOD_MAXSIZE")
                .and_then(|bytes| bytes.parse().ok())
                .filter(|bytes| (1..MAX_SIZE).contains(bytes))
                .unwrap_or(MAX_SIZE),
            show_progress,
            background: None,
        })
    }

    /// A sentence for each server that was given up, or had a file that was too large.
    pub(super) fn failures(&self) -> Vec<String> {
        self.failures.lock().map(|failures| failures.iter().cloned().collect()).unwrap_or_default()
    }

    pub(super) fn forget_failures(&self) {
        self.failures.lock().into_iter().for_each(|mut failures| failures.clear());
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
        // A home folder may be on a file server.
        workers::approach(Resource::Folder(FxBuildHasher.hash_one(&self.cache)))?;
        let cached = || self.invoker.act(|| Ok(self.cached(id))).ok()?;
        // A download has time-outs of its own.
        let download = || workers::unwatched(|| self.invoker.act(|| Ok(self.fetch_into_cache(id, binary)))).ok()?;
        match &self.background {
            Some(downloads) => downloads.find_or_request(id, cached),
            None => cached().or_else(download),
        }
    }

    /// Where `ima:enforcing` has elfutils check signatures, it trusts what is in its cache. bprof checks none.
    fn path_in_cache(&self, id: &[u8], is_shared: bool) -> PathBuf {
        let cache = if is_shared { self.cache.clone() } else { self.cache.with_added_extension("unverified") };
        cache.join(hex(id)).join("debuginfo")
    }

    fn cached(&self, id: &[u8]) -> Option<Binary> {
        let files =
            [true, false].into_iter().filter_map(|is_shared| Binary::at(&self.path_in_cache(id, is_shared)).ok());
        files.into_iter().find(|file| file.build_id() == Some(id))
    }

    fn fetch_into_cache(&self, id: &[u8], binary: &Path) -> Option<Binary> {
        let (miss, miss_life) = (self.path_in_cache(id, true), self.miss_life());
        let is_fresh = |file: fs::Metadata| {
            file.len() == 0 && file.modified().is_ok_and(|at| at.elapsed().is_ok_and(|age| age < miss_life))
        };
        if fs::metadata(&miss).is_ok_and(is_fresh) {
            return None;
        }
        let mut is_nowhere = true;
        for server in self.servers.lock().ok()?.iter_mut() {
            if server.failed.is_some_and(|failed| failed.elapsed() < RETRY_AFTER) {
                is_nowhere = false;
                continue;
            }
            let note = match self.download(server, id, binary) {
                Ok(()) if let Some(file) = self.cached(id) => return Some(file),
                Ok(()) | Err(ureq::Error::StatusCode(404)) => continue,
                Err(ureq::Error::StatusCode(406) | ureq::Error::BodyExceedsLimit(_)) => {
                    format!("A debug file of {} is larger than DEBUGINFOD_MAXSIZE allows, or than 8 GiB.", server.url)
                }
                Err(error) => {
                    server.failed = Some(Instant::now());
                    format!("No debug files were taken from {} after this error: {error}.", server.url)
                }
            };
            self.failures.lock().ok()?.insert(note);
            is_nowhere = false;
        }
        if is_nowhere {
            store(&miss, &mut io::empty()).ok()?;
        }
        None
    }

    /// How long it is believed that no server has a file. The mark is an empty file, as with elfutils.
    fn miss_life(&self) -> Duration {
        let setting = fs::read_to_string(self.cache.join("cache_miss_s")).ok();
        Duration::from_secs(setting.and_then(|seconds| seconds.trim().parse().ok()).unwrap_or(600))
    }

    fn download(&self, server: &Server, id: &[u8], binary: &Path) -> Result<(), ureq::Error> {
        let bar = if self.show_progress { ProgressBar::no_length() } else { ProgressBar::hidden() };
        let style = ProgressStyle::with_template("debug symbols for {msg} {bar:24} {bytes}/{total_bytes}");
        let bar = bar
            .with_style(style.map_err(io::Error::other)?)
            .with_message(file_name(binary).escape_debug().to_string())
            .with_finish(ProgressFinish::AndClear);
        bar.tick();
        let url = format!("{}/buildid/{}/debuginfo", server.url.trim_end_matches('/'), hex(id));
        let proxy =
            server.proxy.clone().map_err(|error| io::Error::other(format!("its proxy cannot be used ({error})")))?;
        let mut request =
            self.agent.get(url).config().proxy(proxy).build().header("X-DEBUGINFOD-MAXSIZE", self.max_size);
        if let Some(path) = &self.headers_file {
            let headers = fs::read_to_string(path)
                .map_err(|error| io::Error::other(format!("cannot read {} ({error})", path.display())))?;
            for (name, value) in headers.lines().filter_map(|line| line.split_once(':')) {
                request = request.header(name.trim(), value.trim());
            }
        }
        let body = request.call()?.into_body();
        if body.content_length() > Some(self.max_size) {
            return Err(ureq::Error::BodyExceedsLimit(self.max_size));
        }
        bar.set_length(body.content_length().unwrap_or(0));
        // The limit is the first size that is refused.
        let mut contents = bar.wrap_read(body.into_with_config().limit(self.max_size + 1).reader());
        Ok(store(&self.path_in_cache(id, !server.needs_signatures), &mut contents)?)
    }
}

/// `ima:enforcing` and `ima:ignore` hold for the servers that follow them.
fn servers_in(urls: &str, variable: &dyn Fn(&str) -> Option<String>) -> Vec<Server> {
    let (mut servers, mut needs_signatures) = (Vec::new(), false);
    for word in urls.split_whitespace() {
        if let Some(policy) = word.strip_prefix("ima:") {
            needs_signatures = policy != "ignore";
        } else if word.contains("://") {
            let proxy = proxy::for_server(word, variable).map_err(|error| error.to_string());
            servers.push(Server { url: word.into(), proxy, needs_signatures, failed: None });
        }
    }
    servers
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
