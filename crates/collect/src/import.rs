//! Imports saved scrapes, logs and requests.
//!
//! Every scrape is read and checked before the first row is written. Logs can be large, so they stream. Damage in a file of
//! requests fails the import only after all else has been written.

use std::path::PathBuf;

use chrono::Local;
use finelog_model::error::{Error, ErrorKind, Result};
use finelog_model::series::DEFAULT_REPLICA;
use finelog_model::time::{AbsurdTime, format_time, now_ms};
use finelog_store::Access;
use finelog_vllm::requests::REQUEST_ROW;
use finelog_vllm::settings::Setting;
use indicatif::ProgressBar;
use itertools::Itertools;

use super::destination::{Destination, ROWS_PER_WRITE, Receipt, retry_delay};
use super::import_paths::{self, InputFile};
use super::keep::{Keep, NOTHING_KEPT};
use super::kept_lines::KeptLines;
use super::lines::Line;
use super::log_origin::LogEnd;
use super::log_rows::{LineCounts, LogRows};
use super::replica::Replica;
use super::report::{Flaw, Reporter, counted};
use super::row::{Kind, Row};
use super::saved_file::{self, Content, LogFile};
use super::saved_scrapes::{self, FileTimes, SavedScrape};
use super::series::SeriesPool;
use super::snapshots::{Losses, Snapshots};
use super::{file_name, setting_rows};

/// How many times a write to a busy or absent server is tried again. The delays add up to about 16 s.
const RETRIES: u32 = 6;

pub struct Import {
    pub to: String,
    pub access: Access,
    pub job: String,
    pub replica: Option<String>,
    /// The files and directories to import, each with the time that the user gave it after `@`.
    pub files: Vec<(PathBuf, Option<i64>)>,
    /// The settings that the user gave.
    pub settings: Vec<Setting>,
    /// The families to keep beside vLLM's.
    pub keep: Keep,
    /// Whether the logs' lines are stored too, in the table `log`.
    pub keeps_lines: bool,
}

struct SavedLog {
    name: String,
    file: LogFile,
    end: LogEnd,
}

#[derive(Default)]
struct Opened {
    scrapes: Vec<SavedScrape>,
    logs: Vec<SavedLog>,
    /// The rows of each file of requests, or table of a profile.
    records: Vec<Vec<Row>>,
    damage: Vec<Error>,
}

impl Import {
    /// Imports the files. The position of `progress` counts the bytes read, and its message the rows written.
    pub async fn run(self, reporter: &Reporter, progress: &ProgressBar) -> Result<()> {
        let reporter = reporter.holding();
        let outcome = self.import(&reporter, progress).await;
        progress.finish_and_clear();
        reporter.release();
        reporter.note(outcome?);
        Ok(())
    }

    /// Returns a sentence that says what was imported.
    async fn import(self, reporter: &Reporter, progress: &ProgressBar) -> Result<String> {
        let replica = Replica::new(&self.job, self.replica.as_deref().unwrap_or(DEFAULT_REPLICA))?;
        setting_rows::check_given(&self.settings, reporter)?;
        if self.keeps_lines {
            replica.log_key()?;
        }
        let files = import_paths::expand(&self.files, reporter)?;
        progress.set_length(files.iter().filter_map(|file| Some(file.path.metadata().ok()?.len())).sum());
        let Opened { scrapes, logs, records, damage } =
            open_files(&files, &replica, &self.keep, self.keeps_lines, reporter, progress)?;
        reporter.release();
        let destination = Destination::open(&self.to, &self.access, reporter).await?;
        let log = self.keeps_lines.then(|| destination.log(&self.access, reporter)).transpose()?;
        let mut output =
            Output { destination, log, reporter, progress, rows: Vec::new(), written: 0, repeated: 0, times: None };

        let mut snapshots = Snapshots::new(replica.clone(), reporter.clone());
        for SavedScrape { scrape, .. } in &scrapes {
            output.rows.extend(snapshots.scraped(scrape, Losses::default()));
            output.rows.extend(setting_rows::of_given(&replica, &self.settings, scrape.time_ms));
            output.flush_if_full().await?;
        }
        output.flush().await?;
        let (mut steps, mut statuses, mut malformed) = (0, 0, 0);
        let (mut requests, mut levels) = (0, 0);
        for row in records.into_iter().flatten() {
            *match (row.kind, &*row.name) {
                (Kind::Event, name) if name == REQUEST_ROW[2] => &mut requests,
                (Kind::Event, _) => &mut steps,
                _ => &mut levels,
            } += 1;
            output.rows.push(row);
            output.flush_if_full().await?;
        }
        output.flush().await?;
        let mut lines = 0;
        for log in logs {
            let mut kept = self.keeps_lines.then(|| KeptLines::new(&replica, log.end)).transpose()?;
            let counts = output.add_log(log, replica.clone(), &self.settings, &mut kept).await?;
            lines += kept.map_or(0, |kept| kept.count);
            (steps, statuses, malformed) =
                (steps + counts.steps, statuses + counts.statuses, malformed + counts.malformed_steps);
        }

        let Output { written, repeated, times, .. } = output;
        reporter.release();
        if malformed > 1 {
            reporter.warn(format!("skipped {} in all", counted(malformed, "malformed step")));
        }
        let (first, last) = times.unwrap_or_default();
        let others =
            [(lines, "log line"), (statuses, "status line"), (requests, "request"), (levels, "profile sample")];
        let others = others.into_iter().filter(|(count, _)| *count > 0);
        let imported = format!(
            "imported {}{} and {}, from {} to {}: wrote {}{}",
            counted(scrapes.len() as u64, "scrape"),
            others.map(|(count, noun)| format!(", {}", counted(count, noun))).join(""),
            counted(steps, "step"),
            format_time(first),
            format_time(last),
            counted(written, "row"),
            if repeated > 0 {
                format!(", and skipped {} stored already", counted(repeated, "row"))
            } else {
                String::new()
            }
        );
        match first_of(&damage) {
            Some(error) => Err(Error::new(error.kind(), format!("{error}; of the rest, {imported}"))),
            None => Ok(imported),
        }
    }
}

