//! What to decode from a file: the part of a selector that a file's statistics can answer.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use finelog_model::labels::required_values;
use finelog_model::names;
use finelog_model::read::Selector;
use finelog_model::series::Series;
use finelog_store::is_of_vllm;
use finelog_vllm::catalogue::{self, Metric, MetricType};
use finelog_vllm::spelling;

use crate::steps::STEP_ROW;

/// Whole families of some jobs. It is part of a cache key, so it leaves out the range and all other filters.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Scope {
    pub(super) names: Option<Arc<Names>>,
    pub(super) jobs: Option<Arc<BTreeSet<String>>>,
    pub(super) content: Content,
    /// Whether to leave out the series of other programs.
    pub(super) only_vllm: bool,
}

/// What to keep of each series.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Content {
    Samples,
    /// Only the first and last time.
    Span,
    Steps,
}

/// Whole families, under all their spellings.
#[derive(Debug, Eq)]
pub(super) struct Names {
    hash: u64,
    canonical: BTreeSet<String>,
    pub stored: BTreeSet<String>,
    /// The stored names again, for speed. Each canonical name is among them.
    lookup: foldhash::HashSet<String>,
}

impl PartialEq for Names {
    fn eq(&self, other: &Self) -> bool {
        self.canonical == other.canonical
    }
}

impl Hash for Names {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash.hash(state);
    }
}

impl Names {
    fn of<'a>(names: impl IntoIterator<Item = &'a str>) -> Arc<Self> {
        let families = names.into_iter().map(names::family);
        let canonical: BTreeSet<String> =
            families.flat_map(|family| names::components(family).into_iter().chain([family.to_owned()])).collect();
        let stored: BTreeSet<String> = canonical.iter().flat_map(|name| spelling::stored_names(name)).collect();
        let lookup = stored.iter().cloned().collect();
        Arc::new(Self { hash: foldhash::fast::FixedState::default().hash_one(&canonical), canonical, stored, lookup })
    }

    fn of_metrics<'a>(metrics: impl Iterator<Item = &'a Metric>) -> Arc<Self> {
        let with_created = |metric: &Metric| {
            let counter = if metric.metric_type == MetricType::Histogram {
                format!("{}_count", metric.name)
            } else {
                metric.name.to_owned()
            };
            [metric.name.to_owned()].into_iter().chain(names::created(&counter))
        };
        Self::of(metrics.flat_map(with_created).collect::<Vec<_>>().iter().map(String::as_str))
    }
}

impl Scope {
    /// At least the series that `selector` matches.
    pub fn of(selector: &Selector) -> Self {
        Self {
            names: selector.names.as_ref().map(|names| Names::of(names.iter().map(String::as_str))),
            jobs: required_values(&selector.filters, "job_id").map(Arc::new),
            content: Content::Samples,
            only_vllm: false,
        }
    }

    /// The same series, for listing them.
    pub fn without_samples(self) -> Self {
        Self { content: Content::Span, ..self }
    }

    /// Only vLLM's series among these, for a table that other programs write to.
    pub(super) fn of_vllm_only(&self) -> Self {
        Self { only_vllm: true, ..self.clone() }
    }

    /// The scheduler steps of these jobs. `None` means any.
    pub(super) fn of_steps(jobs: Option<BTreeSet<String>>) -> Self {
        let [.., name] = STEP_ROW;
        Self { names: Some(Names::of([name])), jobs: jobs.map(Arc::new), content: Content::Steps, only_vllm: false }
    }

    /// Sets of families that other panels are likely to want from the same rows, the widest first.
    pub(super) fn neighbourhoods(&self) -> impl Iterator<Item = Self> {
        static SETS: LazyLock<[Arc<Names>; 3]> = LazyLock::new(|| {
            let gauges = catalogue::FORWARDED.iter().filter(|metric| metric.metric_type == MetricType::Gauge);
            [
                Names::of_metrics(catalogue::FORWARDED.iter()),
                Names::of_metrics(gauges),
                Names::of_metrics(catalogue::metrics()),
            ]
        });
        let holds_ours = |set: &Arc<Names>| {
            self.names.as_ref().is_some_and(|names| {
                set.canonical.len() > names.canonical.len() && set.canonical.is_superset(&names.canonical)
            })
        };
        // The whole catalogue is only for the families outside the default ones.
        let [forwarded, gauges, known] = &*SETS;
        let sets = if holds_ours(forwarded) { vec![forwarded, gauges] } else { vec![known] };
        sets.into_iter()
            .filter(move |set| holds_ours(set))
            .map(|set| Self { names: Some(Arc::clone(set)), ..self.clone() })
    }

    /// The only values that a wanted row can have in a stored column, if the scope lists them.
    pub(super) fn values_of(&self, column: &str) -> Option<&BTreeSet<String>> {
        match column {
            "name" => self.names.as_ref().map(|names| &names.stored),
            "job_id" => self.jobs.as_deref(),
            _ => None,
        }
    }

    pub(super) fn wants_stored_name(&self, name: &str) -> bool {
        self.names.as_ref().is_none_or(|names| names.lookup.contains(name))
    }

    pub(super) fn wants_name(&self, series: &Series) -> bool {
        self.names.as_ref().is_none_or(|names| names.lookup.contains(&series.name))
    }

    pub(super) fn wants_labels(&self, series: &Series) -> bool {
        self.jobs.as_ref().is_none_or(|jobs| jobs.contains(series.label("job_id")))
            && (!self.only_vllm || is_of_vllm(series))
    }
}
