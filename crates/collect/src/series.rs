//! Names and types a scraped series as Finelog's own collector does.

use std::sync::Arc;

use finelog_model::names;
use finelog_vllm::catalogue::{self, MetricType};
use finelog_vllm::spelling;
use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::ingest::{MAX_ATTRIBUTES, MAX_TEXT_BYTES};
use super::keep::RAY_REQUESTS;
use super::row::labels_json;

/// The one prefix that Finelog removes. Ray's prefix must stay, because readers need it to recognise the counters that
/// Ray exports as gauges without `_total`.
const REMOVED_PREFIX: &str = "vllm:";

/// The labels by which Prometheus tells its targets apart, under their usual names.
const TARGET_LABELS: [&str; 6] =
    ["exported_instance", "exported_pod", "instance", "kubernetes_pod_name", "pod", "pod_name"];

/// The labels by which Ray tells the processes behind one endpoint apart.
const WORKER_LABELS: [&str; 2] = ["ReplicaId", "WorkerId"];

/// One series of one endpoint.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ScrapedSeries {
    pub name: Arc<str>,
    pub attributes_json: Arc<str>,
    /// Whether the series counts up from zero.
    pub cumulative: bool,
    /// The pod or instance that the series comes from, in a page that joins several. Otherwise it is empty.
    pub target: Arc<str>,
    /// The Ray worker that the series comes from. Without Ray it is empty.
    pub worker: Arc<str>,
}

/// Lets the samples of many pages share their series.
#[derive(Debug, Default)]
pub struct SeriesPool(HashSet<Arc<ScrapedSeries>>);

impl SeriesPool {
    pub fn share(&mut self, series: ScrapedSeries) -> Arc<ScrapedSeries> {
        self.0.get(&series).cloned().unwrap_or_else(|| {
            let series = Arc::new(series);
            self.0.insert(Arc::clone(&series));
            series
        })
    }
}

/// The attributes that Finelog's collector adds to a sample's labels.
pub fn snapshot_attributes(source_kind: &str, cumulative: bool) -> [(&str, &str); 3] {
    let temporality = if cumulative { "cumulative_snapshot" } else { "current_snapshot" };
    [("metric_source", "vllm"), ("source_kind", source_kind), ("source_temporality", temporality)]
}

pub fn is_vllm(name: &str) -> bool {
    spelling::PREFIXES.iter().any(|prefix| name.strip_prefix(prefix).is_some_and(|rest| !rest.is_empty()))
}

/// Names and types the series of one sample. One that is not vLLM's keeps its name, and is marked.
///
/// Returns `None` if Finelog would refuse it for its size.
pub fn series_of(
    exported: &str,
    labels: &[(String, String)],
    types: &HashMap<String, String>,
) -> Option<ScrapedSeries> {
    let source_kind = declared_kind(exported, types).or_else(|| known_kind(exported)).unwrap_or("unknown");
    let cumulative = match source_kind {
        "counter" | "histogram" => true,
        "summary" => exported.ends_with("_count") || exported.ends_with("_sum"),
        _ => false,
    };
    let mut name = exported.strip_prefix(REMOVED_PREFIX).unwrap_or(exported).to_owned();
    let is_kept = !is_vllm(exported);
    if source_kind == "counter" && !is_kept && !name.ends_with("_total") {
        name.push_str("_total");
    }
    let values_of = |keys: &[&str]| -> Arc<str> {
        labels.iter().filter(|(key, _)| keys.contains(&key.as_str())).map(|(_, value)| value).join("\n").into()
    };
    let (target, worker) = (values_of(&TARGET_LABELS), values_of(&WORKER_LABELS));
    let labels = labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let markers = snapshot_attributes(source_kind, cumulative).into_iter();
    let attributes: Vec<_> = labels.chain(markers).chain(is_kept.then_some(spelling::KEPT_MARKER)).collect();
    let longest = attributes.iter().map(|(key, value)| key.len().max(value.len())).fold(name.len(), usize::max);
    (attributes.len() <= MAX_ATTRIBUTES && longest <= MAX_TEXT_BYTES).then(|| ScrapedSeries {
        cumulative: cumulative || spelling::resolve(&name).bare_counter,
        name: name.into(),
        attributes_json: labels_json(attributes),
        target,
        worker,
    })
}

/// The type of the sample's family. OpenMetrics's types get the names that the older format gives them.
fn declared_kind(name: &str, types: &HashMap<String, String>) -> Option<&'static str> {
    let endings = ["", "_total", "_bucket", "_count", "_sum", "_created", "_info", "_gcount", "_gsum"];
    endings.into_iter().find_map(|ending| match (types.get(name.strip_suffix(ending)?)?.as_str(), ending) {
        ("counter", "" | "_total") => Some("counter"),
        ("histogram", "_bucket" | "_count" | "_sum") => Some("histogram"),
        ("summary", "" | "_count" | "_sum") => Some("summary"),
        ("counter" | "histogram" | "summary", "_created") => Some("gauge"),
        ("gauge" | "stateset", "") | ("info", "" | "_info") => Some("gauge"),
        ("gaugehistogram", "_bucket" | "_gcount" | "_gsum") => Some("gauge"),
        _ => None,
    })
}

/// The type of a well-known metric on a page without types, such as `grep`'s output.
fn known_kind(name: &str) -> Option<&'static str> {
    if !is_vllm(name) {
        return (name == RAY_REQUESTS).then_some("counter");
    }
    let spelling = spelling::resolve(name);
    let type_of = |name: &str| catalogue::find(name).map(|metric| metric.metric_type);
    match type_of(&spelling.canonical) {
        Some(MetricType::Counter) if !spelling.bare_counter => Some("counter"),
        Some(MetricType::Counter | MetricType::Gauge) => Some("gauge"),
        None if type_of(names::family(&spelling.canonical)) == Some(MetricType::Histogram) => Some("histogram"),
        _ => None,
    }
}
