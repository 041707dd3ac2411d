//! Follows a log that is being written, and queues its rows.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use finelog_model::error::{Error, Result};
use finelog_model::time::{format_duration, now_ms};
use finelog_vllm::settings::Setting;

use super::kept_lines::KeptLines;
use super::lines::Lines;
use super::log_origin::LogEnd;
use super::log_rows::LogRows;
use super::queue::Queue;
use super::replica::Replica;
use super::report::{Reporter, Trouble};
use super::tail::{Growth, Tail};
use finelog_vllm::log::ray_replicas::RayReplicas;

const POLL: Duration = Duration::from_millis(100);
const CHUNK_BYTES: usize = 1 << 16;

/// A steady lag of more than this suggests a wrong time zone, since most zones differ by half an hour or more.
const ZONE_GAP_MS: i64 = 25 * 60_000;

pub enum LogSource {
    StandardInput,
    /// A named pipe or a device: it is read once, to its end.
    Pipe(PathBuf),
    File(PathBuf),
}

impl LogSource {
    pub fn new(path: &Path) -> Result<Self> {
        match path.metadata() {
            _ if path == "-" => Ok(Self::StandardInput),
            Ok(found) if found.is_dir() => {
                Err(Error::invalid(format!("--log {} is a directory: name the log's file", path.display())))
            }
            Ok(found) if !found.is_file() => Ok(Self::Pipe(path.to_owned())),
            _ => Ok(Self::File(path.to_owned())),
        }
    }

    fn name(&self) -> String {
        match self {
            Self::StandardInput => "standard input".into(),
            Self::Pipe(path) | Self::File(path) => path.display().to_string(),
        }
    }
}

pub struct LiveLog {
    rows: LogRows,
    /// If the lines themselves are kept, what times them and where they go.
    kept: Option<(KeptLines, Arc<Queue>)>,
    lines: Lines,
    queue: Arc<Queue>,
    reporter: Reporter,
    stopping: Arc<AtomicBool>,
    /// When a line first seemed to be from another zone, and by how much.
    lag: Option<(Instant, i64)>,
    warned_of_zone: bool,
}

impl LiveLog {
    /// Blocks until a pipe ends, or until `stopping` is set and a file has no more.
    pub fn follow(
        source: LogSource,
        replica: Replica,
        given: Vec<Setting>,
        kept: Option<(KeptLines, Arc<Queue>)>,
        queue: Arc<Queue>,
        reporter: &Reporter,
        stopping: Arc<AtomicBool>,
    ) -> Result<()> {
        let name = source.name();
        let reporter = reporter.about(&name);
        let rows = LogRows::new(replica, LogEnd::Now, RayReplicas::default(), given, reporter.clone());
        let lines = Lines::default();
        let mut log = Self { rows, kept, lines, queue, reporter, stopping, lag: None, warned_of_zone: false };
        let outcome = match source {
            LogSource::StandardInput => log.follow_pipe(io::stdin().lock()),
            LogSource::Pipe(path) => File::open(path).map_err(cannot_read).and_then(|pipe| log.follow_pipe(pipe)),
            LogSource::File(path) => log.follow_file(Tail::new(path)),
        };
        if let Some((kept, queue)) = &mut log.kept {
            let mut untimed = Vec::new();
            kept.flush(&mut untimed);
            queue.push(untimed);
        }
        if log.rows.counts.steps + log.rows.counts.statuses == 0 {
            log.reporter.warn("the log had no steps and no status lines: for steps, start vLLM with --enable-logging-iteration-details");
        }
        outcome.map_err(|error| error.within(name))
    }

    fn follow_pipe(&mut self, mut pipe: impl Read) -> Result<()> {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            // A pipe that is not read blocks the serve that writes to it. So while writes fail, reading goes on and the
            // queue drops rows.
            while self.queue.is_crowded() && !self.queue.is_stalled() {
                wait_for_room(&self.queue);
            }
            match pipe.read(&mut buffer) {
                Ok(0) => {
                    self.lines.close();
                    self.reporter.note("the log has ended");
                    return self.queue_rows();
                }
                Ok(count) => self.lines.push(&buffer[..count]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(cannot_read(error)),
            }
            self.queue_rows()?;
        }
    }

    fn follow_file(&mut self, mut tail: Tail) -> Result<()> {
        let (mut buffer, mut trouble) = (vec![0; CHUNK_BYTES], Trouble::new(self.reporter.clone()));
        loop {
            while self.queue.is_crowded() {
                wait_for_room(&self.queue);
            }
            // The flag is read before the file, so that everything logged before the stop is still taken.
            let stopping = self.stopping.load(Ordering::Relaxed);
            match tail.read(&mut buffer) {
                Ok(Growth::Bytes(count)) => {
                    trouble.clear("reading the log");
                    self.lines.push(&buffer[..count]);
                    self.queue_rows()?;
                    continue;
                }
                Ok(Growth::Rotated) => {
                    self.lines.close();
                    self.queue_rows()?;
                    self.lines = Lines::default();
                    self.reporter.note("the log was rotated; reading the new one from its start");
                    continue;
                }
                Ok(Growth::Idle) => {}
                Err(error) => trouble.raise(format!("{}; waiting for it", cannot_read(error))),
            }
            if stopping {
                return Ok(());
            }
            std::thread::sleep(POLL);
        }
    }

    fn queue_rows(&mut self) -> Result<()> {
        let (mut rows, mut lines, before) = (Vec::new(), Vec::new(), self.rows.counts);
        while let Some(line) = self.lines.next_line() {
            if let Some((kept, _)) = &mut self.kept {
                kept.read(line, &mut lines);
            }
            self.rows.read(line, &mut rows)?;
        }
        let counts = self.rows.counts;
        for (kind, before, now) in
            [("scheduler steps", before.steps, counts.steps), ("status lines", before.statuses, counts.statuses)]
        {
            if before == 0 && now > 0 {
                self.reporter.note(format!("found {kind}"));
            }
        }
        if let Some(last) = rows.last() {
            self.check_zone(now_ms() - last.timestamp_ms);
        }
        self.queue.push(rows);
        if let Some((_, queue)) = &self.kept {
            queue.push(lines);
            // While lines cannot be written, reading goes on for the sake of the other rows.
            while queue.is_crowded() && !queue.is_stalled() {
                wait_for_room(queue);
            }
        }
        Ok(())
    }

    /// Warns once if the log's times stay at a steady distance from the clock, which means that they are from another
    /// time zone. A backlog does not look like that, because it catches up.
    fn check_zone(&mut self, lag_ms: i64) {
        self.lag = self.lag.filter(|(_, first_ms)| (lag_ms - first_ms).abs() < 3000);
        let (since, _) = *self.lag.get_or_insert((Instant::now(), lag_ms));
        let steady = since.elapsed() > Duration::from_secs(5);
        if steady && lag_ms.abs() > ZONE_GAP_MS && !std::mem::replace(&mut self.warned_of_zone, true) {
            self.reporter.warn(format!(
                "the log's times are {} {} this machine's: set TZ to the serve's time zone, such as TZ=UTC",
                format_duration((lag_ms.abs() + 30_000) / 60_000 * 60_000),
                if lag_ms > 0 { "behind" } else { "ahead of" }
            ));
        }
    }
}

fn wait_for_room(queue: &Queue) {
    queue.hurry();
    std::thread::sleep(POLL / 10);
}

fn cannot_read(cause: io::Error) -> Error {
    Error::source(format!("cannot read the log: {cause}"))
}
