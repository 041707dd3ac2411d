//! The `diagnose` command.

use std::path::PathBuf;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::TimestampMillisecondType;
use finelog_engine::{Query, Request};
use finelog_model::answer::Body;
use finelog_model::error::{Error, Result};
use finelog_model::labels::Filter;
use finelog_model::time::{Step, format_time, parse_duration};

use super::collect::Given;
use super::output;
use super::scratch::Scratch;
use super::source::{SOURCE_VARIABLE, SourceArgs};

/// The `job_id` of files or of a watched serve, unless `--job` gives one.
const UNNAMED_JOB: &str = "serve";

const SHORTEST_WATCH: Duration = Duration::from_secs(1);

/// Name what held a serve back, with the evidence and a setting to try
///
/// It reads a store, or saved scrapes and logs, or watches a running serve.
#[derive(Debug, clap::Args)]
#[command(
    mut_arg("source", |source| source.required(false)),
    after_help = "Examples:
  gpx_finelog diagnose serve.log
  gpx_finelog diagnose before.txt after.txt --setting max_num_seqs=256
  gpx_finelog diagnose --scrape localhost:8000
  gpx_finelog diagnose --source /tmp/demo --job /demo/chat --from now-1h"
)]
pub struct Args {
    /// Saved /metrics pages and logs of one replica, as `import` takes them
    #[arg(value_name = "FILE[@TIME]", conflicts_with = "scrape")]
    files: Vec<PathBuf>,
    /// A /metrics endpoint to watch. Repeat it for several replicas
    #[arg(long, value_name = "URL")]
    scrape: Vec<String>,
    /// How long to watch [default: 60s]
    #[arg(long = "for", value_name = "DURATION", requires = "scrape", conflicts_with = "files", value_parser = parse_watch)]
    watch: Option<Duration>,
    #[command(flatten)]
    given: Given,
    #[command(flatten)]
    source: SourceArgs,
    /// The serve's job_id [default: every serve]
    #[arg(long, value_name = "ID")]
    job: Option<String>,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

pub async fn run(mut args: Args) -> Result<()> {
    if args.files.is_empty() && args.scrape.is_empty() {
        return match (&args.source.source, args.given.settings.is_empty()) {
            (None, _) => {
                Err(Error::invalid("name what to diagnose: a log or saved scrapes, --scrape URL, or --source"))
            }
            (_, false) => Err(Error::invalid("a store has its own settings: give --setting to import or collect")),
            _ => judge(&args).await,
        };
    }
    if args.source.source != std::env::var(SOURCE_VARIABLE).ok() {
        return Err(Error::invalid("give either --source, or files or --scrape"));
    }
    let scratch = Scratch::new(args.job.clone().unwrap_or(UNNAMED_JOB.into()), args.given.settings.clone())?;
    if args.scrape.is_empty() {
        scratch.import(args.files.clone()).await?;
    } else {
        scratch.watch(args.scrape.clone(), args.watch.unwrap_or(Duration::from_secs(60))).await?;
    }
    args.source.source = Some(scratch.source());
    judge(&args).await
}

fn parse_watch(text: &str) -> Result<Duration> {
    let time = Duration::from_millis(parse_duration(text)?.max(0).unsigned_abs());
    Some(time).filter(|time| *time >= SHORTEST_WATCH).ok_or_else(|| Error::invalid("the shortest is 1s"))
}

async fn judge(args: &Args) -> Result<()> {
    let query = Query::Diagnose(args.job.iter().map(|job| Filter::equals("job_id", job)).collect());
    let (source, range) = args.source.open(&query).await?;
    let answer = source.run(&Request { query, range, step: Step::MINUTE }).await?;
    match (args.format, &answer.body) {
        (Format::Table, Body::Table(findings)) => {
            let report = report(findings).ok_or_else(|| Error::internal("the findings lack a column"))?;
            output::write(report.as_bytes())?;
            output::print_notices(&answer.notices);
            Ok(())
        }
        _ => output::print(&answer, output::Format::Json),
    }
}

/// A few lines for each finding, since its sentences are too long for the columns of a terminal.
fn report(findings: &RecordBatch) -> Option<String> {
    let entry = |row| {
        let text = |name| Some(findings.column_by_name(name)?.as_string_opt::<i32>()?.value(row));
        let time = |name| {
            let ms = findings.column_by_name(name)?.as_primitive_opt::<TimestampMillisecondType>()?.value(row);
            Some(format_time(ms - ms.rem_euclid(1000)))
        };
        let heading = format!("{} ({}), {} to {}", text("finding")?, text("severity")?, time("from")?, time("to")?);
        Some(format!("{heading}\n  evidence  {}\n  advice    {}\n", text("evidence")?, text("advice")?))
    };
    Some((0..findings.num_rows()).map(entry).collect::<Option<Vec<_>>>()?.join("\n"))
}
