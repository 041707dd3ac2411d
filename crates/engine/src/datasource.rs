//! One data source, and each thing that can be asked of it.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Instant;

use finelog_model::answer::{Answer, Stat};
use finelog_model::budget::Counted;
use finelog_model::error::{Error, Result};
use finelog_model::labels::Filter;
use finelog_model::time::TimeRange;
use finelog_series::SeriesCache;
use finelog_sql::{SqlRunner, Vocabulary};
use finelog_store::{Location, Store};
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::context::{Context, Shared};
use crate::default_range::DefaultRange;
use crate::explain::{self, Explanation};
use crate::flights::Flights;
use crate::inventory::{self, MetricEntry};
use crate::promql::{self, Evaluation, Expression, Family, Labels, Listing, Steps, listing};
use crate::request::{LabelValuesQuery, Query, Request, SummaryQuery, for_log};
use crate::route::Router;
use crate::settings::Settings;
use crate::summary::{self, Summary};
use crate::supervisor::Supervisor;
use crate::{chart, default_range, diagnose, health, logs, metric_query, sql_query, tables};

/// Each of its methods is one request, with a budget of its own. Dropping the future cancels the request.
#[derive(Clone)]
pub struct Datasource {
    shared: Arc<Shared>,
    supervisor: Arc<Supervisor>,
    flights: Arc<Flights<Result<Answer>>>,
}

impl Datasource {
    /// It contacts nothing, but it blocks on the file system, to resolve links and to load certificates.
    pub fn open(settings: Settings) -> Result<Self> {
        let limits = &settings.limits;
        let location = Location::open(&settings.source, &settings.access, &settings.allowed)?;
        let is_server = location.server().is_some();
        for worker in &settings.workers.addresses {
            if is_server {
                return Err(Error::invalid(
                    "workers read a directory or a bucket, and a server runs its own queries: remove the workers",
                ));
            }
            settings.allowed.check_worker(worker)?;
        }
        let (supervisor, metadata_bytes) = (Supervisor::new(limits, &location), limits.cache_bytes / 8);
        let shared = Shared {
            store: Store::with_disk_cache(
                location,
                settings.table.clone(),
                metadata_bytes,
                settings.disk_cache.as_ref(),
            ),
            cache: SeriesCache::new(limits.cache_bytes - metadata_bytes, settings.decoding),
            runner: SqlRunner::new(&settings.workers)?,
            router: Router::new(&settings, is_server),
            lookback_ms: settings.lookback_ms,
        };
        Ok(Self { shared: Arc::new(shared), supervisor: Arc::new(supervisor), flights: Arc::default() })
    }

    /// A request that is the same as one in flight gets that one's answer, within that one's time limit.
    pub async fn run(&self, request: &Request) -> Result<Answer> {
        let start = || {
            let (source, request) = (self.clone(), request.clone());
            async move { source.ask(&request, request.clone(), |context, request| answer(context, request).boxed()).await }.boxed()
        };
        self.flights.join(request.key(), start).await
    }

    /// What [`Self::run`] makes a table of.
    pub async fn summarize(&self, query: &SummaryQuery, range: TimeRange) -> Result<Summary> {
        self.ask(&"a summary", query.clone(), move |context, query| {
            async move {
                let mut summary = summary::run(context, query, range).await?;
                summary.notices.extend(context.snapshot().notices());
                Ok(summary)
            }
            .boxed()
        })
        .await
    }

    /// The request as SQL. It is not run.
    pub async fn explain(&self, request: &Request) -> Result<Explanation> {
        self.ask(&"the SQL of a query", request.clone(), |context, request| explain::run(context, request).boxed())
            .await
    }

    /// The range that covers all the rows that `query` could read.
    pub async fn default_range(&self, query: &Query) -> Result<DefaultRange> {
        self.ask(&"the span of the data", query.clone(), |context, query| default_range::of(context, query).boxed())
            .await
    }

    /// The tables that a metric query can name.
    pub async fn telemetry_tables(&self) -> Result<Vec<String>> {
        self.ask(&"the list of tables", (), |context, ()| tables::names(context).boxed()).await
    }

    /// Here and for labels, an empty `table` means those with vLLM's rows.
    pub async fn metrics(&self, table: &str, filters: &[Filter], range: TimeRange) -> Result<Vec<MetricEntry>> {
        self.ask(&"the list of metrics", (table.to_owned(), filters.to_vec()), move |context, (table, filters)| {
            tables::metrics(context, table, filters, range).boxed()
        })
        .await
    }

    pub async fn label_keys(&self, table: &str, query: &LabelValuesQuery, range: TimeRange) -> Result<Vec<String>> {
        self.ask(&"the list of labels", (table.to_owned(), query.clone()), move |context, (table, query)| {
            tables::label_keys(context, table, query, range).boxed()
        })
        .await
    }

    pub async fn label_values(&self, table: &str, query: &LabelValuesQuery, range: TimeRange) -> Result<Vec<String>> {
        self.ask(&"a label's values", (table.to_owned(), query.clone()), move |context, (table, query)| {
            tables::label_values(context, table, query, range).boxed()
        })
        .await
    }

