//! The `diagnose` command.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::TimestampMillisecondType;
use finelog_engine::{Query, Request};
use finelog_model::answer::Body;
use finelog_model::error::{Error, Result};
use finelog_model::labels::Filter;
use finelog_model::time::{Step, format_time};

use super::output;
use super::source::SourceArgs;

/// Name what held a serve back, with the evidence and a setting to try
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  gpx_finelog diagnose --source /tmp/demo --job /demo/chat --from now-1h")]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
    /// The serve's job_id
    #[arg(long, value_name = "ID")]
    job: String,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

pub async fn run(args: Args) -> Result<()> {
    let query = Query::Diagnose(vec![Filter::equals("job_id", &args.job)]);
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
