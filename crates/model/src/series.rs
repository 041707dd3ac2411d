//! What the text columns of a series say about it, worked out once for all its samples.
//!
//! A *producer* is what one process exports for one metric and one set of labels: a single series, or all the
//! components of a histogram.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use crate::json_labels::JsonLabels;
use crate::labels::Filter;
use crate::names::{self, Spelling};

/// Finelog stores no NaN or infinity. In an export they are not samples.
pub const MAX_MAGNITUDE: f64 = 1e300;

/// The name that `collect` and `import` give a replica if the user gives none.
pub const DEFAULT_REPLICA: &str = "0";

/// The keys that differ between the series of one producer.
const VARYING_KEYS: [&str; 3] = ["le", "source_kind", "source_temporality"];

/// Matches `VARYING_KEYS` with their values, in an `attributes_json` whose `{` has become a comma.
pub const PRODUCER_PATTERN: &str = r#",\s*"(le|source_kind|source_temporality)"\s*:\s*("[^"]*"|[^,}]*)"#;

/// Whether the series of one producer differ in `key`. A scrape is judged whole, so a filter on it must come afterwards.
pub fn varies_within_producer(key: &str) -> bool {
    VARYING_KEYS.contains(&key)
}

/// The labels that an engine keeps when it is restarted or replaced.
pub const ENGINE_LABELS: [&str; 9] =
    ["cluster", "service", "job_id", "task_id", "engine", "ReplicaId", "model_name", "pod", "instance"];

/// The labels that can change when an engine is restarted or replaced. A filter on one can hide a series' successor.
pub const PROCESS_LABELS: [&str; 9] = [
    "attempt",
    "execution_uid",
    "node_name",
    "process_index",
    "replica",
    "WorkerId",
    "NodeAddress",
    "SessionName",
    "Version",
];

/// The values of the [`ENGINE_LABELS`].
pub type EngineKey = [String; ENGINE_LABELS.len()];

/// Tells apart the processes that have been one engine, one after another.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ProcessKey {
    pub resource_json: String,
    /// Ray's workers report through one collector, and so share a resource.
    worker: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum SampleType {
    /// A snapshot of a running total.
    Counter,
    /// An amount that is already a delta.
    Delta,
    Gauge,
    /// A snapshot of a histogram's or summary's bucket, count or sum.
    Component,
    /// One observed value.
    Observation,
}

impl SampleType {
    const ALL: [Self; 5] = [Self::Counter, Self::Delta, Self::Gauge, Self::Component, Self::Observation];

    /// The value of the `sample_type` column.
    pub fn name(self) -> &'static str {
        match self {
            Self::Counter => "counter",
            Self::Delta => "delta",
            Self::Gauge => "gauge",
            Self::Component => "component",
            Self::Observation => "observation",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|sample_type| sample_type.name() == name)
    }

    /// Whether a series can have several samples at one time, told apart by their deliveries.
    pub fn is_occurrence(self) -> bool {
        matches!(self, Self::Delta | Self::Observation)
    }
}

/// The columns that tell series apart, as a file holds them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct IdentityColumns<'a> {
    pub name: &'a str,
    pub cluster: &'a str,
    pub service: &'a str,
    pub kind: &'a str,
    pub resource_json: &'a str,
    pub attributes_json: &'a str,
}

/// The identity of a series: its name, its type and its labels.
#[derive(Debug)]
pub struct Series {
    /// The canonical name, which may not be the one that it is stored under.
    pub name: String,
    stored_name: Box<str>,
    pub sample_type: SampleType,
    pub cluster: String,
    pub service: String,
    pub replica: String,
    /// The bound of a histogram's bucket.
    pub le: Option<f64>,
    pub resource_json: String,
    pub attributes_json: String,
    /// The [`Spelling::age`] of the name that the series is stored under.
    pub spelling_age: u8,
    /// Equal for all the series of one producer, under any spelling.
    pub producer_key: String,
    labels: JsonLabels,
}

impl Series {
    /// `spelling` is what the stored name means.
    pub fn new(stored: IdentityColumns<'_>, spelling: Spelling) -> Self {
        let mut series = Self {
            name: spelling.canonical,
            stored_name: stored.name.into(),
            sample_type: SampleType::Gauge,
            cluster: if stored.cluster.is_empty() { "local" } else { stored.cluster }.to_owned(),
            service: stored.service.to_owned(),
            replica: String::new(),
            le: None,
            resource_json: stored.resource_json.to_owned(),
            attributes_json: stored.attributes_json.to_owned(),
            spelling_age: spelling.age,
            producer_key: String::new(),
            labels: JsonLabels::new(stored.resource_json, stored.attributes_json),
        };
        series.classify(stored.kind, spelling.bare_counter);
        series.replica = series.derive_replica();
        series.producer_key = series.derive_producer();
        series
    }