    /// Without `lookback_ms`, it is the data source's.
    pub async fn evaluate(
        &self,
        expression: &Expression,
        steps: Steps,
        lookback_ms: Option<i64>,
    ) -> Result<Evaluation> {
        let subject = format!("PromQL `{}`", for_log(expression.text()));
        self.ask(&subject, expression.clone(), move |context, expression| {
            async move {
                let mut evaluation = promql::evaluate(context, expression, steps, lookback_ms, &[]).await?;
                evaluation.notices.extend(context.snapshot().notices());
                Ok(evaluation)
            }
            .boxed()
        })
        .await
    }

    /// Here and in the next three, names and labels are those of PromQL, in ascending order.
    pub async fn promql_series(&self, listing: Listing) -> Result<Vec<Labels>> {
        self.ask(&"the list of series", listing, |context, listing| listing::series(context, listing).boxed()).await
    }

    pub async fn promql_label_keys(&self, listing: Listing) -> Result<Vec<String>> {
        self.ask(&"the list of labels", listing, |context, listing| listing::label_keys(context, listing).boxed()).await
    }

    pub async fn promql_label_values(&self, key: &str, listing: Listing) -> Result<Vec<String>> {
        self.ask(&"a label's values", (key.to_owned(), listing), |context, (key, listing)| {
            listing::label_values(context, key, listing).boxed()
        })
        .await
    }

    /// With `each_component`, a histogram is listed as its `_bucket`, `_count` and `_sum`.
    pub async fn promql_families(&self, listing: Listing, each_component: bool) -> Result<Vec<Family>> {
        self.ask(&"the list of metrics", listing, move |context, listing| {
            listing::families(context, listing, each_component).boxed()
        })
        .await
    }

    /// The tables with their columns, and the functions, that SQL can use.
    pub async fn vocabulary(&self) -> Result<Vocabulary> {
        self.ask(&"the list of tables", (), |context, ()| Vocabulary::of(context.snapshot(), &context.budget).boxed())
            .await
    }

    /// Says what the source holds, having read some of it.
    pub async fn check_health(&self) -> Result<String> {
        self.ask(&"the health check", (), |context, ()| health::check(context).boxed()).await
    }

    /// Calls `work` with `argument` and a new context, once for each attempt that the supervisor makes.
    async fn ask<A: Send + Sync + 'static, T: Send + 'static>(
        &self,
        subject: &(dyn Display + Sync),
        argument: A,
        work: impl for<'a> Fn(&'a Context, &'a A) -> BoxFuture<'a, Result<T>> + Send + Sync + 'static,
    ) -> Result<T> {
        let (shared, job) = (Arc::clone(&self.shared), Arc::new((work, argument)));
        let attempt = move |budget| {
            let (context, job) = (Context::new(Arc::clone(&shared), budget), Arc::clone(&job));
            async move { (job.0)(&context, &job.1).await }.boxed()
        };
        self.supervisor.run(subject, attempt).await
    }
}

async fn answer(context: &Context, request: &Request) -> Result<Answer> {
    let (started, range, step) = (Instant::now(), request.range, request.step);
    let mut answer = match &request.query {
        Query::Metric(query) => metric_query::run(context, query, range, step).await?,
        Query::Sql(query) => sql_query::run(context, query, range, step).await?,
        Query::Chart(query) => chart::run(context, query, range, step).await?,
        Query::Summary(query) => summary::run(context, query, range).await?.into_answer()?,
        Query::Diagnose(filters) => diagnose::run(context, filters, range).await?,
        Query::LabelValues(query) => inventory::as_table(inventory::label_values(context, query, range).await?)?,
        Query::MetricNames(filters) => inventory::as_names(inventory::metrics(context, filters, range).await?)?,
        Query::Logs(query) => logs::run(context, query, range, step).boxed().await?,
        Query::Promql(query) => promql::panel::run(context, query, range, step).boxed().await?,
        Query::InTable(table, query) => tables::run(context, table, query, range, step).boxed().await?,
    };
    answer.notices.extend(context.snapshot().notices());
    Ok(Answer { stats: stats(context, started), ..answer })
}

fn stats(context: &Context, started: Instant) -> Vec<Stat> {
    let counted = |name, what, unit| Stat { name, value: context.budget.usage().get(what) as f64, unit };
    let mut stats = vec![
        Stat { name: "Time in the backend", value: started.elapsed().as_secs_f64() * 1e3, unit: "ms" },
        Stat { name: "Peak memory", value: context.budget.peak_bytes() as f64, unit: "bytes" },
        counted("Bytes read", Counted::BytesRead, "bytes"),
    ];
    if context.snapshot().location().server().is_some() {
        stats.push(counted("Calls to the server", Counted::ServerCalls, "short"));
    } else {
        stats.extend([
            counted("Segments in range", Counted::Segments, "short"),
            counted("Series decoded", Counted::SeriesDecoded, "short"),
            counted("Cache hits", Counted::CacheHits, "short"),
            counted("Cache misses", Counted::CacheMisses, "short"),
            counted("Disk cache hits", Counted::DiskHits, "short"),
        ]);
    }
    stats
}
