//! The `summary` command.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use finelog_engine::{Basis, Measure, Query, Serve, Summary, SummaryQuery};
use finelog_model::answer::{Answer, Body};
use finelog_model::error::{Error, Result};
use finelog_model::labels::Filter;
use finelog_model::notice::Severity;
use finelog_model::time::format_time;
use finelog_model::unit::Unit;
use itertools::Itertools;

use super::output::{self, Format};
use super::source::SourceArgs;

/// The measures that fit beside each serve in a list.
const LISTED: [&str; 5] = ["duration", "replicas", "requests", "generated_token_rate", "first_token_p99"];

/// Give a serve's totals, rates, latencies and speeds, or list the serves
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  gpx_finelog summary --source /tmp/demo
  gpx_finelog summary --source /tmp/demo --job /demo/chat \\
    --baseline /demo/baseline")]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
    /// The serve's job_id [default: list all serves]
    #[arg(long, value_name = "ID")]
    job: Option<String>,
    /// The job_id of a serve to compare it with
    #[arg(long, value_name = "ID", requires = "job", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    baseline: Option<String>,
    /// What latencies come from: buckets, requests, or auto, which is exact where requests cover the serve
    #[arg(long, value_name = "NAME", default_value = "auto", value_parser = parse_basis)]
    basis: Basis,
    /// A table is rounded for reading. The others have every digit
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
}

fn parse_basis(text: &str) -> serde_json::Result<Basis> {
    serde_json::from_value(text.into())
}

pub async fn run(args: Args) -> Result<()> {
    let filters = args.job.iter().map(|job| Filter::equals("job_id", job)).collect();
    let mut query = SummaryQuery { baseline: args.baseline, basis: args.basis, ..SummaryQuery::new(filters) };
    if args.job.is_none() && args.format == Format::Table {
        query.measures = LISTED.into_iter().map(Measure::named).try_collect()?;
    }
    let (source, range) = args.source.open(&Query::Summary(query.clone())).await?;
    let summary = source.summarize(&query, range).await?;
    if let Some(absent) =
        summary.notices.iter().find(|notice| args.job.is_some() && notice.severity() == Severity::Empty)
    {
        return Err(Error::invalid(&absent.text));
    }
    if args.format != Format::Table {
        return output::print(&summary.into_answer()?, args.format);
    }
    let columns = if args.job.is_some() { by_measure(&summary) } else { by_serve(&summary) };
    let columns = columns.into_iter().map(|(heading, cells)| (heading, Arc::new(StringArray::from(cells)) as ArrayRef));
    let table = Body::Table(RecordBatch::try_from_iter(columns)?);
    output::print(&Answer { notices: summary.notices, ..Answer::new(table) }, Format::Table)
}

/// A heading, and the cells below it.
type Column = (String, Vec<String>);

/// The serve's job, after its cluster unless that is the local one.
fn name(serve: &Serve) -> String {
    serve
        .labels
        .iter()
        .enumerate()
        .filter(|(nth, label)| *nth + 1 == serve.labels.len() || *label != "local")
        .map(|(_, label)| label)
        .join(" ")
}

fn cell(summary: &Summary, serve: &Serve, nth: usize) -> String {
    serve.figures[nth].map(|figure| summary.measures[nth].write(&figure)).unwrap_or_default()
}

fn by_serve(summary: &Summary) -> Vec<Column> {
    let column = |heading: &str, cell: &dyn Fn(&Serve) -> String| {
        (heading.to_owned(), summary.serves.iter().map(cell).collect())
    };
    let mut columns = vec![
        column("Serve", &name),
        column("Model", &|serve| serve.presence.iter().flat_map(|seen| &seen.models).join(", ")),
        column("Last seen", &|serve| {
            serve.presence.iter().map(|seen| format_time(seen.last - seen.last.rem_euclid(1000))).collect()
        }),
    ];
    columns.extend(
        summary
            .measures
            .iter()
            .enumerate()
            .map(|(nth, measure)| column(measure.title, &|serve| cell(summary, serve, nth))),
    );
    columns
}

fn by_measure(summary: &Summary) -> Vec<Column> {
    let rows = (0..summary.measures.len())
        .filter(|nth| summary.serves.iter().any(|serve| serve.figures[*nth].is_some()))
        .collect_vec();
    let column = |heading: String, cell: &dyn Fn(usize) -> String| (heading, rows.iter().copied().map(cell).collect());
    let mut columns = vec![column("Measure".into(), &|nth| summary.measures[nth].title.to_owned())];
    columns.extend(summary.serves.iter().map(|serve| column(name(serve), &|nth| cell(summary, serve, nth))));
    if let (true, [serve, baseline]) = (summary.is_comparison, summary.serves.as_slice()) {
        let change = |nth: usize| serve.figures[nth]?.change_from(&baseline.figures[nth]?);
        let signed = |change: f64| {
            format!("{}{}", if change > 0.0 { "+" } else { "" }, Unit::Ratio.write((change * 1000.0).round() / 1000.0))
        };
        columns.push(column("Change".into(), &|nth| change(nth).map(signed).unwrap_or_default()));
    }
    columns
}
