//! The programs that are profiled.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use xshell::cmd;

use super::Bench;

/// Killed when dropped.
pub struct Workload {
    child: Child,
    output: BufReader<ChildStdout>,
    pub first_line: String,
}

impl Bench<'_> {
    /// Returns once the shell command has printed a line.
    pub fn start(&self, script: &str) -> Result<Workload> {
        let mut command = Command::new("sh");
        command.args(["-c", script]).current_dir(self.sh.current_dir()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn()?;
        let output = BufReader::new(child.stdout.take().context("no pipe")?);
        let mut workload = Workload { output, child, first_line: String::new() };
        workload.first_line = workload.line()?;
        Ok(workload)
    }

    /// The server has one CPU and its clients the other, so that the scheduler's choices add no noise.
    pub fn start_redis(&self) -> Result<Workload> {
        let server =
            self.start("echo; exec taskset -c 0 redis-server --port 0 --unixsocket redis --save '' >/dev/null")?;
        cmd!(self.sh, "timeout 10 sh -c 'until redis-cli -s redis ping; do sleep 0.1; done'")
            .quiet()
            .ignore_stderr()
            .read()?;
        Ok(server)
    }

    pub fn keep_redis_busy(&self) -> Result<Workload> {
        self.start("echo; exec taskset -c 1 redis-benchmark -s redis --csv -t set -r 10000 -n 2000000000 >/dev/null")
    }

    /// The seconds that a request took, in each tenth of a second. Such a slice holds one of bprof's ticks.
    pub fn time_redis(&self, seconds: usize) -> Result<Vec<f64>> {
        let mut server = BufReader::new(UnixStream::connect(self.sh.current_dir().join("redis"))?);
        let mut served = || -> Result<(f64, Instant)> {
            server.get_mut().write_all(b"INFO stats\r\n")?;
            let count = |line: String| line.strip_prefix("total_commands_processed:")?.parse().ok();
            let count = (&mut server).lines().map_while(Result::ok).find_map(count).context("Redis has ended")?;
            Ok((count, Instant::now()))
        };
        let mut last = served()?;
        let slice = |_| {
            sleep(Duration::from_millis(100));
            let (before, start) = std::mem::replace(&mut last, served()?);
            Ok((last.1 - start).as_secs_f64() / (last.0 - before))
        };
        (0..10 * seconds).map(slice).collect()
    }
}

impl Workload {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Lets a program that waits for a line go on, and gives its next one.
    pub fn go_on(&mut self) -> Result<String> {
        self.child.stdin.as_mut().context("no pipe")?.write_all(b"\n")?;
        self.line()
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        anyhow::ensure!(self.output.read_line(&mut line)? > 0, "a workload ended early");
        Ok(line.trim().to_owned())
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
