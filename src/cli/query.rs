//! The `query` command.

use finelog_engine::{Query, Request, SqlQuery, saved};
use finelog_model::error::Result;
use finelog_model::time::{Step, parse_duration};
use serde_json::json;

use super::metric_flags::MetricFlags;
use super::output::{self, Format};
use super::source::SourceArgs;

/// Ask for a metric, run PromQL or SQL, or run a query in a panel's JSON
#[derive(Debug, clap::Args)]
#[command(after_help = r#"Examples:
  gpx_finelog query --source /data/finelog --from now-6h \
    --metric time_to_first_token_seconds --by job_id --instant
  gpx_finelog query --source /data/finelog \
    --promql 'sum(rate(vllm:generation_tokens_total[5m]))'
  gpx_finelog query --source /data/finelog \
    --query '{"queryType": "chart", "chart": "decode_speed"}'
  gpx_finelog query --source /data/finelog \
    "SELECT job_id, SUM(delta) FROM telemetry_deltas
     WHERE name = 'generation_tokens_total' GROUP BY 1""#)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
    /// The width of each step
    #[arg(long, default_value = "60s", value_name = "DURATION")]
    step: String,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// Print SQL that gives the answer, also in `finelog query`, instead of the answer
    #[arg(long)]
    explain: bool,
    #[command(flatten)]
    metric: MetricFlags,
    /// An expression in PromQL, with Grafana's macros if you like
    #[arg(long, value_name = "EXPR", group = "series", allow_hyphen_values = true)]
    promql: Option<String>,
    /// Give one value: a metric's for the whole range, or PromQL's at the range's end
    #[arg(long, requires = "series", conflicts_with_all = ["query", "sql"])]
    instant: bool,
    /// A query as a panel saves it
    #[arg(long, value_name = "JSON", conflicts_with_all = ["sql", "series"])]
    query: Option<String>,
    /// A SELECT, with macros if you like. Put -- before one that begins with a comment
    #[arg(required_unless_present_any = ["query", "series"], conflicts_with = "series")]
    sql: Option<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let promql = args.promql.map(|expr| json!({ "queryType": "promql", "expr": expr, "instant": args.instant }));
    let json = args.metric.to_json(args.instant)?.or(promql).map(|json| json.to_string()).or(args.query);
    let (saved, notices) = json.map(|json| saved::parse_query(json.as_bytes(), "")).transpose()?.unzip();
    // These come first, since a mistyped field may be why the query then fails.
    output::print_notices(&notices.unwrap_or_default());
    let query = match saved {
        Some(query) => query.with_plain_rows(),
        None => Query::Sql(SqlQuery { raw_sql: args.sql.unwrap_or_default(), ..SqlQuery::default() }),
    };
    let step = parse_duration(&args.step).and_then(Step::new).map_err(|error| error.within("--step"))?;
    let (source, range) = args.source.open(&query).await?;
    let request = Request { query, range, step };
    if args.explain {
        output::write(format!("{}\n", source.explain(&request).await?.portable).as_bytes())
    } else {
        output::print(&source.run(&request).await?, args.format)
    }
}
