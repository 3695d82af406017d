//! Writes each window to the folder and to the outboxes. It has a thread of its own, with the invoker's rights, so that a
//! disk that hangs costs only the windows that do not fit in its queue.

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use log::{error, info};

use crate::export::{Backend, Export, Outbox};
use crate::formats::{pprof, window_name};
use crate::process::{self, Invoker};
use crate::profile::Profile;
use crate::profile::analysis::{Filter, ViewOptions};
use crate::store::Store;
use crate::workers;

const QUEUE: usize = 6;
/// At the end: how long the backends get, and how much longer the disk.
const LAST_TRY: Duration = Duration::from_secs(10);
const LAST_WRITE: Duration = Duration::from_secs(5);

pub struct Settings {
    pub folder: PathBuf,
    pub keeps_windows: bool,
    pub most_bytes: u64,
    pub backends: Vec<Backend>,
    pub sends_idle: bool,
}

pub struct Saver {
    windows: mpsc::SyncSender<Profile>,
    /// First whether it could start, and at the end whether its last window was written.
    outcomes: mpsc::Receiver<Result<()>>,
}

struct Shelves {
    windows: Option<Store>,
    outboxes: Vec<Outbox>,
    sends_idle: bool,
}

impl Saver {
    pub fn start(settings: Settings, invoker: Invoker) -> Result<Self> {
        let ((windows, received), (tell, outcomes)) = (mpsc::sync_channel(QUEUE), mpsc::channel());
        workers::spawn("bprof-save", move || {
            let shelves = invoker.assume().map_err(Into::into).and_then(|()| Shelves::open(settings));
            let _ = tell.send(shelves.and_then(|shelves| {
                let _ = tell.send(Ok(()));
                shelves.fill(&received)
            }));
        })?;
        outcomes.recv()??;
        Ok(Self { windows, outcomes })
    }

    pub fn add(&self, window: Profile) -> Result<()> {
        match self.windows.try_send(window) {
            Err(mpsc::TrySendError::Full(_)) => error!("a window is lost, because the disk does not keep up"),
            sent => sent.ok().context("the saving of windows has ended unexpectedly")?,
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        drop(self.windows);
        self.outcomes
            .recv_timeout(LAST_TRY + LAST_WRITE)
            .context("the last windows are lost: the disk does not answer")?
    }
}

impl Shelves {
    fn open(Settings { folder, keeps_windows, most_bytes, backends, sends_idle }: Settings) -> Result<Self> {
        let is_window = |name: &str| window_name::time(name).is_some();
        let windows = keeps_windows.then(|| Store::open(&folder, is_window, most_bytes)).transpose()?;
        let outboxes = backends.into_iter().map(|backend| Outbox::open(backend, &folder, most_bytes));
        Ok(Self { windows, outboxes: outboxes.collect::<Result<_>>()?, sends_idle })
    }

    fn fill(mut self, received: &mpsc::Receiver<Profile>) -> Result<()> {
        let mut has_failed = false;
        for window in received {
            window.notes.iter().for_each(|note| info!("a window notes: {note}"));
            let failures = Vec::from_iter([self.keep(&window), self.send(&window)].into_iter().filter_map(Result::err));
            failures.iter().for_each(|error| error!("a window is lost: {error:#}"));
            has_failed = !failures.is_empty();
            drop(window);
            process::give_back_free_memory();
        }
        let deadline = Instant::now() + LAST_TRY;
        self.outboxes.iter_mut().for_each(Outbox::close);
        self.outboxes.into_iter().for_each(|outbox| outbox.wait(deadline));
        (!has_failed).then_some(()).context("the last window could not be written")
    }

    fn keep(&mut self, window: &Profile) -> Result<()> {
        let (Some(store), mut bytes) = (&mut self.windows, Vec::new()) else { return Ok(()) };
        pprof::write(window, &mut bytes)?;
        let added = store.add(&window_name::of(window), &bytes).map(drop);
        added.with_context(|| format!("cannot write in {}", store.folder().display()))
    }

    fn send(&self, window: &Profile) -> Result<()> {
        if self.outboxes.is_empty() {
            return Ok(());
        }
        let all = Filter::default().apply(window, ViewOptions::default());
        let analysis = all.analyse(self.sends_idle);
        let export = Export::new(&analysis);
        // One that fails must not cost the other.
        Vec::from_iter(self.outboxes.iter().map(|outbox| outbox.add(&export))).into_iter().collect()
    }
}
