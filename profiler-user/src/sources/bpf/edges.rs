//! Runs the iterators that visit every task at the start of a recording and at the end of each window.
//!
//! They read the targets' memory and can get stuck there, so they run on a worker and not on the draining thread.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read};
use std::sync::Arc;

use anyhow::{Result, bail};
use aya::programs::Iter;
use bytemuck::Zeroable;
use profiler_common::records::Visited;
use profiler_common::settings::Visit;

use super::load::{self, Programs};
use super::maps::Array;
use crate::sources::{Plan, Target};
use crate::units::{Nanos, Pid};
use crate::workers::{self, Resource, Worker};

/// Returns when the ring has been read to its end.
pub type MakeRoom = Arc<dyn Fn() + Send + Sync>;

/// The targets that an iterator came to.
#[derive(Default)]
pub struct Found {
    pub pids: BTreeSet<Pid>,
    /// When the first of them became a target.
    pub since: Option<Nanos>,
}

pub struct Edges {
    programs: Programs,
    visit: Array<Visit>,
    worker: Worker<()>,
    at_start: &'static str,
    passes_at_start: usize,
    at_end: Option<&'static str>,
}

impl Edges {
    pub fn new(plan: &Plan, programs: Programs, visit: Array<Visit>) -> Self {
        let passes_at_start = match plan.target {
            Target::Command => 0,
            // The second finds the descendants that the first came to before their ancestor.
            Target::Name(_) => 2,
            _ => 1,
        };
        Self {
            programs,
            visit,
            worker: Worker::new("bprof-edges"),
            at_start: super::load::start_iterator(plan),
            passes_at_start,
            at_end: load::end_iterator(plan),
        }
    }

    /// Makes targets of the tasks that run already.
    pub fn begin(&mut self, make_room: &MakeRoom) -> Result<Found> {
        let mut found = Found::default();
        for _ in 0..self.passes_at_start {
            let Found { pids, since } = self.run(self.at_start, make_room)?;
            found.pids.extend(pids);
            found.since = found.since.or(since);
        }
        Ok(found)
    }

    /// Has each thread report its totals, and the wait or the call that it is in.
    pub fn end_window(&mut self, make_room: &MakeRoom) -> Result<()> {
        if let Some(at_end) = self.at_end {
            self.run(at_end, make_room)?;
        }
        Ok(())
    }

    /// A stuck iterator keeps its scratch space, and there is one to spare.
    fn run(&mut self, name: &'static str, make_room: &MakeRoom) -> Result<Found> {
        while let Some(iterator) = (0..2).find(|iterator| !Resource::Iterator(*iterator).is_stalled()) {
            let visit = Visit { is_stuck: iterator, ..self.visit.get(0)? };
            self.visit.set(0, visit)?;
            let (programs, make_room) = (self.programs.clone(), make_room.clone());
            let outcome = self.worker.call(move |()| {
                workers::touch(Resource::Iterator(iterator));
                visit_tasks(&programs, name, &*make_room)
            });
            match outcome {
                Err(error) if error.kind() == ErrorKind::TimedOut => {}
                outcome => return outcome?,
            }
        }
        bail!("the memory of two processes does not answer, as happens when a file system stalls")
    }
}

/// A few threads at a time, because it may copy their stacks.
fn visit_tasks(programs: &Programs, name: &str, make_room: &dyn Fn()) -> Result<Found> {
    let link = load::prepare(&mut programs.lock(), name, |iterator: &mut Iter| {
        let link = iterator.attach()?;
        iterator.take_link(link)
    })?;
    let (mut output, mut found, mut few) = (link.into_file()?, Found::default(), [Visited::zeroed(); 4]);
    while !workers::is_given_up() {
        let visited = match output.read(bytemuck::cast_slice_mut(&mut few)) {
            Ok(0) => break,
            Ok(bytes) => &few[..bytes / size_of::<Visited>()],
            // It pauses after a million tasks without output.
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => continue,
            Err(error) => return Err(error.into()),
        };
        found.pids.extend(visited.iter().map(|thread| Pid(thread.pid)));
        found.since = found.since.or(visited.first().map(|thread| Nanos(thread.enrolled_ns)));
        if visited.iter().any(|thread| thread.is_ring_filling != 0) {
            workers::unwatched(make_room);
        }
    }
    Ok(found)
}
