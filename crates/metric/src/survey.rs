//! Counts each selected series' samples, and says what the counts mean for the answer: its step, and its notices.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Float64Type, Int64Type};
use finelog_model::answer::{Notice, Severity};
use finelog_model::error::{Error, Result};
use finelog_model::label_sql::{self, Columns, DELTAS_VIEW};
use finelog_model::labels::Filter;
use finelog_model::quote::{integer, one_of};
use finelog_model::read::StoredSeries;
use finelog_model::series::{IdentityColumns, SampleType, Series};
use finelog_model::time::{Step, TimeRange};
use finelog_series::{State, Track};
use finelog_vllm::spelling;
use itertools::Itertools;

use crate::form::{Form, forms};
use crate::plan::{Operation, Plan, Statistic, row_names};

/// Collectors sleep between scrapes, so scrapes "every 60 s" are a little further apart. A 60 s step is not widened for that.
const CADENCE_SLACK: f64 = 1.1;

/// So many series with one sample each, all in different seconds, suggest a label that keeps changing. A single
/// scrape, or a few replicas that have just started, give fewer.
const MANY_LONE_SAMPLES: usize = 5;

/// The counts of one series' samples in the range.
#[derive(Debug)]
pub struct Tally {
    pub series: Arc<Series>,
    samples: usize,
    /// The samples that follow on from the one before.
    counted: usize,
    /// The samples in incomplete scrapes.
    skipped: usize,
    median_interval_ms: Option<f64>,
    /// The time of the first sample.
    first_ms: i64,
}

impl Tally {
    pub fn of(track: &Track, plan: &Plan) -> Self {
        let position = |time| track.times.partition_point(|sample| *sample < time);
        let states = &track.states[position(plan.range.from())..position(plan.range.to())];
        let count = |wanted| states.iter().filter(|state| **state == wanted).count();
        let intervals = || {
            let in_range = track.samples().filter(|sample| plan.range.contains(sample.time));
            in_range.filter_map(|sample| Some((sample.time - sample.previous_time?) as f64)).collect()
        };
        let sets_step = plan.counts_whole_deltas() && sets_cadence(&track.series, &plan.metric);
        Self {
            series: Arc::clone(&track.series),
            samples: states.len(),
            first_ms: track.times.get(position(plan.range.from())).copied().unwrap_or(0),
            counted: if track.series.sample_type == SampleType::Delta { states.len() } else { count(State::Counted) },
            skipped: count(State::Skipped),
            median_interval_ms: if sets_step { median(intervals()) } else { None },
        }
    }

    pub fn of_gauge(gauge: &StoredSeries, plan: &Plan) -> Self {
        let (mut earlier, mut samples, mut first_ms) = (0, 0_usize, None);
        for (time, _) in gauge.cursor().take_while(|(time, _)| *time < plan.range.to()) {
            if time < plan.range.from() {
                earlier += 1;
            } else {
                samples += 1;
                first_ms.get_or_insert(time);
            }
        }
        Self {
            series: Arc::clone(&gauge.series),
            samples,
            first_ms: first_ms.unwrap_or(0),
            counted: if earlier > 0 { samples } else { samples.saturating_sub(1) },
            skipped: 0,
            median_interval_ms: None,
        }
    }
}

/// Whether the times of `series` tell how often its producer is scraped. Only one of a histogram's series is asked.
fn sets_cadence(series: &Series, metric: &str) -> bool {
    !series.sample_type.is_occurrence() && (series.name == metric || series.name.ends_with("_count"))
}

fn median(mut numbers: Vec<f64>) -> Option<f64> {
    let (count, middle) = (numbers.len(), numbers.len().checked_sub(1)? / 2);
    let (_, &mut lower, above) = numbers.select_nth_unstable_by(middle, f64::total_cmp);
    let upper = if count % 2 == 0 { above.iter().copied().fold(f64::INFINITY, f64::min) } else { lower };
    Some(lower.midpoint(upper))
}

