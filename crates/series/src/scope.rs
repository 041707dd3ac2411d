//! What to decode from a file: the part of a selector that a file's statistics can answer.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use finelog_model::labels::required_values;
use finelog_model::names;
use finelog_model::read::Selector;
use finelog_model::series::Series;
use finelog_store::is_of_vllm;
use finelog_vllm::catalogue::{self, Metric};
use finelog_vllm::nodes::NODE;
use finelog_vllm::requests::REQUEST_ROW;
use finelog_vllm::spelling;

use crate::steps::STEP_ROW;

/// The beginnings of names whose families have few rows, and lie side by side in a file that is sorted by name.
const SMALL_NEIGHBOURS: [&[&str]; 2] = [&["kv_cache_", "log_", "num_"], &["prefix_cache_", "prompt_tokens_"]];

/// To look for more jobs than this in a text takes longer than to parse it.
const FEW_JOBS: usize = 8;

/// Whole families of some jobs. It is part of a cache key, so it leaves out the range and all other filters.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Scope {
    pub(super) names: Option<Arc<Names>>,
    pub(super) jobs: Option<Arc<BTreeSet<String>>>,
    pub(super) nodes: Option<Arc<BTreeSet<String>>>,
    pub(super) content: Content,
    /// Whether to leave out the series of other programs.
    pub(super) only_vllm: bool,
}

/// What to keep of each series.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Content {
    Samples,
    /// Only when it was seen.
    Span,
    Steps,
    Requests,
    /// The steps in the table `log`.
    LoggedSteps,
    /// The other lines in it that hold numbers or names.
    LoggedMarks,
}

impl Content {
    /// The service, kind and name of its rows, if they are events.
    pub fn event_row(self) -> Option<[&'static str; 3]> {
        match self {
            Self::Samples | Self::Span | Self::LoggedSteps | Self::LoggedMarks => None,
            Self::Steps => Some(STEP_ROW),
            Self::Requests => Some(REQUEST_ROW),
        }
    }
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
    /// A family always comes with its `_created` series, so that all who read it share one entry of the cache.
    fn of<'a>(names: impl IntoIterator<Item = &'a str>, with_buckets: bool) -> Arc<Self> {
        let members = |name: &str| {
            let components = names::components(names::family(name)).into_iter();
            components.filter(|own| with_buckets || !own.ends_with("_bucket")).chain([names::family(name).to_owned()])
        };
        // A query on `x_count` also asks for a histogram of that name, which cannot be if `x` is one.
        let is_possible = |name: &&str| {
            let family = names::family(name);
            names::family(family) == family || catalogue::find(names::family(family)).is_none()
        };
        let names: Vec<&str> = names.into_iter().filter(is_possible).collect();
        let mut canonical: BTreeSet<String> =
            names.iter().flat_map(|name| members(name)).filter_map(|member| names::created(&member)).collect();
        let others: Vec<&str> = names.into_iter().filter(|name| !canonical.contains(*name)).collect();
        canonical.retain(|created| !created.ends_with("_created_created"));
        canonical.extend(others.into_iter().flat_map(members));
        let stored: BTreeSet<String> = canonical.iter().flat_map(|name| spelling::stored_names(name)).collect();
        let lookup = stored.iter().cloned().collect();
        Arc::new(Self { hash: foldhash::fast::FixedState::default().hash_one(&canonical), canonical, stored, lookup })
    }

    fn of_metrics<'a>(metrics: impl Iterator<Item = &'a Metric>) -> Arc<Self> {
        Self::of(metrics.map(|metric| metric.name), true)
    }
}

impl Scope {
    /// At least the series that `selector` matches.
    pub fn of(selector: &Selector) -> Self {
        Self {
            names: selector
                .names
                .as_ref()
                .map(|names| Names::of(names.iter().map(String::as_str), selector.with_buckets)),
            jobs: required_values(&selector.filters, "job_id").map(Arc::new),
            nodes: None,
            content: Content::Samples,
            only_vllm: false,
        }
    }

    /// The same series, for listing them.
    pub fn without_samples(self) -> Self {
        Self { content: Content::Span, ..self }
    }

    /// The same series of every job, unless it already has them. Its block holds all of this one's.
    pub(super) fn of_all_jobs(&self) -> Option<Self> {
        (self.jobs.is_some() && self.content.event_row().is_none()).then(|| Self { jobs: None, ..self.clone() })
    }

