//! The counts of one series' samples in a query's range. [`Tally::of`] and [`sql`] are twins.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Float64Type, Int64Type};
use finelog_model::error::{Error, Result};
use finelog_model::label_sql::{self, Columns, DELTAS_VIEW};
use finelog_model::labels::Filter;
use finelog_model::quote::{integer, one_of};
use finelog_model::read::StoredSeries;
use finelog_model::series::{IdentityColumns, SampleType, Series};
use finelog_model::time::TimeRange;
use finelog_series::{Sample, State, Track};
use finelog_vllm::spelling;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::plan::{Plan, names_to_read};

/// A process that has just started cannot have worked this many times faster than at any other time.
const IMPOSSIBLE_SPEEDUP: f64 = 100.0;

#[derive(Debug, Serialize, Deserialize)]
pub struct Tally {
    #[serde(with = "crate::wire::series")]
    pub series: Arc<Series>,
    pub samples: usize,
    /// The samples that have a delta.
    pub counted: usize,
    /// The samples in incomplete scrapes.
    pub skipped: usize,
    /// The samples at which a counter fell.
    pub resets: usize,
    /// Whether a fall cannot have been a restart: the counter was back at once, or went on from too high a value.
    pub is_interleaved: bool,
    /// For a gauge, the samples whose value differs from the one before.
    pub changes: usize,
    /// The times of the first and the last sample.
    pub first_ms: i64,
    pub last_ms: i64,
    /// The time of the last sample that was not skipped, which may be before the range.
    pub last_whole_ms: Option<i64>,
    /// For a gauge, the longest time from one sample to the next.
    pub longest_interval_ms: i64,
    /// Worked out only if the step may be widened to it.
    pub median_interval_ms: Option<f64>,
}

impl Tally {
    fn empty(series: &Arc<Series>) -> Self {
        let (samples, counted, skipped, resets, changes, first_ms, last_ms, longest_interval_ms) = Default::default();
        let (series, is_interleaved, last_whole_ms, median_interval_ms) = (Arc::clone(series), false, None, None);
        Self {
            series,
            samples,
            counted,
            skipped,
            resets,
            is_interleaved,
            changes,
            first_ms,
            last_ms,
            last_whole_ms,
            longest_interval_ms,
            median_interval_ms,
        }
    }

    pub fn of(track: &Track, plan: &Plan) -> Self {
        let Range { start, end } = track.within(plan.range);
        let count = |wanted| track.states[start..end].iter().filter(|state| **state == wanted).count();
        let is_whole = |state: &State| *state != State::Skipped;
        let begins_in_range = track.states[..end].iter().position(is_whole).is_some_and(|first| first >= start);
        let mut tally = Self {
            samples: end - start,
            counted: if track.series.sample_type == SampleType::Delta { end - start } else { count(State::Counted) },
            skipped: count(State::Skipped),
            resets: count(State::Fresh) - usize::from(begins_in_range),
            first_ms: track.times[start..end].first().copied().unwrap_or(0),
            last_ms: track.times[start..end].last().copied().unwrap_or(0),
            last_whole_ms: track.states[..end].iter().rposition(is_whole).map(|last| track.times[last]),
            ..Self::empty(&track.series)
        };
        tally.is_interleaved = tally.resets > 0 && is_interleaved(track, plan.range);
        if plan.counts_whole_deltas() && tally.sets_cadence(&plan.metric) {
            let in_range = track.samples().filter(|sample| plan.range.contains(sample.time));
            let intervals = in_range.filter_map(|sample| Some((sample.time - sample.previous_time?) as f64));
            tally.median_interval_ms = median(intervals.collect());
        }
        tally
    }

    pub fn of_gauge(gauge: &StoredSeries, range: TimeRange) -> Self {
        let (mut tally, mut previous) = (Self::empty(&gauge.series), None);
        for (time, value) in gauge.cursor().take_while(|(time, _)| *time < range.to()) {
            let before = previous.replace((time, value));
            if time < range.from() {
                continue;
            }
            if tally.samples == 0 {
                tally.first_ms = time;
            }
            (tally.samples, tally.last_ms) = (tally.samples + 1, time);
            if let Some((earlier_time, earlier_value)) = before {
                tally.changes += usize::from(value != earlier_value);
                tally.longest_interval_ms = tally.longest_interval_ms.max(time - earlier_time);
            }
        }
        Self { last_whole_ms: previous.map(|(time, _)| time), ..tally }
    }

    /// Whether this is the one series of its producer whose falls and times tell: not a bucket, and not a sum.
    pub fn speaks_for_producer(&self) -> bool {
        self.series.sample_type != SampleType::Component || self.series.name.ends_with("_count")
    }

    /// Whether its times tell how often its producer is scraped. Occurrences come when they come.
    pub fn sets_cadence(&self, metric: &str) -> bool {
        !self.series.sample_type.is_occurrence() && (self.series.name == metric || self.series.name.ends_with("_count"))
    }
}

fn is_interleaved(track: &Track, range: TimeRange) -> bool {
    let whole = || track.samples().filter(|sample| !sample.is_skipped).take_while(|sample| sample.time < range.to());
    let bounces = |(before, at, after): (Sample, Sample, Sample)| {
        range.contains(at.time) && 0.0 < at.value && at.value < before.value && before.value <= after.value
    };
    let (mut usual, mut after_reset) = (0.0, 0.0);
    for sample in whole().filter(|sample| range.contains(sample.time)) {
        if let Some((previous, work)) = sample.previous_time.zip(sample.increment) {
            let fastest = if sample.delta.is_some() { &mut usual } else { &mut after_reset };
            *fastest = f64::max(*fastest, work / (sample.time - previous).max(1) as f64);
        }
    }
    whole().tuple_windows().any(bounces) || (usual > 0.0 && after_reset > IMPOSSIBLE_SPEEDUP * usual)
}