/// The SQL that tallies every series of `metric`.
pub fn sql(metric: &str, filters: &[Filter], range: TimeRange, lookback_ms: i64) -> String {
    let in_range = format!("timestamp_ms >= {}", integer(range.from()));
    let conditions =
        [one_of("name", row_names(metric))].into_iter().chain(label_sql::conditions(filters, Columns::View));
    format!(
        "SELECT name, origin_cluster, service, sample_type, resource_attributes_json, attributes_json,
  COUNT(CASE WHEN {in_range} THEN 1 END) AS samples,
  COUNT(CASE WHEN {in_range} THEN delta END) AS counted,
  COUNT(CASE WHEN {in_range} AND sample_type = 'component' AND increment IS NULL THEN 1 END) AS skipped,
  median(CASE WHEN {in_range} AND le IS NULL THEN CAST(timestamp_ms - previous_timestamp_ms AS DOUBLE) END) AS interval_ms,
  COALESCE(MIN(CASE WHEN {in_range} THEN timestamp_ms END), 0) AS first_ms
FROM {DELTAS_VIEW}({}, {}, 0)
WHERE {}
GROUP BY name, origin_cluster, service, sample_type, resource_attributes_json, attributes_json",
        integer(range.scan(lookback_ms).from()),
        integer(range.to()),
        conditions.format("\n  AND ")
    )
}

/// Reads the result of [`sql`].
pub fn tallies(batch: &RecordBatch) -> Result<Vec<Tally>> {
    let tally = |row: usize| {
        let text = |column: usize| Some(batch.columns().get(column)?.as_string_opt::<i32>()?.value(row));
        let count = |column: usize| {
            usize::try_from(batch.columns().get(column)?.as_primitive_opt::<Int64Type>()?.value(row)).ok()
        };
        let (name, cluster, service, resource_json, attributes_json) =
            (text(0)?, text(1)?, text(2)?, text(4)?, text(5)?);
        let mut series =
            spelling::identify(IdentityColumns { name, cluster, service, kind: "", resource_json, attributes_json });
        series.sample_type = SampleType::named(text(3)?)?;
        let median_interval_ms = batch.columns().get(9)?.as_primitive_opt::<Float64Type>()?.iter().nth(row)?;
        Some(Tally {
            first_ms: batch.columns().get(10)?.as_primitive_opt::<Int64Type>()?.value(row),
            series: Arc::new(series),
            samples: count(6)?,
            counted: count(7)?,
            skipped: count(8)?,
            median_interval_ms,
        })
    };
    (0..batch.num_rows())
        .map(|row| tally(row).ok_or_else(|| Error::internal("a survey's result has the wrong columns")))
        .collect()
}

pub struct Survey {
    /// The tallies of the series that the plan concerns.
    used: Vec<Tally>,
    /// The forms of the other series that have samples in the range.
    left_out: BTreeSet<Form>,
}

impl Survey {
    pub fn new(plan: &Plan, tallies: Vec<Tally>) -> Self {
        let in_range = tallies.into_iter().filter(|tally| tally.samples > 0);
        let (used, others): (Vec<_>, Vec<_>) = in_range.partition(|tally| plan.concerns(&tally.series));
        let mut left_out = forms(others.iter().map(|tally| &tally.series), &plan.metric);
        // A summary's quantiles and its sum are two views of one thing.
        left_out.retain(|form| ![Form::Summary, Form::SummaryGauge].contains(form));
        Self { used, left_out }
    }

    /// A step that has a scrape in it, if the plan's is too fine for that.
    pub fn wider_step(&self, plan: &Plan) -> Option<Step> {
        let step = plan.step.filter(|_| plan.counts_whole_deltas())?;
        let speakers = self.used.iter().filter(|tally| sets_cadence(&tally.series, &plan.metric));
        let cadence = median(speakers.filter_map(|tally| tally.median_interval_ms).collect())?;
        (cadence > step.ms() as f64 * CADENCE_SLACK).then(|| step.covering(cadence))
    }

