//! Reads what the rules need from `telemetry_deltas`, in SQL that any source can run.
//!
//! The first query finds each job's processes. Their span and cadence, and not the range asked for,
//! then set the width of that job's windows, so a short serve in a wide range loses no detail.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{Array, AsArray, Float64Array, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use finelog_model::answer::Body;
use finelog_model::budget::Reservation;
use finelog_model::error::{Error, Result};
use finelog_model::labels::Filter;
use finelog_model::notice::{Notice, Severity};
use finelog_model::time::{SCRAPE_SPREAD_MS, Step, TimeRange};
use finelog_vllm::diagnosis::{
    Break, Increase, Level, Observations, Process, Replica, Signal, Window, shortest_gap_ms,
};
use itertools::Itertools;

use crate::context::Context;
use crate::request::SqlQuery;
use crate::sql_query;

const GAP_BUCKETS: &str = "inter_token_latency_seconds_bucket";

/// A window holds about two scrapes, whose cadence is always a little over the nominal one.
const CADENCES_PER_WINDOW: f64 = 1.9;
const MAX_WINDOWS: usize = 720;
const MIN_WINDOWS: usize = 10;

/// The windows of all replicas together, each of which is about 35 rows.
const WINDOW_BUDGET: usize = 8000;

const PROCESSES: &str = "WITH series AS (
  SELECT job_id, replica, origin_cluster, resource_attributes_json, attributes_json, name = 'num_requests_running' AS is_gauge,
    MIN(timestamp_ms) AS first_ms, MAX(timestamp_ms) AS last_ms, COUNT(previous_timestamp_ms) AS intervals,
    median(CAST(timestamp_ms - previous_timestamp_ms AS DOUBLE)) AS cadence_ms
  FROM telemetry_deltas
  WHERE name IN ('num_requests_running', 'generation_tokens_total')
  GROUP BY job_id, replica, origin_cluster, resource_attributes_json, attributes_json, name),
labelled AS (
  SELECT *, json_get(resource_attributes_json, 'task_id') AS task,
    json_get(attributes_json, 'model_name') AS model, json_get(attributes_json, 'WorkerId') AS worker
  FROM series)
SELECT job_id, replica, origin_cluster, task, model, worker,
  -- The gauge tells best when a process lived: Ray keeps listing a dead worker's counters.
  COALESCE(MIN(CASE WHEN is_gauge THEN first_ms END), MIN(first_ms)) AS first_ms,
  COALESCE(MAX(CASE WHEN is_gauge THEN last_ms END), MAX(last_ms)) AS last_ms,
  MAX(intervals) AS intervals, MAX(cadence_ms) AS cadence_ms
FROM labelled
GROUP BY job_id, replica, origin_cluster, resource_attributes_json, task, model, worker";

fn breaks_sql(gap_ms: i64) -> String {
    format!(
        "SELECT job_id, replica, previous_timestamp_ms AS from_ms, timestamp_ms AS to_ms,
  sample_type = 'counter' AND delta IS NULL AS fell
FROM telemetry_deltas
WHERE name IN ('num_requests_running', 'generation_tokens_total') AND previous_timestamp_ms IS NOT NULL
  AND (timestamp_ms - previous_timestamp_ms >= {gap_ms} OR (sample_type = 'counter' AND delta IS NULL))"
    )
}

fn windows_sql(window_ms: i64) -> String {
    let names = Signal::ALL.iter().map(|(_, name)| *name).chain([GAP_BUCKETS]).map(|name| format!("'{name}'"));
    format!(
        "SELECT job_id, replica, name, le, $__timeGroup(timestamp_ms, {window_ms}) AS window_ms,
  COUNT(*) AS samples, SUM(CASE WHEN value > 0 THEN 1 ELSE 0 END) AS above_zero, AVG(value) AS mean, MAX(value) AS peak,
  SUM(delta) AS amount,
  MAX(timestamp_ms) - MIN(CASE WHEN delta IS NOT NULL THEN COALESCE(previous_timestamp_ms, timestamp_ms) END) AS covered_ms
FROM telemetry_deltas
WHERE name IN ({})
GROUP BY 1, 2, 3, 4, 5",
        names.format(", ")
    )
}

pub struct Evidence {
    pub jobs: BTreeMap<String, Job>,
    pub notices: Vec<Notice>,
    /// The queries, for the inspector.
    pub sql: String,
    /// Pays for `jobs`, which are about as large as the rows that they were made of.
    pub memory: Reservation,
}

#[derive(Default)]
pub struct Job {
    pub observations: Observations,
    pub window_ms: i64,
}

/// The replicas of each job, by name.
type Fleet = BTreeMap<String, BTreeMap<String, Replica>>;