pub fn median(mut numbers: Vec<f64>) -> Option<f64> {
    let (count, middle) = (numbers.len(), numbers.len().checked_sub(1)? / 2);
    let (_, &mut lower, above) = numbers.select_nth_unstable_by(middle, f64::total_cmp);
    let upper = if count % 2 == 0 { above.iter().copied().fold(f64::INFINITY, f64::min) } else { lower };
    Some(lower.midpoint(upper))
}

/// The SQL that tallies every series that a query on `metric` reads.
pub fn sql(metric: &str, filters: &[Filter], range: TimeRange, lookback_ms: i64) -> String {
    let series = "name, origin_cluster, service, sample_type, resource_attributes_json, attributes_json";
    let conditions =
        [one_of("name", names_to_read(metric))].into_iter().chain(label_sql::conditions(filters, Columns::View));
    let neighbours = format!("OVER (PARTITION BY {series}, increment IS NULL ORDER BY timestamp_ms)");
    let speed = |of: &str| format!("MAX(CASE WHEN in_range AND {of} THEN increment / GREATEST(interval_ms, 1) END)");
    format!(
        "SELECT {series},
  COUNT(CASE WHEN in_range THEN 1 END) AS samples,
  COUNT(CASE WHEN in_range THEN delta END) AS counted,
  COUNT(CASE WHEN in_range AND is_skipped THEN 1 END) AS skipped,
  COUNT(CASE WHEN in_range AND is_reset THEN 1 END) AS resets,
  COUNT(CASE WHEN in_range AND is_reset AND 0 < value AND value < earlier AND earlier <= later THEN 1 END) AS bounces,
  COUNT(CASE WHEN in_range AND sample_type = 'gauge' AND value <> earlier THEN 1 END) AS changes,
  MIN(CASE WHEN in_range THEN timestamp_ms END) AS first_ms,
  MAX(CASE WHEN in_range THEN timestamp_ms END) AS last_ms,
  MAX(CASE WHEN NOT is_skipped THEN timestamp_ms END) AS last_whole_ms,
  MAX(CASE WHEN in_range AND sample_type = 'gauge' THEN interval_ms END) AS longest_interval_ms,
  median(CASE WHEN in_range AND le IS NULL THEN CAST(interval_ms AS DOUBLE) END) AS median_interval_ms,
  {} AS usual_speed,
  {} AS speed_after_reset
FROM (
  SELECT {series}, le, timestamp_ms, value, delta, increment, timestamp_ms >= {} AS in_range,
    timestamp_ms - previous_timestamp_ms AS interval_ms,
    sample_type = 'component' AND increment IS NULL AS is_skipped,
    previous_timestamp_ms IS NOT NULL AND delta IS NULL AND increment IS NOT NULL AS is_reset,
    LAG(value) {neighbours} AS earlier,
    LEAD(value) {neighbours} AS later
  FROM {DELTAS_VIEW}({}, {}, 0)
  WHERE {}) AS tallied
GROUP BY {series}",
        speed("delta IS NOT NULL"),
        speed("is_reset"),
        integer(range.from()),
        integer(range.scan(lookback_ms).from()),
        integer(range.to()),
        conditions.format("\n    AND ")
    )
}

/// Reads the result of [`sql`].
pub fn read(batch: &RecordBatch) -> Result<Vec<Tally>> {
    let tally = |row: usize| {
        let cell = |name: &str| batch.column_by_name(name).map(|column| column.slice(row, 1));
        let text = |name: &str| Some(batch.column_by_name(name)?.as_string_opt::<i32>()?.value(row));
        let integer = |name: &str| cell(name)?.as_primitive_opt::<Int64Type>()?.iter().next();
        let number = |name: &str| cell(name)?.as_primitive_opt::<Float64Type>()?.iter().next();
        let count = |name: &str| usize::try_from(integer(name)??).ok();
        let mut series = spelling::identify(IdentityColumns {
            name: text("name")?,
            cluster: text("origin_cluster")?,
            service: text("service")?,
            kind: "",
            resource_json: text("resource_attributes_json")?,
            attributes_json: text("attributes_json")?,
        });
        series.sample_type = SampleType::named(text("sample_type")?)?;
        let (usual, after_reset) = (number("usual_speed")?.unwrap_or(0.0), number("speed_after_reset")?.unwrap_or(0.0));
        Some(Tally {
            series: Arc::new(series),
            samples: count("samples")?,
            counted: count("counted")?,
            skipped: count("skipped")?,
            resets: count("resets")?,
            is_interleaved: count("bounces")? > 0 || (usual > 0.0 && after_reset > IMPOSSIBLE_SPEEDUP * usual),
            changes: count("changes")?,
            first_ms: integer("first_ms")?.unwrap_or(0),
            last_ms: integer("last_ms")?.unwrap_or(0),
            last_whole_ms: integer("last_whole_ms")?,
            longest_interval_ms: integer("longest_interval_ms")?.unwrap_or(0),
            median_interval_ms: number("median_interval_ms")?,
        })
    };
    let wrong = || Error::internal("a survey's result has the wrong columns");
    (0..batch.num_rows()).map(|row| tally(row).ok_or_else(wrong)).collect()
}
