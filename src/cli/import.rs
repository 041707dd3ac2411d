//! The `import` command.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use finelog_collect::{Import, Keep, Reporter};
use finelog_model::error::{Error, Result};
use finelog_model::time::{now_ms, parse_time};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use super::collect::Target;

/// How often progress is printed where there is no terminal to draw it on.
const PROGRESS_LINE_PERIOD: Duration = Duration::from_secs(3);

/// Import saved scrapes, logs and requests
///
/// Files can be plain or gzipped, and are told apart by content. Importing a file again changes no answer.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  gpx_finelog import --to ./telemetry --job my-serve scrapes/ serve.log.gz
  gpx_finelog import --to ./telemetry --job my-serve \\
    before.txt@2026-07-28T16:00:00Z after.txt@2026-07-28T16:05:00Z")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Saved /metrics pages, vLLM logs, OTLP bodies, results of vllm bench serve, GuideLLM or AIPerf, msServiceProfiler's
    /// CSV files, or directories of them. TIME is when a scrape was taken, or a log or a run of vllm bench ended:
    /// '2026-07-28 16:00' (UTC), RFC 3339, an epoch or now-6h [default: the file's own timestamps, else a time in a
    /// scrape's name, else its modification time]
    #[arg(required = true, value_name = "FILE[@TIME]")]
    files: Vec<PathBuf>,
}

pub async fn run(args: Args) -> Result<()> {
    let access = args.target.access()?;
    let Args { target: Target { to, job, replica, keep, keep_lines: keeps_lines, given, .. }, files } = args;
    let (files, keep) = (with_times(files)?, Keep(keep));
    show(Import { to, access, job, replica, files, settings: given.settings, keep, keeps_lines }).await
}

/// Runs `import`, and shows its progress.
pub async fn show(import: Import) -> Result<()> {
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {msg}").map_err(Error::internal)?;
    let progress = ProgressBar::no_length().with_style(style);
    let bar = progress.clone();
    let reporter = Reporter::new(move |message| bar.suspend(|| super::tell(message)));
    let printer =
        (!std::io::stderr().is_terminal()).then(|| tokio::spawn(print_progress(progress.clone(), reporter.clone())));
    let outcome = import.run(&reporter, &progress).await;
    printer.inspect(|printer| printer.abort());
    progress.finish_and_clear();
    outcome
}

async fn print_progress(progress: ProgressBar, reporter: Reporter) {
    loop {
        tokio::time::sleep(PROGRESS_LINE_PERIOD).await;
        let (read, all) = (HumanBytes(progress.position()), HumanBytes(progress.length().unwrap_or_default()));
        reporter.note(format!("read {read} of {all}, {}", progress.message()).trim_end_matches([',', ' ']));
    }
}

pub fn with_times(files: Vec<PathBuf>) -> Result<Vec<(PathBuf, Option<i64>)>> {
    let now = now_ms();
    files.into_iter().map(|file| split_time(file, now)).collect()
}

/// Reads `FILE@TIME`. A file whose own name has an `@` is left whole.
fn split_time(argument: PathBuf, now: i64) -> Result<(PathBuf, Option<i64>)> {
    let Some((file, time)) = argument.to_str().and_then(|text| text.rsplit_once('@')).filter(|_| !argument.exists())
    else {
        return Ok((argument, None));
    };
    match parse_time(time, now) {
        Ok(ms) if ms < 0 => Err(Error::invalid(format!("{file}: Finelog stores no time before 1970"))),
        Ok(ms) => Ok((file.into(), Some(ms))),
        Err(error) if Path::new(file).exists() => Err(error.within(file)),
        Err(_) => Ok((argument, None)),
    }
}