    /// The samples of every name, job and node.
    pub(super) fn whole(&self) -> Self {
        Self { names: None, jobs: None, nodes: None, content: Content::Samples, only_vllm: self.only_vllm }
    }

    /// A text that no other scope has, and that is the same in every process.
    pub(super) fn describe(&self) -> String {
        let Self { names, jobs, nodes, content, only_vllm } = self;
        format!("{:?}", (names.as_ref().map(|names| &names.canonical), jobs, nodes, content, only_vllm))
    }

    /// Only vLLM's series among these, for a table that other programs write to.
    pub(super) fn of_vllm_only(&self) -> Self {
        Self { only_vllm: true, ..self.clone() }
    }

    /// The scheduler steps, the requests or the lines of these jobs. `None` means any.
    pub(super) fn of_events(content: Content, jobs: Option<BTreeSet<String>>) -> Self {
        let names = content.event_row().map(|[.., name]| Names::of([name], true));
        Self { names, jobs: jobs.map(Arc::new), nodes: None, content, only_vllm: false }
    }

    /// Sets of families that other panels are likely to want from the same rows, the widest first.
    pub(super) fn neighbourhoods(&self) -> impl Iterator<Item = Self> {
        static FORWARDED: LazyLock<Arc<Names>> = LazyLock::new(|| Names::of_metrics(catalogue::FORWARDED.iter()));
        static KNOWN: LazyLock<Arc<Names>> = LazyLock::new(|| Names::of_metrics(catalogue::metrics()));
        static SMALL: LazyLock<[Arc<Names>; 2]> = LazyLock::new(|| {
            SMALL_NEIGHBOURS.map(|starts| {
                Names::of_metrics(
                    catalogue::metrics().filter(|metric| starts.iter().any(|start| metric.name.starts_with(start))),
                )
            })
        });
        let holds_ours = |set: &Arc<Names>| {
            self.names.as_ref().is_some_and(|names| {
                set.canonical.len() > names.canonical.len() && set.canonical.is_superset(&names.canonical)
            })
        };
        // The whole catalogue is only for the families outside the default ones.
        std::iter::once(if holds_ours(&FORWARDED) { &*FORWARDED } else { &*KNOWN })
            .chain(&*SMALL)
            .filter(move |set| holds_ours(set))
            .map(|set| Self { names: Some(Arc::clone(set)), ..self.clone() })
    }

    /// The only values that a wanted row can have in a stored column, if the scope lists them.
    pub(super) fn values_of(&self, column: &str) -> Option<&BTreeSet<String>> {
        static EVENT: LazyLock<BTreeSet<String>> = LazyLock::new(|| [STEP_ROW[1].to_owned()].into());
        match column {
            "kind" => self.content.event_row().map(|_| &*EVENT),
            "name" => self.names.as_ref().map(|names| &names.stored),
            "job_id" => self.jobs.as_deref(),
            NODE => self.nodes.as_deref(),
            _ => None,
        }
    }

    pub(super) fn wants_stored_name(&self, name: &str) -> bool {
        self.names.as_ref().is_none_or(|names| names.lookup.contains(name))
    }

    pub(super) fn wants_name(&self, series: &Series) -> bool {
        self.names.as_ref().is_none_or(|names| names.lookup.contains(&series.name))
    }

    /// Whether a series with this resource can be on a wanted node. It spares parsing the labels of all the others.
    pub(super) fn may_want_resource(&self, json: &str) -> bool {
        self.nodes.as_ref().is_none_or(|nodes| {
            !json.contains(NODE) || json.contains('\\') || nodes.iter().any(|node| json.contains(node.as_str()))
        })
    }

    /// Whether this JSON of labels can give a series a wanted job. It spares parsing the labels of all the others.
    pub(super) fn may_name_job(&self, json: &str) -> bool {
        // An escape, or a value that is not text, can be written otherwise than it reads.
        let may_be =
            |job: &String| json.contains(job.as_str()) || serde_json::from_str::<serde_json::Value>(job).is_ok();
        self.jobs.as_ref().is_none_or(|jobs| jobs.len() > FEW_JOBS || json.contains('\\') || jobs.iter().any(may_be))
    }

    pub(super) fn wants_labels(&self, series: &Series) -> bool {
        self.jobs.as_ref().is_none_or(|jobs| jobs.contains(series.label("job_id")))
            && self.nodes.as_ref().is_none_or(|nodes| nodes.contains(series.label(NODE)))
            && (!self.only_vllm || is_of_vllm(series))
    }
}