pub async fn gather(context: &Context, filters: &[Filter], range: TimeRange) -> Result<Evidence> {
    let mut queries =
        Queries { context, range, notices: Vec::new(), sql: Vec::new(), memory: context.budget.reservation() };
    let mut fleet = processes(&queries.read(PROCESSES.to_owned(), filters.to_vec()).await?)?;

    let replicas: usize = fleet.values().map(BTreeMap::len).sum();
    let windows = (WINDOW_BUDGET / replicas.max(1)).clamp(MIN_WINDOWS, MAX_WINDOWS);
    let (mut by_window, mut by_gap) = (BTreeMap::<_, BTreeSet<_>>::new(), BTreeMap::<_, BTreeSet<_>>::new());
    let mut jobs = BTreeMap::new();
    for (id, replicas) in &fleet {
        let processes = || replicas.values().flat_map(|replica| &replica.processes);
        let window_ms = window_ms(processes(), windows);
        // Rounded down, so that jobs of one nominal cadence share a query.
        let gap_ms = processes().filter_map(shortest_gap_ms).min().map_or(i64::MAX, |gap| gap - gap % 10_000);
        by_window.entry(window_ms).or_default().insert(id.clone());
        by_gap.entry(gap_ms).or_default().insert(id.clone());
        jobs.insert(id.clone(), Job { window_ms, ..Job::default() });
    }

    let only = |ids| [filters, &[Filter::one_of("job_id", ids)]].concat();
    for (window_ms, ids) in by_window {
        add_windows(&mut fleet, &queries.read(windows_sql(window_ms), only(ids)).await?, window_ms)?;
    }
    for (gap_ms, ids) in by_gap {
        add_breaks(&mut fleet, &queries.read(breaks_sql(gap_ms), only(ids)).await?)?;
    }
    for (job, replicas) in jobs.values_mut().zip(fleet.into_values()) {
        job.observations = tidied(replicas.into_values().collect());
    }
    Ok(Evidence { jobs, notices: queries.notices, sql: queries.sql.join(";\n\n"), memory: queries.memory })
}

/// A whole number of minutes that holds a few scrapes, and divides the processes' span into at most `windows`.
fn window_ms<'a>(processes: impl Iterator<Item = &'a Process> + Clone, windows: usize) -> i64 {
    let times = processes.clone().flat_map(|process| [process.first, process.last]);
    let span = times.minmax().into_option().map_or(0, |(first, last)| last - first);
    let cadence = processes.filter_map(Process::usual_interval_ms).fold(0.0, f64::max);
    Step::MINUTE.covering((CADENCES_PER_WINDOW * cadence).max(span as f64 / windows as f64)).ms()
}

fn processes(rows: &RecordBatch) -> Result<Fleet> {
    let [job, replica, cluster, task, model, worker] =
        texts(rows, ["job_id", "replica", "origin_cluster", "task", "model", "worker"])?;
    let [first, last, intervals, cadence] = numbers(rows, ["first_ms", "last_ms", "intervals", "cadence_ms"])?;
    let mut fleet = Fleet::new();
    for row in 0..rows.num_rows() {
        let own = |column: &StringArray| text(column, row).to_owned();
        let replica = fleet
            .entry(own(&job))
            .or_default()
            .entry(own(&replica))
            .or_insert_with_key(|name| Replica { name: name.clone(), ..Replica::default() });
        replica.processes.push(Process {
            place: (own(&cluster), own(&task)),
            model: own(&model),
            through_ray: !text(&worker, row).is_empty(),
            first: first.value(row) as i64,
            last: last.value(row) as i64,
            intervals: intervals.value(row),
            cadence_ms: number(&cadence, row),
        });
    }
    Ok(fleet)
}

fn add_windows(fleet: &mut Fleet, rows: &RecordBatch, window_ms: i64) -> Result<()> {
    let [job, replica, name] = texts(rows, ["job_id", "replica", "name"])?;
    let [le, start, samples, above_zero, mean, peak, amount, covered] =
        numbers(rows, ["le", "window_ms", "samples", "above_zero", "mean", "peak", "amount", "covered_ms"])?;
    let mut windows: BTreeMap<(i64, &str, &str), Window> = BTreeMap::new();
    for row in 0..rows.num_rows() {
        let from = start.value(row) as i64;
        let window = windows.entry((from, text(&job, row), text(&replica, row)));
        let window = window.or_insert_with(|| Window { from, to: from + window_ms, ..Window::default() });
        let signal = Signal::ALL.iter().find(|(_, metric)| *metric == text(&name, row)).map(|(signal, _)| *signal);
        match (signal, number(&amount, row)) {
            (Some(signal), _) if signal.is_gauge() => {
                let [samples, above_zero, mean, max] =
                    [&samples, &above_zero, &mean, &peak].map(|column| column.value(row));
                window.levels.push((signal, Level { samples, above_zero, mean, max }));
            }
            (Some(signal), Some(amount)) => {
                window.increases.push((signal, Increase { amount, seconds: covered.value(row) / 1000.0 }));
            }
            (None, Some(gaps)) => window.gap_buckets.extend(number(&le, row).map(|le| (le, gaps))),
            (_, None) => {}
        }
    }
    for ((_, job, name), window) in windows {
        if let Some(replica) = fleet.get_mut(job).and_then(|replicas| replicas.get_mut(name)) {
            replica.windows.push(window);
        }
    }
    Ok(())
}

