//! The flags that choose a source and a time range.

use std::collections::HashMap;

use finelog_engine::{Datasource, DefaultRange, LIMIT_SETTINGS, Placement, Query, Settings, saved};
use finelog_model::error::{Error, ErrorKind, Result};
use finelog_model::time::{TimeRange, now_ms, parse_time};
use itertools::Itertools;
use serde_json::{Value, json};

use super::cache_flags::CacheFlags;
use super::output::print_notices;
use super::trust::{Trust, secret};

pub const SOURCE_VARIABLE: &str = "FINELOG_SOURCE";

/// A panel's 2,000 is too few for the API, whose clients list every bucket of every engine.
const SERVER_SERIES: u32 = 100_000;

#[derive(Debug, clap::Args)]
pub struct SourceArgs<Range: clap::Args = RangeArgs> {
    /// A directory, a Parquet file, s3://, gs://, or a Finelog server's http(s):// address
    #[arg(long, env = SOURCE_VARIABLE, required = true)]
    pub source: Option<String>,
    /// The one telemetry table to read [default: all that hold vLLM's rows]
    #[arg(long)]
    table: Option<String>,
    #[command(flatten)]
    range: Range,
    /// How far before the range to look for each series' previous sample [default: 5m]
    #[arg(long, value_name = "DURATION")]
    lookback: Option<String>,
    /// Run on these workers, with the token in FINELOG_WORKER_TOKEN
    #[arg(long, value_name = "ADDRESS,...")]
    workers: Option<String>,
    #[command(flatten)]
    trust: Trust,
    #[command(flatten)]
    cache: CacheFlags,
    /// Set a limit, such as memoryMiB=8192 or timeoutSeconds=60 [default: 4 GiB of memory, no limit on time, rows or series]
    #[arg(long, value_name = "NAME=NUMBER")]
    limit: Vec<String>,
}

#[derive(Debug, clap::Args)]
pub struct RangeArgs {
    /// Start of the range: 2026-07-28, '2026-07-28 16:00' (UTC), RFC 3339, an epoch or now-6h [default: the first row]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,
    /// End of the range, which is left out [default: just after the last row]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<String>,
}

// A server has no range of its own. As a doc comment, this would become help.
#[derive(Debug, clap::Args)]
pub struct NoRange {}

impl SourceArgs {
    /// The data source, and the range for `query`. An end that no flag gives is that of the tables it reads.
    pub async fn open(&self, query: &Query) -> Result<(Datasource, TimeRange)> {
        let now = now_ms();
        let time = |text: &Option<String>, flag| {
            text.as_ref().map(|text| parse_time(text, now).map_err(|error| error.within(flag))).transpose()
        };
        let (from, to) = (time(&self.range.from, "--from")?, time(&self.range.to, "--to")?);
        let source = Datasource::open(self.settings()?)?;
        let range = match (from, to) {
            (Some(from), Some(to)) => TimeRange::new(from, to)?,
            (from, to) => {
                // One bound beyond the data gives an empty answer, not a backward range.
                let DefaultRange { range: all, notices } =
                    source.default_range(query).await.map_err(|error| match error.kind() {
                        ErrorKind::TooLarge => error.within("give --from and --to"),
                        _ => error,
                    })?;
                print_notices(&notices);
                let start = from.unwrap_or_else(|| to.map_or(all.from(), |to| all.from().min(to - 1)));
                TimeRange::new(start, to.unwrap_or(all.to().max(start + 1)))?
            }
        };
        Ok((source, range))
    }

    fn settings(&self) -> Result<Settings> {
        let limits = LIMIT_SETTINGS.iter().filter_map(|limit| Some((limit.name, Some(limit.on_command_line?))));
        // Someone who names workers for one query means it to run there.
        Ok(Settings { placement: Placement::Workers, ..self.settings_with(&limits.collect_vec())? })
    }
}

impl SourceArgs<NoRange> {
    /// A server is shared, as Grafana is, so it has the plugin's limits.
    pub fn server_settings(&self) -> Result<Settings> {
        let limits = LIMIT_SETTINGS.map(|limit| (limit.name, (limit.name == "maxSeries").then_some(SERVER_SERIES)));
        self.settings_with(&limits)
    }
}

impl<Range: clap::Args> SourceArgs<Range> {
    /// `limits` are those that `--limit` can set, each with its default if that is not the plugin's.
    fn settings_with(&self, limits: &[(&str, Option<u32>)]) -> Result<Settings> {
        let mut json =
            json!({ "source": self.source, "table": self.table, "lookback": self.lookback, "workers": self.workers });
        for (name, default) in limits {
            json[name] = json!(default);
        }
        for limit in &self.limit {
            let known = limit.split_once('=').filter(|(name, _)| limits.iter().any(|(known, _)| known == name));
            let (name, number) = known.ok_or_else(|| {
                let names = limits.iter().map(|(name, _)| name).join(", ");
                Error::invalid(format!("--limit {limit}: write NAME=NUMBER, where NAME is one of {names}"))
            })?;
            json[name] = Value::from(number);
        }
        let mut settings = saved::read_settings(&json, &HashMap::new())?;
        settings.access = self.trust.access()?;
        settings.disk_cache = self.cache.settings();
        settings.workers.token = secret("FINELOG_WORKER_TOKEN");
        settings.workers.trusted_certificates.clone_from(&settings.access.trusted_certificates);
        Ok(settings)
    }
}
