//! A recording that is looked at while it runs. It has a thread of its own, so that a busy or paused screen holds
//! nothing up.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Instant;

use anyhow::{Context, Result};

use super::keeper::LONGEST_WINDOW;
use super::report::RunningReport;
use super::session::{Request, Session};
use crate::profile::Profile;
use crate::workers::{self, POLL};

pub struct Snapshot {
    /// Everything since the start.
    pub profile: Profile,
    pub has_target_ended: bool,
}

/// Dropping it ends the recording.
pub struct Live {
    requests: mpsc::Sender<()>,
    snapshots: mpsc::Receiver<Result<Snapshot>>,
}

impl Live {
    pub fn start(request: Request) -> Result<Self> {
        let symbols = request.symbols.clone();
        let session = Session::start(request)?;
        let report = RunningReport::new(session.outline.clone(), symbols);
        let ((requests, asked), (answers, snapshots)) = (mpsc::channel(), mpsc::channel());
        workers::spawn("bprof-live", move || {
            if let Err(error) = serve(session, report, &asked, &answers) {
                let _ = answers.send(Err(error));
            }
        })?;
        Ok(Self { requests, snapshots })
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        // If the thread has ended, its last word says why.
        let _ = self.requests.send(());
        self.snapshots.recv().context("the recording has ended")?
    }
}

fn serve(
    mut session: Session,
    mut report: RunningReport,
    asked: &mpsc::Receiver<()>,
    answers: &mpsc::Sender<Result<Snapshot>>,
) -> Result<()> {
    let mut window_began = Instant::now();
    loop {
        let is_asked = match asked.recv_timeout(POLL) {
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
            request => request.is_ok(),
        };
        session.check()?;
        if is_asked || window_began.elapsed() >= LONGEST_WINDOW {
            let has_target_ended = session.has_target_ended();
            report.add(session.take_window()?);
            window_began = Instant::now();
            if is_asked {
                let _ = answers.send(Ok(Snapshot { profile: report.profile(), has_target_ended }));
            }
        }
    }
}
