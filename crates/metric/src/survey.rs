//! Says what the tallies of a query's series mean for its answer: for its step, and for its notices.

use std::collections::HashSet;

use finelog_model::names;
use finelog_model::notice::{Code, Notice};
use finelog_model::series::{SampleType, Series};
use finelog_model::time::{SCRAPE_SPREAD_MS, Step, format_duration};
use itertools::Itertools;

use crate::form::{Form, forms};
use crate::plan::{Operation, Plan, Statistic};
use crate::query::Aggregation;
use crate::tally::{Tally, median};

/// Collectors sleep between scrapes, so scrapes "every 60 s" are a little further apart. A 60 s step is not widened for that.
const CADENCE_SLACK: f64 = 1.1;

/// So many series with one sample each, all in different seconds, suggest a label that keeps changing. A single
/// scrape, or a few replicas that have just started, give fewer.
const MANY_LONE_SAMPLES: usize = 5;

/// The tallies of the series that have samples in the range.
pub struct Survey {
    /// Those of the series that the plan concerns.
    pub(crate) used: Vec<Tally>,
    /// Those of the series that hold the metric in another form.
    left_out: Vec<Tally>,
    /// Those of the metric's `_created` series, whose value changes at a restart.
    creation_times: Vec<Tally>,
}

impl Survey {
    pub fn new(plan: &Plan, tallies: Vec<Tally>) -> Self {
        let in_range = tallies.into_iter().filter(|tally| tally.samples > 0);
        let (used, others): (Vec<_>, Vec<_>) = in_range.partition(|tally| plan.concerns(&tally.series));
        let created = names::created(&plan.metric);
        let (creation_times, mut left_out): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|tally| Some(&tally.series.name) == created.as_ref());
        // A summary's quantiles and its sum are two views of one thing.
        left_out.retain(|tally| {
            Form::of(&tally.series, &plan.metric)
                .is_some_and(|form| ![Form::Summary, Form::SummaryGauge].contains(&form))
        });
        Self { used, left_out, creation_times }
    }

    /// A step that has a scrape in it, if the plan's is too fine for that.
    pub fn wider_step(&self, plan: &Plan) -> Option<Step> {
        let step = plan.step.filter(|_| plan.counts_whole_deltas())?;
        let speakers = self.used.iter().filter(|tally| tally.sets_cadence(&plan.metric));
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
        Some(Notice::new(Code::NothingToCount, text))
    }

    pub fn notices(&self, plan: &Plan) -> Vec<Notice> {
        let checks = [
            Self::other_forms,
            Self::incomplete_scrapes,
            Self::changing_label,
            Self::falls,
            Self::outages,
            Self::estimated_sums,
            Self::info_values,
        ];
        checks.into_iter().filter_map(|check| check(self, plan)).collect()
    }

    /// The series in use whose tallies pass `test`.
    fn used_where<'a>(&'a self, test: impl Fn(&Tally) -> bool + 'a) -> impl Iterator<Item = &'a Series> {
        self.used.iter().filter(move |tally| test(tally)).map(|tally| &*tally.series)
    }

    fn other_forms(&self, plan: &Plan) -> Option<Notice> {
        let (metric, series) = (&plan.metric, || self.left_out.iter().map(|tally| &tally.series));
        let types = forms(series(), metric).into_iter().map(Form::metric_type).dedup().join(" or ");
        let text = format!(
            "Some series store {metric} as another kind of {types}, and are left out: filter by job or service."
        );
        plan.notice(Code::OtherForm, text, series().map(AsRef::as_ref))
    }

    fn incomplete_scrapes(&self, plan: &Plan) -> Option<Notice> {
        let metric = &plan.metric;
        // Observations in skipped scrapes count with the next whole one. They are lost if none comes.
        let never_whole = |tally: &Tally| {
            (tally.skipped > 1 && tally.skipped == tally.samples)
                || tally.last_whole_ms.is_some_and(|whole| tally.last_ms - whole > plan.longest_interval_ms())
        };
        let text = format!(
            "Some producers of {metric} are left out, because every scrape lacks buckets, _count or _sum. The collector may be cutting its scrapes."
        );
        plan.notice(Code::CutScrapes, text, self.used_where(never_whole).chain(self.lacking_components(plan))).or_else(
            || {
                let text = format!(
                    "Incomplete scrapes of {metric} were skipped. Their observations count with the next whole scrape."
                );
                plan.notice(Code::SkippedScrapes, text, self.used_where(|tally| tally.skipped > 0))
            },
        )
    }

    /// A series of each producer that has none of a component that the plan needs.
    fn lacking_components(&self, plan: &Plan) -> Vec<&Series> {
        let Operation::Snapshots(statistic) = &plan.operation else { return Vec::new() };
        let producers = self.used.iter().map(|tally| &*tally.series).into_group_map_by(|series| series.label_set_key());
        let lacks = |members: &Vec<&Series>| {
            let has = |ending: &str| members.iter().any(|series| series.name.ends_with(ending));
            let has_top = members.iter().any(|series| series.le == Some(f64::INFINITY));
            match statistic {
                Statistic::Mean => has("_count") != has("_sum") || (has_top && !has("_count")),
                _ => has("_count") && !has_top,
            }
        };
        producers.into_values().filter(lacks).filter_map(|members| members.first().copied()).collect()
    }

    fn changing_label(&self, plan: &Plan) -> Option<Notice> {
        let is_total = |tally: &&Tally| matches!(tally.series.sample_type, SampleType::Counter | SampleType::Component);
        let seconds = |tallies: &[&Tally]| tallies.iter().map(|tally| tally.first_ms / 1000).unique().count();
        let totals = || self.used.iter().filter(is_total);
        let mut changing =
            totals().filter(|tally| (tally.samples, tally.counted, tally.skipped) == (1, 0, 0)).collect_vec();
        if seconds(&changing) < MANY_LONE_SAMPLES {
            changing.clear();
        }
        // A process never stops listing a counter, so one that begins after another has ended has taken its place.
        let speakers = totals().filter(|tally| tally.speaks_for_producer());
        for own in
            speakers.into_group_map_by(|tally| (tally.series.engine_key(), tally.series.process_key())).into_values()
        {
            let ended = own.iter().map(|tally| tally.last_ms).min().unwrap_or(i64::MAX);
            changing.extend(
                own.into_iter().filter(|tally| tally.first_ms >= ended && tally.last_ms > ended + SCRAPE_SPREAD_MS),
            );
        }
        let text = format!(
            "Series of {} end as others begin, so a label may have changed. The work at such a change cannot be counted rightly. \
             If a label changes with every sample, remove it where the metrics are exported.",
            plan.metric
        );
        plan.notice(Code::ChangingLabel, text, changing.into_iter().map(|tally| &*tally.series))
    }

    fn falls(&self, plan: &Plan) -> Option<Notice> {
        let metric = &plan.metric;
        let text = format!(
            "{metric} falls in a way that no restart explains, so this answer may be far too high. Two processes may be scraped \
             through one address, such as a load balancer's, or a clock may have been set back."
        );
        let interleaved = self.used_where(|tally| tally.is_interleaved && tally.speaks_for_producer());
        plan.notice(Code::Interleaved, text, interleaved).or_else(|| {
            let fell = || self.used_where(|tally| tally.resets > 0);
            let recreated = self.creation_times.iter().filter(|tally| tally.changes > 0).map(|tally| &*tally.series);
            let passed_over: Vec<&Series> = match plan.operation {
                Operation::Increase | Operation::Rate => fell().chain(recreated).collect(),
                // It counts the value after a fall, but misses a restart after which the counter had passed its old value.
                Operation::Lifetime => {
                    let seen: HashSet<&str> = fell().map(Series::label_set_key).collect();
                    recreated.filter(|series| !seen.contains(series.label_set_key())).collect()
                }
                _ => Vec::new(),
            };
            let text = format!("{metric} was reset, and some of the work up to the next scrape is left out. The function total counts it.");
            plan.notice(Code::PassedReset, text, passed_over)
        })
    }

    fn outages(&self, plan: &Plan) -> Option<Notice> {
        let longest = plan.longest_interval_ms();
        let text = format!(
            "{} has no samples for longer than the lookback of {}, and that time is left out. If scrapes are always so far apart, raise the lookback.",
            plan.metric,
            format_duration(longest)
        );
        let has_hole = move |tally: &Tally| tally.longest_interval_ms > longest && !plan.is_plain_aggregate();
        plan.notice(Code::Outage, text, self.used_where(has_hole))
    }

    fn estimated_sums(&self, plan: &Plan) -> Option<Notice> {
        let metric = &plan.metric;
        let uses_sum = plan.operation == Operation::Snapshots(Statistic::Mean) || metric.ends_with("_sum");
        let text = format!(
            "{metric} comes through Ray, which from 2.52 rebuilds a histogram's sum from its buckets: this is an estimate."
        );
        plan.notice(
            Code::EstimatedSum,
            text,
            self.used_where(move |tally| uses_sum && has_estimated_sum(&tally.series)),
        )
    }

    fn info_values(&self, plan: &Plan) -> Option<Notice> {
        let metric = &plan.metric;
        let text = match plan.operation {
            _ if metric == "lora_requests_info" => {
                format!(
                    "The values of {metric} are the times at which its labels were set, and measure nothing. Only its newest labels hold."
                )
            }
            Operation::Gauge(_, Aggregation::Sum) if names::is_info(metric) => {
                format!(
                    "{metric} says everything in its labels, so its sum only counts series. Group by the label that you want."
                )
            }
            _ => return None,
        };
        plan.notice(Code::InfoMetric, text, self.used_where(|_| true))
    }
}

fn has_estimated_sum(series: &Series) -> bool {
    let version: Option<(u32, u32)> =
        series.label("Version").split('.').map_while(|part| part.parse().ok()).next_tuple();
    series.sample_type == SampleType::Component
        && !series.label("WorkerId").is_empty()
        && version.is_none_or(|version| version >= (2, 52))
}