fn add_breaks(fleet: &mut Fleet, rows: &RecordBatch) -> Result<()> {
    let [job, name] = texts(rows, ["job_id", "replica"])?;
    let [from, to, fell] = numbers(rows, ["from_ms", "to_ms", "fell"])?;
    for row in 0..rows.num_rows() {
        if let Some(replica) = fleet.get_mut(text(&job, row)).and_then(|replicas| replicas.get_mut(text(&name, row))) {
            let (from, to) = (from.value(row) as i64, to.value(row) as i64);
            replica.breaks.push(Break { from, to, counter_fell: number(&fell, row) == Some(1.0) });
        }
    }
    Ok(())
}

/// Puts everything in order, and keeps the windows within the job's span.
fn tidied(replicas: Vec<Replica>) -> Observations {
    let mut job = Observations { replicas };
    let (first, last) = job.span();
    for replica in &mut job.replicas {
        replica.processes.sort_by_key(|process| process.first);
        // Two metrics report each break, stamped a little apart.
        replica.breaks.sort_by_key(|gap| gap.to);
        replica.breaks.dedup_by(|next, kept| {
            let same = next.to - kept.to < SCRAPE_SPREAD_MS;
            kept.counter_fell |= same && next.counter_fell;
            same
        });
        for window in &mut replica.windows {
            (window.from, window.to) = (window.from.clamp(first, last), window.to.clamp(first, last));
            window.gap_buckets.sort_by(|a, b| a.0.total_cmp(&b.0));
            // Two processes with different bounds don't add up to one histogram.
            if !window.gap_buckets.is_sorted_by_key(|(_, gaps)| *gaps) {
                window.gap_buckets.clear();
            }
        }
    }
    job
}

/// Runs the queries for evidence, and keeps what the answer must pass on from them.
struct Queries<'a> {
    context: &'a Context,
    range: TimeRange,
    notices: Vec<Notice>,
    sql: Vec<String>,
    memory: Reservation,
}

impl Queries<'_> {
    async fn read(&mut self, raw_sql: String, filters: Vec<Filter>) -> Result<RecordBatch> {
        let query = SqlQuery { raw_sql, filters, ..SqlQuery::default() };
        let answer = sql_query::run(self.context, &query, self.range, Step::MINUTE).await?;
        self.sql.push(answer.sql);
        for notice in answer.notices {
            if notice.severity() != Severity::Empty && !self.notices.contains(&notice) {
                self.notices.push(notice);
            }
        }
        match answer.body {
            // Rows cut off at the limit would read as gaps and missing totals.
            Body::Table(rows) if rows.num_rows() >= self.context.budget.limits().rows => Err(Error::limit(format!(
                "the diagnosis needs more than the limit of {} rows: select fewer jobs, or raise maxRows",
                self.context.budget.limits().rows
            ))),
            Body::Table(rows) => self.memory.grow(rows.get_array_memory_size()).map(|()| rows),
            Body::Lines(..) => Err(Error::internal("a query for evidence gave no table")),
        }
    }
}

fn columns<T, const N: usize>(
    rows: &RecordBatch,
    names: [&str; N],
    data_type: &DataType,
    typed: impl Fn(&dyn Array) -> T,
) -> Result<[T; N]> {
    let column = |name| Ok(typed(&cast(rows.column(rows.schema().index_of(name)?), data_type)?));
    let columns: Vec<T> = names.into_iter().map(column).collect::<Result<_>>()?;
    columns.try_into().map_err(|_| Error::internal("a column of the evidence is missing"))
}

fn texts<const N: usize>(rows: &RecordBatch, names: [&str; N]) -> Result<[StringArray; N]> {
    columns(rows, names, &DataType::Utf8, |column| column.as_string().clone())
}

fn numbers<const N: usize>(rows: &RecordBatch, names: [&str; N]) -> Result<[Float64Array; N]> {
    columns(rows, names, &DataType::Float64, |column| column.as_primitive::<Float64Type>().clone())
}

/// A missing label is the empty string.
fn text(column: &StringArray, row: usize) -> &str {
    if column.is_valid(row) { column.value(row) } else { "" }
}

fn number(column: &Float64Array, row: usize) -> Option<f64> {
    column.is_valid(row).then(|| column.value(row))
}
