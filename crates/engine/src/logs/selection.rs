//! Turns a query's filters into a choice of the log's lines.
//!
//! A line knows only its task. A filter on an engine, or on a label that only metrics have, is therefore applied to the
//! metrics of that task: the task's lines are shown if one of its engines passes.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use finelog_model::error::{Error, Result};
use finelog_model::labels::{Filter, Test, required_values};
use finelog_model::notice::{Code, Notice};
use finelog_model::series::{DEFAULT_REPLICA, Series};
use finelog_model::time::TimeRange;
use finelog_series::log::{COLLECTED, LineFilter, Stream, prefixes_of_jobs};
use finelog_vllm::catalogue::HEARTBEAT;
use finelog_vllm::log::Level;
use itertools::Itertools;

use crate::context::Context;
use crate::inventory::sightings;

pub const LEVEL: &str = "level";

/// Grafana's details of a line offer the level under its field's name.
const LEVEL_KEYS: [&str; 2] = [LEVEL, "severity"];

const REPLICA: &str = "replica";

pub struct Selection {
    pub filter: LineFilter,
    pub notices: Vec<Notice>,
}

/// The filters that are applied through the metrics, and a series of each engine by its job.
struct Engines {
    filters: Vec<Filter>,
    of_jobs: HashMap<String, Vec<Arc<Series>>>,
}

impl Selection {
    pub async fn of(context: &Context, filters: &[Filter], range: TimeRange) -> Result<Self> {
        let active = filters.iter().filter(|filter| filter.is_active()).cloned();
        let (on_level, others): (Vec<_>, Vec<_>) = active.partition(|filter| LEVEL_KEYS.contains(&filter.key.as_str()));
        let is_own = |filter: &Filter| filter.key != REPLICA && Stream::LABELS.contains(&filter.key.as_str());
        let (own, of_engines): (Vec<_>, Vec<_>) = others.into_iter().partition(is_own);
        let prefixes =
            required_values(&own, "task_id").or_else(|| required_values(&own, "job_id").as_ref().map(prefixes_of_jobs));
        let mut filter = LineFilter { levels: levels(&on_level)?, ..LineFilter::new(prefixes, range) };
        if own.is_empty() && of_engines.is_empty() {
            return Ok(Self { filter, notices: Vec::new() });
        }
        let (engines, notices) = Engines::read(context, &own, of_engines, range).await?;
        filter.streams = Some(Arc::new(move |stream| {
            own.iter().all(|filter| filter.matches(&stream.label(&filter.key))) && engines.choose(stream)
        }));
        Ok(Self { filter, notices })
    }
}

/// The levels that pass all of `filters`. A comparison takes Finelog's numbers for them.
fn levels(filters: &[Filter]) -> Result<Option<BTreeSet<Level>>> {
    let names = Level::ALL.map(Level::name);
    let mut passing = BTreeSet::from(Level::ALL);
    for filter in filters {
        let mut filter = filter.clone();
        if let Test::OneOf(values) = &mut filter.test {
            *values = values.iter().map(|name| name.to_lowercase()).collect();
            if let Some(other) = values.iter().find(|name| !names.contains(&name.as_str())) {
                return Err(Error::invalid(format!("`{other}` is not a level: use {}", names.join(", "))));
            }
        }
        passing.retain(|level| match filter.test {
            Test::Compares(..) => filter.matches(&(*level as u8).to_string()),
            _ => filter.matches(level.name()),
        });
    }
    Ok((!filters.is_empty()).then_some(passing))
}

impl Engines {
    async fn read(
        context: &Context,
        own: &[Filter],
        filters: Vec<Filter>,
        range: TimeRange,
    ) -> Result<(Self, Vec<Notice>)> {
        let mut all = Vec::new();
        if !filters.is_empty() {
            let tasks = own.iter().filter(|filter| ["cluster", "job_id", "task_id"].contains(&filter.key.as_str()));
            // A task logs before its first scrape, and after its last.
            let around = range.widened(context.shared.lookback_ms, context.shared.lookback_ms);
            let seen = sightings(context, Some(HEARTBEAT), &tasks.cloned().collect_vec(), around).await?;
            all.extend(seen.into_iter().map(|seen| seen.series).unique_by(|series| Arc::as_ptr(series).addr()));
        }
        let is_known =
            |filter: &Filter| filter.key == REPLICA || all.iter().any(|series| !series.label(&filter.key).is_empty());
        let (filters, unknown): (Vec<_>, Vec<_>) = filters.into_iter().partition(is_known);
        let warn = |key| {
            let text =
                format!("The filter on {key} is not applied: neither a line nor its serve's metrics have that label.");
            Notice::new(Code::UnappliedFilter, text)
        };
        let mut notices = unknown.iter().map(|filter| &filter.key).unique().map(warn).collect_vec();

        let of_jobs = all.into_iter().into_group_map_by(|series| series.label("job_id").to_owned());
        let engines = Self { filters, of_jobs };
        let tasks = engines.of_jobs.values().flatten().into_group_map_by(|own| (&own.cluster, own.label("task_id")));
        let is_mixed = |&(&(cluster, task), all): &(&(&String, &str), &Vec<&Arc<Series>>)| {
            let stream = Stream { cluster: cluster.clone(), key: task.to_owned(), source: String::new() };
            !all.iter().map(|series| engines.passes(series, &stream)).all_equal()
        };
        let mixed = tasks.iter().filter(is_mixed).map(|((_, task), _)| (*task).to_owned()).collect_vec();
        if !mixed.is_empty() {
            let text = "A task has one log for all its engines, so it also shows those that the filters leave out.";
            notices.push(Notice::new(Code::Wider, text).naming(mixed));
        }
        Ok((engines, notices))
    }

    /// Whether an engine of the task that wrote `stream` passes. The task's own name stands for each of its engines.
    fn passes(&self, series: &Series, stream: &Stream) -> bool {
        let task = stream.label(REPLICA);
        self.filters.iter().all(|filter| match filter.key.as_str() {
            REPLICA => filter.negated != [&series.replica, &task].iter().any(|name| filter.test.holds(name)),
            key => filter.matches(series.label(key)),
        })
    }

    fn choose(&self, stream: &Stream) -> bool {
        let of_job = self.of_jobs.get(stream.job()).map_or(&[][..], Vec::as_slice);
        let is_own =
            |series: &&Arc<Series>| series.cluster == stream.cluster && series.label("task_id") == stream.task();
        let mut own = of_job.iter().filter(is_own).collect_vec();
        let name = stream.label(REPLICA);
        // A log whose replica the user did not name may be that of any of the job's engines.
        if own.is_empty() && stream.source == COLLECTED && name == DEFAULT_REPLICA {
            own.extend(of_job);
        }
        if !own.is_empty() {
            return own.iter().any(|series| self.passes(series, stream));
        }
        self.filters.iter().all(|filter| match (filter.key.as_str(), &filter.test) {
            (REPLICA, Test::OneOf(engines)) if !filter.negated => {
                engines.iter().any(|engine| format!("{engine}/").starts_with(&format!("{name}/")))
            }
            (REPLICA, _) => filter.matches(&name),
            (key, _) => !of_job.is_empty() && of_job.iter().all(|series| filter.matches(series.label(key))),
        })
    }
}
