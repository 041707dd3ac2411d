//! One data source: its store, its caches, and the limits that each request runs within.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;
use futures::FutureExt;

use super::inventory::MetricEntry;
use super::route::Refusals;
use super::{
    Answer, Format, LabelValuesQuery, MetricQuery, Query, Settings, SqlQuery, Stat, diagnose, health, inventory,
    metric, sql,
};
use crate::error::{Error, ErrorKind, Result};
use crate::labels::Filter;
use crate::series::SeriesCache;
use crate::sql::{Engine, Slots};
use crate::store::schema::TELEMETRY_TABLE;
use crate::store::{Counted, Location, Store, Table, Usage};
use crate::time::{Step, TimeRange};

/// How often to list again when a compaction removes a file that a query was about to read.
const ATTEMPTS: u32 = 8;

#[derive(Debug, Clone)]
pub struct Request {
    pub query: Query,
    pub range: TimeRange,
    pub step: Step,
}

/// A query as SQL.
#[derive(Debug, serde::Serialize)]
pub struct Explanation {
    /// For this data source, with macros for the range and the step.
    pub sql: String,
    /// For `finelog query`.
    pub portable: String,
    pub format: Format,
}

pub struct Datasource {
    pub(super) settings: Settings,
    pub(super) cache: Arc<SeriesCache>,
    pub(super) engine: Engine,
    pub(super) refusals: Refusals,
    store: Arc<Store>,
    slots: Arc<Slots>,
}

/// One attempt at a request. All its reads see the same segments.
pub(super) struct Context<'a> {
    pub source: &'a Datasource,
    pub table: Table,
}

impl Datasource {
    pub fn open(settings: Settings) -> Result<Self> {
        let limits = &settings.limits;
        let metadata_bytes = limits.cache_bytes / 8;
        let location = Location::open(&settings.source, &settings.access, &settings.allowed)?;
        for worker in &settings.workers.addresses {
            if location.server().is_some() {
                return Err(Error::invalid(
                    "workers read a directory or a bucket, and a server runs its own queries: remove the workers",
                ));
            }
            settings.allowed.check_worker(worker)?;
        }
        let store = Store::new(location, settings.table.clone(), metadata_bytes);
        let cache = SeriesCache::new(limits.cache_bytes - metadata_bytes, limits.memory_bytes);
        let engine = Engine::new(Arc::clone(&store), Arc::clone(&cache), limits.clone(), settings.workers.clone())?;
        let slots = Slots::new(limits.concurrent_queries);
        Ok(Self { settings, cache, engine, refusals: Refusals::default(), store, slots })
    }

    /// A data source with the default settings.
    #[cfg(test)]
    pub fn at(source: &str) -> Result<Self> {
        Self::open(Settings::from_json(&serde_json::json!({ "source": source }), &Default::default())?)
    }

    /// Answers one request, within the limits.
    pub async fn run(&self, request: &Request) -> Result<Answer> {
        let Request { query, range, step } = request;
        self.limited(async {
            match query {
                Query::Metric(query) => self.metric(query, *range, *step).await,
                Query::Sql(query) => self.sql(query, *range, *step).await,
                Query::Diagnose(filters) => diagnose::run(self, filters, *range).await,
                Query::LabelValues(query) => inventory::as_table(self.values_of(query, *range).await?),
                Query::MetricNames(filters) => inventory::as_table(
                    self.metrics_in(filters, *range).await?.into_iter().map(|metric| metric.name).collect(),
                ),
            }
        })
        .await
    }

    /// Answers a metric query as part of a request that is already running.
    pub async fn metric(&self, query: &MetricQuery, range: TimeRange, step: Step) -> Result<Answer> {
        self.measured(|context| async move { metric::run(&context, query, range, step).await }).await
    }

    /// Answers a SQL query as part of a request that is already running.
    pub async fn sql(&self, query: &SqlQuery, range: TimeRange, step: Step) -> Result<Answer> {
        self.measured(|context| async move { sql::run(&context, query, range, step).await }).await
    }

    pub async fn explain(&self, request: &Request) -> Result<Explanation> {
        let Request { query, range, step } = request;
        let explain = |context| async move {
            match query {
                Query::Metric(query) => metric::explain(&context, query, *range, *step).await,
                Query::Sql(query) => sql::explain(&context, query, *range, *step).await,
                _ => Err(Error::invalid("only metric and SQL queries can be shown as SQL")),
            }
        };
        self.limited(self.attempt(&Arc::default(), explain)).await
    }

    pub async fn metrics(&self, filters: &[Filter], range: TimeRange) -> Result<Vec<MetricEntry>> {
        self.limited(self.metrics_in(filters, range)).await
    }

    pub async fn label_keys(&self, query: &LabelValuesQuery, range: TimeRange) -> Result<Vec<String>> {
        let list = |context| async move { inventory::label_keys(&context, query, range).await };
        self.limited(self.attempt(&Arc::default(), list)).await
    }

    pub async fn label_values(&self, query: &LabelValuesQuery, range: TimeRange) -> Result<Vec<String>> {
        self.limited(self.values_of(query, range)).await
    }