    /// Columns that give this series again.
    pub fn identity(&self) -> IdentityColumns<'_> {
        IdentityColumns {
            name: &self.stored_name,
            cluster: if self.cluster == "local" { "" } else { &self.cluster },
            service: &self.service,
            kind: match self.sample_type {
                SampleType::Delta => "counter",
                SampleType::Observation => "histogram",
                SampleType::Counter | SampleType::Gauge | SampleType::Component => "gauge",
            },
            resource_json: &self.resource_json,
            attributes_json: &self.attributes_json,
        }
    }

    /// A label's value, or the empty string.
    pub fn label(&self, key: &str) -> &str {
        match key {
            "cluster" => &self.cluster,
            "service" => &self.service,
            "replica" => &self.replica,
            _ => self.json_label(key).unwrap_or(""),
        }
    }

    pub fn json_label(&self, key: &str) -> Option<&str> {
        self.labels.get(key)
    }

    /// The labels of both JSON columns. Of two with one key, the first counts.
    pub fn json_labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.labels.iter()
    }

    pub fn label_keys(&self) -> impl Iterator<Item = &str> {
        ["cluster", "service", "replica"].into_iter().chain(self.labels.iter().map(|(key, _)| key))
    }

    pub fn matches<'a>(&self, filters: impl IntoIterator<Item = &'a Filter>) -> bool {
        filters.into_iter().all(|filter| filter.matches(self.label(&filter.key)))
    }

    /// The metric that this series belongs to: for a component, its histogram or summary.
    pub fn family(&self) -> &str {
        if self.sample_type == SampleType::Component { names::family(&self.name) } else { &self.name }
    }

    /// A series of no job and no task is its node's own, and one node never replaces another.
    pub fn engine_key(&self) -> EngineKey {
        let is_of_node = self.label("job_id").is_empty() && self.label("task_id").is_empty();
        ENGINE_LABELS.map(|key| self.label(if key == "task_id" && is_of_node { "node_name" } else { key }).to_owned())
    }

    pub fn process_key(&self) -> ProcessKey {
        ProcessKey { resource_json: self.resource_json.clone(), worker: self.label("WorkerId").to_owned() }
    }

    pub fn attempt(&self) -> Option<i64> {
        self.label("attempt").parse().ok()
    }

    /// Equal for the series of any name and type that have the same labels, apart from a bucket's bound.
    pub fn label_set_key(&self) -> &str {
        let after_family_and_type = self.producer_key.splitn(3, '\n').last().unwrap_or_default();
        after_family_and_type.rsplit_once('\n').map_or(after_family_and_type, |(labels, _bound)| labels)
    }

    /// The series' job and replica, as a notice names it.
    pub fn shown(&self) -> String {
        [self.label("job_id"), &self.replica].into_iter().filter(|part| !part.is_empty()).join(" ")
    }

    pub fn is_summary(&self) -> bool {
        self.attribute("source_kind") == Some("summary")
    }

    pub fn heap_bytes(&self) -> usize {
        let texts = [
            &self.name,
            &self.cluster,
            &self.service,
            &self.replica,
            &self.producer_key,
            &self.resource_json,
            &self.attributes_json,
        ];
        let bytes =
            texts.map(String::capacity).iter().sum::<usize>() + self.stored_name.len() + self.labels.heap_bytes();
        // The allocator rounds sizes up by about an eighth.
        (size_of::<Self>() + bytes) * 9 / 8
    }

    fn attribute(&self, key: &str) -> Option<&str> {
        self.labels.attribute(key)
    }

    fn classify(&mut self, kind: &str, bare_counter: bool) {
        let le = self.attribute("le").and_then(|le| le.parse::<f64>().ok()).filter(|le| !le.is_nan());
        let is_bucket = self.name.ends_with("_bucket") && le.is_some();
        let is_component = (is_bucket || self.name.ends_with("_count") || self.name.ends_with("_sum"))
            && matches!(self.attribute("source_kind"), None | Some("histogram" | "summary"));
        let is_cumulative = bare_counter || self.attribute("source_temporality") == Some("cumulative_snapshot");
        self.sample_type = match kind {
            _ if is_cumulative && is_component => SampleType::Component,
            _ if is_cumulative => SampleType::Counter,
            "counter" => SampleType::Delta,
            "histogram" => SampleType::Observation,
            _ => SampleType::Gauge,
        };
        self.le = le.filter(|_| is_bucket && self.sample_type == SampleType::Component);
    }

    fn derive_replica(&self) -> String {
        let task = self.label("task_id");
        let within_job = self.json_label("job_id").and_then(|job| task.strip_prefix(job)?.strip_prefix('/'));
        let actor = match self.label("ReplicaId") {
            "" => self.label("WorkerId").chars().take(12).collect(),
            id => id.to_owned(),
        };
        let engine = match self.label("engine") {
            "" => String::new(),
            engine => format!("e{engine}"),
        };
        let cluster = if self.cluster == "local" { "" } else { &self.cluster };
        // A file that Prometheus wrote holds many processes, which only these two labels tell apart.
        let [pod, instance] = ["pod", "instance"].map(|key| self.attribute(key).unwrap_or(""));
        [cluster, within_job.unwrap_or(task), pod, instance, &actor, &engine]
            .into_iter()
            .filter(|part| !part.is_empty())
            .join("/")
    }

    fn derive_producer(&self) -> String {
        #[expect(clippy::expect_used, reason = "the pattern is a constant")]
        static VARYING: LazyLock<Regex> = LazyLock::new(|| Regex::new(PRODUCER_PATTERN).expect("a valid pattern"));
        let mut members = self.attributes_json.chars();
        members.next();
        let members = format!(",{}", members.as_str());
        let shared = VARYING.replace_all(&members, "");
        let plain_le = if self.le.is_none() { self.attribute("le").unwrap_or("") } else { "" };
        let shared = shared.trim_end_matches([',', '}']);
        [self.family(), self.sample_type.name(), &self.cluster, &self.service, &self.resource_json, shared, plain_le]
            .join("\n")
    }
}