    /// Why an answer is empty although its metric has samples in the range.
    pub fn why_empty(&self, plan: &Plan) -> Option<Notice> {
        let metric = &plan.metric;
        let text = if self.used.is_empty() {
            return None;
        } else if self.used.iter().any(|tally| tally.counted > 0) {
            format!("{metric} has no observations in this range, or its producers share no bucket bound.")
        } else if self.used.iter().all(|tally| tally.samples == 1) {
            format!(
                "Each series of {metric} has a single sample in this range, and a change needs two. \
                 Widen the range or the lookback, or look for a label that changes with every sample."
            )
        } else {
            format!(
                "No two consecutive samples of {metric} in this range can be compared: they are resets or incomplete scrapes."
            )
        };
        Some(Notice::new(Severity::Empty, text))
    }

    pub fn notices(&self, plan: &Plan) -> Vec<Notice> {
        let metric = &plan.metric;
        let mut notices = Vec::new();
        let mut add = |severity, text: String| notices.push(Notice::new(severity, text));
        if !self.left_out.is_empty() {
            let types = self.left_out.iter().map(|form| form.metric_type()).dedup().join(" or ");
            add(
                Severity::Partial,
                format!(
                    "Some series store {metric} as another kind of {types}, and are left out: filter by job or service."
                ),
            );
        }
        if self.used.iter().any(|tally| tally.skipped > 1 && tally.skipped == tally.samples)
            || self.lacks_components(plan)
        {
            add(
                Severity::Partial,
                format!(
                    "Some producers of {metric} are left out, because every scrape lacks buckets, _count or _sum. The collector may be cutting its scrapes."
                ),
            );
        } else if self.used.iter().any(|tally| tally.skipped > 0) {
            add(
                Severity::Info,
                format!(
                    "Incomplete scrapes of {metric} were skipped. Their observations count with the next whole scrape."
                ),
            );
        }
        if self.has_changing_label() {
            add(
                Severity::Warning,
                format!(
                    "Many series of {metric} have a single sample each, so a label may change with every sample. Their changes cannot be counted, and lifetime adds up their totals: filter them out."
                ),
            );
        }
        let uses_sum = plan.operation == Operation::Snapshots(Statistic::Mean) || metric.ends_with("_sum");
        if uses_sum && self.used.iter().any(|tally| has_estimated_sum(&tally.series)) {
            add(
                Severity::Warning,
                format!(
                    "{metric} comes through Ray, which from 2.52 rebuilds a histogram's sum from its buckets: this is an estimate."
                ),
            );
        }
        notices
    }

    fn has_changing_label(&self) -> bool {
        let is_total = |tally: &&Tally| matches!(tally.series.sample_type, SampleType::Counter | SampleType::Component);
        let lone = self
            .used
            .iter()
            .filter(is_total)
            .filter(|tally| (tally.samples, tally.counted, tally.skipped) == (1, 0, 0));
        lone.map(|tally| tally.first_ms / 1000).unique().count() >= MANY_LONE_SAMPLES
    }

    fn lacks_components(&self, plan: &Plan) -> bool {
        let count = |is_wanted: fn(&Series) -> bool| self.used.iter().filter(|tally| is_wanted(&tally.series)).count();
        let counts = count(|series| series.name.ends_with("_count"));
        match plan.operation {
            Operation::Snapshots(Statistic::Mean) => {
                counts != count(|series| series.name.ends_with("_sum"))
                    || counts < count(|series| series.le == Some(f64::INFINITY))
            }
            Operation::Snapshots(_) => counts > count(|series| series.le == Some(f64::INFINITY)),
            _ => false,
        }
    }
}

fn has_estimated_sum(series: &Series) -> bool {
    let version: Option<(u32, u32)> =
        series.label("Version").split('.').map_while(|part| part.parse().ok()).next_tuple();
    series.sample_type == SampleType::Component
        && !series.label("WorkerId").is_empty()
        && version.is_none_or(|version| version >= (2, 52))
}