fn first_of(damage: &[Error]) -> Option<Error> {
    let (first, more) = damage.split_first()?;
    let more = (!more.is_empty()).then(|| format!(" ({} had errors too)", counted(more.len() as u64, "more file")));
    Some(Error::new(first.kind(), format!("{first}{}", more.unwrap_or_default())))
}

fn open_files(
    files: &[InputFile],
    replica: &Replica,
    keep: &Keep,
    keeps_lines: bool,
    reporter: &Reporter,
    progress: &ProgressBar,
) -> Result<Opened> {
    let (mut opened, mut pool) = (Opened::default(), SeriesPool::default());
    let Opened { scrapes, logs, records, damage } = &mut opened;
    let mut has_asked = false;
    for &InputFile { ref path, given_ms, is_found } in files {
        let name = path.display().to_string();
        let (reporter, in_file) = (reporter.about(&name), |error: Error| error.within(path.display()));
        match saved_file::open(path, keep, keeps_lines, &mut pool, progress).map_err(in_file)? {
            (Content::Scrapes(page), modified_ms) => {
                for (flaw, message) in &page.warnings {
                    reporter.warn_of(*flaw, message);
                }
                has_asked |= page.has_asked;
                if page.samples.is_empty() && !page.has_asked {
                    reporter.warn_of(Flaw::NoVllmMetrics, "the scrape has none of vLLM's metrics");
                }
                // The zone is the local one, as for a log, because `date` on the same machine wrote the name.
                let named_ms =
                    file_name::time_in(&path.file_name().unwrap_or_default().to_string_lossy(), &Local, now_ms());
                let dated =
                    saved_scrapes::date(&name, page, FileTimes { given_ms, named_ms, modified_ms }).map_err(in_file)?;
                for SavedScrape { scrape, .. } in &dated {
                    let samples = scrape.samples.iter().chain(&scrape.kept.samples);
                    let last_ms = samples.filter_map(|sample| sample.timestamp_ms).max();
                    check_times([scrape.time_ms].into_iter().chain(last_ms), &reporter).map_err(in_file)?;
                }
                scrapes.extend(dated);
            }
            (Content::Log(file), modified_ms) => {
                if file.has_metrics {
                    let advice = "read as a log; to import the metrics in it, save them in a file of their own";
                    reporter.warn_of(Flaw::MetricsInLog, advice);
                }
                logs.push(SavedLog { name, file, end: given_ms.map_or(LogEnd::Modified(modified_ms), LogEnd::Given) });
            }
            (Content::Requests(format, bytes, cut), _) => match format.read(&bytes, replica, given_ms) {
                Ok(found) => {
                    for (flaw, message) in &found.warnings {
                        reporter.warn_of(*flaw, message);
                    }
                    damage.extend(cut.or_else(|| found.damage()).map(in_file));
                    records.push(found.rows);
                }
                Err(error) => damage.push(in_file(cut.unwrap_or(error))),
            },
            (Content::Nothing, _) => reporter.warn_of(
                Flaw::NoContent,
                "skipped, since it has neither metrics nor vLLM's status lines, steps, settings or requests",
            ),
            (Content::Other(advice), _) if is_found => {
                reporter.warn_of(Flaw::OtherFormat, format!("skipped, since {advice}"))
            }
            (Content::Other(advice), _) => return Err(in_file(Error::invalid(advice))),
        }
    }
    if !keep.0.is_empty() && !has_asked {
        reporter.warn(NOTHING_KEPT);
    }
    if logs.is_empty()
        && !has_asked
        && records.iter().all(Vec::is_empty)
        && scrapes.iter().all(|saved| saved.scrape.samples.is_empty())
    {
        return Err(first_of(damage).unwrap_or_else(|| {
            Error::invalid(
                "nothing to import: give saved /metrics pages of vLLM or Ray, \
                 a log with vLLM's status lines (`Avg prompt throughput: ...`) or those of --enable-logging-iteration-details, \
                 or requests from spans, a benchmark's results or msServiceProfiler",
            )
        }));
    }
    if let Some(warning) = saved_scrapes::order(scrapes)? {
        reporter.warn(warning);
    }
    // Of a log that was rotated, only the first file has the lines in which a replica says its name.
    let named: Vec<_> = logs.iter().map(|log| log.file.replicas.clone()).collect();
    for log in logs {
        log.file.replicas.fill_from(&named);
    }
    Ok(opened)
}

