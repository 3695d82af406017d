//! Requests wait on disk until the backend has taken them.

use std::path::Path;
use std::sync::mpsc;
use std::time::Instant;

use anyhow::{Context, Result};
use log::{info, warn};

use super::backend::{Backend, Protocol};
use super::sender::{Files, Sender};
use super::series::Export;
use crate::formats::window_name;
use crate::store::Store;
use crate::workers;

const ENDING: &str = ".request";

pub struct Outbox {
    protocol: Protocol,
    backend: String,
    files: Files,
    names: Option<mpsc::Sender<String>>,
    /// It hangs up when the sender has ended.
    is_done: mpsc::Receiver<()>,
}

impl Outbox {
    pub const FOLDER_PREFIX: &str = "unsent-";

    /// What an earlier run has left is sent first. The sender has the calling thread's rights.
    pub fn open(backend: Backend, parent: &Path, most_bytes: u64) -> Result<Self> {
        let (protocol, name) = (backend.protocol, backend.name());
        let store = Store::open(
            &parent.join([Self::FOLDER_PREFIX, protocol.name()].concat()),
            |it| it.ends_with(ENDING),
            most_bytes,
        )?;
        if let left @ 1.. = store.names().len() {
            info!("requests for {name} that an earlier run has left: {left}");
        }
        let (files, (names, added), (done, is_done)) = (Files::new(store), mpsc::channel(), mpsc::channel());
        let sender = Sender::new(backend, files.clone(), added);
        workers::spawn("bprof-send", move || (sender.run(), drop(done)).0)?;
        Ok(Self { protocol, backend: name, files, names: Some(names), is_done })
    }

    pub fn add(&self, export: &Export) -> Result<()> {
        for (number, request) in self.protocol.requests(export)?.iter().enumerate() {
            let (name, mut files) =
                (format!("{}-{number:03}{ENDING}", window_name::stamp(export.window)), self.files.lock());
            let dropped =
                files.add(&name, request).with_context(|| format!("cannot write in {}", files.folder().display()))?;
            if dropped > 0 {
                warn!("the requests that wait for {} have reached --keep, so the oldest are lost", self.backend);
            }
            let _ = self.names.as_ref().map(|names| names.send(name));
        }
        Ok(())
    }

    /// What is left gets one more try.
    pub fn close(&mut self) {
        self.names = None;
    }

    /// After `close`.
    pub fn wait(self, deadline: Instant) {
        let _ = self.is_done.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        let files = self.files.lock();
        if let left @ 1.. = files.names().len() {
            warn!(
                "requests for {} that are unsent: {left}. The next start sends them from {}",
                self.backend,
                files.folder().display()
            );
        }
    }
}
