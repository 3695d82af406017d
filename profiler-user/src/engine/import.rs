//! Replays a perf.data file through the recorder. Nothing is running, so it needs no queue.

use anyhow::{Context, Result};

use super::report::Outline;
use crate::events::{Event, KernelNames};
use crate::profile::Profile;
use crate::recorder::{Follow, JobRunner, Recorder, Window};
use crate::sources::{Sink, perf_data};
use crate::symbols::{self, KernelSymbol};
use crate::units::VirtualAddress;

/// Of several events it takes the one named, or else the first.
pub fn read_perf_data(file: &[u8], event: Option<&str>, symbols: symbols::Options) -> Result<Profile> {
    let recorder = Recorder::new(Follow::Recorded, Box::new(AnotherKernel), None);
    let mut replay = Replay { recorder, runner: JobRunner::new(false), windows: Vec::new() };
    let profile = perf_data::read(file, event, &mut replay)?;
    let window = replay.windows.pop().context("it has no end")?;
    Ok(Outline { profile, ..Outline::default() }.of_one_window(window, symbols))
}

struct Replay {
    recorder: Recorder,
    runner: JobRunner,
    windows: Vec<Window>,
}

impl Sink for Replay {
    fn emit(&mut self, event: Event) {
        self.recorder.push(event);
        self.windows.extend(self.recorder.run(|job| self.runner.run(job)));
    }
}

impl perf_data::Reader for Replay {
    fn name_kernel_with(&mut self, names: Box<dyn KernelNames>) {
        self.recorder.name_kernel_with(names);
    }
}

struct AnotherKernel;

impl KernelNames for AnotherKernel {
    fn symbol_at(&mut self, _: VirtualAddress) -> Option<KernelSymbol> {
        None
    }
}