/// An early time is only warned of, since `a@0 b@60000` gives the right rates. A time far ahead is never meant.
fn check_times(times: impl Iterator<Item = i64>, reporter: &Reporter) -> Result<()> {
    for time in times {
        let Some(absurd) = AbsurdTime::of(time, now_ms()) else { continue };
        let message = format!("the scrape's time, {}, is {absurd}: give the right one as FILE@TIME", format_time(time));
        match absurd {
            AbsurdTime::Past => reporter.warn_of(Flaw::AbsurdTime, message),
            AbsurdTime::Future => return Err(Error::invalid(message)),
        }
    }
    Ok(())
}

/// Gathers rows and writes them.
struct Output<'a> {
    destination: Destination,
    /// The table `log`, if lines are kept.
    log: Option<Destination>,
    reporter: &'a Reporter,
    progress: &'a ProgressBar,
    rows: Vec<Row>,
    written: u64,
    repeated: u64,
    /// The times of the earliest and the latest row so far.
    times: Option<(i64, i64)>,
}

impl Output<'_> {
    /// Imports one log. It shares no write with other files, so that importing it again sends a server the same requests.
    /// For the same reason its lines share no write with its other rows.
    async fn add_log(
        &mut self,
        log: SavedLog,
        replica: Replica,
        given: &[Setting],
        kept: &mut Option<KeptLines>,
    ) -> Result<LineCounts> {
        let SavedLog { name, mut file, end } = log;
        let replicas = std::mem::take(&mut file.replicas);
        let mut rows = LogRows::new(replica, end, replicas, given.to_vec(), self.reporter.about(&name));
        let mut lines = Vec::new();
        let outcome = loop {
            let read = |line: Line<'_>| {
                if let Some(kept) = kept {
                    kept.read(line, &mut lines);
                }
                rows.read(line, &mut self.rows)
            };
            match file.next_line(read) {
                Ok(true) if lines.len() >= ROWS_PER_WRITE => self.write(std::mem::take(&mut lines)).await?,
                Ok(true) => {}
                end => break end,
            }
            self.flush_if_full().await?;
        };
        self.flush().await?;
        if let Some(kept) = kept {
            kept.flush(&mut lines);
        }
        self.write(lines).await?;
        let LineCounts { steps, statuses, settings, malformed_steps, skipped_statuses } = rows.counts;
        let either = |steps: u64, step: &str, statuses: u64, status: &str| {
            if steps > 0 { counted(steps, step) } else { counted(statuses, status) }
        };
        match outcome {
            Err(error) if steps + statuses == 0 => Err(error.within(name)),
            Err(error) => {
                let imported = either(steps, "step", statuses, "status line");
                Err(Error::source(format!("{name}: {error}; imported the {imported} before that")))
            }
            Ok(_) if steps + statuses + settings == 0 && kept.is_none() => {
                let skipped = either(malformed_steps, "malformed step", skipped_statuses, "unreadable status line");
                Err(Error::invalid(format!("{name}: it has {skipped} and no others")))
            }
            Ok(_) => Ok(rows.counts),
        }
    }

    async fn flush_if_full(&mut self) -> Result<()> {
        if self.rows.len() >= ROWS_PER_WRITE { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.rows);
        self.write(rows).await
    }

    async fn write(&mut self, mut rows: Vec<Row>) -> Result<()> {
        for &Row { timestamp_ms: time, .. } in &rows {
            self.times = Some(self.times.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
        }
        let mut failures = 0;
        let destination = self.log.as_mut().filter(|_| rows.iter().any(Row::is_line)).unwrap_or(&mut self.destination);
        while !rows.is_empty() {
            let may_pass = destination.is_server() && failures < RETRIES;
            match destination.write(&mut rows).await {
                Ok(Receipt { written, repeated, refused: None }) => {
                    (self.written, self.repeated) = (self.written + written as u64, self.repeated + repeated as u64);
                    self.progress.set_message(format!("{} written", counted(self.written, "row")));
                    failures = 0;
                }
                Err(error) if may_pass && error.kind() == ErrorKind::Source => {
                    if failures == 0 {
                        self.reporter.warn(format!("{error}; trying again"));
                    }
                    failures += 1;
                    tokio::time::sleep(retry_delay(failures)).await;
                }
                Ok(Receipt { refused: Some((_, error)), .. }) | Err(error) => {
                    let written = counted(self.written, "row");
                    return Err(Error::new(
                        error.kind(),
                        format!("{error}; wrote {written}, and it is safe to import again"),
                    ));
                }
            }
        }
        Ok(())
    }
}