    /// The tables with their columns, and the functions, that SQL can use.
    pub async fn vocabulary(&self) -> Result<(Vec<(String, SchemaRef)>, Vec<String>)> {
        self.limited(async { Ok((self.engine.schemas(&Arc::default()).await?, self.engine.function_names()?)) }).await
    }

    /// The range that covers all of `telemetry_v1`, and of any other telemetry table that `sql` names.
    pub async fn time_span(&self, sql: &str) -> Result<TimeRange> {
        let cover = |context: Context<'_>| {
            let table = context.table;
            async move {
                let mut span = table.time_span().await?;
                let names = if sql.contains(TELEMETRY_TABLE) { self.store.table_names().await? } else { Vec::new() };
                let is_other =
                    |name: &&String| name.starts_with(&format!("{TELEMETRY_TABLE}.")) && **name != table.name;
                for name in names.iter().filter(is_other).filter(|name| sql.contains(name.as_str())) {
                    let other = self.store.table(name, &table.usage).await?.time_span().await?;
                    span = TimeRange::new(span.from().min(other.from()), span.to().max(other.to()))?;
                }
                Ok(span)
            }
        };
        self.limited(self.attempt(&Arc::default(), cover)).await
    }

    /// Says what the source holds, having read some of it.
    pub async fn check_health(&self) -> Result<String> {
        self.limited(async {
            let found = self.attempt(&Arc::default(), |context| health::check(&self.store, context.table)).await?;
            Ok(match self.engine.check_workers().await? {
                0 => found,
                workers => format!("{found} Workers that answer: {workers}."),
            })
        })
        .await
    }

    async fn metrics_in(&self, filters: &[Filter], range: TimeRange) -> Result<Vec<MetricEntry>> {
        self.attempt(&Arc::default(), |context| async move { inventory::metrics(&context, filters, range).await }).await
    }

    async fn values_of(&self, query: &LabelValuesQuery, range: TimeRange) -> Result<Vec<String>> {
        self.attempt(&Arc::default(), |context| async move { inventory::label_values(&context, query, range).await })
            .await
    }

    /// Waits for a slot, and turns a panic or a timeout into this request's error.
    async fn limited<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let limits = &self.settings.limits;
        let deadline = tokio::time::Instant::now() + limits.timeout;
        let seconds = limits.timeout.as_secs();
        let crowded = || {
            Error::limit(format!(
                "the limit of {} concurrent queries stayed full for most of the {seconds} s allowed: try again, or raise maxConcurrentQueries",
                limits.concurrent_queries
            ))
        };
        let slot = tokio::time::timeout_at(deadline, self.slots.take()).await.map_err(|_| crowded())??;
        // The query ahead may give up its slot only as it times out, which leaves this one no time of its own.
        let started_late = tokio::time::Instant::now() + limits.timeout / 4 > deadline;
        let work = slot.holding(Box::pin(work));
        let outcome = tokio::time::timeout_at(deadline, AssertUnwindSafe(work).catch_unwind()).await.map_err(|_| {
            if started_late {
                return crowded();
            }
            let location = self.store.location();
            let stalled =
                if location.is_local() { String::new() } else { format!(", check that {location} has not stalled") };
            let message = format!(
                "the query ran past the time limit of {seconds} s: narrow it{stalled}, or raise timeoutSeconds"
            );
            Error::new(ErrorKind::Timeout, message)
        })?;
        outcome.unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(Error::internal(text.unwrap_or("the query panicked")))
        })
    }

    async fn attempt<'a, T, F: Future<Output = Result<T>>>(
        &'a self,
        usage: &Arc<Usage>,
        work: impl Fn(Context<'a>) -> F,
    ) -> Result<T> {
        let mut attempts = 0;
        loop {
            let outcome = match self.store.telemetry(usage).await {
                Ok(table) if table.segments.is_empty() && table.location().server().is_none() => Err(table.no_rows()),
                Ok(table) => work(Context { source: self, table }).await,
                Err(error) => Err(error),
            };
            attempts += 1;
            match outcome {
                Err(error) if error.kind() == ErrorKind::Vanished && attempts < ATTEMPTS => {
                    tokio::time::sleep(Duration::from_millis(1 << attempts)).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn measured<'a, F: Future<Output = Result<Answer>>>(
        &'a self,
        work: impl Fn(Context<'a>) -> F,
    ) -> Result<Answer> {
        let (usage, started) = (Arc::default(), Instant::now());
        let mut answer = self.attempt(&usage, work).await?;
        let counted = |name, what, unit| Stat { name, value: usage.get(what) as f64, unit };
        answer.stats = vec![
            Stat { name: "Time in the backend", value: started.elapsed().as_secs_f64() * 1e3, unit: "ms" },
            counted("Bytes read", Counted::BytesRead, "bytes"),
        ];
        answer.stats.extend(match self.store.location().server() {
            Some(_) => vec![counted("Calls to the server", Counted::ServerCalls, "short")],
            None => vec![
                counted("Segments in range", Counted::Segments, "short"),
                counted("Cache hits", Counted::CacheHits, "short"),
                counted("Cache misses", Counted::CacheMisses, "short"),
            ],
        });
        Ok(answer)
    }
}
